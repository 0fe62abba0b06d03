import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sametok import Grammar, SametokError
from tests.grammar.oracle import generate_random_gbnf


@pytest.mark.parametrize(
    ("body", "valid", "invalid"),
    [
        ("[^a&&b]", ["c"], ["a", "&"]),
        (r"[a\]\-\\^-]", ["a", "]", "-", "\\", "^"], ["b"]),
        (r'"\x41\u00e9\U0001F600\n\"\x7f\x00/"', ['Aé😀\n"\x7f\0/'], [""]),
        (r"[\ud000-\ue100]", ["\ud7ff", "\ue000"], ["a"]),
        (".", ["\n", "😀"], ["", "ab"]),
        ('"ab"{2}', ["abab"], ["abb", "ab"]),
        ('"a"{ 2 , }', ["aa", "aaaaa"], ["a"]),
        ('"a"{,2}', ["", "aa"], ["aaa"]),
        ('"a"{0} "b"', ["b"], ["ab"]),
        ('| "a" # "b"', ["", "a"], ["ab"]),
        ('"#" [#]', ["##"], ["#"]),
        ('"a"\n  | "b" |\nother ::= "c"', ["a", "b", ""], ["c"]),
        ("n n\nn ::= [0-9]+", ["12"], ["1"]),
        ('règle_1\nrègle_1 ::= "a"\nrègle_1 ::= "b"', ["b"], ["a"]),
    ],
)
def test_gbnf_syntax_matches_expected_texts(body, valid, invalid):
    gbnf = f"root ::= {body}\n"
    for source in (gbnf, "\ufeff" + gbnf.replace("\n", "\r\n")):
        grammar = Grammar.from_gbnf(source)
        assert [text for text in [*valid, *invalid] if grammar.matches(text)] == valid


def test_start_parameter_selects_start_rule():
    assert Grammar.from_gbnf('start ::= "a"\nroot ::= "b"', start="start").matches("a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('root ::= "a"\nb ::= (\n"c"', r"line 2, column 7: unclosed '\('"),
        ('root ::= "a', "line 1, column 10: unclosed '\"'"),
        ("root ::= [a-", "column 10: unclosed '\\['"),
        ('root ::= "a")', "column 13: unmatched '\\)'"),
        ('root ::= valeu\nvalue ::= "a"', "column 10: the rule 'valeu' is not defined; did you mean 'value'"),
        (r'root ::= "\d"', "column 11: unknown escape"),
        (r'root ::= "\U00110000"', "exceeds the maximum code point"),
        (r'root ::= "\ud83d"', "surrogate"),
        ("root ::= [z-a]", "is reversed"),
        ("root ::= []", "empty character class"),
        ("root ::= *", "no expression to repeat"),
        ('root ::= "a"{3,2}', "minimum count 3 exceeds the maximum 2"),
        ('root ::= "a"{}', "expected {n}"),
        ("root ::= <[think]>", "write a token as <text> or"),
        ('root ::= !"a"', "negates only a token"),
        ('root = "a"', "line 1, column 1: expected `name ::="),
        ('other ::= "a"', "no start rule 'root'"),
        ("", "no rules"),
        ('root ::= "a" root', "matches nothing"),
        (r"root ::= [^\x00-\U0010ffff]", "matches nothing"),
        ('root ::= "a"{999999}', "repetition count exceeds 100,000"),
        ("root ::= " + "(" * 10_000, "nesting depth exceeds 100"),
        ('root ::= "a"' + "*" * 10_000, "nesting depth exceeds 100"),
        ("#" * 2_000_001, "2,000,001 characters, above the limit of 2,000,000"),
        (
            "".join(f"r{index} ::= r{index + 1}\n" for index in range(21_000))
            + 'r21000 ::= "a"\nroot ::= r0',
            "levels deep",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_grammar_error_gives_location_and_reason(text, message):
    with pytest.raises(SametokError, match=message):
        Grammar.from_gbnf(text)


def test_long_rule_chain_does_not_overflow_stack():
    rules = "".join(f'r{index} ::= "a" r{index + 1} | "b"\n' for index in range(1500))
    assert Grammar.from_gbnf(f'{rules}r1500 ::= "c" r0', start="r0").matches("a" * 1500 + "cb")


@settings(max_examples=300)
@given(st.integers(0, 2**32))
def test_mutated_grammar_loads_or_raises_parser_error(seed):
    rng = random.Random(seed)
    text = list(generate_random_gbnf(rng, "abé"))
    for _ in range(rng.randint(1, 3)):
        offset = rng.randrange(len(text) + 1)
        text[offset : offset + rng.randint(0, 2)] = rng.choice(
            [*'"[]()\\^-{},|*#\n\r\0\x7f/9😀\ud800\u2028', "::=", "\\x", ""]
        )
    try:
        message = str(Grammar.from_gbnf("".join(text)).matches_prefix(""))
    except SametokError as error:
        message = str(error)
    assert message.startswith(("True", "line ", "the grammar has no start", "the grammar matches nothing")), (
        text
    )
