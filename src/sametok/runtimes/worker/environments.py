"""Selects the Python environments that hold a library: the user's own, or releases from the cache."""

import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from sametok.core.errors import SametokError
from sametok.runtimes.worker import cache
from sametok.runtimes.worker.interpreter import get_interpreter_path, query_installed_version

# Optional dependencies that a library needs for some tokenizer formats or for chat templates.
_OPTIONAL_DEPENDENCIES = {"transformers": ("sentencepiece", "protobuf", "tiktoken", "jinja2")}


@dataclass(frozen=True)
class Environment:
    """A Python environment with one version of `library`.

    Attributes:
        user_interpreter: The user's own interpreter. None if sametok builds the environment in its cache.
    """

    library: str
    version: str
    user_interpreter: Path | None = None

    @property
    def interpreter(self) -> Path:
        """The path of the interpreter, which may not be installed yet."""
        return self.user_interpreter or get_interpreter_path(self._get_directory())

    def prepare_command(self, extra_package: str = "") -> list[str]:
        """Return the command that starts Python. A cached environment is first built, with `extra_package`.

        Raises:
            SametokError: If the installation fails.
        """
        if self.user_interpreter:
            return [str(self.user_interpreter)]
        requirements = [f"{self.library}=={self.version}", *_OPTIONAL_DEPENDENCIES.get(self.library, ())]
        if extra_package:
            requirements.append(extra_package)
        return [str(cache.install_environment(self._get_directory(extra_package), requirements)), "-I"]

    def _get_directory(self, extra_package: str = "") -> Path:
        return cache.get_environment_directory(self.library, Version(self.version), extra_package)


def inspect_user_environment(library: str, path: Path) -> Environment:
    """Return the environment at `path`: an interpreter, an environment directory or a name on PATH.

    Raises:
        SametokError: If there is no interpreter, or it does not have `library`.
    """
    executable = shutil.which(str(get_interpreter_path(path) if path.is_dir() else path))
    if executable is None:
        raise SametokError(f"python:{path}: no such interpreter. Pass the path of a Python executable")
    interpreter = Path(executable).absolute()
    version = query_installed_version(interpreter, library)
    if version is None:
        raise SametokError(f"python:{path} has no {library}. Install it there, or use {library}@latest")
    return Environment(library, version, interpreter)


def find_environments(library: str, versions: str) -> list[Environment]:
    """Return an environment for each release of `library` in `versions`, oldest first. None is installed.

    Args:
        library: The name of the package.
        versions: "@latest", "==5.6.2" or a range such as ">=5.5,<5.10". An empty string selects the user's
            active environment if it has `library`, and the latest release otherwise.

    Raises:
        SametokError: If `versions` is malformed, or is a range that has no release.
    """
    if not versions and (active_environment := _find_active_environment(library)):
        return [active_environment]
    is_latest = versions in ("", "@latest")
    specifiers = SpecifierSet() if is_latest else _parse_specifiers(library, versions)
    if pinned_version := _get_pinned_version(specifiers):
        return [Environment(library, pinned_version)]
    releases = sorted(islice(cache.list_releases(library, specifiers), 1 if is_latest else None))
    if not releases:
        raise SametokError(f"{library}{versions}: the package index has no such release. Widen the range")
    return [Environment(library, str(release)) for release in releases]


def _parse_specifiers(library: str, versions: str) -> SpecifierSet:
    error = SametokError(f"{library}{versions}: not a version or a range such as ==5.6.2 or >=5.5,<5.10")
    if "===" in versions:  # arbitrary equality accepts any string
        raise error
    try:
        return SpecifierSet(versions.replace("@", "=="))
    except InvalidSpecifier:
        raise error from None


def _get_pinned_version(specifiers: SpecifierSet) -> str | None:
    """Return the single version that `specifiers` allow, padded to three components, if there is one."""
    match list(specifiers):
        case [specifier] if specifier.operator == "==" and "*" not in specifier.version:
            version = str(Version(specifier.version))
            return version + ".0" * (2 - version.count("."))
    return None


def _find_active_environment(library: str) -> Environment | None:
    for interpreter in _list_active_interpreters():
        if version := query_installed_version(interpreter, library):
            return Environment(library, version, interpreter)
    return None


def _list_active_interpreters() -> Iterator[Path]:
    """Yield the interpreters that users regard as active, even if sametok is installed as a separate tool."""
    virtual_environment = os.environ.get("VIRTUAL_ENV")
    if virtual_environment:
        yield get_interpreter_path(Path(virtual_environment))
    yield Path(sys.executable)
    if virtual_environment:
        return
    if conda_prefix := os.environ.get("CONDA_PREFIX"):
        yield get_interpreter_path(Path(conda_prefix))
    path_interpreter = Path(shutil.which("python") or shutil.which("python3") or "")
    if path_interpreter.is_absolute():  # a relative one is in the current directory, which is untrusted
        yield path_interpreter
