"""Run the benchmarks: python -m benchmarks [--zoo DIRECTORY] [NAME...]"""

import argparse
import os
from importlib import import_module
from pathlib import Path

# Each is a module of this package with a function `run_benchmark(zoo)`.
BENCHMARK_NAMES = ("check", "tokenizer", "gguf", "chat", "agents", "grammar", "repair", "calls", "mutation")

choices = ", ".join(BENCHMARK_NAMES)
parser = argparse.ArgumentParser(
    prog="python -m benchmarks", description="Time sametok and comparable libraries."
)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {choices} (default: all)")
parser.add_argument(
    "--zoo",
    type=Path,
    default=os.environ.get("SAMETOK_ZOO"),
    metavar="DIRECTORY",
    help="a directory of models (default: $SAMETOK_ZOO)",
)
arguments = parser.parse_args()
if arguments.zoo is None:
    parser.error("pass --zoo DIRECTORY or set SAMETOK_ZOO")
if unknown_names := sorted(set(arguments.names) - set(BENCHMARK_NAMES)):
    parser.error(f"NAME must be one of {choices}, got {', '.join(unknown_names)}")
# Subprocesses must cache bytecode, so that start-up times are those of a normal installation.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
for name in arguments.names or BENCHMARK_NAMES:
    import_module(f"benchmarks.{name}").run_benchmark(arguments.zoo)
