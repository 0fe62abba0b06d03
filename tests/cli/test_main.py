"""Tests of start-up, error reporting and signal handling, which all commands share."""

import os
import re
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

HEAVY_MODULES = {
    "huggingface_hub",
    "jinja2",
    "llguidance",
    "numpy",
    "rich",
    "tokenizers",
    "torch",
    "transformers",
}


def run_python(code, *arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8", **options}
    return subprocess.run([sys.executable, "-c", code, *arguments], **options)


def run_command(body, setup="", **options):
    """Run `main` in a subprocess, on a command whose function has the source code `body`."""
    code = (
        f"import os, rich, signal, sametok.cli; {setup}\n"
        f"def run_stub(): {body}\n"
        "sametok.cli.COMMANDS['stub'] = run_stub\n"
        "sametok.cli.main()"
    )
    return run_python(code, "stub", **options)


def list_imported_modules(code, *arguments):
    exit_hook = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    return set(run_python(f"{exit_hook}; {code}", *arguments).stderr.split())


def test_version_option_prints_package_version(cli):
    assert cli("--version").stdout == f"sametok {version('sametok')}\n"


def test_import_loads_only_errors_module():
    modules = list_imported_modules("import sametok") - list_imported_modules("pass")
    assert {name for name in modules if name.partition(".")[0] not in sys.stdlib_module_names} == {
        "sametok",
        "sametok.core",
        "sametok.core.errors",
    }


def test_help_imports_no_heavy_module():
    modules = list_imported_modules("from sametok.cli import main; main()", "--help")
    assert not modules & HEAVY_MODULES
    layers = {name.split(".")[1] for name in modules if name.startswith("sametok.")}
    assert layers == {"cli", "core", "visible"}


@pytest.mark.parametrize("command", ["check", "fix", "convert", "grammar", "generate"])
def test_help_lists_exit_codes(cli, command):
    assert re.search(r"Exit codes:\n +0  .+\n +1  .+\n +2  .+\n", cli(command, "--help").stdout)


@pytest.mark.parametrize(
    ("body", "exit_code", "message"),
    [
        ("raise sametok.SametokError('a\\x1b[0m\\nb')", 2, "error: a\\u001b[0m\\nb"),
        ("open('no such file')", 2, "error: no such file: No such file or directory"),
        ("raise MemoryError", 2, "error: out of memory"),
        ("[][0]", 2, "error: IndexError: list index out of range (<string>, line 2). This is a bug"),
        ("raise BaseException('panic')", 2, "error: BaseException: panic"),
        ("signal.default_int_handler(2, None)", 130, "interrupted"),
    ],
)
def test_failure_prints_one_line_and_never_exits_with_1(body, exit_code, message):
    result = run_command(body)
    assert result.returncode == exit_code
    assert result.stderr.startswith(message)
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("number", "disposition", "exit_code"),
    [
        (signal.SIGTERM, "SIG_DFL", 143),
        (signal.SIGHUP, "SIG_DFL", 129),
        (signal.SIGHUP, "SIG_IGN", 0),  # as under nohup
    ],
)
def test_termination_signal_removes_temporary_directories(tmp_path, number, disposition, exit_code):
    body = (
        f"\n import tempfile\n with tempfile.TemporaryDirectory(): print('in'); signal.raise_signal({number})"
    )
    setup = f"signal.signal({number}, signal.{disposition})"
    result = run_command(body, setup, env={**os.environ, "TMPDIR": str(tmp_path)})
    assert (result.returncode, result.stdout, result.stderr) == (exit_code, "in\n", "")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("body", ["print('a')", "print('a' * 100_000)", "rich.print('a')"])
def test_broken_pipe_exits_without_message(body):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    result = run_command(body, stdout=write_descriptor)
    os.close(write_descriptor)
    assert (result.returncode, result.stderr) == (141, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_full_disk_exits_with_2():
    with open("/dev/full", "w") as full_device:  # noqa: PTH123
        result = run_command("print('a')", stdout=full_device)
    assert (result.returncode, result.stderr) == (2, "error: No space left on device\n")


def test_piped_output_is_utf8_in_any_locale():
    result = run_command("print('\\u6771\\udc80')", env={**os.environ, "PYTHONIOENCODING": "cp1252"})
    assert result.stdout == "東\\udc80\n"


def test_hub_progress_bars_are_disabled_in_pipe():
    environment = {name: value for name, value in os.environ.items() if "PROGRESS" not in name}
    body = "import huggingface_hub.utils as hub; print(hub.are_progress_bars_disabled())"
    assert run_command(body, env=environment).stdout == "True\n"
