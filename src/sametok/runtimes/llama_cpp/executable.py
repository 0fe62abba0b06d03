"""Locates the user's llama-server executable and reads its version."""

import os
import shutil
import subprocess
from pathlib import Path

from sametok.core.errors import SametokError
from sametok.core.escape import escape_text
from sametok.runtimes.llama_cpp.output import parse_build_info
from sametok.runtimes.llama_cpp.process import START_TIMEOUT_SECONDS, build_server_variables
from sametok.runtimes.process import run_process


def find_executable(path: Path | None) -> str:
    """Return the absolute path of llama-server.

    Args:
        path: The executable, its directory or its installation prefix. None searches PATH.

    Raises:
        SametokError: If there is no executable.
    """
    path = path and path.absolute()
    if path is None:
        executable = shutil.which("llama-server")
    elif path.is_dir():
        executable = shutil.which("llama-server", path=os.pathsep.join([str(path), str(path / "bin")]))
    else:
        executable = shutil.which(str(path))
    if executable is None:
        problem = "is not on PATH" if path is None else f"is not at {path}"
        raise SametokError(f"llama-server {problem}; install llama.cpp, or pass its path as llama.cpp:PATH")
    return str(Path(executable).absolute())


def read_version(executable: str) -> str:
    """Return the version of `executable`, such as "b9222" or "commit 3c585b3".

    Raises:
        SametokError: If `executable` does not run or prints no version.
    """
    remedy = "pass a working llama-server as llama.cpp:PATH"
    try:
        result = run_process(
            [executable, "--version"], build_server_variables(), timeout=START_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SametokError(f"{executable} cannot be run ({error}); {remedy}") from None
    output = f"{result.stdout}\n{result.stderr}"
    build = parse_build_info(output)
    if build is None:
        last_line = escape_text(output.strip().rpartition("\n")[2][:200])
        raise SametokError(f"{executable} --version prints no llama.cpp version ({last_line}); {remedy}")
    if build.number > 1:
        return f"b{build.number}"
    # The build number counts commits, so it is 0 or 1 for a shallow clone such as conda-forge's.
    return _find_conda_version(Path(executable)) or f"commit {build.commit}"


def _find_conda_version(executable: Path) -> str | None:
    for prefix in executable.resolve().parents[:3]:
        for package_record in prefix.glob("conda-meta/llama.cpp-[0-9]*.json"):
            return f"b{package_record.name.split('-')[1].removeprefix('0.0.')}"
    return None
