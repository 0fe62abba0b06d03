"""Reading SentencePiece models, with the `sentencepiece` library as the oracle."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor

from sametok import SametokError, engines, load
from sametok.formats.sentencepiece.reader import parse_model_proto, read_model
from tests.fixtures import models
from tests.fixtures.native_models import LLAMA_TRAINER_OPTIONS, read_path_spec, train_sentencepiece

TEXT = "Hello world \U0001fae9"


def test_standalone_file_adds_bos_or_else_eos(tmp_path):
    spec = read_path_spec(train_sentencepiece(tmp_path, **LLAMA_TRAINER_OPTIONS))
    assert (spec.prefix, spec.suffix, spec.stop_ids) == ((1,), (), (2,))
    assert spec.get_location("normalizer").field == "normalizer_spec.add_dummy_prefix"
    spec = read_path_spec(train_sentencepiece(tmp_path, pad_id=0, eos_id=1, unk_id=2, bos_id=-1))
    assert (spec.prefix, spec.suffix, spec.special_tokens["pad_token"]) == ((), (1,), "<pad>")


FAIRSEQ_TOKENS = {
    str(token_id): {"content": text, "special": True}
    for token_id, text in enumerate(["<s>", "<pad>", "</s>", "<unk>"])
}


@pytest.mark.parametrize(
    ("config", "shift", "prefix", "suffix"),
    [
        ({"tokenizer_class": "XLMRobertaTokenizer"}, 1, ["<s>"], ["</s>"]),
        ({"added_tokens_decoder": FAIRSEQ_TOKENS}, 1, ["<s>"], ["</s>"]),
        ({"tokenizer_class": "CamembertTokenizerFast"}, 4, ["<s>"], ["</s>"]),
        ({"tokenizer_class": "XGLMTokenizer"}, 1, ["</s>"], []),
        ({"tokenizer_class": "MBartTokenizer"}, 1, [], ["</s>", "en_XX"]),
        ({"tokenizer_class": "MBart50Tokenizer", "src_lang": "sl_SI"}, 1, ["sl_SI"], ["</s>"]),
    ],
)
def test_fairseq_classes_shift_ids(config, shift, prefix, suffix, tmp_path):
    path = train_sentencepiece(tmp_path, config)
    tokenizer = load(tmp_path)
    shifted = [
        token_id + shift if token_id else 3 for token_id in SentencePieceProcessor(str(path)).encode(TEXT)
    ]
    prefix_ids, suffix_ids = ([tokenizer.token_to_id(text) for text in texts] for texts in (prefix, suffix))
    assert 3 in shifted
    assert tokenizer.encode(TEXT) == [*prefix_ids, *shifted, *suffix_ids]


def test_class_tokens_follow_the_last_piece(tmp_path):
    piece_count = len(SentencePieceProcessor(str(train_sentencepiece(tmp_path))))
    models.write_json(tmp_path / "config.json", {"model_type": "xlm-roberta"})
    assert load(tmp_path).encode("<mask>", add_special_tokens=False) == [piece_count + 1]
    models.write_json(tmp_path / "config.json", {"model_type": "t5"})
    assert load(tmp_path).encode("<extra_id_0><extra_id_99>") == [piece_count + 99, piece_count, 2]


def test_albert_class_preprocesses_text(tmp_path):
    path = train_sentencepiece(
        tmp_path, {"tokenizer_class": "AlbertTokenizer"}, control_symbols="[CLS],[SEP],[MASK]"
    )
    ids, spans = engines.build_engine(read_path_spec(path)).encode_with_offsets("``CAFÉ'' THE")
    assert ids == SentencePieceProcessor(str(path)).encode('"cafe" the')
    assert spans[-1][1] == 12


def test_unsupported_class_or_model_type_is_rejected(tmp_path):
    with pytest.raises(SametokError, match=r"vocab\.json"):
        read_path_spec(train_sentencepiece(tmp_path / "a", {"tokenizer_class": "MarianTokenizer"}))
    with pytest.raises(SametokError, match="only BPE and Unigram"):
        read_path_spec(train_sentencepiece(tmp_path / "b", model_type="char"))


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return train_sentencepiece(tmp_path_factory.mktemp("model"), **LLAMA_TRAINER_OPTIONS)


@given(st.data())
def test_truncated_file_raises_error(model_path, data):
    contents, path = model_path.read_bytes(), model_path.with_name("truncated")
    path.write_bytes(contents[: data.draw(st.integers(0, len(contents) - 1))])
    with pytest.raises(SametokError, match="truncated"):
        read_model(path, "model")


@pytest.mark.parametrize(
    ("old", "new"), [(b"<0x41>", b"<0x42>"), (b"<s>", b"<\xff>"), (b"Hello", b"Hell\xff")]
)
def test_corrupt_piece_raises_error(model_path, old, new, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(model_path.read_bytes().replace(old, new))
    with pytest.raises(SametokError, match=r"tokenizer\.model"):
        load(tmp_path).decode([5])


def test_sibling_tokenizer_json_implies_fairseq_shift(tmp_path):
    path = train_sentencepiece(tmp_path, {"tokenizer_class": "PreTrainedTokenizerFast"})
    added = [
        {"id": token_id, "content": text} for token_id, text in enumerate(["<s>", "<pad>", "</s>", "<unk>"])
    ]
    models.write_json(tmp_path / "tokenizer.json", {"added_tokens": added})
    shifted = [token_id + 1 if token_id else 3 for token_id in SentencePieceProcessor(str(path)).encode(TEXT)]
    assert load(path).encode(TEXT) == [0, *shifted, 2]


def serialize_field(message, field, value):
    return type(message)(**{field.name: value}).SerializeToString()


def serialize_reversed(message):
    """Return `message` serialized with its fields in descending order of field number."""
    return b"".join(serialize_field(message, *field) for field in reversed(message.ListFields()))


def serialize_with_reversed_pieces(proto):
    """Return `proto` serialized with the type and the score of each piece before its text."""
    pieces = [serialize_reversed(piece) for piece in proto.pieces]
    assert max(map(len, pieces)) < 0x80  # each length is a one-byte varint
    other_fields = b"".join(serialize_field(proto, *field) for field in proto.ListFields()[1:])
    return b"".join(b"\x0a" + bytes([len(piece)]) + piece for piece in pieces) + other_fields


@pytest.mark.parametrize("serialize", [serialize_reversed, serialize_with_reversed_pieces])
@pytest.mark.parametrize("file_name", ["tokenizer.model", "blob"])
def test_model_with_reordered_fields_is_detected_and_read(model_path, serialize, file_name, tmp_path):
    proto = parse_model_proto(model_path.read_bytes())
    data = serialize(proto)
    assert data[:4] != model_path.read_bytes()[:4]
    assert parse_model_proto(data) == proto
    path = tmp_path / file_name
    path.write_bytes(data)
    tokenizer = load(path)
    expected = SentencePieceProcessor(str(path)).encode(models.CORPUS, add_bos=True)
    assert (tokenizer.spec.format, tokenizer.encode_batch(models.CORPUS)) == ("sentencepiece", expected)


def test_other_protobuf_message_is_not_detected_as_model(tmp_path):
    (tmp_path / "blob").write_bytes(b"\x08\x07\x12\x00")
    with pytest.raises(SametokError, match=r"is not a tokenizer\.json, SentencePiece model"):
        load(tmp_path / "blob")
