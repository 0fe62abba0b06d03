import pytest

from sametok import Grammar, SametokError


def test_choices_are_matched_literally():
    choices = ["", "a.", 'a"\\', "\0\x7f\n\u2028", "😀", "a.b"]
    grammar = Grammar.from_choices(choices)
    assert all(map(grammar.matches, choices))
    assert not grammar.matches("a")
    assert grammar.matches_prefix("a")
    assert not grammar.matches_prefix("ab")


@pytest.mark.parametrize("choices", [[], "ab", [1]])
def test_invalid_choices_raise_error(choices):
    with pytest.raises(SametokError, match="list of one or more strings"):
        Grammar.from_choices(choices)
