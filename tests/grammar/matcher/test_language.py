import pytest

from sametok import Grammar, SametokError
from sametok.grammar.matcher import language
from sametok.grammar.matcher.language import Mismatch


def test_mismatch_reports_character_offset_and_expected_ranges():
    grammar = Grammar.from_gbnf('root ::= "é" [0-9è一-鿿]?')
    expected = ((48, 57), (0xE8, 0xE8), (0x4E00, 0x9FFF))
    assert grammar.mismatch("éé") == Mismatch(1, expected, could_end=True)
    assert grammar.mismatch("") == Mismatch(0, ((0xE9, 0xE9),), could_end=False)
    assert grammar.mismatch("é1") is None


def test_matches_raises_on_lone_surrogate():
    with pytest.raises(SametokError, match="surrogate at offset 1"):
        Grammar.from_regex(".*").matches("a\ud800")


def test_matches_raises_instead_of_rejecting_when_limit_is_exceeded(monkeypatch):
    with pytest.raises(SametokError, match="too large or too ambiguous"):
        Grammar.from_gbnf('root ::= (("a"{0,1000}){0,1000}){0,1000}').matches("a" * 1000)
    monkeypatch.setattr(language, "MATCH_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(SametokError, match="too ambiguous"):
        Grammar.from_gbnf('root ::= root root | "a"').matches("a" * 100_000)
