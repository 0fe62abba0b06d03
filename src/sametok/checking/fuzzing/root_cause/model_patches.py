"""Patches to the model: its options, vocabulary, merges and scores."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from sametok import engines
from sametok.checking.fuzzing.equivalence import get_active_options
from sametok.checking.fuzzing.root_cause.patches import SpecPatch
from sametok.core.errors import SametokError
from sametok.core.spec import Component, FieldLocation, Model, Spec


def generate_model_patches(base: Spec, source: Spec) -> Iterator[tuple[SpecPatch, ...]]:
    """Yield alternative sets of patches to the model, the smallest first. The last copies the whole model."""
    base_model, source_model = base.model, source.model
    patches: list[SpecPatch] = []
    if base_model.algorithm == source_model.algorithm:
        patches += _generate_option_patches(base, source)
    vocabulary_location = source.get_location(Component.VOCABULARY)
    token_change = _describe_token_change(_get_model_ids(base, source), _get_model_ids(source, base))
    if base_model.algorithm == source_model.algorithm == "BPE":
        if token_change:
            patches.append(SpecPatch(Component.VOCABULARY, token_change, vocabulary_location, _copy_tokens))
        patches += _generate_merge_patches(base, source)
    yield from ((patch,) for patch in patches)
    if len(patches) > 1:
        yield tuple(patches)
    if not token_change and source_model.algorithm == "Unigram":
        description = "ranks tokens differently from the reference"
        location = _locate_priorities(base, source, Component.SCORES)
        yield (SpecPatch(Component.SCORES, description, location, _copy_model),)
    else:
        description = token_change or "defines a different model than the reference"
        yield (SpecPatch(Component.VOCABULARY, description, vocabulary_location, _copy_model),)


def find_dependent_merges(base: Spec, source: Spec, text: str) -> list[SpecPatch]:
    """Return the patch to the merges if `source` still differs on `text` with the tokens of `base`.

    Removing a token also disables its merges, so the patch to the tokens alone can reproduce both changes.
    """
    if not base.model.algorithm == source.model.algorithm == "BPE":
        return []
    try:
        expected, actual = (
            engines.build_engine(spec).encode(text) for spec in (base, _copy_merges(base, source))
        )
    except SametokError:
        return []
    return [] if expected == actual else list(_generate_merge_patches(base, source))


def _generate_merge_patches(base: Spec, source: Spec) -> Iterator[SpecPatch]:
    if base.model.vocabulary.merges != source.model.vocabulary.merges:
        description = _describe_merge_change(base.model, source.model)
        location = _locate_priorities(base, source, Component.MERGES)
        yield SpecPatch(Component.MERGES, description, location, _copy_merges)


def _generate_option_patches(base: Spec, source: Spec) -> Iterator[SpecPatch]:
    base_options, source_options = get_active_options(base.model), get_active_options(source.model)
    for key in sorted({*base_options, *source_options}):
        if base_options.get(key) == source_options.get(key):
            continue
        old, new = base.model.options.get(key), source.model.options.get(key)
        location, note = source.get_location(Component.MODEL_OPTIONS), ""
        if location.field == "model":  # in tokenizer.json, each option is a field of that object
            location = replace(location, field=f"model.{key}")
            note = f"is {_format_option(new)}, but {_format_option(old)} in the reference"
        description = f"leaves {key} unset" if new is None else f"sets {key} to {_format_option(new)}"
        yield SpecPatch(Component.MODEL_OPTIONS, description, location, partial(_copy_option, key), note)


def _format_option(value: object) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)


def _locate_priorities(base: Spec, source: Spec, component: Component) -> FieldLocation:
    """Return the field that decides between competing tokens. In SentencePiece, a type can exclude one."""
    old, new = base.model.vocabulary, source.model.vocabulary
    if base.format == source.format == "sentencepiece":
        shared_ids = set(old.ids.values()) & set(new.ids.values())
        if any(old.token_types[token_id] != new.token_types[token_id] for token_id in shared_ids):
            component = Component.TOKEN_TYPES
    return source.locations.get(component) or source.get_location(Component.VOCABULARY)


def _get_model_ids(spec: Spec, other: Spec) -> dict[str, int]:
    """Return the vocabulary of `spec` without the added tokens of either spec.

    Some formats also list added tokens in the vocabulary, which matters only if a merge produces them.
    """
    added_texts = {token.content for side in (spec, other) for token in side.added_tokens}
    added_texts -= {left + right for side in (spec, other) for left, right in side.model.vocabulary.merges}
    return {text: token_id for text, token_id in spec.model.vocabulary.ids.items() if text not in added_texts}


def _describe_token_change(old_ids: dict[str, int], new_ids: dict[str, int]) -> str | None:
    """Describe the shortest token that differs between the two vocabularies, if there is one."""
    for text in sorted(old_ids | new_ids, key=len):
        if text not in new_ids:
            return f'lacks entries that the reference has, such as "{text}"'
        if text not in old_ids:
            return f'has entries that the reference lacks, such as "{text}"'
        if old_ids[text] != new_ids[text]:
            return f'assigns different ids than the reference, for example to "{text}"'
    return None


def _describe_merge_change(old: Model, new: Model) -> str:
    old_merges, new_merges = set(old.vocabulary.merges), set(new.vocabulary.merges)
    if missing := old_merges - new_merges:
        return f'lacks pairs that the reference merges, such as "{" ".join(min(missing))}"'
    if extra := new_merges - old_merges:
        return f'adds pairs that the reference does not merge, such as "{" ".join(min(extra))}"'
    return "ranks pairs in a different order than the reference"


def _copy_model(base: Spec, source: Spec) -> Spec:
    return replace(base, model=source.model)


def _copy_option(key: str, base: Spec, source: Spec) -> Spec:
    options = {name: value for name, value in base.model.options.items() if name != key}
    if key in source.model.options:
        options[key] = source.model.options[key]
    return replace(base, model=Model.from_vocabulary(base.model.algorithm, options, base.model.vocabulary))


def _copy_tokens(base: Spec, source: Spec) -> Spec:
    return _combine_bpe_models(base, token_model=source.model, merge_model=base.model)


def _copy_merges(base: Spec, source: Spec) -> Spec:
    return _combine_bpe_models(base, token_model=base.model, merge_model=source.model)


def _combine_bpe_models(base: Spec, token_model: Model, merge_model: Model) -> Spec:
    """Return `base` with the tokens of `token_model`, and the merges of `merge_model` that fit them."""
    ids = token_model.vocabulary.ids
    merges = [
        (left, right)
        for left, right in merge_model.vocabulary.merges
        if left in ids and right in ids and left + right in ids
    ]
    vocabulary = replace(token_model.vocabulary, merges=merges)
    return replace(base, model=Model.from_vocabulary("BPE", base.model.options, vocabulary))
