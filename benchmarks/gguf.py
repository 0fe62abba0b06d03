"""Time start-up and batch encoding on GGUF files, against the `gguf` package's reader and llama.cpp."""

import shutil
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import sametok
from benchmarks import inputs
from benchmarks.harness import build_process_task, measure_min_seconds, measure_seconds, print_table
from benchmarks.tokenizer_worker import warm_up_engine
from sametok.formats.source import resolve_source
from sametok.runtimes.llama_cpp.runtime import LlamaCppRuntime

MODELS = ("qwen3", "llama-3.1", "gemma-3", "t5-small")
SAMETOK_SCRIPT = "import sys, sametok; sametok.load(sys.argv[1]).encode('Hello')"
GGUF_READER_SCRIPT = "import sys, gguf; gguf.GGUFReader(sys.argv[1])"


def run_benchmark(zoo: Path) -> None:
    paths = inputs.find_ggufs(zoo, *MODELS)
    llama_tokenize, llama_server = shutil.which("llama-tokenize"), shutil.which("llama-server")
    baselines = {"gguf": find_spec("gguf"), "llama-tokenize": llama_tokenize, "llama-server": llama_server}
    for name, installation in baselines.items():
        if not installation:
            print(f"gguf: {name} is skipped, because it is not installed")
    print_table(
        "GGUF, process start to first ids (s)",
        ["Model", "sametok", "GGUFReader only", "llama-tokenize", "vs GGUFReader", "vs llama-tokenize"],
        (_measure_startup(path, llama_tokenize) for path in paths),
    )
    texts_by_kind = {"prose": inputs.read_prose(zoo), "code": inputs.read_code()}
    print_table(
        "GGUF, a batch of documents (MB/s)",
        ["Model", "Text", "sametok", "llama-server", "vs llama-server"],
        (row for path in paths for row in _measure_throughput(path, texts_by_kind, llama_server)),
    )


def _measure_startup(path: Path, llama_tokenize: str | None) -> list[object]:
    sametok_seconds = measure_min_seconds(build_process_task(sys.executable, "-c", SAMETOK_SCRIPT, path))
    reader_seconds = llama_seconds = None
    if find_spec("gguf"):
        reader_seconds = measure_seconds(build_process_task(sys.executable, "-c", GGUF_READER_SCRIPT, path))
    if llama_tokenize:
        task = build_process_task(llama_tokenize, "-m", path, "-p", "Hello", "--ids")
        llama_seconds = measure_min_seconds(task)
    speedups = [_format_speedup(seconds, sametok_seconds) for seconds in (reader_seconds, llama_seconds)]
    return [path.stem, sametok_seconds, reader_seconds, llama_seconds, *speedups]


def _measure_throughput(
    path: Path, texts_by_kind: dict[str, list[str]], llama_server: str | None
) -> Iterator[list[object]]:
    tokenizer = sametok.load(path)
    warm_up_engine(tokenizer.encode_batch)
    for kind, batch in texts_by_kind.items():
        megabytes = sum(len(text.encode()) for text in batch) / 1e6
        sametok_seconds = measure_seconds(partial(tokenizer.encode_batch, batch))
        server_seconds = None
        if llama_server:
            with LlamaCppRuntime(Path(llama_server)).open_session(resolve_source(path)) as session:
                server_seconds = measure_seconds(partial(session.encode, batch))
        server_throughput = megabytes / server_seconds if server_seconds else None
        speedup = _format_speedup(server_seconds, sametok_seconds)
        yield [path.stem, kind, megabytes / sametok_seconds, server_throughput, speedup]


def _format_speedup(baseline_seconds: float | None, sametok_seconds: float) -> str | None:
    return None if baseline_seconds is None else f"{baseline_seconds / sametok_seconds:.3g}x"
