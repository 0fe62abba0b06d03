"""The files that a repaired copy consists of."""

import shutil

import pytest

from sametok import SametokError
from sametok.formats.gguf.header import list_split_parts
from sametok.formats.source import Source, resolve_source
from sametok.repair.plan import FileRewrite
from sametok.repair.writing.output import write_output
from tests.repair.writing.helpers import (
    NEW_HEADER,
    OLD_HEADER,
    TENSOR_DATA,
    create_directory_source,
    ignore_progress,
    read_files,
    requires_posix,
)


@requires_posix
def test_directory_copy_keeps_weights_and_symlinks_and_lists_omitted_directories(tmp_path):
    source, rewrites = create_directory_source(tmp_path / "m")
    (source.directory / ".git").mkdir()
    (source.directory / ".git/HEAD").write_bytes(b"")
    (source.directory / ".eval_results").mkdir()
    (source.directory / ".eval_results/score").write_bytes(b"1")
    (source.directory / ".tool_cache").mkdir()
    (source.directory / ".tool_cache/CACHEDIR.TAG").write_bytes(b"")
    (tmp_path / "big").write_bytes(b"weights")
    (source.directory / "shard.safetensors").symlink_to("../big")
    expected = read_files(source.directory) | {rewrite.name: rewrite.new for rewrite in rewrites}
    output, omitted = write_output(source, rewrites, source.directory / "inside/fixed", ignore_progress)
    assert read_files(output) == {
        name: data for name, data in expected.items() if not name.startswith(omitted)
    }
    assert omitted == (".git", ".tool_cache")
    assert (output / "shard.safetensors").is_symlink()


@requires_posix
def test_directory_copy_stays_valid_after_source_is_deleted(tmp_path):
    source, rewrites = create_directory_source(tmp_path / "m")
    (source.directory / "empty").mkdir()
    (source.directory / "latest").mkdir()
    (source.directory / "latest/weights").symlink_to("../model.safetensors")
    (source.directory / "best").symlink_to(source.directory / "latest")
    (source.directory / "loop").symlink_to("loop")
    (source.directory / "out").mkdir()
    output, _ = write_output(source, rewrites, source.directory / "out", ignore_progress)
    output = output.rename(tmp_path / "out")
    shutil.rmtree(source.directory)
    assert not (output / "out").exists()
    assert (output / "best/weights").read_bytes() == b"old model.safetensors"
    assert (output / "empty").is_dir()


def create_split_gguf(directory):
    first, second = list_split_parts(directory / "m-00001-of-00002.gguf")
    first.write_bytes(OLD_HEADER + TENSOR_DATA)
    second.write_bytes(OLD_HEADER + TENSOR_DATA[::-1])
    return first, second, [FileRewrite(first.name, OLD_HEADER, NEW_HEADER)]


def test_split_gguf_copy_uses_llama_cpp_part_names(tmp_path):
    first, second, rewrites = create_split_gguf(tmp_path)
    output, _ = write_output(resolve_source(first), rewrites, tmp_path / "new/fixed.gguf", ignore_progress)
    assert output.name == "fixed-00001-of-00002.gguf"
    assert [part.read_bytes() for part in list_split_parts(output)] == [
        NEW_HEADER + TENSOR_DATA,
        second.read_bytes(),
    ]
    second.unlink()
    with pytest.raises(SametokError, match="part of the model is missing"):
        write_output(resolve_source(first), rewrites, tmp_path / "other.gguf", ignore_progress)


def test_hub_gguf_is_downloaded_in_full_for_the_copy(tmp_path, monkeypatch):
    first, second, rewrites = create_split_gguf(tmp_path)
    (tmp_path / "header").mkdir()
    (header := tmp_path / "header" / first.name).write_bytes(OLD_HEADER)
    hub_files = {("a/b", f"q4/{part.name}", "c0ffee"): str(part) for part in (first, second)}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *file, revision: hub_files[*file, revision])
    source = Source("a/b", f"a/b/q4/{first.name}", None, header, "a/b", "c0ffee")
    output, _ = write_output(source, rewrites, tmp_path / "new" / first.name, ignore_progress)
    assert [part.read_bytes() for part in list_split_parts(output)] == [
        NEW_HEADER + TENSOR_DATA,
        second.read_bytes(),
    ]


def test_hub_copy_has_small_files_and_lists_weights(tmp_path):
    source = resolve_source("sentence-transformers/all-MiniLM-L6-v2")
    output, omitted = write_output(source, [], tmp_path / "out", ignore_progress)
    assert all(
        (output / name).is_file() for name in ("modules.json", "1_Pooling/config.json", "tokenizer.json")
    )
    assert "model.safetensors" in omitted
    assert not any((output / name).exists() for name in omitted)
