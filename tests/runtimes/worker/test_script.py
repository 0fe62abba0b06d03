"""The worker protocol, with a small adapter in the test's own interpreter."""

import ast
import sys
from pathlib import Path

import pytest

from sametok import runtimes
from sametok.runtimes.worker.client import WorkerError, WorkerErrorKind
from sametok.runtimes.worker.interpreter import start_python_worker

ADAPTER_SOURCE = """
import os, time

class RemoteCodeError(Exception):
    worker_error_kind = "remote_code"

class RequestHandler:
    def get_variables(self): return dict(os.environ)
    def encode_texts(self, texts): return (list(text.encode()) for text in texts)
    def raise_value_error(self): raise ValueError("ImportError: remote code")
    def import_missing_package(self): import no_such_package
    def require_remote_code(self): raise RemoteCodeError("model")
    def exit_process(self): os._exit(9)
    def sleep_forever(self): time.sleep(600)
"""


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "test-secret")
    monkeypatch.setenv("SAMETOK_API_KEY", "test-secret")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    adapter_path = tmp_path / "adapter.py"
    adapter_path.write_text(ADAPTER_SOURCE, encoding="utf-8")
    with start_python_worker([sys.executable], adapter_path, {"GIVEN": "1"}, tmp_path) as client:
        yield client


def test_id_lists_survive_packing(client):
    assert client.call_method("encode_texts", ["ab", "", "c"]).unpack_id_lists(3) == [[97, 98], [], [99]]


def test_worker_inherits_python_variables_and_no_secrets(client, tmp_path):
    variables = client.call_method("get_variables").value
    assert (variables["PYTHONPATH"], variables["GIVEN"]) == (str(tmp_path), "1")
    assert "test-secret" not in variables.values()


@pytest.mark.parametrize(
    ("method", "kind", "message", "is_alive"),
    [
        ("raise_value_error", WorkerErrorKind.EXCEPTION, "raises ValueError: ImportError: remote code", True),
        ("import_missing_package", WorkerErrorKind.MISSING_PACKAGE, "raises ModuleNotFoundError", True),
        ("require_remote_code", WorkerErrorKind.REMOTE_CODE, "raises RemoteCodeError: model", True),
        ("exit_process", WorkerErrorKind.CRASH, "crashes (exit status 9)", False),
        ("sleep_forever", WorkerErrorKind.TIMEOUT, "timed out after 1 s", False),
    ],
)
def test_failed_request_has_typed_kind(client, method, kind, message, is_alive):
    with pytest.raises(WorkerError) as error:
        client.call_method(method, timeout=1 if kind is WorkerErrorKind.TIMEOUT else 60)
    assert (error.value.kind, client.is_alive) == (kind, is_alive)
    assert str(error.value).startswith(message)


@pytest.mark.parametrize("relative_path", ["worker/script.py", "huggingface/adapter.py"])
def test_worker_file_is_python_38_with_only_standard_library(relative_path):
    source = (Path(runtimes.__file__).parent / relative_path).read_text(encoding="utf-8")
    nodes = list(ast.walk(ast.parse(source, feature_version=(3, 8))))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {module.partition(".")[0] for module in modules} <= sys.stdlib_module_names
