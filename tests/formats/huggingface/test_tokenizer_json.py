"""Reading and writing tokenizer.json."""

import json

import pytest
import tokenizers

import sametok
from sametok.formats.huggingface import tokenizer_json
from tests.fixtures import models
from tests.fixtures.models import encode_corpus

BUILDERS = [models.write_byte_level, models.write_metaspace, models.write_unigram, models.write_wordpiece]


@pytest.mark.parametrize("write_model", BUILDERS)
def test_serialized_spec_encodes_identically_in_tokenizers(tmp_path, write_model):
    tokenizer = sametok.load(write_model(tmp_path))
    oracle = tokenizers.Tokenizer.from_buffer(tokenizer_json.serialize_spec(tokenizer.spec))
    assert oracle.encode(*models.CORPUS[:2]).ids == tokenizer.encode(
        models.CORPUS[0], text_pair=models.CORPUS[1]
    )


def test_legacy_syntax_and_saved_truncation_do_not_change_ids(tmp_path):
    path = models.write_byte_level(tmp_path) / "tokenizer.json"
    expected, model = encode_corpus(tmp_path), models.read_json(path)["model"]
    del model["type"]
    model["merges"] = [" ".join(pair) for pair in model["merges"]]
    models.edit_json(path, model=model, truncation={"max_length": 3})
    assert encode_corpus(tmp_path) == expected
    assert sametok.load(tmp_path).spec.settings["truncation"] == {"max_length": 3}


def test_roberta_processing_matches_tokenizers_for_pairs_and_offsets(tmp_path):
    oracle = tokenizers.Tokenizer.from_file(str(models.write_byte_level(tmp_path) / "tokenizer.json"))
    oracle.post_processor = tokenizers.processors.RobertaProcessing(("<|im_end|>", 3), ("<|begin|>", 0))
    actual, expected = (
        sametok.load(oracle).encode_with_offsets("a b", text_pair="c d"),
        oracle.encode("a b", "c d"),
    )
    assert (actual.ids, actual.type_ids, actual.offsets) == (
        expected.ids,
        expected.type_ids,
        expected.offsets,
    )


def test_location_is_missing_for_absent_field_but_not_for_null(tmp_path):
    document = models.read_json(models.write_byte_level(tmp_path) / "tokenizer.json")
    del document["decoder"]
    spec = tokenizer_json.parse_spec(json.dumps(document).encode(), "tokenizer.json")
    assert (spec.normalizer, spec.decoder) == (None, None)
    assert [component for component, location in spec.locations.items() if location.is_missing] == ["decoder"]
