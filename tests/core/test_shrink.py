"""Minimization of failing inputs."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from sametok.core.shrink import get_input_complexity, shrink_input, shrink_text

FILLER_IDS = st.lists(st.integers(10, 20), max_size=100).map(tuple)


@given(FILLER_IDS, FILLER_IDS, FILLER_IDS)
def test_shrink_input_keeps_only_required_items(before, between, after):
    assert shrink_input((*before, 1, *between, 2, *after), lambda ids: {1, 2} <= set(ids)) == (1, 2)


@given(st.text(min_size=1, max_size=100))
def test_shrink_input_never_tests_empty_or_repeated_input(text):
    tested = []

    def record_input(candidate):
        tested.append(candidate)
        return text[-1] in candidate

    assert shrink_input(text, record_input) == text[-1]
    assert all(tested)
    assert len(tested) == len(set(tested))


def test_shrink_text_simplifies_only_irrelevant_characters():
    assert shrink_text("世界é中文", lambda text: "é" in text[:-1]) == "éa"


def test_input_complexity_ranks_rare_characters_and_space_marker_higher():
    texts = ["a", "ab", "中", " " * 20, "▁"]
    assert all(simpler < harder for simpler, harder in pairwise(map(get_input_complexity, texts)))
