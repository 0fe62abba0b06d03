"""The filters, tests and globals of transformers' chat environment, with taint tracking and limits.

Templates may pass arguments by keyword, so the parameter names are those of Jinja and transformers.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial, wraps
from typing import Any, override

import jinja2
from jinja2.exceptions import SecurityError
from jinja2.filters import make_attrgetter

from sametok.chat.jinja.sandbox import operations
from sametok.chat.jinja.sandbox.budget import ITEM_SIZE, check_integer_bits
from sametok.chat.jinja.sandbox.containers import track_container
from sametok.chat.jinja.sandbox.opaque import call_opaque, to_string
from sametok.chat.jinja.sandbox.taint import RENDER_STATE, TextOrigin, tag_text

# Filters that create no text: they only select from their input, or convert it to a number.
_SELECTING_FILTERS = frozenset(
    {"attr", "dictsort", "first", "float", "int", "items", "last", "list", "map", "max", "min"}
    | {"random", "reject", "rejectattr", "reverse", "select", "selectattr", "sort", "unique"}
)
# Filters that neither allocate nor lose taint.
_UNWRAPPED_FILTERS = frozenset({"abs", "count", "d", "default", "length"})
_EMPTY_TEXT = tag_text("", TextOrigin.TEMPLATE)
_MAX_LIPSUM_WORD_SIZE = 64  # a generous bound, which includes punctuation and markup


class Namespace(jinja2.utils.Namespace):
    """Jinja's `namespace`, without names that start with an underscore, so a template cannot forge taint."""

    def __init__(self, /, *arguments: Any, **keywords: Any) -> None:
        super().__init__()
        for name, value in dict(*arguments, **keywords).items():
            self[name] = value

    @override
    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(name, str) and name.startswith("_"):
            raise SecurityError(f"a namespace attribute must not start with an underscore, got {name!r}")
        super().__setitem__(name, value)

    @override
    def __repr__(self) -> str:
        return f"<Namespace {to_string(self._Namespace__attrs)}>"


class _DictFactory:
    """The global `dict`. It is an instance, so that a template cannot reach the attributes of a class."""

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        keyword_items = {tag_text(key, TextOrigin.TEMPLATE): value for key, value in keywords.items()}
        return track_container(dict(*arguments) | keyword_items)

    def fromkeys(self, *arguments: Any) -> Any:
        return track_container(dict.fromkeys(*arguments))


def _raise_exception(message: str) -> None:
    raise jinja2.TemplateError(to_string(message))


def _format_current_time(format: str) -> Any:
    return call_opaque("strftime_now", datetime.now().strftime, format)


def _generate_lipsum(n: int = 5, html: bool = True, min: int = 20, max: int = 100) -> Any:
    RENDER_STATE.get().budget.check_size(abs(n) * (abs(max) + 1) * _MAX_LIPSUM_WORD_SIZE)
    return call_opaque("lipsum", jinja2.utils.generate_lorem_ipsum, n, html, min, max)


def _to_json(
    x: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(x, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _trim_text(value: Any, chars: str | None = None) -> Any:
    text = to_string(value)
    stripped = operations.call_substring_method(text, "strip", chars)
    return operations.mark_safe(stripped) if hasattr(text, "__html__") else stripped


def _replace_text(s: Any, old: Any, new: Any, count: int | None = None) -> str:
    return operations.replace_substring(
        operations.concatenate_values(s), to_string(old), to_string(new), -1 if count is None else count
    )


@jinja2.pass_environment
def _join_items(
    environment: jinja2.Environment, value: Any, d: Any = _EMPTY_TEXT, attribute: Any = None
) -> str:
    return operations.join_with_separator(
        to_string(d), map(to_string, map(make_attrgetter(environment, attribute), value))
    )


@jinja2.pass_environment
def _sum_items(environment: jinja2.Environment, iterable: Any, attribute: Any = None, start: Any = 0) -> Any:
    return operations.add_values(start, *map(make_attrgetter(environment, attribute), iterable))


def _wrap_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the filter `function` with taint tracking and budget checks."""
    # Jinja passes its context or environment to some filters, before the template's arguments.
    operand_index = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def call_filter(*arguments: Any, **keywords: Any) -> Any:
        if name not in _SELECTING_FILTERS:
            bound_function = partial(function, *arguments[:operand_index])
            return call_opaque(name, bound_function, *arguments[operand_index:], **keywords)
        result = function(*arguments, **keywords)
        RENDER_STATE.get().budget.allocate_memory(len(result) * ITEM_SIZE if isinstance(result, list) else 0)
        if isinstance(result, int):
            check_integer_bits(result.bit_length())
        return _limit_total_size(result) if name == "map" else result

    return call_filter


def _limit_total_size(items: Iterable[Any]) -> Iterator[Any]:
    """Yield `items` while their total size is within the limit.

    `map` needs this because a default can turn every item into the same large value.
    """
    budget, total_size = RENDER_STATE.get().budget, 0
    for item in items:
        total_size += budget.estimate_size(item)
        budget.check_size(total_size)
        yield item


def _has_remainder(remainder: int, value: Any, num: Any = 2) -> bool:
    # If `value` is a string, `%` formats it, so the size of the result must be checked.
    return bool(operations.compute_modulo(value, num) == remainder)


def install_builtins(environment: jinja2.Environment) -> None:
    """Add transformers' filters and globals to `environment`, and replace Jinja's with sandboxed ones."""
    filters = environment.filters
    filters["tojson"] = _to_json
    for name in filters.keys() - _UNWRAPPED_FILTERS:
        filters[name] = _wrap_filter(name, filters[name])
    filters.update(
        join=_join_items,
        replace=_replace_text,
        safe=operations.mark_safe,
        string=to_string,
        sum=_sum_items,
        trim=_trim_text,
    )
    is_divisible, is_odd = partial(_has_remainder, 0), partial(_has_remainder, 1)
    tests: dict[str, Any] = {"divisibleby": is_divisible, "even": is_divisible, "odd": is_odd}
    environment.tests.update(tests)
    environment.globals.update(
        dict=_DictFactory(),
        lipsum=_generate_lipsum,
        namespace=Namespace,
        raise_exception=_raise_exception,
        strftime_now=_format_current_time,
    )
