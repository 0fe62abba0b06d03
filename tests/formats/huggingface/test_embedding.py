"""Reading the embedding size from safetensors headers."""

import json
import os

import pytest

from sametok.formats.huggingface.embedding import read_embedding_row_count
from sametok.formats.source import resolve_source
from tests.fixtures import models


def test_row_count_is_read_from_single_file_and_shards(tmp_path):
    def write_safetensors(file_name, tensors):
        header = json.dumps({name: {"shape": [row_count, 8]} for name, row_count in tensors.items()}).encode()
        (tmp_path / file_name).write_bytes(len(header).to_bytes(8, "little") + header)

    source = resolve_source(tmp_path)
    assert read_embedding_row_count(source) is None
    write_safetensors("b.safetensors", {"lm_head.weight": 7})
    shards = {"model.embed_tokens.weight": "a.safetensors", "lm_head.weight": "b.safetensors"}
    models.write_json(tmp_path / "model.safetensors.index.json", {"weight_map": shards})
    assert read_embedding_row_count(source)[0] == 7
    write_safetensors(
        "model.safetensors", {"audio.embed_tokens.weight": 5, "language_model.model.embed_tokens.weight": 9}
    )
    row_count, location = read_embedding_row_count(source)
    assert (row_count, location.field) == (9, "language_model.model.embed_tokens.weight")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "model.safetensors")
    assert read_embedding_row_count(resolve_source(tmp_path)) is None
