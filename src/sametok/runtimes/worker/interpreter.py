"""Runs code in another Python interpreter."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from sametok.runtimes.process import run_process, select_variables
from sametok.runtimes.worker.client import WorkerClient, start_worker

# The variables with which an interpreter, or a version manager's shim, finds its installation and packages.
PYTHON_VARIABLES = (
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYTHONPLATLIBDIR", "NIX_PYTHONPATH"),
    *("PYTHONUTF8", "PYTHONIOENCODING", "PYTHONHASHSEED", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_*", "ASDF_*_DIR", "ASDF_DIR", "MISE_*_DIR", "*_PYTHON_VERSION"),
)

_QUERY_TIMEOUT_SECONDS = 60
# `python -c` imports from the current directory, which may hold an untrusted model.
_REMOVE_CURRENT_DIRECTORY = "import sys; sys.path[:] = filter(None, sys.path)"
_WORKER_BOOTSTRAP = (
    f"{_REMOVE_CURRENT_DIRECTORY}; import runpy; del sys.argv[0]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
_WORKER_VARIABLES = {"RUST_BACKTRACE": "0", "OPENBLAS_NUM_THREADS": "1"}


def get_interpreter_path(environment_directory: Path) -> Path:
    """Return the path of the interpreter in a virtual environment or a conda environment."""
    if sys.platform != "win32":
        return environment_directory / "bin" / "python"
    conda_interpreter = environment_directory / "python.exe"
    if conda_interpreter.exists():
        return conda_interpreter
    return environment_directory / "Scripts" / "python.exe"


def query_installed_version(interpreter: Path, library: str) -> str | None:
    """Return the version of `library` in `interpreter`, or None if it is missing or Python does not run."""
    # The newline separates the version from any output of the interpreter's start-up files.
    code = f"{_REMOVE_CURRENT_DIRECTORY}; from importlib.metadata import version; "
    code += f"print('\\n' + version({library!r}))"
    try:
        result = run_process(
            [interpreter, "-c", code], select_variables(*PYTHON_VARIABLES), timeout=_QUERY_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    words = result.stdout.split()
    return words[-1] if words and result.returncode == 0 else None


def start_python_worker(
    python_command: Sequence[str], adapter_path: Path, variables: Mapping[str, str], working_directory: Path
) -> AbstractContextManager[WorkerClient]:
    """Start `script.py` with the adapter at `adapter_path`. `variables` are added to its environment."""
    script_path = Path(__file__).with_name("script.py")
    return start_worker(
        [*python_command, "-c", _WORKER_BOOTSTRAP, str(script_path), str(adapter_path)],
        {**select_variables(*PYTHON_VARIABLES), **_WORKER_VARIABLES, **variables},
        working_directory,
    )
