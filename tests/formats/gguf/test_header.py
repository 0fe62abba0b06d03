"""Reading and writing GGUF headers, with the `gguf` library as the oracle."""

import io
import struct

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sametok import SametokError, engines
from sametok.formats import gguf as gguf_format
from sametok.formats.gguf.header import (
    Field,
    Header,
    Tensor,
    ValueType,
    measure_header_size,
    read_header,
    read_model_header,
)
from tests.fixtures import gguf_models, models

WEIGHTS = {"token_embd.weight": np.arange(15, dtype="f4").reshape(5, 3), "norm": np.ones(7, dtype="f2")}


def write_with_gguf_library(path, alignment=None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for type_name in (
        "uint8",
        "int8",
        "uint16",
        "int16",
        "uint32",
        "int32",
        "uint64",
        "int64",
        "float32",
        "float64",
    ):
        getattr(writer, f"add_{type_name}")(f"test.{type_name}", 7)
    writer.add_bool("test.bool", True)
    writer.add_array("test.numbers", [-1, 2, 3])
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "é\0", "x" * 300])
    writer.add_token_scores([0.0, -1.5, -2.0, -3.0])
    for name, array in WEIGHTS.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def assert_header_matches_gguf_library(path):
    header, oracle = read_header(path), gguf.GGUFReader(path)
    expected_fields = {key: field for key, field in oracle.fields.items() if not key.startswith("GGUF.")}
    assert [(key, field.value, field.type) for key, field in header.fields.items()] == [
        (key, field.contents(), field.types[-1]) for key, field in expected_fields.items()
    ]
    assert [
        (tensor.name, tensor.shape, tensor.type, header.data_offset + tensor.offset)
        for tensor in header.tensors
    ] == [
        (tensor.name, tuple(tensor.shape), tensor.tensor_type, tensor.data_offset)
        for tensor in oracle.tensors
    ]


def pack_preamble(key_count=1, tensor_count=0, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensor_count, key_count)


def pack_string(value):
    return struct.pack("<Q", len(value)) + value


@pytest.mark.parametrize("alignment", [None, 256])
def test_read_header_matches_gguf_library_and_round_trips(tmp_path, alignment):
    path = write_with_gguf_library(tmp_path / "a.gguf", alignment)
    assert_header_matches_gguf_library(path)
    header = read_header(path)
    assert header.to_bytes() == path.read_bytes()[: header.data_offset]


def test_read_header_matches_gguf_library_on_real_file(zoo):
    assert_header_matches_gguf_library(zoo / "gguf/t5-small.gguf")


def test_replace_fields_preserves_other_keys_and_tensors(tmp_path):
    original = write_with_gguf_library(tmp_path / "a.gguf", 64)
    changes = {
        "test.bool": None,
        "test.int8": Field.from_value(-3, ValueType.INT8),
        "new.text": "ü" * 99,
        "new.bytes": b"\xff",
    }
    new = gguf_models.copy_gguf(original, tmp_path / "b.gguf", **changes)
    assert_header_matches_gguf_library(new)
    before, after = read_header(original), read_header(new)
    assert [after.get_value(key) for key in changes] == [None, -3, "ü" * 99, [255]]
    assert [item for item in before.fields.items() if item[0] not in changes] == [
        item for item in after.fields.items() if item[0] not in changes
    ]
    assert after.data_offset % 64 == 0
    assert all((tensor.data == WEIGHTS[tensor.name]).all() for tensor in gguf.GGUFReader(new).tensors)


def test_version_2_header_with_invalid_utf8_round_trips(tmp_path):
    data = (
        pack_preamble(version=2)
        + pack_string(b"k\xff")
        + struct.pack("<I", ValueType.STRING)
        + pack_string(b"\xe4\xb8")
    )
    (tmp_path / "a").write_bytes(data)
    header = read_header(tmp_path / "a")
    assert (
        header.replace_fields({key: field.value for key, field in header.fields.items()})
        .to_bytes()
        .startswith(data)
    )


def test_measured_header_size_is_sufficient_and_minimal(tmp_path):
    path = write_with_gguf_library(tmp_path / "a.gguf")
    data = path.read_bytes()
    size = measure_header_size(io.BytesIO(data))
    (tmp_path / "header").write_bytes(data[:size])
    assert read_header(tmp_path / "header") == read_header(path)
    for length in range(size):
        with pytest.raises(SametokError, match="ends inside its header"):
            measure_header_size(io.BytesIO(data[:length]))


