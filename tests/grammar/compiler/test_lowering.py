"""Lowering preserves the language of a grammar, as an Earley recognizer defines it."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sametok import Grammar, SametokError
from sametok.grammar.compiler import lexemes
from tests.grammar.oracle import EarleyRecognizer, generate_random_gbnf

ALPHABET = "abéè"  # the last two have the same first byte in UTF-8


def assert_same_language(text, alphabet=ALPHABET, max_length=4):
    oracle = EarleyRecognizer(text)
    if oracle.initial_chart is None:
        with pytest.raises(SametokError, match="matches nothing"):
            Grammar.from_gbnf(text)
        return
    grammar = Grammar.from_gbnf(text)
    pending = [("", oracle.initial_chart)]
    while pending:
        prefix, chart = pending.pop()
        assert grammar.matches_prefix(prefix) == (chart is not None), (text, prefix)
        assert grammar.matches(prefix) == oracle.is_accepting(chart), (text, prefix)
        if chart and len(prefix) < max_length:
            pending += [(prefix + character, oracle.scan_text(chart, character)) for character in alphabet]


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_random_grammar_agrees_with_oracle(seed):
    assert_same_language(generate_random_gbnf(random.Random(seed), ALPHABET), max_length=3)


@pytest.mark.parametrize(
    "body",
    [
        '"a" "bé" | "abè"',
        '"a" inner "é" | "abè"',
        "[ab]+ inner [ab]+",
        '"é"+ inner "è"',
        '"a" inner "b" "é" | "a" inner "bè"',
        '("a" | "aba") inner "bb"',
        'root "a" | "b"',
        '"a" "bé" | "abé" | "b"+',
        '("abé" | "abè") "a" | "a" "b" [éè] "a"',
        '("a" "bé" | "abé") inner "b"',
        'root root | "ab" | "a"',
        '"a" root | "b" unproductive',
        '"a" | "b" unproductive',
        '("a"+ | "b"* "é" | "(" inner)+ "a"',
        '("ab"* | inner)+ "è" ("a"{2,} | "b"+){2,}',
        '(("a" inner)+ | root "b")* "é"',
        '"a"{2} inner "a"{,2} "b"{1,}',
    ],
)
def test_grammar_with_maximal_munch_conflict_agrees_with_oracle(body):
    assert_same_language(
        f'root ::= {body}\ninner ::= | "(" inner ")"\nunproductive ::= "a" unproductive', max_length=5
    )


def test_lexeme_selection_preserves_language_at_step_limit(monkeypatch):
    monkeypatch.setattr(lexemes, "_MAX_STEP_COUNT", 5)
    assert_same_language('root ::= "a" x "bé" | "abè"\nx ::= | "é" x "è"', max_length=5)


def test_string_inside_recursion_remains_one_lexeme():
    text = 'root ::= "[" (root | string)* "]"\nstring ::= "\\"" [^"]* "\\"" ws\nws ::= (" " ws)?'
    rules = [line for line in Grammar.from_gbnf(text)._language.lark.splitlines() if line[0] == "r"]
    assert not any('\\"' in line or '" "' in line for line in rules)


def assert_random_walk_agrees(oracle, grammar, rng, length):
    """Extend a random valid prefix, and compare valid and invalid next characters at each step."""
    chart, prefix = oracle.initial_chart, ""
    for _ in range(length):
        assert grammar.matches(prefix) == oracle.is_accepting(chart), prefix
        range_bounds = sorted(
            {bound for _, ranges in oracle.get_expected_terminals(chart) for span in ranges for bound in span}
        )
        candidates = rng.sample(range_bounds, min(3, len(range_bounds))) + rng.sample('a1 \n"(),=é', 2)
        next_charts = {character: oracle.scan_text(chart, character) for character in candidates}
        for character, next_chart in next_charts.items():
            assert grammar.matches_prefix(prefix + character) == (next_chart is not None), prefix + character
        if not (valid_characters := [character for character in candidates if next_charts[character]]):
            return
        character = rng.choice(valid_characters)
        chart, prefix = next_charts[character], prefix + character


def test_zoo_grammars_agree_with_oracle(zoo):
    paths = sorted((zoo / "grammars").iterdir())
    assert paths
    for path in paths:
        text = path.read_text(encoding="utf-8")
        oracle, grammar = EarleyRecognizer(text), Grammar.from_gbnf(text)
        for seed in range(2):
            assert_random_walk_agrees(oracle, grammar, random.Random(seed), 30)


def test_ten_thousand_alternatives_inside_recursion_match():
    words = " | ".join(f'"w{number * 7919}"' for number in range(10_000))
    grammar = Grammar.from_gbnf(f'root ::= word | "(" root "," root ")"\nword ::= {words}')
    assert grammar.matches("(w7919,(w0,w79190))")
    assert not grammar.matches("(w7918,w0)")


def test_exponential_grammar_is_not_inlined():
    rules = "".join(f"r{index} ::= r{index + 1} r{index + 1}\n" for index in range(60))
    grammar = Grammar.from_gbnf(f'{rules}r60 ::= "a" | "bc"', start="r0")
    assert grammar.matches_prefix("abc" * 50)
    assert not grammar.matches("abc")
