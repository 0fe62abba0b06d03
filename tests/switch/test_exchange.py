"""Tests for `Switch.exchange` on each type of container."""

from array import array

import numpy as np
import pytest

from sametok import SametokError, Switch
from tests.fixtures import chat_tokenizers


@pytest.fixture(scope="module")
def switch():
    return Switch(chat_tokenizers.build_tokenizer(), {"rag": "<context>", "style": None})


@pytest.fixture(scope="module")
def batches(switch):
    """Return a batch with control ids, and the expected result of the exchange."""
    (first, first_replaced), (second, second_replaced) = switch.exchange_table.items()
    return [[first, 5, -100], [7, second, first]], [
        [first_replaced, 5, -100],
        [7, second_replaced, first_replaced],
    ]


def test_sequences_keep_type_and_nesting(switch, batches):
    batch, expected = batches
    assert switch.exchange([*batch, []]) == [*expected, []]
    assert switch.exchange((tuple(batch[0]), batch[1])) == (tuple(expected[0]), expected[1])
    assert switch.exchange(array("i", batch[0])) == array("i", expected[0])
    assert switch.exchange(iter(np.array(batch[0]))) == expected[0]
    assert batch != expected


@pytest.mark.parametrize("dtype_name", ["int16", "int32", "int64"])
@pytest.mark.parametrize("library_name", ["numpy", "torch"])
def test_arrays_keep_type_shape_and_dtype(switch, batches, library_name, dtype_name):
    library = pytest.importorskip(library_name)
    ids, expected = (library.asarray(batch, dtype=getattr(library, dtype_name)) for batch in batches)
    for select in (lambda x: x, lambda x: x.T, lambda x: x[None], lambda x: x[0, :1], lambda x: x[:0]):
        result = switch.exchange(select(ids))
        assert (type(result), result.dtype, result.device) == (type(ids), ids.dtype, ids.device)
        assert (result.shape, result.tolist()) == (select(ids).shape, select(expected).tolist())
    assert [row.tolist() for row in switch.exchange([ids[0, :1], ids[1]])] == [
        batches[1][0][:1],
        batches[1][1],
    ]
    switch.exchange(ids[0, 1:])[:] = 0  # a result without any replacement is a copy too
    assert ids.tolist() == batches[0]


@pytest.mark.parametrize("library_name", ["numpy", "torch"])
def test_control_id_beyond_dtype_matches_nothing(switch, library_name):
    library = pytest.importorskip(library_name)
    assert switch.exchange(library.arange(256, dtype=library.uint8)).tolist() == list(range(256))
    with pytest.raises(SametokError, match=r"got dtype .*float32"):
        switch.exchange(library.zeros(2, dtype=library.float32))


@pytest.mark.parametrize("ids", [None, 5, "ab", [1.0], [["a"]], {"input_ids": [1]}, np.array([True])])
def test_exchange_rejects_non_integer_ids(switch, ids):
    with pytest.raises(SametokError, match="of integers, got"):
        switch.exchange(ids)
