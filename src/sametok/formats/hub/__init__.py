"""Download of a model's tokenizer and config files from the Hugging Face Hub, without weights or code."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast
from urllib.parse import quote

import huggingface_hub as hf

from sametok.core.atomic import translate_write_errors, write_file_atomically
from sametok.core.errors import SametokError
from sametok.formats.files import is_safe_relative_path
from sametok.formats.hub.errors import HubUnavailableError, retry_request, translate_hub_errors
from sametok.formats.hub.remote_file import RemoteFile
from sametok.formats.registry import (
    CONFIG_FILE_PATTERNS,
    TOKENIZER_FILE_PATTERNS,
    find_weights_format,
    has_embedded_tokenizer,
)

__all__ = ["HubDownload", "HubRequest", "download_tokenizer", "translate_hub_errors"]

# After this long without a file listing, a cached copy is used.
LISTING_TIMEOUT_SECONDS = 20
# A file with an unconventional name is downloaded only if it has one of these suffixes, which weights do not.
_TOKENIZER_FILE_SUFFIXES = (".json", ".model", ".tiktoken", ".txt")


@dataclass(frozen=True)
class HubRequest:
    """A parsed Hub id."""

    name: str  # as the user gave it
    repo: str
    path: str  # a file or a directory in the repository; empty for its root
    revision: str


@dataclass(frozen=True)
class HubDownload:
    """A file or a directory of a repository, in the local cache."""

    repo_path: str
    local_path: Path
    commit: str | None  # None if the Hub was not reachable
    repository_files: tuple[str, ...] = ()  # every path in the repository, sorted, if the Hub was reachable


def download_tokenizer(request: HubRequest) -> HubDownload:
    """Download the tokenizer that `request` names. If the Hub is unavailable, return a cached copy.

    Raises:
        SametokError: If the Hub has no such tokenizer, denies access, or is unavailable with no cached copy.
    """
    if not is_safe_relative_path(request.path):
        raise SametokError(
            f"{request.name}: no such file or directory, and not a path inside a Hub repository"
        )
    if weights_format := find_weights_format(Path(request.path)):
        request = replace(request, path=weights_format.list_parts(Path(request.path))[0].as_posix())
    try:
        commit, listing = _list_repository(request)
    except HubUnavailableError:
        if cached := _find_cached_download(request):
            return cached
        raise
    with translate_hub_errors(request.name):
        if weights_file := _select_weights_file(listing, request.path):
            download = _download_header(request, weights_file, commit)
        else:
            download = _download_files(request, _select_files(request, listing))
    return replace(download, repository_files=tuple(listing))


def _list_repository(request: HubRequest) -> tuple[str, list[str]]:
    """Return the commit hash of the requested revision, and its sorted file paths."""
    with translate_hub_errors(
        request.name, "no such file or directory, no cached copy, and the Hub request failed"
    ):
        model_info = retry_request(
            partial(
                hf.HfApi().model_info,
                request.repo,
                revision=request.revision,
                timeout=LISTING_TIMEOUT_SECONDS,
            ),
            has_fallback=lambda: _find_cached_download(request) is not None,
        )
    commit = str(model_info.sha)
    if not re.fullmatch("[0-9a-f]{40}", commit):
        raise SametokError(f"{request.name}: the Hub's response has no valid commit hash; check HF_ENDPOINT")
    paths = (file.rfilename for file in model_info.siblings or ())
    return commit, sorted(filter(is_safe_relative_path, paths))


def _match_files(listing: Sequence[str], directory: str, patterns: Sequence[str]) -> list[str]:
    """Return the files of `listing` that match any of the glob `patterns`, relative to `directory`."""
    paths = [path for path in map(PurePosixPath, listing) if path.is_relative_to(directory)]
    # `PurePath.match` anchors a pattern at the start only if it is absolute.
    return [
        str(path)
        for path in paths
        if any(("/" / path.relative_to(directory)).match(f"/{pattern}") for pattern in patterns)
    ]


def _select_files(request: HubRequest, listing: Sequence[str]) -> list[str]:
    """Return the tokenizer files and config files to download."""
    if request.path not in listing:
        if files := _match_files(listing, request.path, TOKENIZER_FILE_PATTERNS + CONFIG_FILE_PATTERNS):
            return files
        raise SametokError(f"{request.name}: the Hub has no tokenizer file at this path")
    path = PurePosixPath(request.path)
    has_conventional_name = bool(_match_files([path.name], "", TOKENIZER_FILE_PATTERNS))
    if not has_conventional_name and not request.path.endswith(_TOKENIZER_FILE_SUFFIXES):
        raise SametokError(f"{request.name}: is not a tokenizer file; specify the repository itself")
    return [request.path, *_match_files(listing, str(path.parent), CONFIG_FILE_PATTERNS)]


def _select_weights_file(listing: Sequence[str], path: str) -> str | None:
    """Return the weights file to read the tokenizer from, or None.

    That is `path` itself, or the first one under a directory `path` that has no other tokenizer file.
    """
    if path in listing:
        return path if find_weights_format(PurePosixPath(path)) else None
    if _match_files(listing, path, TOKENIZER_FILE_PATTERNS):
        return None
    files = map(PurePosixPath, listing)
    return next(
        (str(file) for file in files if file.is_relative_to(path) and has_embedded_tokenizer(file)), None
    )


def _download_files(request: HubRequest, files: Sequence[str]) -> HubDownload:
    first_file, *other_files = files
    # Requesting one file by revision name makes the client record that revision's commit for offline use.
    local_file = retry_request(
        partial(hf.hf_hub_download, request.repo, first_file, revision=request.revision)
    )
    snapshot = _get_snapshot_directory(local_file, first_file)
    for file in other_files:
        retry_request(partial(hf.hf_hub_download, request.repo, file, revision=snapshot.name))
    return HubDownload(request.path, snapshot / request.path, snapshot.name)


def _download_header(request: HubRequest, weights_file: str, commit: str) -> HubDownload:
    commit_record = _get_commit_record_path(request)
    header_path = commit_record.with_name(commit) / weights_file
    weights_format = find_weights_format(header_path)
    if weights_format and not header_path.is_file():
        remote_file = RemoteFile(request.repo, weights_file, commit)
        header_size = weights_format.measure_header_size(cast(BinaryIO, remote_file), request.name)
        _write_cache_file(header_path, remote_file.buffer[:header_size])
    _write_cache_file(commit_record, commit.encode())
    return HubDownload(weights_file, header_path, commit)


def _write_cache_file(path: Path, data: bytes | bytearray) -> None:
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file_atomically(path, data)  # another process may be reading it


def _get_commit_record_path(request: HubRequest) -> Path:
    """Return the file that records the revision's last known commit. Headers are beside it, by commit."""
    return hf.cached_assets_path("sametok", request.repo) / f"{quote(request.revision, safe='')}.commit"


