"""Parsing of `--runtime` arguments."""

import subprocess
import sys

import pytest

from sametok.core.errors import SametokError
from sametok.runtimes import find_missing_requirement, is_remote_argument, parse_runtime
from sametok.runtimes.registry import RUNTIMES


@pytest.mark.parametrize(
    "argument",
    [
        "",
        "torch",
        "--index-url=x",
        "transformers --no-deps",
        "transformers==5.6.2 other",
        "transformers==5.6.2\nother",
        "transformers==5.6.2,other",
        "transformers==5.6.2; os_name=='x'",
        "transformers[torch]",
        "transformers@./directory",
        "transformers@main",
        "transformers===x",
        "transformers=5.6.2",
        "python:",
        "python:no/such/python",
    ],
)
def test_parse_runtime_rejects_invalid_argument(argument):
    with pytest.raises(SametokError, match=r"is not a runtime|not a version|no such interpreter"):
        parse_runtime(argument)


def test_unknown_runtime_error_lists_every_usage_example():
    with pytest.raises(SametokError, match=r"^'torch' is not a runtime\. Use .* or a URL$") as error:
        parse_runtime("torch")
    for entry in RUNTIMES.values():
        assert all(example in str(error.value) for example in entry.usage_examples)


def test_only_urls_are_remote_arguments():
    assert is_remote_argument("http://localhost:8000")
    assert not any(map(is_remote_argument, ["transformers==5.6.2", "llama.cpp:/opt/bin", "python:C:/env"]))


def test_missing_requirement_names_executable_that_is_not_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_missing_requirement("llama.cpp") == "llama-server is not on PATH"
    assert find_missing_requirement("transformers") is None


def test_importing_package_loads_no_runtime():
    code = "import sys, sametok.runtimes; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    runtime_modules = {f"sametok.runtimes.{entry.module_name}" for entry in RUNTIMES.values()}
    assert not modules & {*runtime_modules, "urllib3", "uv"}
