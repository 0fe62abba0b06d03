"""The rule `gguf-pre`."""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace

from sametok import engines
from sametok.checking.context import RuleContext
from sametok.checking.differences import is_nfc_difference
from sametok.checking.findings import Finding
from sametok.checking.fixes import ManualFix
from sametok.checking.fuzzing.difference import Difference
from sametok.checking.rules.protocol import Rule
from sametok.core.cause import Cause
from sametok.core.spec import Component
from sametok.engines.llama_cpp.pre_ranking import rank_pre_names
from sametok.engines.llama_cpp.pre_tokenizers import (
    find_split_texts,
    has_unknown_pre,
    infer_pre_name,
    sample_merged_texts,
)
from sametok.formats import gguf
from sametok.formats.gguf.keys import PRE_KEY

_DOCUMENTATION = """
A GGUF's `tokenizer.ggml.pre` is missing, is unknown to llama.cpp, or does not fit its vocabulary.

The key selects the pre-tokenizer. BPE learns tokens inside the words of its pre-tokenizer, so one that
splits many tokens is the wrong one, which is detected without a reference. It is an error from 3% of the
tokens. With a reference, any wrong name is reported as `splitter`.

**Why is this bad?** The model receives different tokens than in training, above all in code and numbers,
and llama.cpp at most logs a warning.

**Example.** With `gpt-2` on a vocabulary that was trained with `llama-bpe`, encoding can never produce a
fifth of the tokens, such as `.get`.

**Fix.** `sametok fix FILE --like ORIGINAL` tests each name against the original tokenizer. The name that a
finding suggests is only the one that fits the vocabulary best.
"""

_ERROR_SPLIT_FRACTION = 0.03
_WARNING_SPLIT_FRACTION = 0.004  # of tokens without combining marks


def check_reference(context: RuleContext) -> Iterator[Finding]:
    """Report a `pre` that splits many of the vocabulary's own tokens."""
    spec = context.subject.declared_spec
    pre_name = spec.engine_options.get("pre") if spec.format == "gguf" else None
    if pre_name is None or has_unknown_pre(spec) or gguf.PRE[pre_name].token_notation != "bytes":
        return
    texts, is_default = sample_merged_texts(spec), pre_name == "default"
    split_texts = find_split_texts(pre_name, texts)
    if not (is_default or _is_significant(split_texts, len(texts))):
        return
    better_name = infer_pre_name(texts)
    still_split = set(find_split_texts(better_name, split_texts))
    recovered = [text for text in split_texts if text not in still_split]
    cause = Cause.from_spec(spec, Component.PRE_TOKENIZER)
    fixes = context.derive_fixes_from_original(cause)
    if len(recovered) * 2 > len(split_texts):
        text, fraction = min(recovered, key=lambda text: len(text.strip()) < 3), len(recovered) / len(texts)
        yield context.create_finding(
            RULE.code,
            "error" if is_default or fraction >= _ERROR_SPLIT_FRACTION else "warning",
            f"the pre-tokenizer makes {fraction:.1%} of the vocabulary unreachable",
            input=text,
            add_special_tokens=False,
            expected=engines.build_engine(gguf.replace_pre_tokenizer(spec, better_name)).encode(text),
            actual=context.subject.encode_text(text),
            cause=cause,
            affects=f'text that contains those tokens; "{better_name}" would not split them',
            fixes=fixes,
        )
    elif is_default:
        message = "llama.cpp falls back to its default pre-tokenizer, although that splits few tokens"
        yield context.create_finding(RULE.code, "warning", message, cause=cause, fixes=fixes)


def check_files(context: RuleContext) -> Iterator[Finding]:
    """Report a `pre` that sametok does not know."""
    spec = context.subject.declared_spec
    if not has_unknown_pre(spec):
        return
    cause = Cause.from_spec(spec, Component.PRE_TOKENIZER)
    cause = replace(
        cause, note=f'{cause.note}; the check used "{spec.engine_options["pre"]}", which fits best'
    )
    upgrade = ManualFix("if the name is new, upgrade llama.cpp and sametok", precedes_command=True)
    yield context.create_finding(
        RULE.code,
        "error",
        f"{PRE_KEY} names no pre-tokenizer that sametok knows; a llama.cpp that lacks it rejects the file",
        cause=cause,
        affects="every use",
        fixes=[upgrade, *context.derive_fixes_from_original(cause)],
    )


def check_subject(context: RuleContext) -> Iterator[Finding]:
    """Keep a file with an unknown `pre` from getting the verdict "agrees". A runtime that loads it can."""
    if context.subject.runtime is None:
        yield from check_files(context)


def find_workaround(context: RuleContext, difference: Difference) -> str | None:
    """Return advice for a difference that no value of a GGUF key removes."""
    spec, cause = context.subject.declared_spec, difference.cause
    if cause is None:
        return None
    if spec.format == "gguf" and cause.file != spec.name:
        if is_nfc_difference(difference):
            return "no GGUF key can add this step: normalize text to NFC before you send it"
        return "no GGUF key can change this: send ids from sametok.load instead of text"
    if cause.field == PRE_KEY:
        names = rank_pre_names(context.reference.effective_spec, spec, [difference.input])
        if not any(gguf.PRE[name].is_in_pinned_build for name in names):
            return f"no name that llama.cpp b{gguf.PINNED_BUILD} knows agrees: send ids from sametok.load"
    return None


def _is_significant(split_texts: list[str], text_count: int) -> bool:
    """Some vocabularies gained tokens whose combining marks their own pre-tokenizer splits off."""
    unmarked_count = sum(
        all(not unicodedata.category(character).startswith("M") for character in text) for text in split_texts
    )
    return (
        len(split_texts) > _ERROR_SPLIT_FRACTION * text_count
        or unmarked_count > _WARNING_SPLIT_FRACTION * text_count
    )


RULE = Rule(
    code="gguf-pre",
    documentation=_DOCUMENTATION,
    check_reference=check_reference,
    check_files=check_files,
    check_subject=check_subject,
    find_workaround=find_workaround,
)
