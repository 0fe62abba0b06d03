"""Find the cause of a decoding mismatch by experiment."""

import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from sametok.checking.fuzzing.crash_isolation import CrashIsolator
from sametok.checking.fuzzing.difference import Divergence
from sametok.checking.fuzzing.root_cause.experiments import list_source_specs, locate_cause
from sametok.checking.fuzzing.root_cause.patches import build_step_patch
from sametok.checking.subject import Subject
from sametok.core.cause import Cause, CauseKind
from sametok.core.errors import SametokError
from sametok.core.spec import Component, Spec
from sametok.formats.convert import convert_to_tokenizers
from sametok.formats.files import mirror_directory
from sametok.formats.huggingface.classes import CLEAN_UP_KEY
from sametok.runtimes import NativeSession, SupportsSaving

type Ids = tuple[int, ...]
type Decoder = Callable[[Sequence[Ids]], Sequence[str | None]]

_TOKENIZER_CONFIG = "tokenizer_config.json"
# The strings from which that setting of transformers strips spaces, in the order that it applies them.
CLEAN_UP_PATTERNS = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_WHITESPACE_OPTION = "remove_extra_whitespaces"


@dataclass(frozen=True)
class Hypothesis:
    """A possible cause, with a decoder that predicts the subject's output if it is the true one."""

    kind: Component | Divergence
    description: str
    cause: Cause
    decoder: Decoder
    changed_steps: frozenset[str] = frozenset()


def find_hypothesis(
    reference: Subject, subject: Subject, reference_decoder: Decoder, ids: Ids, actual: str
) -> Hypothesis | None:
    """Return the first hypothesis that predicts that `subject` decodes `ids` to `actual`."""
    hypotheses = _generate_hypotheses(reference, subject, reference_decoder, ids, actual)
    return next((hypothesis for hypothesis in hypotheses if hypothesis.decoder([ids])[0] == actual), None)


def _generate_hypotheses(
    reference: Subject, subject: Subject, reference_decoder: Decoder, ids: Ids, actual: str
) -> Iterator[Hypothesis]:
    """Yield the hypotheses that name a field, and then those that blame the runtime itself."""
    decode_without_setting = cache(partial(_decode_without_clean_up_setting, subject, ids))

    def generate_setting_hypotheses(decoder: Decoder) -> Iterator[Hypothesis]:
        hypothesis = _build_clean_up_hypothesis(_locate_clean_up_setting(subject), decoder)
        # The experiment reloads the tokenizer, so it runs only if the prediction holds.
        if subject.runtime and hypothesis.decoder([ids])[0] == actual:
            if isinstance(subject.session, SupportsSaving):
                is_confirmed = decode_without_setting() == decoder([ids])[0]
            else:  # a server cannot reload, so only a value that the file sets is blamed
                is_confirmed = hypothesis.cause.kind is CauseKind.WRONG_VALUE
            if is_confirmed:
                yield hypothesis

    yield from generate_setting_hypotheses(reference_decoder)
    patched_decoders: list[Decoder] = []
    for hypothesis in _generate_decoder_hypotheses(reference, subject):
        patched_decoders.append(hypothesis.decoder)
        yield hypothesis
    for decoder in patched_decoders:
        yield from generate_setting_hypotheses(decoder)
    yield from _generate_whitespace_hypotheses(reference, subject, reference_decoder)
    if subject.runtime is not None:
        note = "removes spaces before punctuation, and no setting was found to stop that"
        cause = Cause(subject.runtime.id.label, "decoder", note, CauseKind.RUNTIME_LIMITATION)
        for decoder in (reference_decoder, *patched_decoders):
            yield _build_clean_up_hypothesis(cause, decoder)
        yield from _generate_omission_hypotheses(reference, subject, reference_decoder, ids)


def _build_decoder(spec: Spec) -> Decoder:
    return CrashIsolator[Ids, str](NativeSession(spec).decode)


def _generate_decoder_hypotheses(reference: Subject, subject: Subject) -> Iterator[Hypothesis]:
    for source_spec in list_source_specs(reference, subject):
        base, converted = convert_to_tokenizers(reference.effective_spec), convert_to_tokenizers(source_spec)
        location = source_spec.locations.get(Component.DECODER)
        if patch := build_step_patch(Component.DECODER, base, converted, location):
            decoder = _build_decoder(patch.transform_spec(base, converted))
            cause = locate_cause(reference, subject, source_spec, patch)
            yield Hypothesis(Component.DECODER, patch.description, cause, decoder, patch.changed_steps)


