"""The target of a repair: the reference's tokens, stop ids and templates, plus a fine-tune's additions."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from sametok import checking, formats
from sametok.chat.jinja.attribution.delimiters import find_turn_end_ids
from sametok.chat.jinja.render import select_template
from sametok.checking import Customizations
from sametok.core.errors import SametokError
from sametok.core.spec import Component, Model, Spec, Vocabulary
from sametok.formats.convert import convert_to_tokenizers
from sametok.formats.huggingface.writer import prepare_for_export
from sametok.formats.vocabulary import invert_token_ids

# The attributes of a `Spec` that keep their value if a finding on the component is excluded.
_FROZEN_ATTRIBUTES: Mapping[Component, tuple[str, ...]] = {
    Component.NORMALIZER: ("normalizer",),
    Component.PRE_TOKENIZER: ("pre_tokenizer",),
    Component.DECODER: ("decoder",),
    Component.ADDED_TOKENS: ("added_tokens",),
    Component.PREFIX: ("prefix", "pair"),
    Component.SUFFIX: ("suffix", "pair"),
    Component.PAIR: ("pair",),
    Component.CHAT_TEMPLATES: ("chat_templates",),
}


@dataclass(frozen=True)
class RepairTarget:
    """What a source is to become.

    Attributes:
        original: The source before the repair.
        declared_reference: What the files of the reference specify.
        effective_reference: The same, or the pipeline of the `--trained-with` runtime.
        frozen_components: The components that cause only findings which the user has excluded.
        overwrites: Whether customizations are replaced. The tokens at new ids are kept even then.
    """

    original: Spec
    declared_reference: Spec
    effective_reference: Spec
    frozen_components: Collection[Component] = ()
    overwrites: bool = False

    @cached_property
    def kept(self) -> Customizations:
        """The parts of `original` that are not copied from the reference."""
        if self.original is self.declared_reference:
            return Customizations()
        found = checking.find_customizations(self.original, self.declared_reference)
        if not self.overwrites:
            return found
        renamed_texts = {token.content for token in found.renamed_tokens}
        return Customizations(
            {text: token_id for text, token_id in found.tokens.items() if text not in renamed_texts}
        )

    @cached_property
    def reference(self) -> Spec:
        """`effective_reference` with the renamed tokens, roles, templates and affixes that are kept."""
        reference, kept = self.effective_reference, self.kept
        if kept == Customizations():
            return reference
        renamed_ids = {token.id for token in kept.renamed_tokens}
        other_tokens = (token for token in reference.added_tokens if token.id not in renamed_ids)
        reference = replace(
            reference,
            added_tokens=tuple(sorted([*other_tokens, *kept.renamed_tokens], key=lambda token: token.id)),
            special_tokens={**reference.special_tokens, **kept.roles},
            chat_templates=self.chat_templates,
        )
        return _copy_components(reference, self.original, kept.affixes)

    @cached_property
    def exported_spec(self) -> Spec:
        """`reference` as a tokenizer.json, with the tokens that a fine-tune added."""
        spec = _build_exported_spec(self.original, self.reference, self.kept.tokens)
        is_comparable = self.original.format == "tokenizer.json"
        return _copy_components(spec, self.original, self.frozen_components) if is_comparable else spec

    @cached_property
    def contested_roles(self) -> Collection[str]:
        """The roles on which the files of `original` disagree, and for which no file is known to be stale."""
        return (
            () if self.overwrites else checking.find_contested_roles(self.original, self.declared_reference)
        )

    @cached_property
    def chat_templates(self) -> Mapping[str, str]:
        if Component.CHAT_TEMPLATES in self.frozen_components:
            return self.original.chat_templates
        return self.kept.merge_templates(self.original, self.declared_reference)

    @cached_property
    def stop_id_source(self) -> Spec:
        """The spec whose files define where generation ends."""
        if self.kept.has_own_stop_ids:
            return replace(self.original, chat_templates=self.chat_templates)
        return self.declared_reference

    @cached_property
    def stop_ids(self) -> list[int]:
        """The required stop ids: the end-of-turn id or else the EOS id, and then the others."""
        spec = self.stop_id_source
        declared_ids = checking.get_declared_stop_ids(spec)
        # Ids that a runtime derives from token names are not copied.
        effective_ids = formats.get_format(spec).get_effective_stop_ids(spec)
        plausible_ids = [
            token_id for token_id in spec.stop_ids if checking.is_plausible_stop_id(spec, token_id)
        ]
        stop_ids = [
            token_id for token_id in effective_ids if token_id in declared_ids and token_id in plausible_ids
        ]
        stop_ids = stop_ids or plausible_ids
        end_ids: tuple[int | None, ...] = ()
        with suppress(SametokError):  # there is no template, or it fails
            end_ids = find_turn_end_ids(spec, select_template(spec))
        end_ids = end_ids or (spec.get_token_id(spec.special_tokens.get("eos_token", "")),)
        first_ids = [token_id for token_id in end_ids if token_id in stop_ids] or end_ids[-1:]
        return [
            token_id
            for token_id in dict.fromkeys([*first_ids, *stop_ids])
            if token_id is not None and checking.is_plausible_stop_id(spec, token_id)
        ]

    def allows_stop_id(self, token_id: object) -> bool:
        """Return whether `token_id` may stay in a field of stop ids."""
        spec = self.stop_id_source
        is_listed = token_id in (*self.stop_ids, *spec.stop_ids)
        return is_listed and isinstance(token_id, int) and checking.is_plausible_stop_id(spec, token_id)


def _copy_components(spec: Spec, source: Spec, components: Collection[Component]) -> Spec:
    names = {name for component in components for name in _FROZEN_ATTRIBUTES.get(component, ())}
    return replace(spec, **{name: getattr(source, name) for name in names}) if names else spec


def _build_exported_spec(subject: Spec, reference: Spec, own_tokens: Mapping[str, int]) -> Spec:
    """No added token is introduced that exceeds the embedding size, since its text would crash the model."""
    existing_ids, row_count = subject.get_texts_by_id(), subject.model_vocab_size
    reference_texts = {token.content for token in reference.added_tokens}
    fine_tuned_tokens = {
        text: token_id for text, token_id in own_tokens.items() if text not in reference_texts
    }
    added_tokens = [
        token
        for token in reference.added_tokens
        if row_count is None or token.id < row_count or token.id in existing_ids
    ]
    added_tokens += (token for token in subject.added_tokens if token.content in fine_tuned_tokens)
    target = replace(reference, added_tokens=tuple(added_tokens))
    if fine_tuned_tokens:
        target = convert_to_tokenizers(target)
        model = _extend_model(target.model, convert_to_tokenizers(subject).model, fine_tuned_tokens)
        target = replace(target, model=model)
    return prepare_for_export(target)


def _extend_model(model: Model, fine_tuned_model: Model, tokens: Mapping[str, int]) -> Model:
    """Return `model` with those `tokens` that `fine_tuned_model` has, and with their merges or scores."""
    base, extended = model.vocabulary, fine_tuned_model.vocabulary
    new_ids = {text: token_id for text, token_id in tokens.items() if text in extended.ids}
    if not new_ids or model.algorithm != fine_tuned_model.algorithm:
        return model
    ids = {**base.ids, **new_ids}
    texts = invert_token_ids(ids)
    new_merges = [
        (left, right)
        for left, right in extended.merges
        if left + right in new_ids and left in ids and right in ids
    ]
    scores = [*base.scores, *extended.scores[len(base.scores) : len(texts)]]
    vocabulary = Vocabulary(texts, ids, [*base.merges, *new_merges], scores)
    return Model.from_vocabulary(model.algorithm, model.options, vocabulary)
