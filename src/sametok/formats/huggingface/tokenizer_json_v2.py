"""Conversion of tokenizer.json format "2.0", which tokenizers 1.0 writes, to format "1.0"."""

from typing import Any

from sametok.core.pipeline import BYTE_LEVEL_STEP, build_sequence, build_split_step, flatten_steps
from sametok.core.spec import Json
from sametok.formats.patterns import GPT2

# Options that format 2.0 may omit and format 1.0 requires, by step type.
_DEFAULT_OPTIONS: dict[str, Json] = {
    "Split": {"behavior": "Isolated", "invert": False},
    "Digits": {"individual_digits": False},
    "ByteLevel": BYTE_LEVEL_STEP,
}
# Format 2.0 uses null for no limit on `max_input_chars_per_word`, and format 1.0 requires a number.
_UNLIMITED_WORD_LENGTH = 2**31


def downgrade_document(document: dict[str, Any]) -> dict[str, Any]:
    """Return the format 2.0 `document` in format 1.0.

    Raises:
        LookupError, TypeError, AttributeError: If `document` is malformed or uses an unsupported feature.
    """
    model = dict(document["model"])
    steps = _downgrade_steps(document.get("pre_tokenizer"))
    if model.pop("byte_level", False):
        uses_gpt2_regex = steps[-1:] == [build_split_step(GPT2)]
        if uses_gpt2_regex:  # format 1.0 has this regex built into ByteLevel
            steps.pop()
        steps.append({**BYTE_LEVEL_STEP, "use_regex": uses_gpt2_regex})
    steps = _apply_piece_normalizer(document.get("piece_normalizer") or {"type": None}, steps)
    if model.get("max_input_chars_per_word", 0) is None:
        model["max_input_chars_per_word"] = _UNLIMITED_WORD_LENGTH
    return document | {
        "version": "1.0",
        "model": model,
        "normalizer": _build_optional_sequence("normalizers", _downgrade_steps(document.get("normalizer"))),
        "pre_tokenizer": _build_optional_sequence("pretokenizers", steps),
        "post_processor": _downgrade_post_processor(document.get("post_processor")),
        "decoder": _build_optional_sequence("decoders", _downgrade_steps(document.get("decoder"))),
    }


def _downgrade_steps(component: Json | None) -> list[Json]:
    return [_downgrade_step(step) for step in flatten_steps(component)]


def _downgrade_step(step: Json) -> Json:
    """Return `step` with its default options filled in, and with a regex as a plain string."""
    if "Regex" in step.get("pattern", ()):
        step = {**step, "pattern": {"Regex": step["pattern"]["Regex"]["pattern"]}}
    return {**_DEFAULT_OPTIONS.get(step["type"], {}), **step}


def _apply_piece_normalizer(piece_normalizer: Json, steps: list[Json]) -> list[Json]:
    """Return the pre-tokenizer `steps` with the effect of `piece_normalizer`, which format 1.0 lacks."""
    normalizer_type = piece_normalizer["type"]
    if normalizer_type is None:
        return steps
    if normalizer_type == "Metaspace":
        return _prepend_metaspace(piece_normalizer, steps)
    if normalizer_type == "PrefixSpace" and [step["type"] for step in steps] == ["ByteLevel"]:
        return [{**steps[0], "add_prefix_space": True}]
    raise KeyError(f"piece_normalizer {normalizer_type}")


def _prepend_metaspace(piece_normalizer: Json, steps: list[Json]) -> list[Json]:
    marker = piece_normalizer["replacement"]
    marker_split = _downgrade_step(
        {"type": "Split", "pattern": {"String": marker}, "behavior": "MergedWithNext"}
    )
    splits_at_marker = steps[:1] == [marker_split]
    if splits_at_marker:  # format 1.0 has this step built into Metaspace
        steps = steps[1:]
    metaspace = {
        "type": "Metaspace",
        "replacement": marker,
        "prepend_scheme": piece_normalizer["prepend"],
        "split": splits_at_marker,
    }
    if piece_normalizer["whitespace_match"] == "any_unicode":
        return [{"type": "WhitespaceSplit"}, metaspace, *steps]
    return [metaspace, *steps]


def _build_optional_sequence(member_key: str, members: list[Json]) -> Json | None:
    return build_sequence(member_key, *members) if members else None


def _downgrade_post_processor(processor: Json | None) -> Json | None:
    if processor is None:
        return None
    pieces = [*processor["single"], *processor["pair"]]
    return {
        "type": processor["type"],
        "single": [_downgrade_template_piece(piece) for piece in processor["single"]],
        "pair": [_downgrade_template_piece(piece) for piece in processor["pair"]],
        "special_tokens": {str(piece["ids"]): piece for piece in pieces if "ids" in piece},
    }


def _downgrade_template_piece(piece: Json) -> Json:
    piece_type, name = ("Sequence", piece["seq"]) if "seq" in piece else ("SpecialToken", str(piece["ids"]))
    return {piece_type: {"id": name, "type_id": piece.get("type_id", 0)}}
