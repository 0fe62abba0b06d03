"""Copying of file data and permissions, and validation of the destination."""

import os
import shutil
import tracemalloc
from collections import namedtuple

import pytest

from sametok import SametokError
from sametok.repair.fix import fix, undo
from sametok.repair.writing.copying import validate_output_path
from sametok.repair.writing.output import write_output
from tests.repair.writing.helpers import (
    NEW_HEADER,
    OLD_HEADER,
    TENSOR_DATA,
    apply_in_place,
    create_directory_source,
    create_gguf_source,
    ignore_progress,
    list_entries,
    requires_posix,
)


def test_insufficient_disk_space_raises_before_writing(tmp_path, monkeypatch):
    source, rewrites = create_gguf_source(tmp_path / "m")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(len(TENSOR_DATA)))
    with pytest.raises(SametokError, match="MB are free"):
        apply_in_place(source, rewrites)
    with pytest.raises(SametokError, match="MB are free"):
        write_output(source, rewrites, tmp_path / "out.gguf", ignore_progress)
    assert list_entries(tmp_path) == {"m": False, "m/m.gguf": False}


@pytest.mark.parametrize("has_copy_file_range", [True, False])
def test_tensor_copy_uses_constant_memory_and_reports_progress(tmp_path, monkeypatch, has_copy_file_range):
    source, rewrites = create_gguf_source(tmp_path / "m")
    source.file.write_bytes(OLD_HEADER + TENSOR_DATA * 70)
    if not has_copy_file_range:
        monkeypatch.delattr(os, "copy_file_range", raising=False)
    progress_reports = []
    tracemalloc.start()
    output, _ = write_output(
        source, rewrites, tmp_path / "out.gguf", lambda *sizes: progress_reports.append(sizes)
    )
    peak_size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_size < 4 << 20
    assert output.read_bytes() == NEW_HEADER + TENSOR_DATA * 70
    assert progress_reports[-1] == (output.stat().st_size,) * 2


@requires_posix
def test_fix_rejects_destination_in_hub_cache(tmp_path):
    snapshot = tmp_path / "models--a--b/snapshots/commit"
    create_directory_source(snapshot)
    (tmp_path / "link").symlink_to(snapshot)
    before = list_entries(tmp_path)
    in_place, output = {"in_place": True}, {"output": snapshot / "new"}
    for source, options in ((snapshot, in_place), (tmp_path / "link", in_place), (tmp_path, output)):
        with pytest.raises(SametokError, match="Hub cache"):
            fix(source, **options)
    assert list_entries(tmp_path) == before


def test_output_path_must_be_new_or_empty(tmp_path):
    source, rewrites = create_gguf_source(tmp_path / "m")
    for occupied in (source.file, source.file.parent):
        with pytest.raises(SametokError, match="already exists"):
            fix(source.file, output=occupied)
    (tmp_path / "empty").mkdir()
    validate_output_path(tmp_path / "empty")
    assert write_output(source, rewrites, tmp_path / "empty", ignore_progress)[0] == tmp_path / "empty/m.gguf"
    with pytest.raises(SametokError, match="already exists"):  # as if created while the plan was verified
        write_output(source, rewrites, tmp_path / "empty/m.gguf", ignore_progress)


@requires_posix
def test_copy_repair_and_undo_preserve_permissions(tmp_path):
    def get_permissions(path):
        return path.stat().st_mode, path.stat().st_uid, path.stat().st_gid

    source, rewrites = create_directory_source(tmp_path / "m")
    names = [".", "additional_chat_templates", "tokenizer.json", "model.safetensors"]
    for name, mode in zip(names, (0o750, 0o700, 0o440, 0o600), strict=True):
        (source.directory / name).chmod(mode)
        if os.geteuid() == 0:
            os.chown(source.directory / name, 1234, 4321)
    expected = [get_permissions(source.directory / name) for name in names]
    output, _ = write_output(source, rewrites, tmp_path / "out", ignore_progress)
    assert [get_permissions(output / name) for name in names] == expected
    apply_in_place(source, rewrites)
    assert [get_permissions(source.directory / name) for name in names] == expected
    assert get_permissions(source.directory / ".sametok/folder.1.undo") == expected[2]
    undo(source.name)
    assert [get_permissions(source.directory / name) for name in names] == expected
