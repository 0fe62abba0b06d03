"""The added tokens, token roles and stop ids that llama.cpp derives from GGUF keys and from token texts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sametok.core.spec import AddedToken, Component, DeclaredValue, FieldLocation, TokenType
from sametok.formats.gguf.keys import TokenizerKeys, get_full_key

# The keys of each role, without "_token_id". A later key takes priority. GGUF itself misspells "seperator".
_ROLE_KEY_STEMS = {
    "bos": "bos",
    "eos": "eos",
    "eot": "eot",
    "eom": "eom",
    "unk": "unknown",
    "sep": "seperator",
    "pad": "padding",
    "mask": "mask",
    "fim_pre": "fim_pre prefix",
    "fim_suf": "fim_suf suffix",
    "fim_mid": "fim_mid middle",
    "fim_pad": "fim_pad",
    "fim_rep": "fim_rep",
    "fim_sep": "fim_sep",
}
# A role without a key is assigned to one token with one of these texts, which becomes a control token.
_ROLE_TOKEN_TEXTS = {
    "fim_pre": "<|fim_prefix|> <fim-prefix> <fim_prefix> <｜fim▁begin｜> <PRE> ▁<PRE> "
    "<|code_prefix|> <|prefix|>",
    "fim_suf": "<|fim_suffix|> <fim-suffix> <fim_suffix> <｜fim▁hole｜> <SUF> ▁<SUF> "
    "<|code_suffix|> <|suffix|>",
    "fim_mid": "<|fim_middle|> <fim-middle> <fim_middle> <｜fim▁end｜> <MID> ▁<MID> "
    "<|code_middle|> <|middle|>",
    "fim_pad": "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]",
    "fim_rep": "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>",
    "fim_sep": "<|file_sep|>",
}
_STOP_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
# These tokens become control tokens and stop ids, regardless of their declared type.
_STOP_TOKEN_TEXTS = (
    "<|eot_id|> <|im_end|> <|end|> <|return|> <|call|> <|flush|> <|calls|> <end_of_turn> <|endoftext|> </s> "
    "<|eom_id|> <EOT> _<EOT> [EOT] [EOS] <|end_of_text|> <end_of_utterance> <eos> <turn|> <|tool_response> "
    "<｜end▁of▁sentence｜>"
)
# These tokens become user-defined, so they are matched even if special tokens are not parsed.
_USER_DEFINED_TOKEN_TEXTS = "<|channel|> <|message|> <|start|> <|constrain|>"
_RECOGNIZED_TOKEN_TEXTS = frozenset(
    " ".join([*_ROLE_TOKEN_TEXTS.values(), _STOP_TOKEN_TEXTS, _USER_DEFINED_TOKEN_TEXTS]).split()
)
_ADDED_TOKEN_TYPES = frozenset({TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED})

# For these architectures and pre-tokenizers, llama.cpp sets `lstrip` on "<mask>".
MASK_STRIPPING_ARCHITECTURES = ("nomic-bert-moe", "jina-bert-v3")
_MASK_STRIPPING_PRE_NAMES = ("jina-v2-de", "jina-v2-es", "jina-v2-code")
# The added tokens of Phi-3 that do not get `rstrip`.
_NON_STRIPPING_TOKEN_TEXTS = ("<unk>", "<s>", "<|endoftext|>")


@dataclass(frozen=True)
class SpecialTokens:
    """The tokens of a GGUF that llama.cpp treats specially."""

    role_ids: Mapping[str, int]  # such as {"bos": 1}
    added_tokens: tuple[AddedToken, ...]
    stop_ids: tuple[int, ...]
    declared_values: tuple[DeclaredValue, ...]


def get_role_key(role: str) -> str:
    """Return the main key for the id of `role`, such as "padding_token_id" for "pad"."""
    return f"{_ROLE_KEY_STEMS[role].split()[0]}_token_id"


def find_special_tokens(
    keys: TokenizerKeys,
    tokens: Sequence[str],
    token_types: Sequence[int],
    default_role_ids: Mapping[str, int],
) -> SpecialTokens:
    """Return the special tokens among `tokens`. `default_role_ids` applies to roles that `keys` omits."""
    recognized_ids = {
        token: token_id for token_id, token in enumerate(tokens) if token in _RECOGNIZED_TOKEN_TEXTS
    }

    def find_token_ids(texts: str) -> list[int]:
        return [recognized_ids[text] for text in texts.split() if text in recognized_ids]

    role_ids = _read_role_ids(keys, default_role_ids, len(tokens))
    declared_values = tuple(
        DeclaredValue(Component.STOP_IDS, (role_ids[role],), keys.get_location(get_role_key(role)))
        for role in ("eos", "eot", "eom")
        if role in role_ids and get_role_key(role) in keys
    )

    stop_ids_by_text = find_token_ids(_STOP_TOKEN_TEXTS)
    type_overrides = dict.fromkeys(stop_ids_by_text, TokenType.CONTROL)
    for role, texts in _ROLE_TOKEN_TEXTS.items():
        candidates = find_token_ids(texts)
        if candidates and role not in role_ids:
            # llama.cpp takes the first candidate in hash table order, which depends on the platform.
            role_ids[role] = max(candidates, key=lambda token_id: token_types[token_id] == TokenType.CONTROL)
            type_overrides[role_ids[role]] = TokenType.CONTROL
    type_overrides |= dict.fromkeys(find_token_ids(_USER_DEFINED_TOKEN_TEXTS), TokenType.USER_DEFINED)

    # In some chat formats, "<|end|>" or "</s>" does not end a turn.
    non_stop_types = {}
    if find_token_ids("<|call|> <|calls|>") and find_token_ids("<|return|> <|flush|>"):
        non_stop_types["<|end|>"] = TokenType.USER_DEFINED
    if "<|tool_response>" in recognized_ids:
        non_stop_types["</s>"] = TokenType.NORMAL
    for text, token_type in non_stop_types.items():
        type_overrides |= dict.fromkeys(find_token_ids(text), token_type)

    candidates = [role_ids[role] for role in _STOP_ROLES if role in role_ids] + stop_ids_by_text
    stop_ids = tuple(
        token_id for token_id in dict.fromkeys(candidates) if tokens[token_id] not in non_stop_types
    )
    added_tokens = _build_added_tokens(keys, tokens, token_types, type_overrides)
    return SpecialTokens(role_ids, added_tokens, stop_ids, declared_values)


def _read_role_ids(
    keys: TokenizerKeys, default_role_ids: Mapping[str, int], token_count: int
) -> dict[str, int]:
    """Return the id of each role. An id outside the vocabulary is ignored, so the default then applies."""
    role_ids = {}
    for role, stems in _ROLE_KEY_STEMS.items():
        declared_ids = [keys.get_value(f"{stem}_token_id", -1) for stem in stems.split()]
        for token_id in (default_role_ids.get(role, -1), *declared_ids):
            if 0 <= token_id < token_count:
                role_ids[role] = token_id
    return role_ids


def _build_added_tokens(
    keys: TokenizerKeys,
    tokens: Sequence[str],
    token_types: Sequence[int],
    type_overrides: Mapping[int, TokenType],
) -> tuple[AddedToken, ...]:
    type_location = FieldLocation(keys.file, get_full_key("token_type"))
    text_location = FieldLocation(
        keys.file,
        get_full_key("tokens"),
        "has this token, and llama.cpp makes it a control token by its name, whatever its type",
    )
    declared_types = {
        token_id: token_type
        for token_id, token_type in enumerate(token_types)
        if token_type in _ADDED_TOKEN_TYPES
    }
    lstrip_token, applies_rstrip = _infer_strip_flags(keys)
    return tuple(
        AddedToken(
            token_id,
            tokens[token_id],
            special=token_type != TokenType.USER_DEFINED,
            lstrip=tokens[token_id] == lstrip_token,
            rstrip=applies_rstrip and tokens[token_id] not in _NON_STRIPPING_TOKEN_TEXTS,
            location=type_location if token_id in declared_types else text_location,
        )
        for token_id, token_type in sorted({**declared_types, **type_overrides}.items())
        if token_type in _ADDED_TOKEN_TYPES and tokens[token_id]
    )


def _infer_strip_flags(keys: TokenizerKeys) -> tuple[str | None, bool]:
    """Return the token that has `lstrip`, if any, and whether added tokens have `rstrip`.

    GGUF cannot store these flags, so llama.cpp infers them from the names in the header.
    """

    def has_substring(key: str, *substrings: str) -> bool:
        return any(substring in keys.get_value(key, "").lower() for substring in substrings)

    if has_substring("pre", *_MASK_STRIPPING_PRE_NAMES):
        return "<mask>", False
    if has_substring("general.architecture", *MASK_STRIPPING_ARCHITECTURES):
        return "<mask>", False
    if has_substring("general.name", "phi-3", "phi3"):
        return None, True
    if has_substring("general.name", "modern-bert"):
        return "[MASK]", False
    return None, False
