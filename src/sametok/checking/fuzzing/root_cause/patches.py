"""Patches: changes to a spec that are small enough to be tested one at a time.

This module builds the patches to normalizers, pre-tokenizers and decoders. Throughout this package, `base`
is the spec that is patched, and `source` is the spec that the new values come from.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sametok.checking.fuzzing.difference import Divergence
from sametok.core.pipeline import (
    build_component,
    describe_step_changes,
    find_changed_step_types,
    normalize_decoder_steps,
    normalize_steps,
)
from sametok.core.spec import AddedToken, Component, FieldLocation, Json, Spec

# Normalizer steps that runtimes are known to insert, each with its description.
_INSERTED_STEPS: tuple[tuple[str, Json], ...] = (
    ("adds a space before the text", {"type": "Prepend", "prepend": " "}),
    ("adds NFC", {"type": "NFC"}),
    ("adds NFKC", {"type": "NFKC"}),
    ("adds Lowercase", {"type": "Lowercase"}),
    ("strips leading and trailing whitespace", {"type": "Strip", "strip_left": True, "strip_right": True}),
)
_GPT2_STEP: Json = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}


@dataclass(frozen=True)
class SpecPatch:
    """One change to one component.

    Attributes:
        component: The component that changes.
        description: Display only. Completes a sentence that starts with the subject's name: "drops Digits".
        location: The field of `source` that holds the change, or None if its format has no such field.
        transform_spec: Given `base` and `source`, returns `base` with the change.
        note: Display only. Replaces `description` after the name of the field, where that reads badly.
        tokens: The affected added tokens, as the reference defines them.
        changed_steps: The types of the steps that are added, dropped or changed.
        divergence: What the change is reported as, in place of `component`.
    """

    component: Component
    description: str
    location: FieldLocation | None
    transform_spec: Callable[[Spec, Spec], Spec]
    note: str = ""
    tokens: tuple[AddedToken, ...] = ()
    changed_steps: frozenset[str] = frozenset()
    divergence: Divergence | None = None

    @property
    def field_note(self) -> str:
        """The text that follows the name of the field in a cause."""
        return self.note or self.description


def build_step_patch(
    component: Component, base: Spec, source: Spec, location: FieldLocation | None
) -> SpecPatch | None:
    """Return the patch that copies the steps of `component` from `source`, or None if they are the same."""
    get_steps = normalize_decoder_steps if component is Component.DECODER else normalize_steps
    value = getattr(source, component)
    old_steps, new_steps = get_steps(getattr(base, component)), get_steps(value)
    if old_steps == new_steps:
        return None
    return SpecPatch(
        component,
        describe_step_changes(old_steps, new_steps),
        location,
        partial(_set_component, component, value),
        changed_steps=find_changed_step_types(old_steps, new_steps),
    )


def generate_step_patches(base: Spec, source: Spec) -> Iterator[SpecPatch]:
    """Yield a patch for the normalizer and for the pre-tokenizer, where they differ."""
    for component in (Component.NORMALIZER, Component.PRE_TOKENIZER):
        patch = build_step_patch(component, base, source, source.locations.get(component))
        if patch is None:
            continue
        # The only pre-tokenizer setting of a SentencePiece model is its prefix space.
        has_no_field = (
            source.format == "sentencepiece"
            and component is Component.PRE_TOKENIZER
            and "Metaspace" not in patch.changed_steps
        )
        yield replace(patch, location=None) if has_no_field else patch


def generate_known_mutations(base: Spec) -> Iterator[SpecPatch]:
    """Yield the changes that runtimes are known to make, for a runtime that does not expose its pipeline."""
    normalizer, pre_tokenizer = normalize_steps(base.normalizer), normalize_steps(base.pre_tokenizer)
    for description, step in _INSERTED_STEPS:
        yield _build_mutation(Component.NORMALIZER, description, [step, *normalizer], {step["type"]})
    for component, steps in ((Component.NORMALIZER, normalizer), (Component.PRE_TOKENIZER, pre_tokenizer)):
        for index, step in enumerate(steps):
            other_steps = steps[:index] + steps[index + 1 :]
            yield _build_mutation(component, f"drops {step['type']}", other_steps, {step["type"]})
    if any(step["type"] == "ByteLevel" for step in pre_tokenizer):
        changed_steps = set(find_changed_step_types(pre_tokenizer, [_GPT2_STEP]))
        yield _build_mutation(Component.PRE_TOKENIZER, "uses the GPT-2 pattern", [_GPT2_STEP], changed_steps)
    for scheme in ("never", "first", "always"):
        metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
        yield SpecPatch(
            Component.PRE_TOKENIZER,
            f"uses Metaspace with prepend_scheme {scheme}",
            None,
            partial(_use_metaspace_only, metaspace),
            changed_steps=frozenset({"Metaspace"}),
        )
    non_special_tokens = tuple(token for token in base.added_tokens if not token.special)
    yield SpecPatch(
        Component.ADDED_TOKENS,
        "encodes special tokens as plain text",
        None,
        partial(_set_component, Component.ADDED_TOKENS, non_special_tokens),
        note="are not matched in the text if they are special",
        divergence=Divergence.SPECIAL_TOKENS_AS_TEXT,
    )


def _build_mutation(
    component: Component, description: str, steps: Sequence[Json], changed_steps: set[str]
) -> SpecPatch:
    transform_spec = partial(_set_component, component, build_component(component, steps))
    return SpecPatch(component, description, None, transform_spec, changed_steps=frozenset(changed_steps))


def _use_metaspace_only(metaspace: Json, base: Spec, _source: Spec) -> Spec:
    return replace(base, normalizer=None, pre_tokenizer=metaspace)


def _set_component(component: Component, value: object, base: Spec, _source: Spec) -> Spec:
    return replace(base, **{component: value})  # type: ignore[arg-type]
