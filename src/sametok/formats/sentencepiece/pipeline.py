"""sentencepiece's normalization, whitespace handling and decoding, in the notation of tokenizer.json."""

import base64
from dataclasses import dataclass, replace

from sametok.core.pipeline import (
    STRIP_STEP,
    UNESCAPE_SPACE_STEP,
    build_replace_step,
    build_sequence,
    build_split_step,
    flatten_steps,
)
from sametok.core.spec import Component, FieldLocation, Json, Spec

SPACE = "▁"


@dataclass(frozen=True)
class Spacing:
    """The `engine_options` of a SentencePiece Spec, under the names of sentencepiece and transformers."""

    add_dummy_prefix: bool = True
    remove_extra_whitespaces: bool = False
    escape_whitespaces: bool = True
    treat_whitespace_as_suffix: bool = False
    split_by_whitespace: bool = False
    legacy: bool = True  # text that follows an added token also gets the prefix space
    plain_quotes: bool = False  # `` and '' are replaced by "
    keep_accents: bool = True
    do_lower_case: bool = False

    @property
    def space_marker(self) -> str:
        return SPACE if self.escape_whitespaces else " "

    @property
    def adds_prefix_space(self) -> bool:
        return self.add_dummy_prefix and not self.treat_whitespace_as_suffix


# Keeps the prefix space only in the first segment between added tokens. Metaspace's "first" scheme alone is
# not enough: unlike sentencepiece, it adds nothing to a text that starts with a space. So the normalizer
# prefixes every segment, and then these steps prepend a character to the first and remove one from each.
_FIRST_SEGMENT_PREFIX_PRE_TOKENIZER = {
    "type": "Sequence",
    "pretokenizers": [
        {"type": "Metaspace", "replacement": " ", "prepend_scheme": "first", "split": False},
        build_split_step(r"\A[ ▁]", "Removed"),
    ],
}


def build_class_normalizer_steps(spacing: Spacing) -> list[Json]:
    """Return the preprocessing that a transformers tokenizer class applies before it calls sentencepiece."""
    steps: list[Json] = []
    if spacing.plain_quotes:
        steps += [build_replace_step(quote, '"', "String") for quote in ("``", "''")]
    if not spacing.keep_accents:
        steps += {"type": "NFKD"}, {"type": "StripAccents"}
    if spacing.do_lower_case:
        steps.append({"type": "Lowercase"})
    return steps


def apply_spacing(spec: Spec, spacing: Spacing, charsmap: bytes) -> Spec:
    """Return `spec` with the normalizer, pre-tokenizer and decoder for `spacing`.

    `charsmap` is the model's precompiled normalization rules, and may be empty.
    """
    prefix_location = FieldLocation(spec.name, "normalizer_spec.add_dummy_prefix")
    locations = dict.fromkeys(
        (Component.NORMALIZER, Component.PRE_TOKENIZER, Component.DECODER), prefix_location
    )
    if charsmap or spacing.remove_extra_whitespaces:  # several fields then define the normalizer
        locations[Component.NORMALIZER] = FieldLocation(spec.name, "normalizer_spec")
    return replace(
        spec,
        normalizer=_build_normalizer(spacing, charsmap),
        pre_tokenizer=_build_pre_tokenizer(spacing),
        decoder=_build_decoder(spacing, spec.model.options["byte_fallback"]),
        engine_options=dict(vars(spacing)),
        locations={**spec.locations, **locations},
    )


def get_charsmap(spec: Spec) -> bytes:
    """Return the precompiled normalization rules in the normalizer of `spec`, or b"" if it has none."""
    charsmaps = (step.get("precompiled_charsmap") for step in flatten_steps(spec.normalizer))
    return base64.b64decode(next(filter(None, charsmaps), ""))


def _build_normalizer(spacing: Spacing, charsmap: bytes) -> Json:
    marker = spacing.space_marker
    steps = build_class_normalizer_steps(spacing)
    if charsmap:
        steps.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(charsmap).decode()})
    if spacing.remove_extra_whitespaces:
        steps.append(build_replace_step(" {2,}", " "))
        steps.append(build_replace_step(rf"(?<![ {marker}])[ {marker}]+\z", ""))
        if not spacing.adds_prefix_space:
            steps.append(build_replace_step(r"\A ", ""))
    else:
        if spacing.adds_prefix_space:
            steps.append({"type": "Prepend", "prepend": marker})
        steps.append(build_replace_step(" ", marker, "String"))
    if spacing.add_dummy_prefix and spacing.treat_whitespace_as_suffix:
        steps.append(build_replace_step(r"\z", marker))
    return build_sequence("normalizers", *steps)


def _build_pre_tokenizer(spacing: Spacing) -> Json | None:
    if not spacing.remove_extra_whitespaces:
        return (
            _FIRST_SEGMENT_PREFIX_PRE_TOKENIZER if spacing.adds_prefix_space and not spacing.legacy else None
        )
    prepend_scheme = "never"
    if spacing.adds_prefix_space:
        prepend_scheme = "always" if spacing.legacy else "first"
    return {
        "type": "Metaspace",
        "replacement": spacing.space_marker,
        "prepend_scheme": prepend_scheme,
        "split": spacing.split_by_whitespace and not spacing.treat_whitespace_as_suffix,
    }


def _build_decoder(spacing: Spacing, byte_fallback: bool) -> Json:
    steps = [UNESCAPE_SPACE_STEP]
    if byte_fallback:
        steps.append({"type": "ByteFallback"})
    steps.append({"type": "Fuse"})
    if spacing.adds_prefix_space:
        steps.append(STRIP_STEP)
    return build_sequence("decoders", *steps)
