"""Small sources with their rewrites, and snapshots of a directory."""

import os

import pytest

from sametok.formats.gguf.header import Header, Tensor
from sametok.formats.source import resolve_source
from sametok.repair.plan import FileRewrite
from sametok.repair.writing.in_place import write_in_place
from sametok.repair.writing.output import get_state_location

requires_posix = pytest.mark.skipif(os.name != "posix", reason="requires fork and symbolic links")

HEADER = Header({}, [Tensor("w", (75_000,), 0, 0)]).replace_fields({"general.name": "old"})
OLD_HEADER = HEADER.to_bytes()
NEW_HEADER = HEADER.replace_fields({"more": "x" * 100}).to_bytes()
TENSOR_DATA = bytes(range(250)) * 1200


def ignore_progress(written_size, total_size):
    pass


def read_files(directory):
    """Return the contents of each file that a reader of `directory` sees, by relative name."""
    paths = (path for path in directory.rglob("*") if path.is_file() and ".sametok" not in str(path))
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def list_entries(directory):
    """Return whether each entry below `directory` is a symbolic link, by relative name."""
    return {path.relative_to(directory).as_posix(): path.is_symlink() for path in directory.rglob("*")}


def create_gguf_source(directory):
    directory.mkdir()
    (directory / "m.gguf").write_bytes(OLD_HEADER + TENSOR_DATA)
    return resolve_source(directory / "m.gguf"), [FileRewrite("m.gguf", OLD_HEADER, NEW_HEADER)]


def create_directory_source(directory):
    (directory / "additional_chat_templates").mkdir(parents=True)
    names = ["tokenizer.json", "tokenizer_config.json", "additional_chat_templates/tools.jinja"]
    for name in (*names, "model.safetensors"):
        (directory / name).write_bytes(b"old " + name.encode())
    rewrites = [FileRewrite(name, b"old " + name.encode(), b"new " + name.encode()) for name in names]
    return resolve_source(directory), [*rewrites, FileRewrite("generation_config.json", None, b"new")]


def apply_in_place(source, rewrites):
    write_in_place(*get_state_location(source), rewrites, ignore_progress)
