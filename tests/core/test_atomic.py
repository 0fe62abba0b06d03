"""Atomic writes of files and directories."""

import errno
from pathlib import Path

import pytest

from sametok import SametokError
from sametok.core.atomic import stage_directory, translate_write_errors, write_file_atomically


def list_entries(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


def write_directory(directory, names, error=None):
    with stage_directory(directory) as staged:
        staged.mkdir()
        for name in names:
            (staged / name).write_bytes(b"new")
        if error:
            raise error


def test_write_file_replaces_contents_and_leaves_no_staging_files(tmp_path):
    for data in (b"old", b"new"):
        write_file_atomically(tmp_path / "a", data)
    assert ((tmp_path / "a").read_bytes(), list_entries(tmp_path)) == (b"new", ["a"])


def test_failed_write_keeps_old_contents(tmp_path, monkeypatch):
    path = tmp_path / "a.gguf"
    path.write_bytes(b"old")

    def write_partially(staged, data, write_bytes=Path.write_bytes):
        write_bytes(staged, data[:1])
        assert list(tmp_path.rglob("*.gguf")) == [path]
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_partially)
    with (
        pytest.raises(SametokError, match=r"a\.gguf: cannot be written: No space"),
        translate_write_errors(path),
    ):
        write_file_atomically(path, b"new")
    assert (path.read_bytes(), list_entries(tmp_path)) == (b"old", ["a.gguf"])


def test_stage_directory_creates_missing_parents(tmp_path):
    write_directory(tmp_path / "a/b", ["c"])
    assert list_entries(tmp_path) == ["a", "a/b", "a/b/c"]


def test_stage_directory_fills_existing_directory_without_replacing_it(tmp_path):
    inode = tmp_path.stat().st_ino
    write_directory(tmp_path, ["a", "b"])
    assert (list_entries(tmp_path), tmp_path.stat().st_ino) == (["a", "b"], inode)


@pytest.mark.parametrize("target", ["new", "."])
def test_stage_directory_leaves_nothing_after_error(tmp_path, target):
    with pytest.raises(KeyboardInterrupt):
        write_directory(tmp_path / target, ["a"], KeyboardInterrupt())
    assert list_entries(tmp_path) == []


def test_stage_directory_moves_nothing_if_an_entry_exists(tmp_path):
    (tmp_path / "b").write_bytes(b"old")
    with pytest.raises(SametokError, match="b: already exists"):
        write_directory(tmp_path, ["a", "b", "c"])
    assert (list_entries(tmp_path), (tmp_path / "b").read_bytes()) == (["b"], b"old")


def test_stage_directory_moves_tokenizer_json_last(tmp_path, monkeypatch):
    moved_names = []
    monkeypatch.setattr(Path, "rename", lambda entry, target: moved_names.append(entry.name))
    write_directory(tmp_path, ["a", "tokenizer.json", "z"])
    assert (len(moved_names), moved_names[-1]) == (3, "tokenizer.json")
