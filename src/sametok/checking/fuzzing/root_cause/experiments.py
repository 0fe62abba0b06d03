"""Find the cause of a mismatch by experiment.

A patch explains a mismatch if the reference, with only that patch, encodes the text exactly as the subject
did. Experiments run on tokenizers, where any component can be combined with any other.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, combinations

from sametok import engines
from sametok.checking.fuzzing.root_cause.added_token_patches import generate_added_token_patches
from sametok.checking.fuzzing.root_cause.model_patches import find_dependent_merges, generate_model_patches
from sametok.checking.fuzzing.root_cause.patched_reference import Mismatch
from sametok.checking.fuzzing.root_cause.patches import (
    SpecPatch,
    generate_known_mutations,
    generate_step_patches,
)
from sametok.checking.subject import Subject
from sametok.core.cause import Cause, CauseKind
from sametok.core.errors import SametokError
from sametok.core.spec import Component, Model, Spec, Vocabulary
from sametok.engines.huggingface import build_text_pipeline, split_words
from sametok.formats.convert import convert_to_tokenizers

# Each combination of patches builds an engine, so both its size and its candidates are limited.
_MAX_COMBINATION_SIZE = 3
_MAX_COMBINED_PATCH_COUNT = 10


@dataclass(frozen=True)
class Explanation:
    """A set of patches that reproduces a mismatch.

    Attributes:
        patch: The one of the patches that is reported.
        cause: The field that `patch` is attributed to.
        patched_spec: The base spec with all of the patches.
        apply_patches: Applies the same patches to another spec. None for a known mutation.
        joint_causes: The other fields that must be restored with `cause` to remove the mismatch.
    """

    patch: SpecPatch
    cause: Cause
    patched_spec: Spec
    apply_patches: Callable[[Spec], Spec] | None = None
    joint_causes: tuple[Cause, ...] = ()


def find_pipeline_explanation(
    reference: Subject, subject: Subject, base: Spec, mismatch: Mismatch
) -> Explanation | None:
    """Explain `mismatch` with patches to the added tokens, normalizer and pre-tokenizer of `base`."""
    if _reproduces_mismatch(base, mismatch):
        return None  # the engines differ, and the components do not
    for source in list_source_specs(reference, subject):
        converted = convert_to_tokenizers(source)
        for patches in _generate_combinations(_list_pipeline_patches(base, converted), min_size=1):
            patched_spec = _apply_patches(patches, base, converted)
            if _reproduces_mismatch(patched_spec, mismatch):
                blamed = _select_blamed_patches(patches, base, converted, mismatch.text)
                causes = [locate_cause(reference, subject, source, patch) for patch in blamed]
                apply_patches = partial(_apply_patches, patches, source=converted)
                return _build_explanation(blamed[0], causes, patched_spec, apply_patches)
    return None


def find_model_explanation(
    reference: Subject, subject: Subject, base: Spec, mismatch: Mismatch
) -> Explanation | None:
    """Explain `mismatch` with patches to the model of `base`, and any patches to its other components."""
    for source in list_source_specs(reference, subject):
        converted = convert_to_tokenizers(source)
        characters = _collect_model_characters(mismatch.text, base, converted)
        # Both keep the same ids, so that pruning does not look like a difference in the vocabulary.
        required_ids = _find_required_ids(base) | _find_required_ids(source)
        pruned_base = _prune_vocabulary(base, characters, required_ids)
        pruned_source = convert_to_tokenizers(_prune_vocabulary(source, characters, required_ids))
        if _reproduces_mismatch(pruned_base, mismatch):
            return None
        model_alternatives = list(generate_model_patches(pruned_base, pruned_source))
        for pipeline_patches in _generate_combinations(_list_pipeline_patches(base, converted), min_size=0):
            for model_patches in model_alternatives:
                patches = (*pipeline_patches, *model_patches)
                if not _reproduces_mismatch(_apply_patches(patches, pruned_base, pruned_source), mismatch):
                    continue
                patched_spec = _apply_patches(patches, base, converted)
                if not _reproduces_mismatch(patched_spec, mismatch):
                    return None  # a score tie, which the full model breaks differently
                blamed = _select_blamed_patches(patches, pruned_base, pruned_source, mismatch.text)
                # Other algorithms store no merges: theirs are derived from the tokens.
                if blamed[-1].component is Component.VOCABULARY and source.model.algorithm == "BPE":
                    blamed += find_dependent_merges(pruned_base, pruned_source, mismatch.text)
                causes = [locate_cause(reference, subject, source, patch) for patch in blamed]
                apply_patches = partial(_apply_model_and_patches, patched_spec.model, pipeline_patches)
                return _build_explanation(blamed[0], causes, patched_spec, apply_patches)
    return None


def find_mutation_explanation(
    subject: Subject, base: Spec, mismatch: Mismatch, is_acceptable: Callable[[Spec], bool]
) -> Explanation | None:
    """Explain `mismatch` with a change that runtimes are known to make to a pipeline.

    A mutation can match one text by chance, so `is_acceptable` must confirm the mutated spec on others.
    """
    if subject.runtime is None:
        return None
    if _reproduces_mismatch(base, mismatch) or _reproduces_mismatch(subject.effective_spec, mismatch):
        return None  # the runtime does not change the pipeline
    for patch in generate_known_mutations(base):
        patched_spec = patch.transform_spec(base, base)
        if _reproduces_mismatch(patched_spec, mismatch) and is_acceptable(patched_spec):
            cause = Cause(
                subject.runtime.id.label,
                patch.component.value,
                patch.field_note,
                CauseKind.RUNTIME_LIMITATION,
                patch.component,
            )
            return Explanation(patch, cause, patched_spec)
    return None


def list_source_specs(reference: Subject, subject: Subject) -> list[Spec]:
    """Return the specs that can cause a difference: the subject's files, then its runtime's pipeline."""
    specs = (subject.declared_spec, subject.capabilities.effective_spec)
    return [spec for spec in specs if spec is not None and spec is not reference.effective_spec]


def locate_cause(reference: Subject, subject: Subject, source: Spec, patch: SpecPatch) -> Cause:
    """Return the field that a user has to edit to remove `patch`, which was taken from `source`."""
    if source is subject.declared_spec:
        return _locate_file_cause(reference, source, patch)
    return _locate_runtime_cause(subject, source, patch)


def _locate_file_cause(reference: Subject, source: Spec, patch: SpecPatch) -> Cause:
    if patch.location is not None:
        note = patch.location.note or patch.field_note
        return Cause.from_location(patch.location, patch.component, note=note)
    if source.format == "tokenizer.json":
        note, kind = f"differs from that of {source.name}", CauseKind.WRONG_VALUE
    else:
        note, kind = f"has no equivalent in {source.name}", CauseKind.MISSING_FIELD
    location = reference.declared_spec.get_location(patch.component)
    return Cause.from_location(location, patch.component, note=note, kind=kind)


def _locate_runtime_cause(subject: Subject, source: Spec, patch: SpecPatch) -> Cause:
    location = subject.declared_spec.get_location(patch.component)
    if patch.tokens:
        location = patch.tokens[0].location or location
    elif selector := subject.capabilities.class_selector:
        field = (patch.location or source.get_location(patch.component)).field
        note = f"{selector.note}, whose {field} {patch.field_note}"
        return replace(selector, note=note, component=patch.component)
    note = f"is overridden: the runtime {patch.description}"
    return Cause.from_location(location, patch.component, note=note, kind=CauseKind.IGNORED_BY_RUNTIME)


def _select_blamed_patches(
    patches: Sequence[SpecPatch], base: Spec, source: Spec, text: str
) -> list[SpecPatch]:
    """Return a minimal subset of `patches` whose reversal gives `text` the ids that `base` gives it."""
    if len(patches) == 1:
        return list(patches)
    restored = Mismatch(text, _try_encode(base, text) or [])
    kept: list[SpecPatch] = []
    for reverted in _generate_combinations(patches, min_size=1):
        kept = [patch for patch in patches if patch not in reverted]
        if _reproduces_mismatch(_apply_patches(kept, base, source), restored):
            break
    return [patch for patch in patches if patch not in kept]


def _build_explanation(
    patch: SpecPatch, causes: Sequence[Cause], patched_spec: Spec, apply_patches: Callable[[Spec], Spec]
) -> Explanation:
    """Return the explanation with the first of `causes`, whose note names the fields of the others."""
    causes_by_field = {(cause.file, cause.field): cause for cause in reversed(causes)}
    cause = causes_by_field.pop((causes[0].file, causes[0].field))
    joint_causes = tuple(reversed(causes_by_field.values()))
    if joint_causes:
        fields = " and ".join(joint.field for joint in joint_causes)
        cause = replace(cause, note=f"{cause.note}; {fields} must change with it")
    return Explanation(patch, cause, patched_spec, apply_patches, joint_causes)


def _list_pipeline_patches(base: Spec, source: Spec) -> list[SpecPatch]:
    return [*generate_added_token_patches(base, source), *generate_step_patches(base, source)]


def _generate_combinations(patches: Sequence[SpecPatch], min_size: int) -> Iterator[tuple[SpecPatch, ...]]:
    """Yield small subsets of `patches` by increasing size, and finally all of them."""
    for size in range(min_size, _MAX_COMBINATION_SIZE + 1):
        yield from combinations(patches if size < 2 else patches[-_MAX_COMBINED_PATCH_COUNT:], size)
    if len(patches) > _MAX_COMBINATION_SIZE:
        yield tuple(patches)


def _apply_patches(patches: Sequence[SpecPatch], base: Spec, source: Spec) -> Spec:
    for patch in patches:
        base = patch.transform_spec(base, source)
    return base


def _apply_model_and_patches(model: Model, pipeline_patches: Sequence[SpecPatch], base: Spec) -> Spec:
    return replace(_apply_patches(pipeline_patches, base, base), model=model)


def _reproduces_mismatch(spec: Spec, mismatch: Mismatch) -> bool:
    return _try_encode(spec, mismatch.text) == mismatch.actual


def _try_encode(spec: Spec, text: str) -> list[int] | None:
    try:
        return engines.build_engine(spec).encode(text)
    except SametokError:  # incompatible components explain nothing
        return None


def _collect_model_characters(text: str, *specs: Spec) -> str:
    """Return each character that a model can receive for `text`, under any mix of the steps of `specs`."""
    strings = [text, "▁Ġ"]
    for spec in specs:
        strings += (str(value) for value in spec.model.options.values())
        for other in specs:
            pipeline = build_text_pipeline(spec.normalizer, other.pre_tokenizer)
            strings += (word for word, _ in split_words(pipeline, text))
    return "".join(set(chain(*strings)))


def _find_required_ids(spec: Spec) -> set[int]:
    """Return the ids that determine how `spec` encodes an unknown character."""
    token_ids = {spec.model.options.get("unk_id")}
    if spec.model.algorithm == "Unigram":  # the score of an unknown character derives from the lowest score
        scores = spec.model.vocabulary.scores
        token_ids.add(min(range(len(scores)), key=scores.__getitem__))
    return {token_id for token_id in token_ids if token_id is not None}


def _prune_vocabulary(spec: Spec, characters: str, required_ids: set[int]) -> Spec:
    """Return `spec` with only `required_ids`, bytes and tokens of `characters`, so that it builds quickly."""
    vocabulary = spec.model.vocabulary
    is_reachable = re.compile(f"[{re.escape(characters)}]+|<0x..>").fullmatch
    ids = {token: vocabulary.ids[token] for token in filter(is_reachable, vocabulary.ids)}
    kept_ids = {*ids.values(), *required_ids}
    tokens = [token if token_id in kept_ids else None for token_id, token in enumerate(vocabulary.tokens)]
    ids |= {
        token: token_id
        for token_id in kept_ids
        if token_id < len(tokens) and (token := tokens[token_id]) and token not in ids
    }
    merges = [pair for pair in vocabulary.merges if pair[0] in ids and pair[1] in ids]
    pruned = Vocabulary(tokens, ids, merges, vocabulary.scores, vocabulary.token_types)
    return replace(spec, model=Model.from_vocabulary(spec.model.algorithm, spec.model.options, pruned))
