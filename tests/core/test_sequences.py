"""Comparison of sequences."""

from hypothesis import given
from hypothesis import strategies as st

from sametok.core.sequences import get_common_prefix_length

TEXTS = st.text("ab", max_size=20)


@given(TEXTS, TEXTS, TEXTS, st.sampled_from([str, list, tuple]))
def test_common_prefix_length_matches_item_by_item_comparison(
    prefix, first_suffix, second_suffix, sequence_type
):
    first, second = sequence_type(prefix + first_suffix), sequence_type(prefix + second_suffix)
    expected = 0
    while expected < min(len(first), len(second)) and first[expected] == second[expected]:
        expected += 1
    assert get_common_prefix_length(first, second) == expected
