"""Repair in place, and its undo."""

import errno
import os

import pytest

from sametok import SametokError
from sametok.repair.fix import undo
from sametok.repair.plan import FileRewrite
from tests.repair.writing.helpers import (
    HEADER,
    NEW_HEADER,
    OLD_HEADER,
    TENSOR_DATA,
    apply_in_place,
    create_directory_source,
    create_gguf_source,
    list_entries,
    read_files,
    requires_posix,
)


def test_undo_reverts_repairs_in_reverse_order(tmp_path):
    source, rewrites = create_gguf_source(tmp_path / "m")
    source.file.chmod(0o640)
    mode, newer_header = source.file.stat().st_mode, HEADER.replace_fields({"other": 1}).to_bytes()
    apply_in_place(source, rewrites)
    apply_in_place(source, [FileRewrite("m.gguf", NEW_HEADER, newer_header)])
    assert sum(path.stat().st_size for path in (tmp_path / "m/.sametok").iterdir()) < 2000
    for header in (NEW_HEADER, OLD_HEADER):
        assert undo(source.file) == ["m.gguf"]
        assert (source.file.read_bytes(), source.file.stat().st_mode) == (header + TENSOR_DATA, mode)
    with pytest.raises(SametokError, match="no repair"):
        undo(source.file)
    assert list_entries(tmp_path / "m") == {"m.gguf": False}


def test_repair_and_undo_reject_externally_modified_file(tmp_path):
    source, rewrites = create_directory_source(tmp_path / "m")
    apply_in_place(source, rewrites)
    (source.directory / "tokenizer.json").write_bytes(b"new tokenizer.json and more")
    edited = read_files(source.directory)
    with pytest.raises(SametokError, match="modified after the repair"):
        undo(source.directory)
    with pytest.raises(SametokError, match="modified by another process"):
        apply_in_place(source, rewrites)
    assert read_files(source.directory) == edited


def test_repair_and_undo_succeed_without_symlink_support(tmp_path, monkeypatch):
    def reject_symlink(*arguments, **options):
        raise OSError(errno.EPERM, "symbolic links are not supported")

    source, rewrites = create_directory_source(tmp_path / "m")
    old = read_files(source.directory)
    monkeypatch.setattr(os, "symlink", reject_symlink)
    apply_in_place(source, rewrites)
    assert read_files(source.directory) == old | {rewrite.name: rewrite.new for rewrite in rewrites}
    undo(source.directory)
    assert read_files(source.directory) == old


@requires_posix
def test_symlink_into_hub_cache_is_replaced_and_restored_by_undo(tmp_path):
    source, rewrites = create_directory_source(tmp_path / "m")
    blob = tmp_path / "models--a--b/blobs/hash"
    blob.parent.mkdir(parents=True)
    link = source.directory / "tokenizer.json"
    link.rename(blob)
    link.symlink_to("../models--a--b/blobs/hash")
    apply_in_place(source, rewrites)
    assert (link.is_symlink(), link.read_bytes()) == (False, b"new tokenizer.json")
    assert blob.read_bytes() == b"old tokenizer.json"
    undo(source.directory)
    assert str(link.readlink()) == "../models--a--b/blobs/hash"


@requires_posix
def test_record_or_symlink_that_escapes_directory_is_rejected(tmp_path):
    source, rewrites = create_directory_source(tmp_path / "m")
    apply_in_place(source, [FileRewrite("aaaatokenizer", None, b"new")])
    (record,) = (source.directory / ".sametok").iterdir()
    record.write_bytes(record.read_bytes().replace(b"aaaatokenizer", b"../atokenizer"))
    (tmp_path / "atokenizer").write_bytes(b"new")
    with pytest.raises(SametokError, match="is outside"):
        undo(source.directory)
    templates = source.directory / "additional_chat_templates"
    templates.symlink_to(templates.rename(tmp_path / "elsewhere"))
    with pytest.raises(SametokError, match="is outside"):
        apply_in_place(source, rewrites)
    assert read_files(tmp_path / "elsewhere") == {"tools.jinja": rewrites[2].old}
