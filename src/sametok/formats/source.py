"""Resolution of a user-supplied path or Hub id to local files."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sametok.core.errors import SametokError
from sametok.formats.files import is_safe_relative_path
from sametok.formats.registry import (
    CONFIG_FILE_PATTERNS,
    TOKENIZER_FILE_PATTERNS,
    find_weights_format,
)
from sametok.formats.source_files import Source

__all__ = [
    "CONFIG_FILE_PATTERNS",
    "TOKENIZER_FILE_PATTERNS",
    "HubSource",
    "Source",
    "is_safe_relative_path",
    "resolve_source",
]

_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:/(?P<path>[^@]*))?(?:@(?P<revision>.+))?", re.ASCII)


@dataclass(frozen=True)
class HubSource(Source):
    """A directory of a Hub repository, of which only the tokenizer files and config files are local.

    Attributes:
        repository_files: The path of every file on the Hub, relative to that directory. Empty if the Hub
            was not reachable.
    """

    repository_files: tuple[str, ...] = ()


def resolve_source(name: str | os.PathLike[str], *, revision: str | None = None) -> Source:
    """Return the local files for `name`, downloading them if it is a Hub id.

    Args:
        name: A directory, a file, or a Hub id such as "org/name", "org/name@revision" or "org/name/file".
        revision: A branch, tag or commit on the Hub. It takes precedence over one in `name`.

    Raises:
        SametokError: If `name` is neither an existing path nor an accessible model on the Hub.
    """
    if not isinstance(name, str | os.PathLike):
        raise SametokError(f"source must be a path or a Hub id, got {type(name).__name__}")
    text = os.fspath(name)
    if not text:
        raise SametokError("source is empty; specify a directory, a tokenizer file or a Hub id")
    # Symbolic links are not resolved: in the Hub cache, the config files are beside the link, not its target.
    path = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        if revision is not None:
            raise SametokError(f"{text}: is a local path, and revision={revision!r} applies only to Hub ids")
        return _resolve_local_path(text, path)
    if not isinstance(name, str):
        raise SametokError(f"{text}: no such file or directory")
    return _resolve_hub_id(text, revision)


def _resolve_local_path(name: str, path: Path) -> Source:
    directory = path if path.is_dir() else path.parent
    label, repo = directory.name, None
    # The Hub cache stores a revision in models--ORG--NAME/snapshots/COMMIT.
    if directory.parent.name == "snapshots" and directory.parents[1].name.startswith("models--"):
        label = repo = directory.parents[1].name.removeprefix("models--").replace("--", "/")
    if path.is_dir():
        return Source(name, label, path, repo=repo)
    if not path.is_file():
        raise SametokError(f"{name}: is not a regular file or a directory")
    if not find_weights_format(path) and _has_config_files(directory):
        return Source(name, f"{label}/{path.name}", directory, path, repo)
    return Source(name, path.name, None, path, repo)


def _has_config_files(directory: Path) -> bool:
    return any(any(directory.glob(pattern)) for pattern in CONFIG_FILE_PATTERNS)


def _resolve_hub_id(name: str, revision: str | None) -> Source:
    match = _HUB_ID.fullmatch(name)
    if match is None:
        hint = "" if "/" in name else "; a Hub id has the form org/name"
        raise SametokError(f"{name}: no such file or directory{hint}")
    revision = revision or match["revision"]
    if not is_safe_relative_path(revision or ""):
        raise SametokError(f"{name}: revision {revision} is not a branch, a tag or a commit")
    # A name that starts with a local directory is probably a mistyped path, so it is not sent to the Hub.
    if revision is None and os.path.isdir(name.partition("/")[0]):  # noqa: PTH112
        raise SametokError(f"{name}: no such file or directory; if you mean the Hub id, write {name}@main")

    from sametok.formats.hub import HubRequest, download_tokenizer

    repo = match["repo"]
    download = download_tokenizer(
        HubRequest(name, repo, (match["path"] or "").rstrip("/"), revision or "main")
    )
    path, label = download.local_path, str(PurePosixPath(repo, download.repo_path))
    if path.is_dir():
        listing = map(PurePosixPath, download.repository_files)
        files = (
            str(file.relative_to(download.repo_path))
            for file in listing
            if file.is_relative_to(download.repo_path)
        )
        return HubSource(name, label, path, None, repo, download.commit, tuple(files))
    directory = None if find_weights_format(path) else path.parent
    return Source(name, label, directory, path, repo, download.commit)
