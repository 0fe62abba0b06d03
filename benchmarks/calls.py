"""Time every command and public call at three input sizes, on a small and a large vocabulary.

This finds calls that are slow or scale superlinearly; the other benchmarks compare with other libraries.
Each case runs in its own process, from its smallest size to its largest.
"""

import multiprocessing
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import inputs
from benchmarks.cases import GROUPS, CaseContext, build_cli_task
from benchmarks.harness import (
    Task,
    build_process_task,
    convert_rss_to_megabytes,
    measure_min_seconds,
    measure_seconds,
    print_table,
)

MODELS = ("llama-2", "gemma-3")
# A case is repeated until it reaches either limit.
_MAX_SAMPLE_COUNT = 101
_MAX_SAMPLING_SECONDS = 2.0
_GENERATION_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_UNCONSTRAINED_GENERATION_SCRIPT = f"""
import torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained({_GENERATION_MODEL!r})
model = transformers.AutoModelForCausalLM.from_pretrained({_GENERATION_MODEL!r}, torch_dtype=torch.float32)
chat = [dict(role="user", content="Count")]
ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True, return_tensors="pt")
model.generate(**ids, min_new_tokens=50, max_new_tokens=50)
"""


def run_benchmark(zoo: Path) -> None:
    startup_tasks: dict[str, Task] = {
        "python, empty program": lambda: subprocess.run([sys.executable, "-c", ""], check=True),
        "import sametok": lambda: subprocess.run([sys.executable, "-c", "import sametok"], check=True),
        "sametok --help": build_cli_task("--help"),
        "sametok rule": build_cli_task("rule"),
    }
    rows = [[name, _format_duration(measure_min_seconds(task, 9))] for name, task in startup_tasks.items()]
    print_table("Process wall time", ["Command", "Time"], [*rows, *_measure_generation()])
    directories = inputs.find_models(zoo, *MODELS)
    for title, group in GROUPS.items():
        smallest, *_, largest = group.sizes
        columns = [f"{directory.name}: {size}" for directory in directories for size in (smallest, largest)]
        print_table(title, ["Call", *columns, "Growth", "Peak MB"], _measure_group(zoo, directories, title))


def _measure_generation() -> Iterator[list[str]]:
    if not (find_spec("torch") and find_spec("transformers")):
        return
    sametok_task = build_cli_task(
        "generate", _GENERATION_MODEL, "Count", "--regex", "[0-9 ]{999}", "--max-new-tokens", 50
    )
    baseline_task = build_process_task(sys.executable, "-c", _UNCONSTRAINED_GENERATION_SCRIPT)
    yield ["sametok generate, 50 tokens of SmolLM2", _format_duration(measure_min_seconds(sametok_task))]
    yield ["transformers, unconstrained", _format_duration(measure_min_seconds(baseline_task))]


def _measure_group(zoo: Path, directories: list[Path], title: str) -> Iterator[list[object]]:
    """Yield a table row for each case of the group `title`.

    Growth is the time at the largest size divided by the time at a tenth of that size. Growth and peak
    memory are the maxima over all models.
    """
    for case_name in GROUPS[title].cases:
        cells: list[str] = []
        max_growth = max_megabytes = 0.0
        for directory in directories:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                durations, megabytes = pool.submit(_measure_case, zoo, directory, title, case_name).result()
            small_seconds, medium_seconds, large_seconds = durations
            cells += _format_duration(small_seconds), _format_duration(large_seconds)
            max_growth = max(max_growth, large_seconds / medium_seconds)
            max_megabytes = max(max_megabytes, megabytes)
        yield [case_name, *cells, f"{max_growth:.1f}", round(max_megabytes)]


def _measure_case(zoo: Path, directory: Path, title: str, case_name: str) -> tuple[list[float], float]:
    """Return the median seconds at each size, and the peak megabytes of the largest process."""
    group, medians = GROUPS[title], []
    with TemporaryDirectory(prefix="sametok-benchmark-") as temporary_directory:
        context = CaseContext(zoo, directory, Path(temporary_directory))
        for size in group.sizes.values():
            tasks = group.cases[case_name](context, size)
            # The deadline starts after the first sample, so one-time setup does not count toward it.
            samples = [measure_seconds(next(tasks))]
            if samples[0] < _MAX_SAMPLING_SECONDS:
                deadline = time.perf_counter() + _MAX_SAMPLING_SECONDS
                while len(samples) < _MAX_SAMPLE_COUNT and time.perf_counter() < deadline:
                    samples.append(measure_seconds(next(tasks)))
            medians.append(median(samples))
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return medians, convert_rss_to_megabytes(max(usage.ru_maxrss for usage in usages))


def _format_duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e3)):
        if seconds * scale >= 0.9995:  # rounds to at least 1 at three significant digits
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"
