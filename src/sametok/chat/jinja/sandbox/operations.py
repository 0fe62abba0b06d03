"""Operators and string methods for templates, which stay within the budget and preserve taint exactly."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

from markupsafe import Markup, escape

from sametok.chat.jinja.sandbox.budget import QUADRATIC_STEPS_PER_CHARACTER, check_integer_bits
from sametok.chat.jinja.sandbox.containers import track_sized_value
from sametok.chat.jinja.sandbox.opaque import call_opaque, to_string
from sametok.chat.jinja.sandbox.taint import (
    RENDER_STATE,
    TaintedText,
    attach_taint,
    get_taint,
    join_texts,
    slice_text,
)

_TAINTED_TEXT_TYPES = frozenset({TaintedText})  # a set, so that `issuperset` checks all operands in C

# Methods of str that return one or more substrings, in order.
_SUBSTRING_METHODS = frozenset(
    {"lstrip", "partition", "removeprefix", "removesuffix", "rpartition", "rsplit", "rstrip", "split"}
    | {"splitlines", "strip"}
)


def add_values(*operands: Any) -> Any:
    """Evaluate a chain of `+` operators."""
    if _TAINTED_TEXT_TYPES.issuperset(map(type, operands)):
        return join_texts(operands)
    return reduce(_add_pair, operands)


def _add_pair(left: Any, right: Any) -> Any:
    if isinstance(left, str) and isinstance(right, str):
        if not isinstance(left, Markup) and not isinstance(right, Markup):
            return join_texts((left, right))
        return mark_safe(join_texts([call_opaque("escape", escape, part) for part in (left, right)]))
    if isinstance(left, list | tuple | bytes) and isinstance(right, list | tuple | bytes):
        budget = RENDER_STATE.get().budget
        size = budget.estimate_size(left) + budget.estimate_size(right)
        budget.check_size(size)
        return track_sized_value(operator.add(left, right), size)
    return left + right


def multiply_values(left: Any, right: Any) -> Any:
    """Evaluate `left * right`."""
    if isinstance(left, int) and isinstance(right, int):
        check_integer_bits(left.bit_length() + right.bit_length())
    elif isinstance(left, int) or isinstance(right, int):
        value, repeat_count = (right, left) if isinstance(left, int) else (left, right)
        if isinstance(value, str | list | tuple | bytes):
            budget = RENDER_STATE.get().budget
            size = budget.estimate_size(value) * repeat_count
            budget.check_size(size)
            if type(value) is TaintedText and len(value) > 1:
                return join_texts([value] * repeat_count)
            return track_sized_value(call_opaque("*", operator.mul, value, repeat_count), size)
    return left * right


def compute_power(base: Any, exponent: Any) -> Any:
    """Evaluate `base ** exponent`."""
    if isinstance(base, int) and isinstance(exponent, int):
        check_integer_bits((abs(base) - 1).bit_length() * exponent)
    return base**exponent


def compute_modulo(left: Any, right: Any) -> Any:
    """Evaluate `left % right`, which formats `left` if that is a string."""
    return call_opaque("%", operator.mod, left, right) if isinstance(left, str | bytes) else left % right


def concatenate_values(*values: Any) -> str:
    """Convert `values` to strings and join them, as template output and the `~` operator do."""
    return join_texts(
        values if _TAINTED_TEXT_TYPES.issuperset(map(type, values)) else [*map(to_string, values)]
    )


def mark_safe(value: Any) -> str:
    """Apply Jinja's `safe` filter."""
    text = to_string(value)
    return attach_taint(Markup(text), get_taint(text))


def join_with_separator(separator: str, parts: Iterable[str]) -> str:
    """Evaluate `separator.join(parts)`."""
    return join_texts([text for part in parts for text in (separator, part)][1:])


def call_substring_method(text: str, method_name: str, *arguments: Any, **keywords: Any) -> Any:
    """Call one of `_SUBSTRING_METHODS` on `text`, and give each substring its part of the taint."""
    separator = next(iter(arguments), keywords.get("sep"))
    separator_length = len(separator) if isinstance(separator, str) else 0
    # `strip` compares each character of the text with each character of its argument.
    RENDER_STATE.get().budget.check_size(len(text) * separator_length // QUADRATIC_STEPS_PER_CHARACTER)
    result = getattr(text, method_name)(*arguments, **keywords)
    if not isinstance(result, str):
        gap = separator_length if method_name in ("split", "rsplit") else 0
        return type(result)(slice_text(text, _locate_substrings(text, result, gap)))
    if len(result) == len(text):
        return text
    start = separator_length if method_name == "removeprefix" else 0
    return next(slice_text(text, _locate_substrings(text, [result], 0, start)))


def _locate_substrings(
    text: str, substrings: Iterable[str], gap: int, start: int = 0
) -> Iterator[tuple[int, int]]:
    """Yield the spans of consecutive `substrings`, which are at least `gap` characters apart in `text`."""
    for substring in substrings:
        start = text.find(substring, start)
        yield start, start + len(substring)
        start += len(substring) + gap


def replace_substring(text: str, old: str, new: str, count: int = -1) -> str:
    """Evaluate `text.replace(old, new, count)`."""
    if not old or not isinstance(new, str):
        return call_opaque("replace", str.replace, text, old, new, count)  # type: ignore[no-any-return]
    if old not in text:
        return text
    return join_with_separator(new, call_substring_method(text, "split", old, count))


def call_string_method(
    text: str, method_name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """Return the tainted result of a method of `text`, or None if it must be called as an opaque function."""
    if isinstance(text, Markup):
        return None
    if method_name in _SUBSTRING_METHODS:
        return call_substring_method(text, method_name, *arguments, **keywords)
    if method_name == "replace":
        return replace_substring(text, *arguments, **keywords)
    return join_with_separator(text, *arguments) if method_name == "join" else None
