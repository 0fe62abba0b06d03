"""The files that make a copy of a Hub model usable: all but its weights and other large files."""

from pathlib import Path, PurePosixPath

from sametok.formats.source import Source, is_safe_relative_path

_MAX_FILE_SIZE = 10 << 20
_WEIGHTS_SUFFIXES = ".safetensors .bin .pt .pth .ckpt .gguf .onnx .onnx_data .h5 .msgpack .ot .tflite"
_NOT_CACHED = "(files that are not in the Hub cache)"


def fetch_small_files(source: Source, directory: Path) -> tuple[dict[str, Path], list[str]]:
    """Return the local path of each small file under `directory` by relative name, and the other names.

    If the Hub was not reachable, or `source` is a path in its cache, only cached files are considered.

    Raises:
        SametokError: If a request to the Hub fails.
    """
    if source.repo and source.commit:
        return _download_small_files(source, source.repo, source.commit)
    paths = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*") if path.is_file()}
    files = {name: path for name, path in paths.items() if _is_small_file(name, path.stat().st_size)}
    return files, [*(paths.keys() - files.keys()), _NOT_CACHED]


def _download_small_files(source: Source, repo: str, commit: str) -> tuple[dict[str, Path], list[str]]:
    import huggingface_hub as hf

    from sametok.formats.hub import LISTING_TIMEOUT_SECONDS, translate_hub_errors

    repo_path = PurePosixPath(source.label).relative_to(repo)
    root = repo_path.parent if source.file else repo_path
    files, omitted = {}, []
    with translate_hub_errors(source.name):
        model_info = hf.HfApi().model_info(
            repo, revision=commit, files_metadata=True, timeout=LISTING_TIMEOUT_SECONDS
        )
        for file in model_info.siblings or ():
            path = PurePosixPath(file.rfilename)
            if not (is_safe_relative_path(file.rfilename) and path.is_relative_to(root)):
                continue
            name = path.relative_to(root).as_posix()
            if _is_small_file(name, file.size or 0):
                files[name] = Path(hf.hf_hub_download(repo, file.rfilename, revision=commit))
            else:
                omitted.append(name)
    return files, omitted


def _is_small_file(name: str, size: int) -> bool:
    return size <= _MAX_FILE_SIZE and PurePosixPath(name).suffix not in _WEIGHTS_SUFFIXES.split()
