"""The rules that classify the encoding fuzzer's differences."""

from collections.abc import Mapping

from sametok.checking.context import RuleContext
from sametok.checking.fuzzing.difference import Difference, Divergence
from sametok.checking.rules.protocol import DifferenceHook, Rule
from sametok.checking.subject import collapses_whitespace
from sametok.core.spec import Component


def _match_kinds(predicates: Mapping[Component | Divergence, str]) -> DifferenceHook:
    """Return a hook that describes each kind in `predicates` as the subject's name and that predicate."""

    def describe_difference(context: RuleContext, difference: Difference) -> str | None:
        if difference.is_decoding or difference.kind not in predicates:
            return None
        return f"{context.subject_name} {predicates[difference.kind]}"

    return describe_difference


def _decode_results(context: RuleContext, difference: Difference) -> tuple[bytes, bytes] | None:
    """Return the bytes of the expected and actual ids, for a component that can change the text."""
    expected, actual = difference.expected, difference.actual
    if difference.kind not in (Component.NORMALIZER, Component.PRE_TOKENIZER):
        return None
    assert isinstance(expected, list)
    assert isinstance(actual, list)
    return context.reference.decode_bytes(expected), context.subject.decode_bytes(actual)


def _describe_lost_text(context: RuleContext, difference: Difference) -> str | None:
    results = _decode_results(context, difference)
    if results is None or results[1]:
        return None
    is_significant = results[0].strip() or not collapses_whitespace(context.reference)
    return f"{context.subject_name} drops text" if is_significant else None


def _describe_prefix_space(context: RuleContext, difference: Difference) -> str | None:
    results = _decode_results(context, difference)
    if results is None or not results[1]:
        return None
    expected, actual = results
    # The text after an added token is encoded separately, so it can get a prefix space too.
    prefixes = [b""]
    for token in context.reference.effective_spec.added_tokens:
        if difference.expected[:1] == [token.id]:
            prefixes.append(context.reference.get_token_bytes(token.id))
    for prefix in prefixes:
        if actual == expected.replace(prefix, prefix + b" ", 1):
            return f"{context.subject_name} adds a space that the model was not trained with"
        if expected == actual.replace(prefix, prefix + b" ", 1):
            return f"{context.subject_name} drops a space that the model was trained with"
    return None


# The first two describe the effect on the text, which says more than the name of the component.
RULES = (
    Rule(
        code="lost-text",
        describe_difference=_describe_lost_text,
        documentation="""
Text that has ids in the reference gets none.

**Why is this bad?** The model never receives that part of the input, and no error is raised.

**Example.** A transformers class applies `Metaspace` to a byte-level vocabulary. `你好` gives no ids, and
spaces are dropped.

**Fix.** `sametok fix` selects a class that loads the file unchanged. Otherwise use another release, or
`sametok.load`.
""",
    ),
    Rule(
        code="prefix-space",
        describe_difference=_describe_prefix_space,
        documentation="""
One side inserts a space before the text, or after an added token, and the other does not.

**Why is this bad?** The first word of every text gets a different id, and indented code gains or loses a
column.

**Example.** A GGUF lacks `tokenizer.ggml.add_space_prefix`, which llama.cpp defaults to true. `a` is
encoded as `▁a`.

**Fix.** `sametok fix` sets the GGUF key, or makes transformers load the file unchanged.
""",
    ),
    Rule(
        code="normalizer",
        describe_difference=_match_kinds(
            {
                Component.NORMALIZER: "has a normalizer that differs from the reference",
                Divergence.CHARACTER_MAP: "applies the character map differently to combining sequences",
            }
        ),
        documentation="""
The normalizer differs from the reference in Unicode form, case, accents or whitespace.

`tokenizers` and `sentencepiece` apply the same precompiled character map differently to some combining
sequences. No file can change that, so it is a note unless plain text changes.

**Why is this bad?** The model receives a spelling that it did not see in training, often as many more
tokens.

**Example.** llama.cpp has no NFC step, so `e` followed by U+0301 gives two tokens where the reference
gives the token of `é`.

**Fix.** `sametok fix` restores the normalizer of a directory. If a GGUF cannot represent the step,
normalize the text before you send it.
""",
    ),
    Rule(
        code="splitter",
        describe_difference=_match_kinds(
            {Component.PRE_TOKENIZER: "has a pre-tokenizer that differs from the reference"}
        ),
        documentation="""
The pre-tokenizer, which splits text into words before the vocabulary is applied, differs from the
reference.

**Why is this bad?** Tokens never cross a word boundary, so the model receives sequences that it did not see
in training. Numbers, code and scripts with combining marks change most.

**Example.** `tokenizer_class: GPT2Tokenizer` makes a transformers release replace the file's pattern.
`<context>` becomes `<`, `context`, `>` instead of `<context`, `>`.

**Fix.** `sametok fix` selects a class that loads the file unchanged, or finds the correct `pre` for a GGUF.
""",
    ),
    Rule(
        code="vocabulary",
        describe_difference=_match_kinds(
            {
                Component.VOCABULARY: "has a vocabulary that differs from the reference",
                Component.MODEL_OPTIONS: "has model options that differ from the reference",
            }
        ),
        documentation="""
A token is missing, has a different text or id, or the model has different options.

Like every difference in ids, it is an error if it changes a built-in sample or any plain word, number or
punctuation.

**Why is this bad?** The model reads the embedding of another token, or receives a word as fragments or as
the unknown token.

**Example.** A copy has `byte_fallback: false`, so a character without a token becomes `<unk>`.

**Fix.** Make the copy again from the reference. `sametok fix` restores the tokens that a GGUF has lost.
""",
    ),
    Rule(
        code="merges",
        describe_difference=_match_kinds(
            {
                Component.MERGES: "has merges that differ from the reference",
                Component.SCORES: "has token scores that differ from the reference",
                Divergence.MISSING_BYTES: "does not merge across a byte that has no token",
                Divergence.SCORE_TIES: "breaks a tie between token scores differently",
            }
        ),
        documentation="""
Merges are missing, added or reordered, or token scores differ.

If two segmentations have the same score, either is correct. That is a note, or a warning if a built-in sample
changes.

**Why is this bad?** The same text is segmented differently than in training.

**Example.** A copy lacks the merge of `Ġt` and `he`, so ` the` is two tokens.

**Fix.** `sametok fix` copies the reference's merges or scores.
""",
    ),
    Rule(
        code="unicode-tables",
        describe_difference=_match_kinds(
            {Divergence.UNICODE_TABLES: "splits recently added Unicode characters differently"}
        ),
        documentation="""
A runtime has older Unicode tables, and treats recently added characters as unassigned.

**Why is this bad?** New emoji and letters get different ids. Typical text is rarely affected.

**Example.** A space before U+1FAE9 is part of the same word in the reference, and a separate word in
llama.cpp.

**Fix.** Upgrade the runtime, or send it ids.
""",
    ),
    Rule(
        code="encoding",
        describe_difference=_match_kinds({Divergence.UNKNOWN: "gives different ids than the reference"}),
        documentation="""
A text gets different ids, and no experiment identified the cause.

**Why is this bad?** The model receives different tokens than in training. The finding shows how much
typical text changes.

**Example.** A server does not expose its pipeline, and its ids match none of the known modifications of
the reference.

**Fix.** Check the files that the runtime loaded, so that sametok can test their components one by one.
Until then, send it ids.
""",
    ),
)
