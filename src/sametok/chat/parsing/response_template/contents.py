"""The content parsers and transforms of a response template. Each raises ValueError for invalid text."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import regex

from sametok.chat.parsing.response_template.definition import PATTERN_TIMEOUT_SECONDS, FieldDefinition
from sametok.chat.parsing.values import LiteralReader, read_json

type _Options = Mapping[str, Any]

_JSON_STRING_REGEX = r'"(?:[^"\\]|\\.)*+"'
_PLACEHOLDER_PATTERN = re.compile(r"\{(\w+(?:\.\w+)*)\}")


def parse_region(text: str, definition: FieldDefinition, captures: Mapping[str, str]) -> Any:
    """Return the value of a region, whose delimiters had the named groups `captures`."""
    value = _CONTENT_PARSERS[definition.content](text, definition.content_args)
    if definition.transform is None:
        return value
    if not definition.transform_each:
        return _apply_transform(definition.transform, {**captures, "content": value})
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError("transform_each requires a list of objects")
    return [_apply_transform(definition.transform, {**captures, **item}) for item in value]


def _apply_transform(transform: Any, variables: Mapping[str, Any]) -> Any:
    if isinstance(transform, dict):
        return {key: _apply_transform(item, variables) for key, item in transform.items()}
    if isinstance(transform, list):
        return [_apply_transform(item, variables) for item in transform]
    if not isinstance(transform, str) or not (placeholder := _PLACEHOLDER_PATTERN.fullmatch(transform)):
        return transform
    value: Any = variables
    for key in placeholder[1].split("."):
        if not isinstance(value, Mapping) or key not in value:
            raise ValueError(f"{transform} is undefined")
        value = value[key]
    return value


def _parse_text(text: str, options: _Options) -> str:
    return text.strip() if options.get("strip", True) else text


def _require_whole_text(text: str, read_value: Callable[[str, int], tuple[Any, int]]) -> Any:
    value, end = read_value(text := text.strip(), 0)
    if end < len(text):
        raise ValueError(f"unexpected text at offset {end}")
    return value


def _parse_json(text: str, options: _Options) -> Any:
    delimited_regexes = [
        f"{re.escape(opening)}(.*?){re.escape(closing)}"
        for opening, closing in options.get("string_delims", ())
    ]
    key_regexes = [r"(?<=[{,])\s*(\w+)(?=\s*:)"] if options.get("unquoted_keys") else []
    source = re.sub(
        "|".join([*delimited_regexes, _JSON_STRING_REGEX, *key_regexes]),
        lambda match: json.dumps(match[match.lastindex], ensure_ascii=False) if match.lastindex else match[0],
        text,
        flags=re.DOTALL,
    )
    try:
        return _require_whole_text(source, read_json)
    except ValueError:
        if options.get("allow_non_json"):
            return _parse_text(text, options)
        raise


def _parse_nested_value(text: str, parser: _Options | None) -> Any:
    return (
        text if parser is None else _CONTENT_PARSERS[parser.get("name", "text")](text, parser.get("args", {}))
    )


def _parse_tags(text: str, options: _Options) -> dict[str, Any]:
    selector = options.get("value_parser_by") or {"group": None, "parsers": {}}
    values: dict[str, list[Any]] = {}
    for match in regex.finditer(options["tag_pattern"], text, regex.DOTALL, timeout=PATTERN_TIMEOUT_SECONDS):
        groups = match.groupdict()
        parser = selector["parsers"].get(groups.get(selector["group"]), options.get("value_parser"))
        values.setdefault(groups["key"], []).append(_parse_nested_value(groups.get("value") or "", parser))
    if text.strip() and not values:
        raise ValueError("the text has no tag")
    is_merged = options.get("merge_duplicates")
    return {key: items if is_merged and len(items) > 1 else items[-1] for key, items in values.items()}


def _parse_lines(text: str, options: _Options) -> dict[str, Any]:
    lines = (line.partition(options.get("kv_sep", ":")) for line in text.split(options.get("line_sep", "\n")))
    return {
        _parse_text(key, options): _parse_nested_value(
            _parse_text(value, options), options.get("value_parser")
        )
        for key, separator, value in lines
        if separator
    }


_CONTENT_PARSERS: dict[str, Callable[[str, _Options], Any]] = {
    "text": _parse_text,
    "int": lambda text, _: int(text),
    "float": lambda text, _: float(text),
    "bool": lambda text, options: _parse_text(text, options).lower() in ("true", "1"),
    "json": _parse_json,
    "xml-inline": _parse_tags,
    "kv-lines": _parse_lines,
    "python-call-list": lambda text, _: _require_whole_text(text, LiteralReader().read_call_list),
}
