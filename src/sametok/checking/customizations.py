"""The differences from a reference that a fine-tune may intend, and that a repair therefore preserves."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from sametok.chat.jinja.attribution.delimiters import find_turn_end_ids
from sametok.checking.conversations import render_conversations, try_render_text
from sametok.checking.tokens import find_fine_tuned_tokens, is_plausible_stop_id, is_reserved
from sametok.core.conversation import MULTI_TURN_CONVERSATION
from sametok.core.errors import SametokError
from sametok.core.spec import AddedToken, Component, Spec

# What opens or closes a turn, whether or not it is a token: <|user|>, [INST], ### Response or USER:.
_TURN_MARKER = re.compile(r"<[^<>\s]{1,40}>|\[[^\[\]\s]{1,40}\]|## ?\w{1,40}|\b\w{1,40}:")
_MISSPELLING_SIMILARITY = 0.85  # a marker at least this similar to one of the reference is a typo
_SEQUENCE_ROLES = ("bos_token", "eos_token")


@dataclass(frozen=True)
class Customizations:
    """The parts of a subject that are not copied from the reference.

    Attributes:
        tokens: The ids of the subject's own tokens, by text. They are new, or in `renamed_tokens`.
        renamed_tokens: Own tokens at ids that have another text in the reference.
        templates: The chat templates to keep, by name.
        roles: The special tokens to keep, by role.
        stop_ids: The stop ids to keep that the reference lacks.
        affixes: `Component.PREFIX` and `Component.SUFFIX`, if they are to be kept.
    """

    tokens: Mapping[str, int] = field(default_factory=dict)
    renamed_tokens: tuple[AddedToken, ...] = ()
    templates: Mapping[str, str] = field(default_factory=dict)
    roles: Mapping[str, str] = field(default_factory=dict)
    stop_ids: frozenset[int] = frozenset()
    affixes: frozenset[Component] = frozenset()

    @property
    def has_own_stop_ids(self) -> bool:
        """Whether the subject's files, and not the reference, define where generation ends."""
        return bool(self.stop_ids) or "default" in self.templates

    def merge_templates(self, subject: Spec, reference: Spec) -> dict[str, str]:
        """Return the templates of `subject`, overridden by those of `reference` unless they are kept.

        transformers selects "tool_use" whenever tools are passed. If only `subject` has that template, it is
        replaced by the "default" template of `reference`.
        """
        templates = dict(subject.chat_templates)
        if "default" in self.templates:  # the reference's other templates are in another chat format
            return templates
        if "tool_use" in templates and "default" in reference.chat_templates:
            templates["tool_use"] = reference.chat_templates["default"]
        return {**templates, **reference.chat_templates, **self.templates}


def find_customizations(subject: Spec, reference: Spec) -> Customizations:
    """Return the parts of `subject` that use its own tokens, or use those of `reference` in a new way."""
    # A role that names no existing token gets a new id when it is read. That is a typo, and not a token.
    role_only_texts = {
        token.content
        for token in subject.added_tokens
        if token.location and token.location.field in subject.special_tokens
    }
    tokens = {
        text: token_id
        for text, token_id in find_fine_tuned_tokens(subject, reference).items()
        if text not in role_only_texts
    }
    old_texts = _find_renamed_tokens(subject, reference)
    usage = _ReferenceUsage(reference)
    templates = {
        name: template
        for name, template in subject.chat_templates.items()
        if usage.is_custom_template(name, template, subject, old_texts)
    }
    template_text = "".join(_expand_template(subject, template) for template in templates.values())
    renamed_tokens = tuple(
        token for token, text in old_texts.items() if is_reserved(text) or token.content in template_text
    )
    tokens |= {token.content: token.id for token in renamed_tokens}
    found = Customizations(tokens, renamed_tokens, templates)
    turn_end_ids = _find_turn_end_ids(subject, found.merge_templates(subject, reference))
    found = replace(found, roles=_find_roles(subject, usage, found, turn_end_ids))
    return replace(
        found,
        stop_ids=_find_stop_ids(subject, reference, found, turn_end_ids),
        affixes=_find_affixes(subject, reference, found),
    )


def has_newer_tokens(spec: Spec, templates: Mapping[str, str]) -> bool:
    """Return whether `templates` use a token that was added after all those that the templates of `spec` use.

    A copy of a template with such a token is not stale, even if another file takes precedence over it.
    """

    def find_last_id(sources: Mapping[str, str]) -> int:
        text = "".join(sources.values())
        return max((token.id for token in _list_marker_tokens(spec) if token.content in text), default=-1)

    return find_last_id(templates) > max(
        find_last_id(spec.chat_templates), len(spec.model.vocabulary.ids) - 1
    )


def find_contested_roles(spec: Spec, reference: Spec) -> list[str]:
    """Return the roles for which an overridden file of `spec` names a newer token than `reference` does.

    That token is beyond the model's vocabulary, so the file that takes precedence may be the stale one.
    """

    def is_newer(role: str, text: str) -> bool:
        token_id, reference_text = spec.get_token_id(text) or 0, reference.special_tokens.get(role, "")
        return token_id > max(spec.get_token_id(reference_text) or 0, len(spec.model.vocabulary.ids) - 1)

    return [
        role
        for declared in spec.get_declared_values(Component.SPECIAL_TOKENS)
        if isinstance(declared.value, Mapping)
        for role, text in declared.value.items()
        if text != spec.special_tokens.get(role) and is_newer(role, text)
    ]


