"""Time `load`, `encode` and `decode` against other tokenizer libraries.

tokenizers 1.0 cannot be installed together with transformers. Set SAMETOK_PEERS_PYTHON to an interpreter
that has tokenizers 1.0 and gigatoken.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import sametok
from benchmarks import inputs
from benchmarks.harness import Task, measure_min_seconds, measure_seconds, print_table
from benchmarks.tokenizer_worker import LOADERS, load_fastokens, warm_up_engine
from sametok.core.spec import AddedToken
from sametok.formats.source import resolve_source

WORKER_PATH = Path(__file__).with_name("tokenizer_worker.py")
ZOO_MODELS = ("llama-3.1", "qwen3", "gemma-3")
HUB_MODELS = ("FacebookAI/xlm-roberta-base", "google-bert/bert-base-uncased")
SEPARATELY_INSTALLED_LIBRARIES = ("tokenizers 1.0", "gigatoken")
# A fast library finishes a text in tens of milliseconds, so a single process is too noisy.
PROCESS_COUNT = 3
COLUMNS_BY_METRIC = {
    "prose": "Prose, MB/s",
    "code": "Code, MB/s",
    "prompt": "100-byte prompt, µs",
    "first decode": "First decode, ns/token",
    "decode": "Decode, ns/token",
    "stream": "Stream, ns/token",
    "start": "Start to first ids, s",
}


def run_benchmark(zoo: Path) -> None:
    texts = _read_texts(zoo)
    with TemporaryDirectory() as temporary_directory:
        texts_path = Path(temporary_directory, "texts.json")
        texts_path.write_text(json.dumps(texts), encoding="ascii")
        for name, directory in _resolve_models(zoo):
            results = {library: _measure_medians(library, directory, texts_path) for library in LOADERS}
            rows = [
                [library, *map(metrics.get, COLUMNS_BY_METRIC)]
                for library, metrics in results.items()
                if metrics
            ]
            print_table(f"Tokenizing: {name}", ["Library", *COLUMNS_BY_METRIC.values()], rows)
            if unavailable := [library for library, metrics in results.items() if not metrics]:
                print(f"\nNot installed, or cannot run this model: {', '.join(unavailable)}.")
    for directory in inputs.find_models(zoo, ZOO_MODELS[0]):
        header = ["Added tokens", "Build, ms", "Prose, MB/s"]
        print_table(f"Added tokens: {directory.name}", header, _measure_added_tokens(directory, texts))
        header = ["Library", "MB/s"]
        print_table(f"One text of 100 MB: {directory.name}", header, _measure_large_text(zoo, directory))


def _read_texts(zoo: Path) -> dict[str, list[str]]:
    manual = "".join(inputs.read_code("pydoc_data/topics.py")).encode("ascii", "ignore").decode()
    return {
        "warm-up": inputs.read_code("asyncio/*.py", "email/*.py", "multiprocessing/*.py", "logging/*.py"),
        "prose": inputs.read_prose(zoo),
        "code": inputs.read_code(),
        "prompts": [manual[start : start + 100] for start in range(0, 400_000, 100)],
    }


def _resolve_models(zoo: Path) -> Iterator[tuple[str, Path]]:
    yield from ((directory.name, directory) for directory in inputs.find_models(zoo, *ZOO_MODELS))
    for name in HUB_MODELS:
        try:
            yield name, resolve_source(name).directory
        except sametok.SametokError as error:
            print(f"\nSkipped {error}")


def _measure_medians(library: str, directory: Path, texts_path: Path) -> dict[str, float]:
    runs = [_run_worker(library, directory, texts_path) for _ in range(PROCESS_COUNT)]
    return {metric: median(run[metric] for run in runs) for metric in runs[0]}


def _run_worker(library: str, directory: Path, texts_path: Path) -> dict[str, float]:
    """Return the metrics of one worker process, or an empty dict if it fails."""
    python = sys.executable
    if library in SEPARATELY_INSTALLED_LIBRARIES:
        python = os.environ.get("SAMETOK_PEERS_PYTHON", python)
    start = time.perf_counter()
    command = [python, "-P", str(WORKER_PATH), library, str(directory), str(texts_path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as worker:
        worker.stdout.readline()
        startup_seconds = time.perf_counter() - start
        output = worker.stdout.read()
    if worker.returncode:
        return {}
    metrics = json.loads(output)
    # tiktoken cannot read tokenizer.json, so its start-up time would measure the worker's conversion.
    if library != "tiktoken":
        metrics["start"] = startup_seconds
    return metrics


def _measure_added_tokens(directory: Path, texts: dict[str, list[str]]) -> Iterator[tuple[str, float, float]]:
    spec = sametok.load(directory).spec
    first_id = len(spec.model.vocabulary.tokens)
    megabytes = sum(len(text.encode()) for text in texts["prose"]) / 1e6
    for count in (10, 10_000):
        added_tokens = tuple(AddedToken(first_id + index, f"<extra_{index}>") for index in range(count))
        extended_spec = replace(spec, added_tokens=added_tokens)
        build_seconds = measure_min_seconds(partial(sametok.Tokenizer, extended_spec))
        tokenizer = sametok.Tokenizer(extended_spec)
        warm_up_engine(tokenizer.encode_batch, texts["warm-up"])
        encode_seconds = measure_seconds(partial(tokenizer.encode_batch, texts["prose"]))
        yield f"{count:,}", build_seconds * 1e3, megabytes / encode_seconds


def _measure_large_text(zoo: Path, directory: Path) -> Iterator[tuple[str, float]]:
    text = inputs.build_long_text(zoo, 10**8)
    megabytes = len(text.encode()) / 1e6
    tasks: dict[str, Task] = {"sametok": lambda: sametok.load(directory).encode(text)}
    if find_spec("fastokens"):
        tasks["fastokens"] = lambda: load_fastokens(directory).encode(text)
    for library, task in tasks.items():
        yield f"{library}, including load", megabytes / measure_min_seconds(task)
