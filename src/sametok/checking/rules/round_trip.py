"""The rule `round-trip`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from sametok import engines
from sametok.checking.commands import format_convert_command
from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.rules.protocol import Rule
from sametok.checking.tokens import format_name_list
from sametok.core.cause import Cause
from sametok.core.pipeline import flatten_steps
from sametok.core.spec import Component, Model, Spec, Vocabulary
from sametok.engines.huggingface import build_text_pipeline, translate_panics
from sametok.formats.byte_level import decode_byte_level

_DOCUMENTATION = """
Decoding the ids of a text does not return the text.

Deliberate changes by the normalizer, such as case and accents in an uncased model, are not reported. Nor is
spacing that the ids do not record. Added tokens are tested too: the `ByteLevel` decoder reads their
accented letters as bytes, so `tokenizers` decodes the added token `größe` as `gr��e`.

**Why is this bad?** A decoder that does not invert the encoder corrupts every response, in every runtime
that follows the file.

**Example.** A byte-level file has no `ByteLevel` decoder, so `Hello world` is decoded as `Hello Ġworld`.

**Fix.** Give the file the decoder that matches its pre-tokenizer, or run `sametok fix --like ORIGINAL`.
For an added token, `sametok convert` writes a decoder that preserves it.
"""

_TEXTS = ("Hello world", "unbelievably so", "a\nb", "café", "мир", "你好", "नम", "a 🦙")


def check_reference(context: RuleContext) -> Iterator[Finding]:
    yield from _check_texts(context)
    yield from _check_added_tokens(context)


def _check_added_tokens(context: RuleContext) -> Iterator[Finding]:
    subject, spec = context.subject, context.subject.declared_spec
    is_byte_level = any(step.get("type") == "ByteLevel" for step in flatten_steps(spec.decoder))
    if spec.engine != "tokenizers" or not is_byte_level:
        return
    candidates = [token for token in spec.added_tokens if _is_misread_as_bytes(token.content)]
    decoded_texts = subject.session.decode([[token.id] for token in candidates]) if candidates else []
    corrupted = [
        (token, decoded)
        for token, decoded in zip(candidates, decoded_texts, strict=True)
        if decoded.strip().lower() != token.content.strip().lower()  # a normalizer may change the case
    ]
    if not corrupted:
        return
    token, decoded = corrupted[0]
    location = token.location or spec.get_location(Component.ADDED_TOKENS)
    note = f"has {token.content}, whose letters the ByteLevel decoder reads as bytes"
    command = format_convert_command(subject.source)
    yield context.create_finding(
        RULE.code,
        "error",
        f"decoding corrupts the added token {format_name_list([token.content for token, _ in corrupted])}",
        input=token.content,
        expected=token.content,
        actual=decoded,
        cause=Cause.from_location(location, Component.ADDED_TOKENS, note=note),
        affects="every response that contains the token",
        fixes=(),
        advice=f"remove the token, or write a tokenizer whose decoder preserves it: {command}",
    )


def _is_misread_as_bytes(content: str) -> bool:
    """Return whether `ByteLevel` changes `content`, other than whitespace that is written as Ġ, Ċ or ĉ."""
    if content.isascii() or decode_byte_level(content) == content.encode(errors="replace"):
        return False
    return not re.sub("[ĠĊĉ]", "", content).isascii()


def _check_texts(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    if spec.format != "tokenizer.json" or not any(_find_round_trip_failures(_remove_merges(spec))):
        return
    for text, decoded, cause in _find_round_trip_failures(spec):
        # transformers removes an end-of-word suffix itself if the decoder does not.
        suffix = spec.model.options.get("end_of_word_suffix")
        yield context.create_finding(
            RULE.code,
            "warning" if suffix and suffix in decoded else "error",
            "decoding the ids of a text does not return the text",
            input=text,
            expected=text,
            actual=decoded,
            cause=cause,
            affects="nearly every text" if text == _TEXTS[0] else "text with such characters",
            fixes=context.derive_fixes_from_original(cause),
        )
        return


def _find_round_trip_failures(spec: Spec) -> Iterator[tuple[str, str, Cause]]:
    """Yield a text, the text that its ids decode to, and the cause of the difference."""
    engine, options = engines.build_engine(spec), spec.model.options
    unknown_id = options.get("unk_id", spec.model.vocabulary.ids.get(options.get("unk_token") or ""))
    for text, ids in zip(_TEXTS, engine.encode_batch(_TEXTS), strict=True):
        if unknown_id in ids or (decoded := engine.decode_batch([ids])[0]) == text:
            continue
        # If the decoded text has the same ids, the decoder lost nothing, so the encoder did.
        if engine.encode(decoded) != ids:
            yield text, decoded, Cause.from_spec(spec, Component.DECODER, "does not invert the encoder")
            continue
        expected_words, actual_words = (
            _list_normalized_words(spec, text),
            _list_normalized_words(spec, decoded),
        )
        if actual_words != expected_words:
            loses_characters = len("".join(actual_words)) < len("".join(expected_words))
            is_vocabulary = loses_characters or not spec.pre_tokenizer
            component = Component.VOCABULARY if is_vocabulary else Component.PRE_TOKENIZER
            yield text, decoded, Cause.from_spec(spec, component, "loses part of the text during encoding")


def _list_normalized_words(spec: Spec, text: str) -> list[str]:
    normalizer = build_text_pipeline(spec.normalizer, None).normalizer
    with translate_panics(spec.name, "normalize the text"):
        return re.findall(r"\w+", normalizer.normalize_str(text) if normalizer else text)


def _remove_merges(spec: Spec) -> Spec:
    """Keep only the single-character and byte tokens, which builds fast and decodes the same."""
    model = spec.model
    has_affixes = model.options.get("end_of_word_suffix") or model.options.get("continuing_subword_prefix")
    if model.algorithm != "BPE" or has_affixes:
        return spec
    unknown_token = model.options.get("unk_token")
    tokens = [
        token
        for token in model.vocabulary.ids
        if len(token) == 1 or token[:3] == "<0x" or token == unknown_token
    ]
    vocabulary = Vocabulary(tokens, {token: token_id for token_id, token in enumerate(tokens)})
    return replace(spec, model=Model.from_vocabulary("BPE", model.options, vocabulary), added_tokens=())


RULE = Rule(code="round-trip", documentation=_DOCUMENTATION, check_reference=check_reference)
