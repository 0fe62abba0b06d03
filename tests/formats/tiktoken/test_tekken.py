"""Reading tekken.json, with mistral-common as the oracle."""

import codecs

import pytest
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from sametok import SametokError, engines
from tests.fixtures import models
from tests.fixtures.native_models import read_path_spec, write_tekken


def assert_matches_mistral_common(path, corpus):
    spec, oracle = read_path_spec(path), Tekkenizer.from_file(path)
    engine = engines.build_engine(spec)
    ids = [[*spec.prefix, *row] for row in engine.encode_batch(corpus, split_special_tokens=True)]
    assert ids == [oracle.encode(text, bos=True, eos=False) for text in corpus]
    assert engine.decode_batch(ids, skip_special_tokens=True) == corpus
    special_ids = range(oracle.num_special_tokens)
    assert engine.encode("".join(map(oracle.id_to_piece, special_ids))) == list(special_ids)
    assert len(spec.model.vocabulary.tokens) == oracle.n_words
    assert spec.stop_ids == (oracle.eos_id,)


@pytest.mark.parametrize(
    ("version", "specials"), [("v3", None), ("v13", ["<unk>", "<s>", "</s>", "[THINK]"])]
)
def test_each_version_matches_mistral_common(version, specials, tmp_path):
    assert_matches_mistral_common(
        write_tekken(tmp_path / "tekken.json", version, specials), [*models.CORPUS, "[INST]"]
    )


def test_real_file_matches_mistral_common(zoo):
    corpus = [file.read_text(encoding="utf-8") for file in sorted(zoo.glob("text/*.txt"))[::8]]
    assert_matches_mistral_common(zoo / "models/mistral-tekken/tekken.json", corpus)


def test_byte_order_mark_is_ignored(tmp_path):
    path = write_tekken(tmp_path / "tekken.json")
    expected = read_path_spec(path)
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())
    assert read_path_spec(path).model.native == expected.model.native


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"v3"', '"v11"', "must list special_tokens"),
        ('special_tokens": 30', 'special_tokens": 3000000000', "default_num_special_tokens"),
        ('vocab_size": ', 'vocab_size": 9', "default_vocab_size"),
        ('"AA=="', '"é"', "base64"),
        ("}]}", "", "truncated"),
    ],
)
def test_corrupt_file_raises_specific_error(old, new, message, tmp_path):
    path = write_tekken(tmp_path / "tekken.json")
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    with pytest.raises(SametokError, match=message):
        engines.build_engine(read_path_spec(path))


@pytest.mark.parametrize(("specials", "is_missing"), [(None, True), (["<unk>", "<s>"], False)])
def test_special_tokens_location_records_missing_field(specials, is_missing, tmp_path):
    spec = read_path_spec(write_tekken(tmp_path / "tekken.json", specials=specials))
    assert spec.get_location("added_tokens").is_missing == is_missing
