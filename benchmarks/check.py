"""Time `sametok check` against llama.cpp's differential test, and a proof against loading AutoTokenizer.

The differential test is tests/test-tokenizer-random.py in the source directory SAMETOK_LLAMA_CPP_SOURCE.
It needs cffi, a C preprocessor, and the headers and library that are installed with llama-server.
"""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.harness import (
    build_process_task,
    convert_rss_to_megabytes,
    measure_min_seconds,
    measure_seconds,
    print_table,
)

MODELS = ("qwen3", "llama-3.1", "gemma-3")


def run_benchmark(zoo: Path) -> None:
    if shutil.which("llama-server"):
        header = ["Model", "Probes", "Seconds", "Peak MB", "test-tokenizer-random.py, s", "Ratio"]
        print_table("Full check in llama.cpp", header, _measure_checks(zoo))
    else:
        print("check: full checks are skipped, because llama-server is not on PATH")
    header = ["Model", "Seconds", "AutoTokenizer import and load, s", "Ratio"]
    rows = map(_measure_proof, inputs.find_models(zoo, "qwen3"))
    print_table("Proof that two directories are identical", header, rows)


def _measure_proof(directory: Path) -> tuple[object, ...]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        copy = shutil.copytree(directory, Path(temporary_directory, "copy"))
        sametok_seconds = measure_min_seconds(lambda: _run_check(directory, copy, "--files-only"))
    # transformers starts fastest when it cannot import torch.
    script = (
        "import sys; sys.modules['torch'] = None; "
        f"from transformers import AutoTokenizer; AutoTokenizer.from_pretrained({str(directory)!r})"
    )
    baseline_seconds = measure_min_seconds(build_process_task(sys.executable, "-c", script))
    return directory.name, sametok_seconds, baseline_seconds, sametok_seconds / baseline_seconds


def _measure_checks(zoo: Path) -> Iterator[tuple[object, ...]]:
    """Yield a table row for each model that has a GGUF. The slow baseline runs on the first only."""
    ggufs_by_name = {path.stem: path for path in inputs.find_ggufs(zoo)}
    directories = [path for path in inputs.find_models(zoo, *MODELS) if path.name in ggufs_by_name]
    for directory in directories:
        gguf_path = ggufs_by_name[directory.name]
        start = time.perf_counter()
        report, megabytes = _run_check(directory, gguf_path, "--runtime", "llama.cpp")
        sametok_seconds = time.perf_counter() - start
        probe_count = sum(comparison["probes"] for comparison in report["comparisons"])
        baseline_seconds = ratio = None
        if directory == directories[0] and "SAMETOK_LLAMA_CPP_SOURCE" in os.environ:
            task = build_process_task(sys.executable, "-m", "benchmarks.check", directory, gguf_path)
            baseline_seconds = measure_seconds(task)
            ratio = sametok_seconds / baseline_seconds
        yield directory.name, f"{probe_count:,}", sametok_seconds, megabytes, baseline_seconds, ratio


def _run_check(*arguments: object) -> tuple[dict, float]:
    """Run `sametok check`, and return its JSON report and the peak megabytes of its largest process."""
    command = [sys.executable, "-m", "sametok", "check", *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    return json.loads(output), convert_rss_to_megabytes(usage.ru_maxrss)


def _run_llama_cpp_test(directory: str, gguf_path: str) -> None:
    """Run test-tokenizer-random.py in this process, on the library that belongs to llama-server."""
    sys.modules["torch"] = None
    script = runpy.run_path(f"{os.environ['SAMETOK_LLAMA_CPP_SOURCE']}/tests/test-tokenizer-random.py")
    install_prefix = Path(shutil.which("llama-server")).resolve().parents[1]
    library_class, model_class = script["LibLlama"], script["LibLlamaModel"]
    library_class.DEFAULT_PATH_LLAMA_H = str(install_prefix / "include/llama.h")
    library_class.DEFAULT_PATH_INCLUDES = [str(install_prefix / "include")]
    library_class.DEFAULT_PATH_LIBLLAMA = str(next((install_prefix / "lib").glob("libllama.*")))
    original_init = model_class.__init__

    def load_vocabulary(self, *arguments, **options):
        original_init(self, *arguments, **options)
        # The script predates llama.cpp's separate vocabulary handle.
        self.model = self.lib.llama_model_get_vocab(self.model)

    model_class.__init__ = load_vocabulary
    model_class.free = lambda self: None
    script["main"]([gguf_path, directory])


if __name__ == "__main__":
    _run_llama_cpp_test(*sys.argv[1:])
