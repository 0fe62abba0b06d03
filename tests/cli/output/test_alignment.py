"""Tests of the alignment of expected and actual results."""

from hypothesis import given
from hypothesis import strategies as st

from sametok.checking.findings import Finding
from sametok.cli.output.alignment import align_tokens, split_at_difference

TOKEN_LISTS = st.lists(st.sampled_from(["", "a", "b", "ab", "ba"]), max_size=12)


def align_texts(expected_tokens, actual_tokens):
    """Return the expected texts, the actual texts and their equality for each column."""
    ids_by_text = {text: token_id for token_id, text in enumerate(sorted({*expected_tokens, *actual_tokens}))}
    finding = Finding(
        "splitter",
        "error",
        "subject",
        "message",
        expected=[ids_by_text[text] for text in expected_tokens],
        actual=[ids_by_text[text] for text in actual_tokens],
        expected_tokens=expected_tokens,
        actual_tokens=actual_tokens,
    )
    return [
        (
            [token.text for token in column.expected],
            [token.text for token in column.actual],
            column.expected == column.actual,
        )
        for column in align_tokens(finding)
    ]


def test_align_tokens_starts_column_at_each_common_boundary():
    columns = align_texts(["<context", ">"], ["<", "context", ">"])
    assert columns == [(["<context"], ["<", "context"], False), ([">"], [">"], True)]


def test_align_tokens_gives_one_column_if_actual_is_empty():
    assert align_texts(["<context", ">"], []) == [(["<context", ">"], [], False)]


def test_align_tokens_skips_long_common_prefix():
    prefix = ["a"] * 50_000
    columns = align_texts([*prefix, "b"], [*prefix, "c"])
    assert len(columns) < 20
    assert columns[-1] == (["b"], ["c"], False)


@given(TOKEN_LISTS, TOKEN_LISTS)
def test_align_tokens_preserves_every_token(expected, actual):
    columns = align_texts(expected, actual)
    assert [text for texts, _, _ in columns for text in texts] == expected
    assert [text for _, texts, _ in columns for text in texts] == actual


def test_split_at_difference_isolates_inserted_text():
    assert split_at_difference("a . b", "a. b") == ("a", "·", ".·b")
    assert split_at_difference("a. b", "a . b") == ("a", "", ".·b")
