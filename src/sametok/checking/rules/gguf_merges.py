"""The rule `gguf-merges`."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from sametok import engines
from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.rules.protocol import Rule
from sametok.checking.tokens import is_reserved
from sametok.core.cause import Cause
from sametok.core.samples import load_samples
from sametok.core.spec import Component, Model, TokenType

_DOCUMENTATION = """
A GGUF has lost its merges, or all of its scores are equal.

Merges and scores define the order in which characters combine into tokens. Both defects are detected
without a reference.

**Why is this bad?** llama.cpp rejects a file without merges, and with only some of them, words are split
into fragments. With equal scores, which a conversion from `tokenizer.json` writes, pairs merge from left to
right instead of by rank.

**Example.** Every score is -1000. `the weather` is segmented differently than the order of the vocabulary
implies.

**Fix.** `sametok fix FILE --like ORIGINAL` copies the merges or scores from the original tokenizer.
"""

# Correct vocabularies have a few normal tokens that no merge produces.
_MAX_UNREACHABLE_FRACTION = 0.03
_MIN_EQUAL_SCORE_FRACTION = 0.9
_MAX_TESTED_WORD_COUNT = 200


def check_reference(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    if spec.format != "gguf" or spec.model.algorithm == "WordPiece":
        return
    token_types = enumerate(spec.model.vocabulary.token_types)
    normal_ids = [token_id for token_id, token_type in token_types if token_type == TokenType.NORMAL]
    yield from (_check_merges if spec.model.algorithm == "BPE" else _check_scores)(context, normal_ids)


def _check_merges(context: RuleContext, normal_ids: list[int]) -> Iterator[Finding]:
    subject, spec = context.subject, context.subject.declared_spec
    vocabulary = spec.model.vocabulary
    merge_results = {left + right for left, right in vocabulary.merges}
    unreachable_ids = [
        token_id
        for token_id in normal_ids
        if len(token := vocabulary.tokens[token_id] or "") > 1
        and token not in merge_results
        and not is_reserved(token)
        and not subject.get_token_bytes(token_id).startswith(b"<")
    ]
    if len(unreachable_ids) <= _MAX_UNREACHABLE_FRACTION * len(normal_ids):
        return
    texts = (
        (subject.get_token_bytes(token_id).decode(errors="replace"), token_id) for token_id in unreachable_ids
    )
    words = list(islice((pair for pair in texts if pair[0].strip().isalpha()), _MAX_TESTED_WORD_COUNT))
    # With ignore_merges a whole word is looked up first, so only a longer word shows the missing merge.
    suffix = "q" if spec.model.options.get("ignore_merges") else ""
    results = subject.session.encode([word + suffix for word, _ in words])
    for (word, token_id), actual in zip(words, results, strict=True):
        if token_id not in actual:
            cause = Cause.from_spec(spec, Component.MERGES)
            cause = replace(cause, note=cause.note or f"has {len(vocabulary.merges):,} entries")
            yield context.create_finding(
                RULE.code,
                "error",
                f"no merge produces {len(unreachable_ids):,} of the {len(normal_ids):,} normal tokens",
                input=word + suffix,
                add_special_tokens=False,
                expected=[token_id, *subject.encode_text(suffix)],
                actual=actual,
                cause=cause,
                affects="text that contains those tokens" if vocabulary.merges else "every text",
                fixes=context.derive_fixes_from_original(cause),
            )
            return


def _check_scores(context: RuleContext, normal_ids: list[int]) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    vocabulary = spec.model.vocabulary
    if not normal_ids:
        return
    ((score, count),) = Counter(vocabulary.scores[token_id] for token_id in normal_ids).most_common(1)
    if count < _MIN_EQUAL_SCORE_FRACTION * len(normal_ids):
        return
    # A trainer lists tokens by descending score, and Zipf's law approximates those scores.
    estimated = replace(vocabulary, scores=[-math.log(rank + 2) for rank in range(len(vocabulary.scores))])
    model = Model.from_vocabulary(spec.model.algorithm, spec.model.options, estimated)
    words = list(
        dict.fromkeys(word for sample in load_samples() for word in re.findall(r" ?\w+", sample.text))
    )
    expected_batch = engines.build_engine(replace(spec, model=model)).encode_batch(words)
    results = zip(words, expected_batch, context.subject.session.encode(words), strict=True)
    changed = [(word, expected, actual) for word, expected, actual in results if expected != actual]
    if not changed:
        return
    word, expected, actual = min(changed, key=lambda result: (not result[0].isascii(), len(result[0])))
    cause = Cause.from_spec(spec, Component.SCORES)
    cause = replace(cause, note=cause.note or f"is {score:g} for {count:,} tokens")
    yield context.create_finding(
        RULE.code,
        "error",
        "the token scores are all equal, so tokens are not selected by rank",
        input=word,
        add_special_tokens=False,
        expected=expected,
        actual=actual,
        cause=cause,
        affects=f"{len(changed) / len(words):.0%} of the words in the built-in samples",
        fixes=context.derive_fixes_from_original(cause),
    )


RULE = Rule(code="gguf-merges", documentation=_DOCUMENTATION, check_reference=check_reference)
