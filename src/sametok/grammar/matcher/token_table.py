"""A tokenizer's vocabulary in the form that llguidance uses."""

from collections.abc import Sequence
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from llguidance import LLTokenizer

from sametok.core.spec import Spec, TokenType
from sametok.engines.token_bytes import TokenBytesTable

# This byte never occurs in UTF-8. llguidance treats a token that starts with it as a special token.
SPECIAL_TOKEN_MARKER = 0xFF

# The number of different tokens that the terminals of one grammar can name.
MAX_TERMINAL_TOKEN_COUNT = 1000

_NON_TEXT_TOKEN_TYPES = (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.UNUSED)

# llguidance precomputes the tokens that match each pattern (a "slice"). Where a lexeme accepts the whole
# pattern, it allows them all without visiting them.
_SLICE_PATTERNS = (
    r"[A-Za-z]{1,16}",
    r"[ 0-9A-Za-z\xa0-\u2027\u202a-\U0010ffff]{1,16}",  # text with no ASCII punctuation or line break
    r'[^"\\\x00-\x1F\x7F]{1,16}',
    r'[^"\\\x00-\x1F\x7F]+',
)
# This slice adds a tenth to the time to build a table, so only grammars that look for tags in text have it.
_TAG_SLICE_PATTERN = r'[^>"\\\x00-\x1F\x7F]{1,16}'


class TokenTable:
    """The bytes of every token, and the llguidance tokenizer that is built from them.

    llguidance gets extra ids that no model sees: one for each byte, so that any text can be fed to the
    parser, one for each class of `terminals`, and one that ends the text, so that each matcher can have its
    own stop ids.

    Attributes:
        token_bytes: The bytes of each token id. They are empty for a token that is not text.
        prefix_space_count: How many spaces decoding removes from the start of a text.
        size: The number of real tokens, which is also the extra id of the byte 0.
        first_class_id: The extra id of class 0.
        end_id: The extra id that ends the text.
    """

    def __init__(
        self, token_bytes: Sequence[bytes], prefix_space_count: int = 0, slice_patterns: Sequence[str] = ()
    ) -> None:
        self.token_bytes = token_bytes
        self.prefix_space_count = prefix_space_count
        self.size = len(token_bytes)
        self.first_class_id = self.size + 256
        self.end_id = self.first_class_id + MAX_TERMINAL_TOKEN_COUNT + 1
        special_names = [*map(format_class_token, range(MAX_TERMINAL_TOKEN_COUNT + 1)), "end"]
        special_tokens = [bytes([SPECIAL_TOKEN_MARKER]) + name.encode() for name in special_names]
        byte_tokens = [*(bytes([byte]) for byte in range(SPECIAL_TOKEN_MARKER)), b""]
        wrapper: Any = SimpleNamespace(
            is_tokenizer_wrapper=True,
            tokens=[*token_bytes, *byte_tokens, *special_tokens],
            eos_token_id=self.end_id,
            bos_token_id=None,
            special_token_ids=[],
        )
        self.llguidance_tokenizer = LLTokenizer(wrapper, slices=list(slice_patterns))

    def is_text(self, token_id: int) -> bool:
        return 0 <= token_id < self.size and bool(self.token_bytes[token_id])

    def encode_bytes(self, data: bytes) -> list[int]:
        """Return the extra id of each byte of `data`."""
        return [self.size + byte for byte in data]

    def strip_prefix_space(self, token_id: int) -> bytes:
        """Return the bytes that `token_id` decodes to when it is the first token of a text."""
        data = self.token_bytes[token_id]
        return data[: self.prefix_space_count].lstrip(b" ") + data[self.prefix_space_count :]

    @cached_property
    def space_prefixed_ids(self) -> dict[bytes, list[int]]:
        """The tokens that start with a space, grouped by their first byte after `strip_prefix_space`."""
        groups: dict[bytes, list[int]] = {}
        for token_id, data in enumerate(self.token_bytes):
            if data.startswith(b" "):
                groups.setdefault(self.strip_prefix_space(token_id)[:1], []).append(token_id)
        return groups


def format_class_token(class_index: int) -> str:
    """Return the name by which a Lark grammar refers to the extra id of a class of tokens."""
    return f"<class{class_index}>"


@cache
def get_byte_table() -> TokenTable:
    """Return the table of an empty vocabulary, in which each id is the value of a byte."""
    return TokenTable([])


_TABLES_BY_SPEC: WeakKeyDictionary[Spec, dict[bool, TokenTable]] = WeakKeyDictionary()


def get_token_table(spec: Spec, has_text_tags: bool = False) -> TokenTable:
    """Return the table of `spec`, which is built on first use. `has_text_tags` affects only speed."""
    tables = _TABLES_BY_SPEC.setdefault(spec, {})
    if has_text_tags not in tables:
        bytes_table = TokenBytesTable(spec)
        token_bytes = [
            b"" if not data or data[0] == SPECIAL_TOKEN_MARKER else data
            for data in bytes_table.list_bytes(range(bytes_table.size), bytes_table.get_text_bytes)
        ]
        for token_id in _find_non_text_ids(spec):
            token_bytes[token_id] = b""
        slice_patterns = list(_SLICE_PATTERNS)
        if has_text_tags:
            slice_patterns.insert(2, _TAG_SLICE_PATTERN)
        tables[has_text_tags] = TokenTable(token_bytes, bytes_table.leading_space_count, slice_patterns)
    return tables[has_text_tags]


def _find_non_text_ids(spec: Spec) -> set[int]:
    """Return the special, control, unused and unknown ids. For an added token, `special` alone decides."""
    vocabulary, options = spec.model.vocabulary, spec.model.options
    token_ids = {
        token_id
        for token_id, token_type in enumerate(vocabulary.token_types)
        if token_type in _NON_TEXT_TOKEN_TYPES
    }
    token_ids -= {token.id for token in spec.added_tokens}
    token_ids |= {token.id for token in spec.added_tokens if token.special}
    unknown_id = vocabulary.ids.get(options.get("unk_token", ""), options.get("unk_id"))
    return token_ids if unknown_id is None else token_ids | {unknown_id}
