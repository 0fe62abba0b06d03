import pickle
import random

import pytest
import regex

import sametok
from sametok import Grammar, SametokError
from sametok.grammar.matcher.token_table import MAX_TERMINAL_TOKEN_COUNT

BEGIN_ID, START_ID, END_ID = 0, 2, 3


def advance_all(grammar, tokenizer, token_ids, **options):
    matcher = grammar.matcher(tokenizer, **options)
    for token_id in token_ids:
        assert token_id in matcher.allowed_ids()
        matcher.advance(token_id)
    return matcher


@pytest.mark.parametrize("terminal", ["<|im_start|>", "<[2]>"])
def test_terminal_allows_token_but_not_its_spelling(byte_level, terminal):
    grammar = pickle.loads(pickle.dumps(Grammar.from_gbnf(f'root ::= {terminal} "a"')))
    assert grammar.matcher(byte_level).allowed_ids().tolist() == [START_ID]
    assert advance_all(
        grammar, byte_level, [START_ID, *byte_level.encode("a", add_special_tokens=False)]
    ).is_complete


def test_negation_allows_every_other_token_except_stop_ids(byte_level):
    matcher = Grammar.from_gbnf("root ::= !<|im_start|> <[2]>").matcher(byte_level)
    expected = set(range(len(byte_level))) - {START_ID, *byte_level.stop_ids}
    assert set(matcher.allowed_ids().tolist()) == expected
    assert not matcher.try_advance(END_ID)
    assert not matcher.try_advance(len(byte_level))


def test_stop_id_as_terminal_is_the_only_way_to_stop(byte_level):
    grammar = Grammar.from_gbnf('root ::= "a" <|im_end|>')
    matcher = advance_all(grammar, byte_level, [byte_level.token_to_id("a")])
    assert matcher.allowed_ids().tolist() == [END_ID]
    matcher.advance(END_ID)
    assert (matcher.is_stopped, matcher.is_complete) == (True, True)
    matcher.rollback()
    assert (matcher.is_complete, matcher.allowed_ids().tolist()) == (False, [END_ID])


def test_reasoning_budget_counts_tokens(zoo):
    tokenizer = sametok.load(zoo / "models/qwen3")
    grammar = Grammar.from_gbnf('root ::= <think> !</think>{0,3} </think> "yes"')
    matcher = advance_all(grammar, tokenizer, tokenizer.encode("<think>Considering several alternatives")[:4])
    assert matcher.allowed_ids().tolist() == [tokenizer.token_to_id("</think>")]


@pytest.mark.parametrize("seed", range(40))
def test_masks_equal_regular_expression_over_tokens(byte_level, seed):
    """The reference writes each token as one character. A literal is then any of its tokenizations."""
    rng = random.Random(seed)
    ids_by_symbol = {
        symbol: byte_level.token_to_id(text) for symbol, text in {"t": "t", "h": "h", "T": "th"}.items()
    }
    ids_by_symbol = {"B": BEGIN_ID, "S": START_ID} | {
        symbol: id for symbol, id in ids_by_symbol.items() if id
    }
    atoms = [("<|im_start|>", "S"), ("!<[2]>", "[^S]"), ('"th" <[0]>', "(?:th|T)B"), ("<[0]> [th]", "B[th]")]
    atoms += [(f"<[{ids_by_symbol['t']}]>", "t"), (f"!<[{ids_by_symbol['h']}]>", "[^h]"), ('"h"', "h")]

    def generate_expression(depth):
        if not depth:
            return rng.choice(atoms)
        template = rng.choice(["({})({})", "({})({})", "({})|({})", "({})*({})", "({})({})?"])
        operands = zip(generate_expression(depth - 1), generate_expression(depth - 1), strict=True)
        return [template.format(*pair) for pair in operands]

    gbnf, pattern = generate_expression(2)
    matcher, text = Grammar.from_gbnf(f"root ::= {gbnf}").matcher(byte_level), ""
    for _ in range(10):
        expected = [
            symbol for symbol in ids_by_symbol if regex.fullmatch(pattern, text + symbol, partial=True)
        ]
        allowed_ids = matcher.allowed_ids()
        assert [symbol for symbol, id in ids_by_symbol.items() if id in allowed_ids] == expected, (gbnf, text)
        assert [symbol for symbol, id in ids_by_symbol.items() if matcher.copy().try_advance(id)] == expected
        assert matcher.is_complete == (END_ID in allowed_ids) == bool(regex.fullmatch(pattern, text))
        if text and (not expected or len(text) == 4 or rng.random() < 0.2):
            matcher.rollback()
            text = text[:-1]
        else:
            text += rng.choice(expected)
            matcher.advance(ids_by_symbol[text[-1]])


@pytest.mark.parametrize(
    ("terminal", "message"), [("<tool>", "not a single token"), ("<[99999]>", "outside")]
)
def test_unknown_token_raises(byte_level, terminal, message):
    with pytest.raises(SametokError, match=message):
        Grammar.from_gbnf(f"root ::= {terminal}").matcher(byte_level)


def test_too_many_tokens_raise():
    with pytest.raises(SametokError, match="above the limit"):
        Grammar.from_gbnf("root ::= " + "|".join(f"<[{id}]>" for id in range(MAX_TERMINAL_TOKEN_COUNT + 1)))


def test_text_matching_raises_only_for_token_terminals():
    assert Grammar.from_gbnf('root ::= "\\nr1: <think>\\n"').matches("\nr1: <think>\n")
    with pytest.raises(SametokError, match="matches token ids"):
        Grammar.from_gbnf("root ::= <think>").matches("<think>")
