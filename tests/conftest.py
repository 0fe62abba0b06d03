"""The Hypothesis profile and the fixtures that all tests share."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def zoo():
    """Return the directory of real tokenizers in `SAMETOK_ZOO`, or skip the test."""
    directory = os.environ.get("SAMETOK_ZOO")
    if not directory or not Path(directory).is_dir():
        pytest.skip("needs a directory of real tokenizers in SAMETOK_ZOO")
    return Path(directory)


@pytest.fixture(scope="session")
def llama_server():
    """Return the path of the `llama-server` executable, or skip the test."""
    path = shutil.which("llama-server")
    if path is None:
        pytest.skip("needs llama-server on PATH")
    return Path(path)


@pytest.fixture(scope="session")
def torch():
    """Return the `torch` module, or skip the test."""
    return pytest.importorskip("torch", reason="needs torch")


@pytest.fixture(scope="session")
def cli():
    """Return a function that runs `sametok` in a subprocess. Its output is bytes if `text=False`."""

    def run_cli(*arguments, text=True, **options):
        command = [sys.executable, "-m", "sametok", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, encoding="utf-8" if text else None, **options)

    return run_cli
