"""The rules that classify the decoding fuzzer's differences."""

from sametok.checking.context import RuleContext
from sametok.checking.fuzzing.difference import Difference, Divergence
from sametok.checking.rules.protocol import Rule


def _describe_clean_up(context: RuleContext, difference: Difference) -> str | None:
    if difference.kind is not Divergence.CLEAN_UP:
        return None
    return f"{context.subject_name} removes spaces before punctuation when it decodes"


def _describe_decoding(context: RuleContext, difference: Difference) -> str | None:
    return f"{context.subject_name} decodes ids to different text" if difference.is_decoding else None


RULES = (
    Rule(
        code="clean-up",
        describe_difference=_describe_clean_up,
        documentation="""
transformers removes spaces before punctuation and contractions when it decodes.

**Why is this bad?** The model's output is modified, which breaks code, French punctuation and exact
matches.

**Example.** With `clean_up_tokenization_spaces: true`, the ids of `a . b` are decoded as `a. b`.

**Fix.** `sametok fix` sets `clean_up_tokenization_spaces` to false.
""",
    ),
    Rule(
        code="decoding",
        describe_difference=_describe_decoding,
        documentation="""
The same ids are decoded to different text than in the reference.

It is an error if a built-in sample or a plain word changes. It is a note if only spacing differs and the ids
do not record spacing, or if a tokenizer class with logic of its own omits added tokens, such as timestamps.

**Why is this bad?** Responses lose spaces, or show the vocabulary's internal notation.

**Example.** A copy's decoder lacks `ByteFallback`, so a newline is printed as `<0x0A>`.

**Fix.** `sametok fix` restores the reference's decoder, or selects a class that loads the file unchanged.
""",
    ),
)