def _generate_whitespace_hypotheses(
    reference: Subject, subject: Subject, reference_decoder: Decoder
) -> Iterator[Hypothesis]:
    """With `remove_extra_whitespaces`, sentencepiece strips all leading spaces, and other engines one."""
    for side in (subject, reference):
        spec = side.declared_spec
        if spec.engine != "sentencepiece" or not spec.engine_options.get(_WHITESPACE_OPTION):
            continue
        note = "makes sentencepiece strip every leading space when it decodes"
        cause = Cause(spec.name, f"normalizer_spec.{_WHITESPACE_OPTION}", note, CauseKind.RUNTIME_LIMITATION)
        if side is subject:
            decoder: Decoder = partial(_decode_without_leading_spaces, reference_decoder)
        else:
            options = {**spec.engine_options, _WHITESPACE_OPTION: False}
            decoder = _build_decoder(replace(spec, engine_options=options))
        yield Hypothesis(Component.DECODER, "strips other leading spaces", cause, decoder)


def _decode_without_leading_spaces(decoder: Decoder, batch: Sequence[Ids]) -> list[str | None]:
    return [text and text.lstrip(" ") for text in decoder(batch)]


def _generate_omission_hypotheses(
    reference: Subject, subject: Subject, reference_decoder: Decoder, ids: Ids
) -> Iterator[Hypothesis]:
    """Yield the hypothesis that the runtime omits each added token that it decodes to no text."""
    added_ids = [token.id for token in reference.effective_spec.added_tokens]
    if subject.runtime is None or set(ids).isdisjoint(added_ids):
        return
    if subject.capabilities.is_remote:  # each token would cost a request
        added_ids = [token_id for token_id in ids if token_id in added_ids]
    texts = CrashIsolator[Ids, str](subject.session.decode)([(token_id,) for token_id in added_ids])
    omitted_ids = {token_id for token_id, text in zip(added_ids, texts, strict=True) if text == ""}

    def decode_without_omitted(batch: Sequence[Ids]) -> Sequence[str | None]:
        return reference_decoder(
            [tuple(token_id for token_id in sequence if token_id not in omitted_ids) for sequence in batch]
        )

    description = f"omits {len(omitted_ids):,} of the added tokens"
    cause = Cause(subject.runtime.id.label, "decoder", description, CauseKind.RUNTIME_LIMITATION)
    yield Hypothesis(Divergence.OMITTED_TOKENS, description, cause, decode_without_omitted)


def _locate_clean_up_setting(subject: Subject) -> Cause:
    file = f"{subject.source.label}/{_TOKENIZER_CONFIG}"
    if subject.declared_spec.settings.get(CLEAN_UP_KEY):
        return Cause(file, CLEAN_UP_KEY, "is true", CauseKind.WRONG_VALUE)
    return Cause(file, CLEAN_UP_KEY, "defaults to true in this runtime", CauseKind.MISSING_FIELD)


def _decode_without_clean_up_setting(subject: Subject, ids: Ids) -> str | None:
    """Return how the runtime decodes `ids` from a copy with the setting off, or None if that fails."""
    directory, session = subject.source.directory, subject.session
    if directory is None or not isinstance(session, SupportsSaving):
        return None
    path = directory / _TOKENIZER_CONFIG
    with tempfile.TemporaryDirectory(prefix="sametok-", ignore_cleanup_errors=True) as scratch_directory:
        copy = Path(scratch_directory, directory.name)
        try:
            config = json.loads(path.read_bytes()) if path.exists() else {}
            mirror_directory(directory, copy, [_TOKENIZER_CONFIG])
            (copy / _TOKENIZER_CONFIG).write_text(json.dumps(config | {CLEAN_UP_KEY: False}), "utf-8")
            with session.open_saved_tokenizer(copy) as edited:
                return edited.decode([ids])[0]
        except (SametokError, OSError, ValueError):
            return None


def _build_clean_up_hypothesis(cause: Cause, decoder: Decoder) -> Hypothesis:
    def decode_with_clean_up(batch: Sequence[Ids]) -> list[str | None]:
        return [text and _clean_up_spaces(text) for text in decoder(batch)]

    return Hypothesis(Divergence.CLEAN_UP, "removes spaces before punctuation", cause, decode_with_clean_up)


def _clean_up_spaces(text: str) -> str:
    for pattern in CLEAN_UP_PATTERNS:
        text = text.replace(pattern, pattern.strip())
    return text
