"""Patches to added tokens. Tokens that differ in the same way and in the same field share one patch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

from sametok.checking.fuzzing.root_cause.patches import SpecPatch
from sametok.core.spec import AddedToken, Component, FieldLocation, Spec

# The flags that affect matching. `special` affects only decoding.
_MATCHING_FLAGS = ("lstrip", "rstrip", "single_word", "normalized")


class _ChangeKind(Enum):
    EXTRA = auto()
    MISSING = auto()
    RENAMED = auto()  # the id has a different text on each side
    RENUMBERED = auto()
    FLAGS = auto()


@dataclass(frozen=True)
class _TokenChange:
    kind: _ChangeKind
    flags: tuple[str, ...] = ()  # the names of those that differ


def generate_added_token_patches(base: Spec, source: Spec) -> Iterator[SpecPatch]:
    """Yield the patches that together give `base` the added tokens of `source`."""
    base_tokens = {token.content: token for token in base.added_tokens}
    source_tokens = {token.content: token for token in source.added_tokens}
    base_only_ids = {base_tokens[text].id for text in base_tokens.keys() - source_tokens.keys()}
    source_only_ids = {source_tokens[text].id for text in source_tokens.keys() - base_tokens.keys()}
    renamed_ids = base_only_ids & source_only_ids

    groups: dict[tuple[_TokenChange, str, str], tuple[FieldLocation, list[str]]] = {}
    for text in base_tokens | source_tokens:
        if change := _classify_change(base_tokens.get(text), source_tokens.get(text), renamed_ids):
            location = _locate_change(source, change, text, source_tokens.get(text))
            groups.setdefault((change, location.file, location.field), (location, []))[1].append(text)

    for (change, _, _), (location, texts) in groups.items():
        new_tokens = tuple(source_tokens[text] for text in texts if text in source_tokens)
        old_tokens = tuple(base_tokens[text] for text in texts if text in base_tokens)
        description, note = _describe_change(change, old_tokens or new_tokens)
        transform_spec = partial(_replace_added_tokens, frozenset(texts), new_tokens)
        yield SpecPatch(Component.ADDED_TOKENS, description, location, transform_spec, note, old_tokens)


def _classify_change(
    old: AddedToken | None, new: AddedToken | None, renamed_ids: set[int]
) -> _TokenChange | None:
    """Return how the added token with one text differs between the two specs, or None if it does not."""
    if old is None or new is None:
        if any(token and token.id in renamed_ids for token in (old, new)):
            return _TokenChange(_ChangeKind.RENAMED)
        return _TokenChange(_ChangeKind.EXTRA if old is None else _ChangeKind.MISSING)
    if old.id != new.id:
        return _TokenChange(_ChangeKind.RENUMBERED)
    flags = tuple(flag for flag in _MATCHING_FLAGS if getattr(old, flag) != getattr(new, flag))
    return _TokenChange(_ChangeKind.FLAGS, flags) if flags else None


def _locate_change(source: Spec, change: _TokenChange, text: str, token: AddedToken | None) -> FieldLocation:
    # A format with token types has no list of added tokens: the type of a vocabulary entry marks it as one.
    has_token_types = Component.TOKEN_TYPES in source.locations
    if change.kind is _ChangeKind.RENAMED:
        return source.get_location(Component.VOCABULARY if has_token_types else Component.ADDED_TOKENS)
    if token is not None:
        return token.location or source.get_location(Component.ADDED_TOKENS)
    if has_token_types:
        is_in_vocabulary = text in source.model.vocabulary.ids
        return source.get_location(Component.TOKEN_TYPES if is_in_vocabulary else Component.VOCABULARY)
    return source.get_location(Component.ADDED_TOKENS)


def _describe_change(change: _TokenChange, tokens: Sequence[AddedToken]) -> tuple[str, str]:
    """Return the `description` and the `note` of the patch that makes `change` to `tokens`."""
    shortest = min((token.content for token in tokens), key=lambda text: (len(text), text))
    if len(tokens) == 1:
        names, noun, indefinite_noun = f'"{shortest}"', "added token", "an added token"
    else:
        names = f'"{shortest}" and {len(tokens) - 1:,} more'
        noun = indefinite_noun = "added tokens"
    match change.kind:
        case _ChangeKind.EXTRA:
            description = f"has {names} as {indefinite_noun}, and the reference does not"
            return description, "declares an added token that the reference does not"
        case _ChangeKind.MISSING:
            return f"lacks the {noun} {names}", "omits an added token that the reference has"
        case _ChangeKind.RENAMED:
            return f"renames the {noun} {names}", "gives an added token different text than the reference"
        case _ChangeKind.RENUMBERED:
            return f"renumbers the {noun} {names}", "gives an added token a different id than the reference"
        case _ChangeKind.FLAGS:
            flags = " and ".join(change.flags)
            return f"changes {flags} of the {noun} {names}", f"sets {flags} differently from the reference"


def _replace_added_tokens(
    texts: frozenset[str], new_tokens: Sequence[AddedToken], base: Spec, _source: Spec
) -> Spec:
    other_tokens = (token for token in base.added_tokens if token.content not in texts)
    return replace(base, added_tokens=(*other_tokens, *new_tokens))
