"""Taint propagation through opaque functions, such as `tojson`, `indent` and `str.format`.

An opaque function returns a plain string, so the origin of its characters has to be inferred. The result is
attributed to the input, except for the parts that demonstrably come from the template.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, takewhile
from typing import Any, override

from markupsafe import Markup

from sametok.chat.jinja.sandbox.containers import track_container
from sametok.chat.jinja.sandbox.taint import (
    NO_MESSAGE,
    RENDER_STATE,
    OriginRun,
    TaintedText,
    TextOrigin,
    attach_taint,
    get_taint,
    join_texts,
    list_origin_runs,
    tag_text,
)
from sametok.core.sequences import get_common_prefix_length


def to_string(value: Any) -> str:
    """Return `str(value)` with its taint."""
    return value if isinstance(value, str) else call_opaque("string", str, value)


def call_opaque(name: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call `function` within the budget, and taint the result if it is a string.

    The whole result has the origin TEMPLATE only if every string among the arguments has. `name` is the
    name of the filter, method or operator, and selects the size estimate.
    """
    state = RENDER_STATE.get()
    state.budget.check_operation(name, arguments, keywords)
    result = function(*arguments, **keywords)
    if not isinstance(result, str):
        return track_container(result) if isinstance(result, list | tuple | dict | bytes) else result
    if name in ("%", "format", "format_map") and (
        formatted := _taint_formatted_text(result, function, arguments, keywords)
    ):
        return formatted

    inputs = [arguments, list(keywords.values())]
    runs = [run for text in _iterate_strings(inputs) for run in list_origin_runs(text)]
    origins = {run[1] for run in runs} - {TextOrigin.TEMPLATE}
    message_indices = {run[2] for run in runs} - {NO_MESSAGE}
    origin = TextOrigin.INPUT if len(origins) > 1 else next(iter(origins), TextOrigin.TEMPLATE)
    message_index = message_indices.pop() if len(message_indices) == 1 else NO_MESSAGE
    text = attach_taint(result, (len(result), origin, message_index, None))
    if not origins:
        return text

    template_token_spans: list[tuple[int, int]] = []
    input_token_spans: list[tuple[int, int]] = []
    pattern = state.control_token_pattern
    if pattern and pattern.search(result):
        # Repeat the call with the template's control tokens masked. A control token that comes out
        # masked is the template's, and any other is the input's.
        masked_arguments, masked_values = _mask_control_tokens(inputs, pattern)
        masked_result = function(*masked_arguments, **dict(zip(keywords, masked_values, strict=True)))
        if len(masked_result) != len(result):
            return attach_taint(result, (len(result), TextOrigin.UNKNOWN, NO_MESSAGE, None))
        for match in pattern.finditer(result):
            masked_token = masked_result[match.start() : match.end()]
            if masked_token != match[0] and masked_token == _mask_token(match[0]):
                template_token_spans.append(match.span())
            else:
                input_token_spans.append(match.span())
    prefix_end, suffix_start = _find_template_affixes(result, arguments[0])
    if input_token_spans:
        prefix_end = min(prefix_end, input_token_spans[0][0])
        suffix_start = max(suffix_start, input_token_spans[-1][1])
    return _tag_template_spans(text, prefix_end, suffix_start, template_token_spans)


class _PlaceholderDict(dict[Any, Any]):
    """A dict of placeholders, passed to a format string in place of a dict of values.

    If the whole dict is formatted, it prints as a single placeholder, because its keys are input too.
    """

    def __init__(self, items: dict[Any, Any], placeholder: str) -> None:
        super().__init__(items)
        self._placeholder = placeholder

    @override
    def __repr__(self) -> str:
        return self._placeholder


