"""Derivation of how a template spells the arguments of a call."""

import json
import re
from collections.abc import Callable
from typing import Any

from sametok.chat.parsing.derivation.probes import KEYS, VALUES, DerivationError
from sametok.chat.parsing.format import ArgumentFormat, JsonType, KeyValueArguments, Notation, Slot
from sametok.chat.parsing.lexemes import build_delimiter_regex, split_repetition
from sametok.chat.parsing.marked_text import SLOT_MARKERS, MarkedTextCodec
from sametok.chat.parsing.schemas import get_json_type

_KEY, _VALUE = SLOT_MARKERS[Slot.KEY], SLOT_MARKERS[Slot.VALUE]
_TYPED_VALUES = ("zq\"a'b\\c\nd<e", 73519, 735.25, True, None, [VALUES[0]], {VALUES[1]: VALUES[0]})
_SERIALIZERS: dict[Notation, Callable[[Any], str]] = {Notation.JSON: json.dumps, Notation.PYTHON: repr}


def derive_arguments(
    render_call: Callable[[dict[str, Any]], str], codec: MarkedTextCodec
) -> tuple[Notation | KeyValueArguments, re.Pattern[str]]:
    """Return the format of the arguments, and a pattern for the text of `{KEYS[0]: VALUES[0]}` in a call.

    Args:
        render_call: Returns the text of a reply with one call that has these arguments.
        codec: The codec of that text.
    """
    arguments = {KEYS[0]: VALUES[0]}
    text = render_call(arguments)
    for notation, serialize in _SERIALIZERS.items():
        if (pattern := re.compile(build_delimiter_regex(serialize(arguments)))).search(text):
            return notation, pattern

    text = render_call(dict(zip(KEYS, VALUES, strict=True)))
    # An argument may repeat its key after the value, as in `<key>value</key>`.
    first, second = (
        re.search(f"{key}.*{value}(?:.*{key})?", text, re.DOTALL)
        for key, value in zip(KEYS, VALUES, strict=True)
    )
    if not first or not second or first.end() > second.start():
        raise DerivationError("does not render the name and the value of each argument")
    before, after = text[: first.start()], text[second.end() :]
    opening, closing, separator = split_repetition(before, text[first.end() : second.start()], after)
    prefix, suffix = before.removesuffix(opening), after.removeprefix(closing)
    string_text = opening + first[0] + closing
    string_delimiter = _find_string_delimiter(string_text)

    formats: dict[JsonType, ArgumentFormat] = {}
    for value in _TYPED_VALUES:
        text = render_call({KEYS[0]: value})
        if text.startswith(prefix) and text.endswith(suffix) and KEYS[0] in text:
            argument_text = text[len(prefix) : len(text) - len(suffix)].replace(KEYS[0], _KEY)
            if argument := _derive_argument(argument_text, value, string_delimiter, codec):
                formats[get_json_type(value)] = argument
    if "string" not in formats:
        raise DerivationError("escapes string arguments in an unknown way")
    is_delimited = any(argument.notation is Notation.DELIMITED for argument in formats.values())
    plain_pattern = codec.split_pattern(string_text.replace(KEYS[0], _KEY).replace(VALUES[0], _VALUE))
    has_plain_form = formats["string"].notation is Notation.RAW and plain_pattern != formats["string"].pattern
    key_values = KeyValueArguments(
        formats,
        codec.split_delimiter(separator),
        codec.split_delimiter(string_delimiter * is_delimited),
        ArgumentFormat(plain_pattern, Notation.RAW) if has_plain_form else None,
    )
    return key_values, re.compile(re.escape(string_text))


def _find_string_delimiter(argument_text: str) -> str:
    """Return the text that directly precedes and follows the value in `argument_text`."""
    before, _, after = argument_text.partition(VALUES[0])
    while after and not before.endswith(after):
        after = after[:-1]
    return after.strip()


def _derive_argument(
    text: str, value: object, string_delimiter: str, codec: MarkedTextCodec
) -> ArgumentFormat | None:
    regexes = {
        notation: build_delimiter_regex(serialize(value)) for notation, serialize in _SERIALIZERS.items()
    }
    if isinstance(value, str):
        regexes[Notation.RAW] = re.escape(value)
    elif string_delimiter:
        spelling = re.sub(r'"(\w+)":', r"\1:", json.dumps(value)).replace('"', string_delimiter)
        regexes[Notation.DELIMITED] = build_delimiter_regex(spelling)
    # The last match counts, because an attribute such as `string="true"` can precede the value.
    matches = [(match, notation) for notation, regex in regexes.items() for match in re.finditer(regex, text)]
    if not matches:
        return None
    match, notation = max(matches, key=lambda item: item[0].start())
    return ArgumentFormat(codec.split_pattern(text[: match.start()] + _VALUE + text[match.end() :]), notation)
