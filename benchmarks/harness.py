"""Measurement and table output for the benchmarks."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

type Task = Callable[[], object]


def measure_seconds(task: Task) -> float:
    """Return the wall time of one call of `task`."""
    start = time.perf_counter()
    task()
    return time.perf_counter() - start


def measure_min_seconds(task: Task, repeat_count: int = 3) -> float:
    """Return the shortest wall time of `repeat_count` calls. No cache may speed up later calls of `task`."""
    return min(measure_seconds(task) for _ in range(repeat_count))


def build_process_task(*command: object) -> Task:
    """Return a task that runs `command`, captures its output and raises if it fails."""
    return partial(subprocess.run, list(map(str, command)), check=True, capture_output=True)


def convert_rss_to_megabytes(max_rss: int) -> float:
    """Convert a value of `ru_maxrss`, which is in bytes on macOS and in KiB elsewhere."""
    return max_rss / (2**20 if sys.platform == "darwin" else 2**10)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table. Each row is flushed, so that a long run shows its progress."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_format_cell, row))} |", flush=True)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return "–" if value is None else str(value)