def test_any_part_of_split_model_reads_all_tensors(tmp_path):
    write_with_gguf_library(tmp_path / "m.gguf", split_max_tensors=1, small_first_shard=True)
    first, _, last = sorted(tmp_path.iterdir())
    for part in first, last:
        assert [tensor.name for tensor in read_model_header(part, "m").tensors] == list(WEIGHTS)
        assert gguf_format.read_spec(part, "m").model_vocab_size == 5
    first.unlink()
    with pytest.raises(SametokError, match="specify the first part"):
        read_model_header(last, "m")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<!DOCTYPE html><html>Not found</html>", "not a GGUF"),
        (pack_preamble(version=1), "version 1"),
        (pack_preamble(version=3 << 24), "big-endian"),
        (pack_preamble(key_count=2**60), "declares 1,152,921,504,606,846,976 keys"),
        (pack_preamble(key_count=0, tensor_count=2**60), "tensors"),
        (pack_preamble() + struct.pack("<Q", 2**60), "more than 256 MB"),
        (
            pack_preamble()
            + pack_string(b"k")
            + struct.pack("<IIQ", ValueType.ARRAY, ValueType.STRING, 2**60),
            "an array declares",
        ),
        (
            pack_preamble()
            + pack_string(b"k")
            + struct.pack("<IIQ", ValueType.ARRAY, ValueType.INT64, 2**60),
            "an array declares",
        ),
        (
            pack_preamble() + pack_string(b"k") + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 50_000,
            "array of arrays",
        ),
        (pack_preamble() + pack_string(b"k") + struct.pack("<I", 99), "unknown type 99"),
        (
            pack_preamble(key_count=2) + (pack_string(b"\x1b") + struct.pack("<IB", 0, 0)) * 2,
            r"\\u001b occurs twice",
        ),
        (pack_preamble() + pack_string(b"general.alignment") + struct.pack("<II", 4, 0), "alignment"),
        (
            pack_preamble(key_count=0, tensor_count=1) + pack_string(b"T") + struct.pack("<I", 2**31),
            "dimensions",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_corrupt_header_raises_specific_error(data, message):
    with pytest.raises(SametokError, match=message):
        measure_header_size(io.BytesIO(data))


def test_value_limit_applies_to_all_arrays_together():
    array = struct.pack("<IIQ", ValueType.ARRAY, ValueType.UINT8, 5_000_000) + bytes(5_000_000)
    with pytest.raises(SametokError, match="an array declares"):
        measure_header_size(
            io.BytesIO(pack_preamble(key_count=2) + pack_string(b"a") + array + pack_string(b"b") + array)
        )


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """A tiny file of each model type, so that random corruption often hits a key, a type or a count."""
    directory = tmp_path_factory.mktemp("samples")
    tokens = ["<unk>", "<s>", "</s>", "a", "b", "ab", "▁a", "<0x0A>"]
    keys = {
        "merges": ["a b"],
        "scores": [0.0] * 8,
        "token_type": [2, 3, 3, 1, 1, 1, 4, 6],
        "unknown_token_id": 0,
    }
    keys |= {"pre": "qwen2", "add_bos_token": True, "tokenizer.chat_template": models.CHAT_TEMPLATE[:20]}
    files = []
    for model in "gpt2", "llama", "t5", "bert", "gemma4":
        header = read_header(gguf_models.write_gguf(directory / "a", tokens, model=model, **keys))
        files.append(Header(header.fields, [Tensor("output.weight", (4, 8), 0, 0)]).to_bytes())
    return directory / "corrupt", files


@settings(max_examples=400)
@given(st.integers(0, 4), st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), max_size=3))
def test_randomly_corrupted_file_gives_valid_ids_or_printable_error(samples, sample_index, edits):
    path, files = samples
    data = bytearray(files[sample_index])
    for position, byte in edits:
        data[position % len(data)] = byte
    path.write_bytes(data)
    try:
        spec = gguf_format.read_spec(path, "corrupt")
        engine = engines.build_engine(spec)
        ids = engine.encode("ab a\né<s>")
        engine.decode_batch([ids])
    except SametokError as error:
        assert str(error).startswith("corrupt: ")  # noqa: PT017
        assert str(error).isprintable()  # noqa: PT017
    else:
        assert all(token_id < len(spec.model.vocabulary.tokens) for token_id in ids)
