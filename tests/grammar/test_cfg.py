import numpy as np
import pytest

from sametok import SametokError
from sametok.cfg import (
    GrammarConstrainedLogitsProcessor,
    IncrementalGrammarConstraint,
    StringRecognizer,
    parse_ebnf,
)


def test_cfg_processor_works_with_more_tokens_than_logits(transformers, build_random_model, zoo):
    tokenizer = transformers.AutoTokenizer.from_pretrained(zoo / "models/gemma-3")
    model = build_random_model(262_144, [1, 106])
    processor = GrammarConstrainedLogitsProcessor(
        IncrementalGrammarConstraint('root ::= ("A" | "B")', "root", tokenizer)
    )
    inputs = tokenizer("A or B?", return_tensors="pt")
    output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=5)
    assert tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True) in ("A", "B")


def test_cfg_processor_starts_text_at_valid_token_start_idx(byte_level):
    a_id, b_id, x_id = map(byte_level.token_to_id, "abx")
    constraint = IncrementalGrammarConstraint('start ::= "ab"', "start", byte_level)
    processor = GrammarConstrainedLogitsProcessor(constraint, valid_token_start_idx=1)
    (scores,) = processor(np.array([[x_id, a_id]]), np.zeros((1, 1000), np.float32))
    assert np.flatnonzero(scores == 0).tolist() == [b_id]


def test_string_recognizer_matches_selected_rule():
    parsed = parse_ebnf('root ::= pair+\npair ::= "ab"')
    root, pair = (
        StringRecognizer(parsed.grammar_encoding, parsed.symbol_table[name]) for name in ("root", "pair")
    )
    texts = ("ab", "aba", "abab", "b")
    assert [root._accept_string(text) for text in texts] == [True, False, True, False]
    assert [root._accept_prefix(text) for text in texts] == [True, True, True, False]
    assert [pair._accept_prefix(text) for text in texts] == [True, False, False, False]
    with pytest.raises(SametokError, match=r"start_rule_id .* got -1"):
        StringRecognizer(parsed.grammar_encoding, -1)


def test_llama_cpp_adapter_masks_one_dimensional_logits(byte_level):
    constraint = IncrementalGrammarConstraint('root ::= "b"', "root", byte_level)
    processor = GrammarConstrainedLogitsProcessor(constraint, adapter="llama-cpp-python")
    scores = processor(np.array([5], np.intc), np.zeros(1000, np.float32))
    assert np.flatnonzero(scores == 0).tolist() == [byte_level.token_to_id("b")]
    with pytest.raises(SametokError, match=r"adapter must be .* got 'mlx'"):
        GrammarConstrainedLogitsProcessor(constraint, adapter="mlx")


def test_cfg_processor_counts_prefix_space_after_prompt(torch, build_random_model, metaspace):
    constraint = IncrementalGrammarConstraint('root ::= "the"', "root", metaspace)
    prompt_ids = torch.tensor([metaspace.encode("in")])
    output = build_random_model(len(metaspace), 2).generate(
        prompt_ids,
        logits_processor=[GrammarConstrainedLogitsProcessor(constraint)],
        max_new_tokens=6,
        do_sample=True,
        num_return_sequences=20,
    )
    assert {metaspace.decode(row, skip_special_tokens=True) for row in output.tolist()} == {"inthe"}
