"""Runs uv, and parses its output into typed values. No other module interprets that output."""

import re
import sys
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from uv import find_uv_bin

from sametok.core.errors import SametokError
from sametok.runtimes.process import run_process, select_variables
from sametok.runtimes.worker.interpreter import PYTHON_VARIABLES

# The user's index, its credentials, proxies and certificates apply.
_INHERITED_VARIABLES = (
    *("UV_*", "NETRC", "KEYRING_*", "PYTHON_KEYRING_*", "DBUS_SESSION_BUS_ADDRESS"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "HTTP_TIMEOUT"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "SSL_CLIENT_CERT"),
    *PYTHON_VARIABLES,
)
_EXCLUDED_VARIABLES = (
    # These would replace the requested release with another.
    *("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_RESOLUTION", "UV_PROJECT", "UV_WORKING_DIR"),
    # These are credentials that an installation does not need.
    *("UV_PUBLISH_*", "UV_GITHUB_TOKEN"),
)
# A source distribution would run its build script. A pre-release is installed only if it is requested by
# name: uv would otherwise choose one whenever no stable release has a wheel for the interpreter.
_INSTALL_OPTIONS = ("--only-binary", ":all:", "--prerelease", "explicit")


class UvErrorKind(Enum):
    """Why uv failed."""

    NO_SUCH_VERSION = auto()  # the index does not have a pinned release
    NO_SOLUTION = auto()  # any other failure to resolve the requirements against the index
    OTHER = auto()  # includes an index that is unreachable or disabled


class UvError(SametokError):
    """uv failed. The message is uv's own, on one line.

    Attributes:
        kind: Why it failed.
        missing_requirement: For NO_SUCH_VERSION, the requirement, such as "tokenizers==8.0.0".
        required_python: The lower bound that a package requires, such as ">=3.16", if uv names one.
    """

    def __init__(self, output: str) -> None:
        message = " ".join(re.sub(r"[×╰├│─▶]|\berror:", " ", output).split()).rstrip(".")
        super().__init__(message)
        missing_match = re.search(r"there is no version of ([\w.-]+==[\w.!+]*\w)", message)
        python_match = re.search(r"(?:requires|depends on) Python ?(>=[\d.]*\d)", message)
        self.missing_requirement = missing_match[1] if missing_match else None
        self.required_python = python_match[1] if python_match else None
        if "No solution found" not in message or "network was disabled" in message:
            self.kind = UvErrorKind.OTHER
        else:
            self.kind = UvErrorKind.NO_SUCH_VERSION if missing_match else UvErrorKind.NO_SOLUTION


class UvClient:
    """Runs uv in `working_directory`, without any project's settings. Every method can raise `UvError`."""

    def __init__(self, working_directory: Path) -> None:
        self._working_directory = working_directory

    def find_newest_version(
        self, library: str, specifiers: SpecifierSet, *, refresh: bool = False
    ) -> Version | None:
        """Return the newest stable release of `library` in `specifiers`. `refresh` bypasses uv's cache."""
        # Without dependencies, and for a Python in the far future, nothing can force an older release.
        options = ["--no-deps", "--resolution", "highest", "--prerelease", "disallow"]
        if refresh:
            options += ["--refresh-package", library]
        pinned_requirement = self._resolve_requirements([f"{library}{specifiers}"], "3.99", options)
        return None if pinned_requirement is None else Version(pinned_requirement.rpartition("==")[2])

    def can_install(self, requirements: Sequence[str], python_version: str) -> bool:
        """Return whether `requirements` have wheels for `python_version`, which need not be installed."""
        return self._resolve_requirements(requirements, python_version, _INSTALL_OPTIONS) is not None

    def create_environment(self, directory: Path, python_request: str) -> None:
        """Create a virtual environment. `python_request` is a path, or versions that uv finds or fetches."""
        self._run_command("venv", "--no-project", "--python", python_request, str(directory))

    def install_packages(self, interpreter: Path, requirements: Sequence[str]) -> None:
        """Install `requirements` from wheels.

        Bytecode is not precompiled. Python caches what it imports, which is a small part of transformers.
        """
        self._run_command(
            "pip", "install", "--python", str(interpreter), *_INSTALL_OPTIONS, "--", *requirements
        )

    def _resolve_requirements(
        self, requirements: Sequence[str], python_version: str, options: Sequence[str]
    ) -> str | None:
        """Return the pinned requirements, one per line, or None if there is no solution."""
        arguments = ["pip", "compile", "-", "--no-header", "--no-annotate", *options]
        arguments += ["--python", sys.executable, "--python-version", python_version]
        try:
            return self._run_command(*arguments, input_text="\n".join(requirements))
        except UvError as error:
            if error.kind is UvErrorKind.OTHER:
                raise
            return None

    def _run_command(self, *arguments: str, input_text: str = "") -> str:
        try:
            # uv reads project settings from the nearest uv.toml or pyproject.toml, so provide an empty one.
            self._working_directory.mkdir(parents=True, exist_ok=True)
            (self._working_directory / "uv.toml").touch()
            result = run_process(
                [find_uv_bin(), "--quiet", "--color", "never", *arguments],
                select_variables(*_INHERITED_VARIABLES, excluded_patterns=_EXCLUDED_VARIABLES),
                input_text=input_text,
                cwd=self._working_directory,
            )
        except OSError as error:
            raise UvError(str(error)) from None
        if result.returncode:
            raise UvError(result.stderr)
        return result.stdout.strip()
