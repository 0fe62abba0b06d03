"""Limits on the processor time and memory that an untrusted template may use in one render.

All sizes are in characters. The limits grow with the conversation, so a long one never exceeds them.
"""

import re
from collections.abc import ItemsView, Iterable, Mapping, ValuesView
from time import monotonic, thread_time
from typing import Any

from sametok.core.errors import SametokError

TIMEOUT_SECONDS = 2.0
_SECONDS_PER_MESSAGE_PAIR = 20e-6  # real templates visit every pair of messages
_SECONDS_PER_INPUT_CHARACTER = 1e-6

MAX_VALUE_SIZE = 8_000_000
_VALUE_SIZE_PER_INPUT_CHARACTER = 64  # added to MAX_VALUE_SIZE
_TOTAL_SIZE_FACTOR = 8  # all values together may be this many times the largest allowed value
MAX_INTEGER_BITS = 16_384
ITEM_SIZE = 8  # the overhead of one container item, about one pointer

# An operation with quadratic running time is charged one character for this many steps.
QUADRATIC_STEPS_PER_CHARACTER = 1000
# A field width with this many digits exceeds every limit, so a larger power of ten is not computed.
_MAX_WIDTH_DIGIT_COUNT = 20

# Operations whose result size may be the input size times one of the arguments.
_MULTIPLYING_OPERATIONS = frozenset(
    {"batch", "center", "expandtabs", "indent", "lipsum", "ljust", "rjust", "round", "slice", "to_bytes"}
    | {"tojson", "translate", "urlize", "zfill", "replace", "join", "groupby"}
)
_FORMATTING_OPERATIONS = frozenset({"%", "format", "format_map", "strftime_now"})
_FORMAT_FIELD_PATTERN = re.compile(r"%(?:\([^%)]*\))?[-+#_^ *.\d]*|\{[^}]*")


class RenderLimitError(SametokError):
    """A template exceeded a time or size limit. The renderer reports it as a `TemplateRenderError`."""


class SizedList(list[Any]):
    """A list that stores its estimated size, so that repeated appending does not traverse it each time."""

    _size = 0  # the underscore hides the attribute from templates


class RenderBudget:
    """The time and memory that remain for one render. Exceeding either raises `RenderLimitError`."""

    def __init__(self, message_count: int, character_count: int) -> None:
        self._max_value_size = MAX_VALUE_SIZE + _VALUE_SIZE_PER_INPUT_CHARACTER * character_count
        self._remaining_size = _TOTAL_SIZE_FACTOR * self._max_value_size + ITEM_SIZE * message_count**2
        self._timeout_seconds = (
            TIMEOUT_SECONDS
            + _SECONDS_PER_MESSAGE_PAIR * message_count**2
            + _SECONDS_PER_INPUT_CHARACTER * character_count
        )
        self._start_thread_time = thread_time()
        self._deadline = monotonic() + self._timeout_seconds

    def check_deadline(self) -> None:
        """Raise if the render has used up its processor time.

        The wall clock is cheaper to read, so it is checked first. Only processor time counts, so that
        a busy machine does not reject a valid template.
        """
        if monotonic() > self._deadline:
            remaining_seconds = self._timeout_seconds - (thread_time() - self._start_thread_time)
            if remaining_seconds <= 0:
                raise RenderLimitError(f"it ran for more than {self._timeout_seconds:.0f} s")
            self._deadline = monotonic() + remaining_seconds

    def check_size(self, size: int) -> None:
        """Raise if `size` exceeds the limit for a single value."""
        if size > self._max_value_size:
            raise RenderLimitError(f"it builds a value of more than {self._max_value_size:,} characters")

    def allocate_memory(self, size: int) -> None:
        """Charge a new value of `size` characters to the budget, and check every limit."""
        self._remaining_size -= size
        if size > self._max_value_size or self._remaining_size < 0 or monotonic() > self._deadline:
            self.check_size(size)
            self.check_deadline()
            if self._remaining_size < 0:
                max_total_size = _TOTAL_SIZE_FACTOR * self._max_value_size
                raise RenderLimitError(f"it builds more than {max_total_size:,} characters in total")

    def release_memory(self, size: int) -> None:
        """Return `size` characters to the budget."""
        self._remaining_size += size

    def estimate_size(self, value: object) -> int:
        """Return the approximate length of `str(value)`. A shared item counts once per occurrence."""
        if isinstance(value, str | bytes):
            return len(value) + 1
        if isinstance(value, int):
            return value.bit_length() // 3 + 1
        if isinstance(value, SizedList):
            return value._size
        if isinstance(value, dict):
            value = [*value, *value.values()]
        if not isinstance(value, list | tuple | range | ItemsView | ValuesView):
            return 1
        self.check_deadline()
        total_size = 0
        for item in value:
            total_size += self.estimate_size(item) + ITEM_SIZE
            self.check_size(total_size)
        return total_size + total_size // 16  # each nesting level adds indentation

    def check_operation(self, name: str, arguments: Iterable[Any], keywords: Mapping[str, Any]) -> None:
        """Raise before the operation `name` runs if its result could be too large."""
        operand, *options = *arguments, *keywords.values(), ""
        size = self.estimate_size([operand, *options])
        if name in _FORMATTING_OPERATIONS:
            size = _estimate_formatted_size(str(operand), str(options), size)
        elif name == "wordwrap":  # its running time is quadratic in the length of a word
            size = size * size // QUADRATIC_STEPS_PER_CHARACTER + size * self.estimate_size(options)
        elif name in _MULTIPLYING_OPERATIONS:
            size *= max(
                abs(option) if isinstance(option, int) else self.estimate_size(option) for option in options
            )
        self.check_size(size)


def check_integer_bits(bit_count: int) -> None:
    """Raise `RenderLimitError` if `bit_count` exceeds the limit for one integer."""
    if bit_count > MAX_INTEGER_BITS:
        raise RenderLimitError(f"it builds an integer of more than {MAX_INTEGER_BITS:,} bits")


def _estimate_formatted_size(format_string: str, arguments_text: str, input_size: int) -> int:
    """Return an upper bound on the result size, assuming that every field has the largest width."""
    fields = _FORMAT_FIELD_PATTERN.findall(format_string)
    digit_count = max((len(number) for field in fields for number in re.findall(r"\d+", field)), default=0)
    if any("*" in field or "{" in field.lstrip("{") for field in fields):  # an argument sets the width
        digit_count += len(re.findall(r"\d", arguments_text))
    max_width: int = 10 ** min(digit_count, _MAX_WIDTH_DIGIT_COUNT)
    return input_size + len(fields) * (len(arguments_text) + max_width)
