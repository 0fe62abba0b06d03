"""The expression trees of a grammar, and constructors that simplify them as they are built.

Nodes compare and hash by identity, so using one as a dictionary key never walks its subtree.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

type CodePointRange = tuple[int, int]  # inclusive at both ends

LAST_CODE_POINT = 0x10FFFF
# Every code point except the surrogates, which UTF-8 cannot encode.
UNICODE_RANGES: tuple[CodePointRange, ...] = ((0, 0xD7FF), (0xE000, LAST_CODE_POINT))


@dataclass(frozen=True, eq=False, slots=True)
class CharacterClass:
    ranges: tuple[CodePointRange, ...]  # sorted and disjoint


@dataclass(frozen=True, eq=False, slots=True)
class Concatenation:
    items: tuple[Node, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Alternation:
    items: tuple[Node, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Repetition:
    item: Node
    min_count: int
    max_count: int | None  # None is unbounded


@dataclass(frozen=True, eq=False, slots=True)
class RuleReference:
    name: str


@dataclass(frozen=True, eq=False, slots=True)
class TokenTerminal:
    notation: str  # `<text>` or `<[id]>` for that token; with a leading `!`, for any other token


type Node = CharacterClass | Concatenation | Alternation | Repetition | RuleReference | TokenTerminal
type Rules = Mapping[str, Node]

EMPTY_STRING = Concatenation(())  # matches only ""
EMPTY_SET = Alternation(())  # matches no text


def merge_ranges(ranges: Iterable[CodePointRange]) -> list[CodePointRange]:
    """Return `ranges` sorted, with overlapping and adjacent ranges joined."""
    merged: list[CodePointRange] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return merged


def build_character_class(ranges: Iterable[CodePointRange], *, negated: bool = False) -> Node:
    """Return a node that matches one character in `ranges`, or outside them if `negated`."""
    merged = merge_ranges(ranges)
    if negated:
        gap_starts = [0, *(high + 1 for _, high in merged)]
        gap_ends = [*(low - 1 for low, _ in merged), LAST_CODE_POINT]
        merged = list(zip(gap_starts, gap_ends, strict=True))
    clipped = ((max(low, first), min(high, last)) for low, high in merged for first, last in UNICODE_RANGES)
    valid_ranges = tuple((low, high) for low, high in clipped if low <= high)
    return CharacterClass(valid_ranges) if valid_ranges else EMPTY_SET


def build_concatenation(items: Iterable[Node]) -> Node:
    """Return a node that matches `items` in order."""
    operands = tuple(item for item in items if item is not EMPTY_STRING)
    if EMPTY_SET in operands:
        return EMPTY_SET
    if len(operands) > 1:
        return Concatenation(operands)
    return operands[0] if operands else EMPTY_STRING


def build_alternation(items: Iterable[Node]) -> Node:
    """Return a node that matches any of `items`. Character classes among them are merged into one."""
    alternatives = dict.fromkeys(items)
    operands = [item for item in alternatives if item is not EMPTY_SET and item is not EMPTY_STRING]
    classes = [item for item in operands if isinstance(item, CharacterClass)]
    if len(classes) > 1:
        operands = [item for item in operands if not isinstance(item, CharacterClass)]
        operands.append(build_character_class(span for item in classes for span in item.ranges))
    node: Node = EMPTY_SET
    if operands:
        node = Alternation(tuple(operands)) if len(operands) > 1 else operands[0]
    return build_repetition(node, 0, 1) if EMPTY_STRING in alternatives else node


def build_repetition(item: Node, min_count: int, max_count: int | None) -> Node:
    """Return a node that matches `item` between `min_count` and `max_count` times."""
    if item is EMPTY_STRING or max_count == 0:
        return EMPTY_STRING
    if item is EMPTY_SET:
        return EMPTY_SET if min_count else EMPTY_STRING
    return item if min_count == max_count == 1 else Repetition(item, min_count, max_count)


def get_operands(node: Node) -> tuple[Node, ...]:
    """Return the direct subexpressions of `node`. A rule reference has none."""
    if isinstance(node, Concatenation | Alternation):
        return node.items
    return (node.item,) if isinstance(node, Repetition) else ()


def get_children(node: Node, rules: Rules) -> tuple[Node, ...]:
    """Return the operands of `node`, or the body of the rule that it references."""
    return (rules[node.name],) if isinstance(node, RuleReference) else get_operands(node)
