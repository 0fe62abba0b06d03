"""The cache of virtual environments, which holds one for each release of a library."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from sametok.core.errors import SametokError
from sametok.runtimes.worker.interpreter import get_interpreter_path
from sametok.runtimes.worker.uv import UvClient, UvError, UvErrorKind

# Written last, so that an interrupted installation is rebuilt.
_READY_MARKER = "sametok-ready"
# Worker scripts need Python 3.8.
_MIN_PYTHON_MINOR_VERSION = 8


def get_cache_directory() -> Path:
    """Return SAMETOK_CACHE, or sametok's directory in the platform's cache."""
    if configured_directory := os.environ.get("SAMETOK_CACHE"):
        return Path(configured_directory).expanduser().absolute()
    platform_cache = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(platform_cache or Path.home() / ".cache") / "sametok"


def get_environment_directory(library: str, version: Version, extra_package: str = "") -> Path:
    """Return the directory of the environment for one release, which may not exist yet."""
    name = "-".join(filter(None, (library, str(version), extra_package)))
    return get_cache_directory() / "environments" / name


def list_releases(library: str, specifiers: SpecifierSet) -> Iterator[Version]:
    """Yield the releases of `library` in `specifiers`, newest first.

    If the package index is unreachable, yield the cached releases and print a note.

    Raises:
        SametokError: If the index is unreachable and no cached release matches.
    """
    uv = UvClient(get_cache_directory())
    try:
        version = uv.find_newest_version(library, specifiers, refresh=True)
    except UvError as error:
        cached_versions = _list_cached_versions(library, specifiers)
        if not cached_versions:
            raise SametokError(
                f"cannot list the releases of {library}: {error}. Check the network, or use python:PATH"
            ) from None
        print(
            f"note: the package index is unreachable, so only cached releases of {library} run",
            file=sys.stderr,
        )
        yield from cached_versions
        return
    while version is not None:
        yield version
        version = uv.find_newest_version(library, specifiers & f"<{version}")


def install_environment(directory: Path, requirements: Sequence[str]) -> Path:
    """Build the environment in `directory` unless it is complete, and return its interpreter.

    The first of `requirements` pins the library under test. Concurrent calls are serialized by a file lock.

    Raises:
        SametokError: If the installation fails.
    """
    if _is_ready(directory):
        return get_interpreter_path(directory)
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{directory}.lock"):
            if not _is_ready(directory):
                _build_environment(directory, requirements)
    except (UvError, OSError) as error:
        if isinstance(error, UvError) and error.missing_requirement == requirements[0]:
            raise SametokError(f"cannot install {requirements[0]}: the index has no such release") from None
        raise SametokError(
            f"cannot install {requirements[0]} in {directory.parent}: {error}. "
            "Check the version, the network and SAMETOK_CACHE, or use python:PATH"
        ) from None
    return get_interpreter_path(directory)


def _is_ready(directory: Path) -> bool:
    return (directory / _READY_MARKER).exists() and get_interpreter_path(directory).exists()


def _list_cached_versions(library: str, specifiers: SpecifierSet) -> list[Version]:
    directories = (get_cache_directory() / "environments").glob(f"{library}-*")
    versions = {
        Version(directory.name.removeprefix(f"{library}-").partition("-")[0])
        for directory in directories
        if _is_ready(directory)
    }
    return sorted(specifiers.filter(versions), reverse=True)


def _build_environment(directory: Path, requirements: Sequence[str]) -> None:
    """Install `requirements` on sametok's own Python, or on another if they do not support it."""
    uv = UvClient(get_cache_directory())
    try:
        _install_on_python(uv, directory, requirements, sys.executable)
    except UvError as error:
        if error.kind is not UvErrorKind.NO_SOLUTION:
            raise
        _install_on_other_python(uv, directory, requirements, error)
    (directory / _READY_MARKER).touch()


def _install_on_other_python(
    uv: UvClient, directory: Path, requirements: Sequence[str], error: UvError
) -> None:
    """Retry after `error`: on an older Python that has wheels, or on the newer one that uv names."""
    if older_versions := _find_older_python_range(uv, requirements):
        _install_on_python(uv, directory, requirements, older_versions)
        return
    # Each failure names one package's lower bound, and another package may have a higher one.
    failed_requests = set()
    while error.required_python and error.required_python not in failed_requests:
        failed_requests.add(error.required_python)
        try:
            _install_on_python(uv, directory, requirements, error.required_python)
            return
        except UvError as next_error:
            error = next_error
    raise error


def _install_on_python(
    uv: UvClient, directory: Path, requirements: Sequence[str], python_request: str
) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    try:
        uv.create_environment(directory, python_request)
        uv.install_packages(get_interpreter_path(directory), requirements)
    except UvError:
        shutil.rmtree(directory, ignore_errors=True)
        raise


def _find_older_python_range(uv: UvClient, requirements: Sequence[str]) -> str | None:
    """Return the newest contiguous range of older Python versions that `requirements` have wheels for.

    Given a range such as ">=3.8,<3.13", uv prefers any installed interpreter to a download.
    """
    supported_minors: list[int] = []
    for minor in reversed(range(_MIN_PYTHON_MINOR_VERSION, sys.version_info.minor)):
        if uv.can_install(requirements, f"3.{minor}"):
            supported_minors.append(minor)
        elif supported_minors:
            break
    return f">=3.{min(supported_minors)},<3.{max(supported_minors) + 1}" if supported_minors else None
