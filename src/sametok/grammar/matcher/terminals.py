"""Token terminals: the parts of a grammar that match one token id instead of text.

In the Lark source, each is a rule on its own line, such as `r3: <think>`, `r4: <[7]>` or `r5: !<think>`.
llguidance's own token ranges lose the text interpretation of a token that can match both ways. So each named
token becomes a class, all other tokens share class 0, and the parser reads the extra id of the class.
"""

import re
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sametok.core.errors import SametokError
from sametok.core.spec import Spec, TokenType
from sametok.grammar.matcher.token_table import MAX_TERMINAL_TOKEN_COUNT, TokenTable, format_class_token

# Literals and patterns have their line feeds escaped, so no text of a grammar can match this.
_TERMINAL_RULE = re.compile(r"^(?P<rule>\w+): (?P<negation>!?)(?P<name><.*>)$", re.MULTILINE)
_NUMERIC_NAME = re.compile(r"<\[([0-9]+)\]>")


def substitute_classes[Key: Hashable](
    lark: str, resolve_name: Callable[[str], Key]
) -> tuple[str, dict[Key, int]]:
    """Return `lark` with classes in place of its token terminals, and the class of each resolved name."""
    keys = dict.fromkeys(resolve_name(match["name"]) for match in _TERMINAL_RULE.finditer(lark))
    if len(keys) > MAX_TERMINAL_TOKEN_COUNT:
        raise SametokError(
            f"the grammar names {len(keys):,} tokens, above the limit of {MAX_TERMINAL_TOKEN_COUNT:,}; "
            "write text tokens as literals"
        )
    classes = {key: index for index, key in enumerate(keys, 1)}

    def format_rule(match: re.Match[str]) -> str:
        named = classes[resolve_name(match["name"])]
        indices = sorted({0, *classes.values()} - {named}) if match["negation"] else [named]
        return f"{match['rule']}: {' | '.join(map(format_class_token, indices))}"

    return _TERMINAL_RULE.sub(format_rule, lark), classes


class TokenTerminals:
    """The token terminals of a grammar, resolved in one vocabulary.

    Attributes:
        lark: The grammar, as it is passed to llguidance.
        named_ids: For each token that the grammar names, the extra id of its class.
        reserved_ids: The tokens that never match text in this grammar, even if they have bytes.
    """

    def __init__(self, lark: str, reserved_ids: Iterable[int], spec: Spec, table: TokenTable) -> None:
        self._table = table
        added_ids = {token.content: token.id for token in spec.added_tokens}

        def resolve_name(name: str) -> int:
            return _resolve_token_name(name, added_ids, spec, table.size)

        self.lark, classes = substitute_classes(lark, resolve_name)
        self.named_ids = {token_id: table.first_class_id + index for token_id, index in classes.items()}
        self.reserved_ids = frozenset(token_id for token_id in reserved_ids if table.is_text(token_id))
        self._has_negation = any(match["negation"] for match in _TERMINAL_RULE.finditer(lark))
        self._stop_ids = [token_id for token_id in spec.stop_ids if token_id < table.size]
        self._token_types = spec.model.vocabulary.token_types

    def get_class_id(self, token_id: int) -> int | None:
        """Return the extra id with which `token_id` can match a terminal, or None if it matches none."""
        if token_id in self.named_ids:
            return self.named_ids[token_id]
        is_other = self._has_negation and 0 <= token_id < self._table.size and self._is_other[token_id]
        return self._table.first_class_id if is_other else None

    def expand_bitmask(self, bitmask: bytes) -> bytes:
        """Return llguidance's `bitmask` with the tokens of each allowed class added."""
        table = self._table
        bits = np.unpackbits(np.frombuffer(bitmask, np.uint8), count=table.end_id + 1, bitorder="little")
        bits[list(self.reserved_ids)] = 0
        if bits[table.first_class_id]:
            bits[: table.size] |= self._is_other
        bits[list(self.named_ids)] |= bits[list(self.named_ids.values())]
        return np.packbits(bits, bitorder="little").tobytes()

    @cached_property
    def _is_other(self) -> NDArray[np.bool_]:
        """For each token, whether it is in class 0. As in llama.cpp, a stop id is not."""
        is_other = np.ones(self._table.size, np.bool_)
        unused_ids = (index for index, kind in enumerate(self._token_types) if kind == TokenType.UNUSED)
        is_other[[*self.named_ids, *self._stop_ids, *unused_ids]] = False
        return is_other


def _resolve_token_name(name: str, added_ids: dict[str, int], spec: Spec, token_count: int) -> int:
    if numeric := _NUMERIC_NAME.fullmatch(name):
        if int(numeric[1]) >= token_count:
            raise SametokError(
                f"the grammar's token {name} is outside the vocabulary; use an id below {token_count}"
            )
        return int(numeric[1])
    token_id = added_ids.get(name, spec.model.vocabulary.ids.get(name))
    if token_id is None:
        raise SametokError(
            f"the grammar's token {name!r} is not a single token of the tokenizer; "
            "put it in double quotes to match it as text, or write a token id as <[ID]>"
        )
    return token_id
