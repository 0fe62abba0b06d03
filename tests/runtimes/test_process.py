"""The lifetime and the environment of child processes."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from sametok.runtimes.process import format_exit_status, run_process, select_variables, spawn_process

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

# The grandchild inherits the parent's stdout, so that pipe closes only when the grandchild has exited too.
GRANDCHILD_SCRIPT = "import time; print('up', flush=True); time.sleep(600)"
CHILD_SCRIPT = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {GRANDCHILD_SCRIPT!r}])"
PARENT_SCRIPT = f"""
import signal, sys, time
from sametok.runtimes.process import spawn_process
signal.signal(signal.SIGINT, signal.default_int_handler)
with spawn_process([sys.executable, "-c", {CHILD_SCRIPT!r}]):
    time.sleep(600)
"""


@requires_posix
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_descendants_exit_when_parent_is_signalled(signal_name):
    command = [sys.executable, "-c", PARENT_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        assert parent.stdout.readline() == b"up\n"
        parent.send_signal(getattr(signal, signal_name))
        assert parent.communicate(timeout=60)[0] == b""


def test_child_outlives_spawning_thread_but_not_context():
    command = [sys.executable, "-c", "print(input(), flush=True); input()"]
    with ExitStack() as stack:
        with ThreadPoolExecutor(1) as executor:
            context = spawn_process(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            process = executor.submit(stack.enter_context, context).result()
        print("alive", file=process.stdin, flush=True)
        assert process.stdout.readline() == "alive\n"
    assert process.returncode is not None


def test_missing_executable_raises_file_not_found(tmp_path):
    with pytest.raises(FileNotFoundError), spawn_process([tmp_path / "absent"]):
        pass


def test_child_inherits_only_system_variables_and_given_variables(monkeypatch):
    for name in ("HF_TOKEN", "SAMETOK_API_KEY", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test-secret")
    monkeypatch.setenv("LC_TIME", "C")
    code = "import json, os; print(json.dumps(dict(os.environ)))"
    variables = json.loads(run_process([sys.executable, "-c", code], {"GIVEN": "1"}).stdout)
    assert "test-secret" not in variables.values()
    assert (variables["PATH"], variables["LC_TIME"], variables["GIVEN"]) == (os.environ["PATH"], "C", "1")


def test_select_variables_ignores_case_and_applies_exclusions(monkeypatch):
    monkeypatch.setenv("example_one", "1")
    monkeypatch.setenv("EXAMPLE_TWO", "2")
    assert list(select_variables("EXAMPLE_*", excluded_patterns=("*_TWO",)).values()) == ["1"]


@requires_posix
def test_format_exit_status_describes_codes_and_signals():
    assert format_exit_status(3) == "exit status 3"
    assert "Segmentation fault" in format_exit_status(-signal.SIGSEGV)