def _taint_formatted_text(
    result: str, function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> str | None:
    """Return the formatted `result` with exact taint, by formatting again with placeholders as values.

    Returns None unless the format string is the template's and inserts its strings unmodified.
    """
    format_string, *format_arguments = arguments
    if type(format_string) is not TaintedText:
        return None
    if any(run[1] is not TextOrigin.TEMPLATE for run in list_origin_runs(format_string)):
        return None
    values: list[str] = []

    def create_placeholder(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(create_placeholder, value))
        if type(value) is dict:
            items = {key: create_placeholder(item) for key, item in value.items()}
            return _PlaceholderDict(items, create_placeholder(to_string(value)))
        if isinstance(value, int | float):
            return value
        values.append(to_string(value))
        return f"\0{len(values) - 1}\0"

    try:
        skeleton = function(
            format_string,
            *map(create_placeholder, format_arguments),
            **{key: create_placeholder(value) for key, value in keywords.items()},
        )
        # Literal text and indices into `values` alternate.
        text = join_texts(
            [
                values[int(part)] if index % 2 else tag_text(part, TextOrigin.TEMPLATE)
                for index, part in enumerate(skeleton.split("\0"))
            ]
        )
    except (TypeError, ValueError, LookupError):  # the format string indexes or converts its values
        return None
    return text if text == result else None


def _iterate_strings(value: Any) -> Iterator[str]:
    """Yield each string nested in `value`. An object of another type yields its untainted `str`."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)
    elif value and not isinstance(value, int | float):
        yield str(value)


def _mask_token(token: str) -> str:
    """Return different text that has the length of `token`, also after both are escaped."""
    return re.sub(r"[0-9A-Za-z|]", "^", token)


def _mask_control_tokens(value: Any, pattern: re.Pattern[str]) -> Any:
    """Return a copy of `value` in which the control tokens with the origin TEMPLATE are masked."""
    if isinstance(value, Mapping):
        return {
            _mask_control_tokens(key, pattern): _mask_control_tokens(item, pattern)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        items = [_mask_control_tokens(item, pattern) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if not isinstance(value, str):
        return value
    parts, start = [], 0
    for length, origin, _, _ in list_origin_runs(value):
        part = str.__getitem__(value, slice(start, start + length))
        if origin is TextOrigin.TEMPLATE:
            part = pattern.sub(lambda match: _mask_token(match[0]), part)
        parts.append(part)
        start += length
    masked_text = "".join(parts)
    return Markup(masked_text) if isinstance(value, Markup) else masked_text


def _find_template_affixes(result: str, operand: Any) -> tuple[int, int]:
    """Find the template text at both ends of `operand` that is unchanged in `result`.

    Returns the end of that prefix and the start of that suffix, as offsets in `result`.
    """
    if not isinstance(operand, str):
        return 0, len(result)
    result_text, operand_text, runs = str.__str__(result), str.__str__(operand), list_origin_runs(operand)
    prefix_length = _measure_template_prefix(result_text, operand_text, runs)
    suffix_length = _measure_template_prefix(
        result_text[prefix_length:][::-1], operand_text[::-1], reversed(runs)
    )
    return prefix_length, len(result_text) - suffix_length


def _measure_template_prefix(result: str, operand: str, operand_runs: Iterable[OriginRun]) -> int:
    template_runs = takewhile(lambda run: run[1] is TextOrigin.TEMPLATE, operand_runs)
    length = sum(run[0] for run in template_runs)
    return get_common_prefix_length(result[:length], operand[:length])


def _tag_template_spans(
    text: str, prefix_end: int, suffix_start: int, token_spans: Sequence[tuple[int, int]]
) -> str:
    """Return the single-run `text` with the origin TEMPLATE in its prefix, its suffix and `token_spans`."""
    plain_text = str.__str__(text)
    _, origin, message_index, _ = get_taint(text)
    boundaries = [0, prefix_end]
    for start, end in token_spans:
        if start <= prefix_end:
            boundaries[1] = prefix_end = max(prefix_end, end)
        elif end >= suffix_start:
            suffix_start = min(suffix_start, start)
        else:
            boundaries += start, end
    boundaries += max(prefix_end, suffix_start), len(plain_text)
    # Template text and input text alternate.
    parts = [
        tag_text(plain_text[start:end], origin, message_index)
        if index % 2
        else tag_text(plain_text[start:end], TextOrigin.TEMPLATE)
        for index, (start, end) in enumerate(pairwise(boundaries))
    ]
    return attach_taint(text, get_taint(join_texts(parts))) if len(parts[1]) < len(plain_text) else text