class _ReferenceUsage:
    """Which tokens the reference uses in its roles, stop ids and templates."""

    def __init__(self, reference: Spec) -> None:
        self.reference = reference
        self._template_text = "".join(
            _expand_template(reference, template) for template in reference.chat_templates.values()
        )
        self._assigned_texts = {
            *reference.special_tokens.values(),
            *map(reference.get_token_text, (*reference.stop_ids, *reference.prefix, *reference.suffix)),
        }

    def is_used(self, text: str) -> bool:
        return text in self._assigned_texts or text in self._template_text

    def is_unused_special_token(self, text: str) -> bool:
        is_special = any(token.special and token.content == text for token in self.reference.added_tokens)
        return is_special and not self.is_used(text)

    def is_custom_template(
        self, name: str, template: str, subject: Spec, old_texts: Mapping[AddedToken, str]
    ) -> bool:
        """Return whether `template` uses a token that the reference does not, or is in another format."""
        templates = self.reference.chat_templates
        counterpart = templates.get(name, templates.get("default"))
        restored = template
        for token, old_text in old_texts.items():
            restored = restored if is_reserved(old_text) else restored.replace(token.content, old_text)
        if counterpart == restored:  # restoring the names of the tokens changes no prompt's ids
            return False
        if counterpart is None:
            return True
        # With the reference's roles, a wrong `eos_token` of the subject does not count as part of `template`.
        text = _expand_template(self.reference, template)
        if any(
            token.content in text and not self.is_used(token.content)
            for token in _list_marker_tokens(subject)
        ):
            return True
        markers, reference_markers = self._list_turn_markers(template), self._list_turn_markers(counterpart)
        has_new_marker = any(
            not get_close_matches(marker, reference_markers, 1, _MISSPELLING_SIMILARITY) for marker in markers
        )
        return has_new_marker and (not reference_markers or not reference_markers <= markers)

    def _list_turn_markers(self, template: str) -> set[str]:
        spec = replace(self.reference, chat_templates={"default": template})
        text = try_render_text(spec, MULTI_TURN_CONVERSATION) or ""
        return set(_TURN_MARKER.findall(text)) - self._assigned_texts


def _list_marker_tokens(spec: Spec) -> list[AddedToken]:
    """Exclude added words and whitespace, which a template's source may contain by coincidence."""
    return [token for token in spec.added_tokens if token.special or _TURN_MARKER.search(token.content)]


def _expand_template(spec: Spec, template: str) -> str:
    """Return the source of `template` and its prompts, since it may build a token from several strings."""
    return "\0".join(
        [template, *render_conversations(replace(spec, chat_templates={"default": template})).values()]
    )


def _find_renamed_tokens(subject: Spec, reference: Spec) -> dict[AddedToken, str]:
    """Return the added tokens of `subject` with a new text, each with the text of its id in `reference`."""
    texts = reference.get_texts_by_id()
    known_texts = {text.replace("▁", " ") for text in texts.values()}  # a GGUF may store either character
    return {
        token: texts[token.id]
        for token in subject.added_tokens
        if token.id in texts
        and token.content.replace("▁", " ") not in known_texts
        and not is_reserved(token.content)
    }


def _find_turn_end_ids(subject: Spec, templates: Mapping[str, str]) -> tuple[int, ...]:
    """Return the turn ends that the default template writes itself, and does not take from a role."""
    with suppress(SametokError):
        if template := templates.get("default"):
            spec = replace(subject, special_tokens=dict.fromkeys(_SEQUENCE_ROLES, ""))
            return find_turn_end_ids(spec, template)
    return ()


def _find_roles(
    subject: Spec, usage: _ReferenceUsage, found: Customizations, turn_end_ids: Collection[int]
) -> dict[str, str]:
    reference = usage.reference

    def is_custom(role: str, text: str) -> bool:
        if text in found.tokens or role not in reference.special_tokens:
            return True
        if role not in _SEQUENCE_ROLES:
            return usage.is_unused_special_token(text)
        token_id = subject.get_token_id(text)
        if "default" in found.templates:
            return token_id == reference.get_token_id(text) and is_plausible_stop_id(subject, token_id or 0)
        if role == "eos_token" and token_id in turn_end_ids:
            return reference.get_token_id(reference.special_tokens[role]) not in turn_end_ids
        return not reference.chat_templates and usage.is_unused_special_token(text)

    return {
        role: text
        for role, text in subject.special_tokens.items()
        if text != reference.special_tokens.get(role) and is_custom(role, text)
    }


def _find_stop_ids(
    subject: Spec, reference: Spec, found: Customizations, turn_end_ids: Collection[int]
) -> frozenset[int]:
    stop_ids, reference_ids = (get_declared_stop_ids(spec) for spec in (subject, reference))
    own_ids = {*found.tokens.values(), *turn_end_ids, subject.get_token_id(found.roles.get("eos_token", ""))}
    # A control token beside the reference's stop ids is a choice. One that replaces them is a wrong id.
    if "default" in found.templates or reference_ids <= stop_ids:
        own_ids |= {token.id for token in subject.added_tokens}
    return frozenset(
        token_id
        for token_id in stop_ids.difference(reference.stop_ids)
        if token_id in own_ids and is_plausible_stop_id(subject, token_id)
    )


def get_declared_stop_ids(spec: Spec) -> set[int]:
    """Return the stop ids that a field of `spec` declares, without those that a runtime infers from names."""
    values = (declared.value for declared in spec.get_declared_values(Component.STOP_IDS))
    return {token_id for value in values if isinstance(value, tuple) for token_id in value}


def _find_affixes(subject: Spec, reference: Spec, found: Customizations) -> frozenset[Component]:
    reassigned_texts = [text for role, text in found.roles.items() if role in reference.special_tokens]
    own_ids = {*found.tokens.values(), *map(subject.get_token_id, reassigned_texts)}
    affixes = {Component.PREFIX: subject.prefix, Component.SUFFIX: subject.suffix}
    return frozenset(component for component, ids in affixes.items() if not own_ids.isdisjoint(ids))
