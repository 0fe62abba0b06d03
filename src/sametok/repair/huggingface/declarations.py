"""Make every file of a directory declare the same added and special tokens."""

from collections.abc import Mapping

from sametok.core.spec import Json, Spec
from sametok.repair.huggingface.overlay import TOKENIZER_CONFIG, JsonFileOverlay
from sametok.repair.target import RepairTarget

type _Entries = Mapping[str, Json]  # each token as tokenizer.json lists it, by its text

_EXTRA_ROLES_KEY = "extra_special_tokens"
_ENTRY_KEYS = ("id", "content", "single_word", "lstrip", "rstrip", "normalized", "special")


def sync_token_declarations[Overlay: JsonFileOverlay](
    overlay: Overlay, tokenizer_file: str, target: RepairTarget
) -> Overlay:
    """Return `overlay` with the tokens of `target` in `tokenizer_file` and in each config file."""
    original, entries = target.original, _build_entries(target.exported_spec)
    has_tokenizer_file = overlay.has_file(tokenizer_file)
    listed = {
        entry["content"]: entry for entry in overlay.read_json(tokenizer_file).get("added_tokens") or []
    }
    if has_tokenizer_file and listed != entries:
        overlay = overlay.set_keys(tokenizer_file, {"added_tokens": list(entries.values())})
    ids = {text: entries[text]["id"] for text in overlay.read_json("added_tokens.json") if text in entries}
    overlay = overlay.set_keys("added_tokens.json", ids)
    overlay = _sync_added_tokens_decoder(overlay, entries, lists_all=not has_tokenizer_file)
    # A role keeps its token, unless that is gone or has been renamed.
    roles = {
        role: text
        for role, text in target.exported_spec.special_tokens.items()
        if (old_text := original.special_tokens.get(role, text)) == text or old_text not in entries
    }
    return sync_roles(overlay, roles, target)


def _sync_added_tokens_decoder[Overlay: JsonFileOverlay](
    overlay: Overlay, entries: _Entries, lists_all: bool
) -> Overlay:
    """Unless `lists_all`, only the tokens that `added_tokens_decoder` already mentions are written."""
    declared = overlay.read_json(TOKENIZER_CONFIG).get("added_tokens_decoder") or {}
    declared_texts = {entry["content"] for entry in declared.values()}
    target = {
        str(entry["id"]): {key: entry[key] for key in sorted(_ENTRY_KEYS) if key != "id"}
        for text, entry in entries.items()
        if lists_all or text in declared_texts or str(entry["id"]) in declared
    }
    if target.keys() == declared.keys() and all(
        declared[key].items() <= target[key].items() for key in target
    ):
        return overlay
    return overlay.set_keys(TOKENIZER_CONFIG, {"added_tokens_decoder": target})


def sync_roles[Overlay: JsonFileOverlay](
    overlay: Overlay, roles: Mapping[str, str], target: RepairTarget
) -> Overlay:
    """Return `overlay` with the token of each of `roles` in every config file that declares the role."""
    original, entries = target.original, _build_entries(target.exported_spec)
    roles = {role: text for role, text in roles.items() if role not in target.contested_roles}
    for name in (TOKENIZER_CONFIG, "special_tokens_map.json"):
        declared = overlay.read_json(name)
        values: dict[str, object] = {}
        for role, text in roles.items():
            if isinstance(value := declared.get(role), dict):
                entry = entries.get(text, {"content": text})
                values[role] = value | {key: entry[key] for key in value if key in entry}
            elif value is not None or (
                name == TOKENIZER_CONFIG and original.special_tokens.get(role) != text
            ):
                values[role] = text
        if isinstance(extra_roles := declared.get(_EXTRA_ROLES_KEY), dict):
            values[_EXTRA_ROLES_KEY] = extra_roles | {
                role: text for role, text in roles.items() if isinstance(extra_roles.get(role), str)
            }
        overlay = overlay.set_keys(name, values)
    return overlay


def _build_entries(spec: Spec) -> _Entries:
    tokens = sorted(spec.added_tokens, key=lambda token: token.id)
    return {token.content: {key: getattr(token, key) for key in _ENTRY_KEYS} for token in tokens}
