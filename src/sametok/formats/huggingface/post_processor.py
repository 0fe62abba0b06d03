"""Conversion between the post-processor of tokenizer.json and a Spec's prefix, suffix and pair template."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from sametok.core.pipeline import flatten_steps
from sametok.core.spec import Json, Spec, TemplatePiece

type Template = tuple[TemplatePiece, ...]


def get_pair_template(spec: Spec) -> Template:
    """Return `spec.pair`, or the template that an empty `spec.pair` implies."""
    return spec.pair or _build_default_pair_template(spec.prefix, spec.suffix)


def build_bert_pair_template(cls_id: int, sep_id: int) -> Template:
    """Return the template `[CLS] A [SEP] B [SEP]`, with type id 1 from B on."""
    return *_build_template(cls_id, "A", sep_id), *_build_template("B", sep_id, type_id=1)


def build_roberta_pair_template(cls_id: int, sep_id: int) -> Template:
    """Return the template `<s> A </s> </s> B </s>`."""
    return _build_template(cls_id, "A", sep_id, sep_id, "B", sep_id)


def build_t5_pair_template(eos_id: int) -> Template:
    """Return the template `A </s> B </s>`."""
    return _build_template("A", eos_id, "B", eos_id)


def build_whisper_pair_template(start_id: int, no_timestamps_id: int, eos_id: int) -> Template:
    """Return the template `<|startoftranscript|> <|notimestamps|> A B EOS`, with type id 1 from B on."""
    return *_build_template(start_id, no_timestamps_id, "A"), *_build_template("B", eos_id, type_id=1)


def parse_post_processor(processor: Json | None) -> tuple[tuple[int, ...], tuple[int, ...], Template]:
    """Return `Spec.prefix`, `Spec.suffix` and `Spec.pair` for `processor`."""
    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    pair: Template = ()
    for step in flatten_steps(processor):
        if step["type"] == "ByteLevel":  # changes only offsets
            continue
        single, pair = _parse_step_templates(step)
        text_index = [piece.content for piece in single].index("A")
        prefix = _get_token_ids(single[:text_index]) + prefix
        suffix += _get_token_ids(single[text_index + 1 :])
    return prefix, suffix, () if pair == _build_default_pair_template(prefix, suffix) else pair


def find_offset_trimming_step(processor: Json | None) -> Json | None:
    """Return a ByteLevel step that trims spaces from token offsets as `processor` does, or None."""
    for step in flatten_steps(processor):
        if step.get("trim_offsets"):
            return {"type": "ByteLevel", "add_prefix_space": step["add_prefix_space"], "trim_offsets": True}
    return None


def build_post_processor(spec: Spec, get_token_text: Callable[[int], str]) -> Json | None:
    """Return the post-processor of `spec`, or None. `get_token_text` names the tokens in its templates."""
    trimming_step = spec.settings.get("offset_trimming")
    template_step = _build_template_step(spec, get_token_text)
    if trimming_step and template_step:
        return {"type": "Sequence", "processors": [trimming_step, template_step]}
    return trimming_step or template_step


def _build_template(*contents: Literal["A", "B"] | int, type_id: int = 0) -> Template:
    return tuple(TemplatePiece(content, type_id) for content in contents)


def _build_default_pair_template(prefix: Sequence[int], suffix: Sequence[int]) -> Template:
    return *_build_template(*prefix, "A", *suffix), *_build_template(*prefix, "B", *suffix, type_id=1)


def _build_template_step(spec: Spec, get_token_text: Callable[[int], str]) -> Json | None:
    pair = get_pair_template(spec)
    texts = {
        token_id: get_token_text(token_id) for token_id in (*spec.prefix, *spec.suffix, *_get_token_ids(pair))
    }
    if not texts:
        return None

    def serialize_piece(piece: TemplatePiece) -> Json:
        if isinstance(piece.content, str):
            return {"Sequence": {"id": piece.content, "type_id": piece.type_id}}
        return {"SpecialToken": {"id": texts[piece.content], "type_id": piece.type_id}}

    return {
        "type": "TemplateProcessing",
        "single": [serialize_piece(piece) for piece in _build_template(*spec.prefix, "A", *spec.suffix)],
        "pair": [serialize_piece(piece) for piece in pair],
        "special_tokens": {
            text: {"id": text, "ids": [token_id], "tokens": [text]} for token_id, text in texts.items()
        },
    }


def _parse_step_templates(step: Json) -> tuple[Template, Template]:
    """Return the templates of `step` for one text and for a pair."""
    if step["type"] == "TemplateProcessing":
        return _parse_template(step["single"], step), _parse_template(step["pair"], step)
    builders = {"BertProcessing": build_bert_pair_template, "RobertaProcessing": build_roberta_pair_template}
    pair = builders[step["type"]](int(step["cls"][1]), int(step["sep"][1]))
    return pair[:3], pair


def _parse_template(items: Iterable[Json], step: Json) -> Template:
    pieces = []
    for item in items:
        if sequence := item.get("Sequence"):
            pieces.append(TemplatePiece("A" if sequence["id"] == "A" else "B", sequence["type_id"]))
        else:
            token = item["SpecialToken"]
            token_ids = step["special_tokens"][token["id"]]["ids"]
            pieces += [TemplatePiece(int(token_id), token["type_id"]) for token_id in token_ids]
    return tuple(pieces)


def _get_token_ids(pieces: Iterable[TemplatePiece]) -> tuple[int, ...]:
    return tuple(piece.content for piece in pieces if isinstance(piece.content, int))