def _get_snapshot_directory(local_file: str, repo_file: str) -> Path:
    """Return the cache directory of the commit, given that `repo_file` is cached at `local_file`."""
    return Path(local_file).parents[repo_file.count("/")]


def _find_cached_download(request: HubRequest) -> HubDownload | None:
    return _find_cached_files(request) or _find_cached_header(request)


def _find_cached_files(request: HubRequest) -> HubDownload | None:
    literal_names = [name for name in ("tokenizer_config.json", *TOKENIZER_FILE_PATTERNS) if "*" not in name]
    candidates = [request.path, *(str(PurePosixPath(request.path, name)) for name in literal_names)]
    for file in filter(None, candidates):
        local_file = hf.try_to_load_from_cache(request.repo, file, revision=request.revision)
        if isinstance(local_file, str):
            return HubDownload(request.path, _get_snapshot_directory(local_file, file) / request.path, None)
    return None


def _find_cached_header(request: HubRequest) -> HubDownload | None:
    commit_record = _get_commit_record_path(request)
    if not commit_record.is_file():
        return None
    directory = commit_record.with_name(commit_record.read_text(encoding="ascii"))
    listing = sorted(
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()
    )
    weights_file = _select_weights_file(listing, request.path)
    return HubDownload(weights_file, directory / weights_file, None) if weights_file else None
