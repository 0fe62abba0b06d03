"""The `tokenizers` engine."""

from dataclasses import replace

import pytest

from sametok import SametokError, engines
from sametok.core.pipeline import build_split_step
from sametok.core.spec import AddedToken, Model, Spec, Vocabulary
from sametok.engines.token_bytes import list_token_bytes
from tests.fixtures import models


def test_added_tokens_with_sparse_and_shared_ids_keep_declared_ids(byte_level_spec):
    added_tokens = (
        AddedToken(5000, "<a>"),
        AddedToken(5007, "<b>", special=True),
        AddedToken(5007, "<alias>"),
    )
    engine = engines.build_engine(replace(byte_level_spec, added_tokens=added_tokens))
    assert engine.encode("<b><a><alias>") == [5007, 5000, 5007]
    assert engine.encode_with_offsets("<b><a>") == ([5007, 5000], [(0, 3), (3, 6)])
    assert 5007 not in engine.encode("<b>", split_special_tokens=True)
    unused_id = len(byte_level_spec.model.vocabulary.tokens)
    assert engine.decode_batch([[5007, unused_id, 5000]]) == ["<b><a>"]


def test_added_tokens_with_vocabulary_gaps_do_not_collide():
    ids = {"a": 0, "b": 3, "c": 4}
    model = Model.from_vocabulary("BPE", {}, Vocabulary(["a", None, None, "b", "c"], ids))
    added_tokens = (AddedToken(1, "<x>"), AddedToken(4, "c"), AddedToken(9, "<y>"))
    spec = Spec(
        "x", "tokenizer.json", "tokenizers", model, decoder={"type": "Fuse"}, added_tokens=added_tokens
    )
    assert engines.build_engine(spec).encode("ab<x>c<y>") == [0, 3, 1, 4, 9]
    assert engines.build_engine(spec).decode_batch([[0, 1, 2, 3, 4, 5, 9]]) == ["a<x>bc<y>"]
    assert list_token_bytes(spec) == [b"a", b"<x>", None, b"b", b"c", *[None] * 4, b"<y>"]


def test_bpe_dropout_is_ignored(byte_level_spec):
    model = Model.from_vocabulary("BPE", {"dropout": 0.9}, byte_level_spec.model.vocabulary)
    expected = engines.build_engine(byte_level_spec).encode(models.CORPUS[0])
    assert engines.build_engine(replace(byte_level_spec, model=model)).encode(models.CORPUS[0]) == expected


@pytest.mark.parametrize("pre_tokenizer", [{"type": "Nothing"}, build_split_step("(")])
def test_malformed_pre_tokenizer_raises_sametok_error(byte_level_spec, pre_tokenizer):
    with pytest.raises(SametokError, match="cannot load"):
        engines.build_engine(replace(byte_level_spec, pre_tokenizer=pre_tokenizer))
