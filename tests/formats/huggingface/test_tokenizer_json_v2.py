"""Reading format 2.0 of tokenizer.json."""

import sametok
from tests.fixtures import models
from tests.fixtures.models import encode_corpus


def test_byte_level_model_in_format_2_matches_format_1(tmp_path):
    path = models.write_byte_level(tmp_path) / "tokenizer.json"
    expected, single = encode_corpus(tmp_path), [{"ids": [0]}, {"seq": "A"}]
    models.edit_json(
        path,
        version="2.0",
        role_to_token={"mask_token": "<|im_start|>"},
        model=models.read_json(path)["model"] | {"byte_level": True},
        pre_tokenizer={
            "type": "Split",
            "pattern": {"Regex": {"pattern": models.PATTERN, "syntax": "oniguruma"}},
        },
        post_processor={"type": "TemplateProcessing", "single": single, "pair": [*single, {"seq": "B"}]},
        decoder={"type": "ByteLevel"},
    )
    tokenizer = sametok.load(tmp_path)
    assert (encode_corpus(tmp_path), tokenizer.mask_token_id) == (expected, 2)
    assert tokenizer.decode_batch(expected, skip_special_tokens=True) == models.CORPUS


def test_metaspace_model_in_format_2_matches_format_1(tmp_path):
    expected = [row[:-1] for row in encode_corpus(models.write_unigram(tmp_path))]
    piece_normalizer = {
        "type": "Metaspace",
        "replacement": "▁",
        "prepend": "always",
        "whitespace_match": "any_unicode",
    }
    split = {"type": "Split", "pattern": {"String": "▁"}, "behavior": "MergedWithNext", "invert": False}
    changes = {"piece_normalizer": piece_normalizer, "pre_tokenizer": split, "post_processor": None}
    models.edit_json(tmp_path / "tokenizer.json", version="2.0", **changes)
    assert encode_corpus(tmp_path) == expected
