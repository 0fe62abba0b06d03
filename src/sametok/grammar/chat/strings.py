"""Regular expressions for strings in the arguments of a call."""

import re
from collections.abc import Iterable, Sequence

from sametok.core.errors import SametokError
from sametok.grammar.chat.lark import Regular, build_free_text, format_regex
from sametok.grammar.compiler.lowering import quote_literal
from sametok.grammar.matcher.language import Language
from sametok.grammar.matcher.parser import EmptyLanguageError
from sametok.grammar.schema.document import Schema
from sametok.grammar.schema.string_formats import UNQUOTED_PATTERNS_BY_FORMAT

_START_ANCHOR = re.compile(r"(?<!\[)\^|\\A")
_END_ANCHOR = re.compile(r"\$|\\z")


def build_quoted_text(quote: str, markers: Sequence[str]) -> Regular:
    """Return the text between two `quote`s, with JSON's short escapes, that contains none of `markers`."""

    def format_text(excluded_characters: str) -> str:
        return format_regex(rf"([^{re.escape(excluded_characters)}{quote}\\\x00-\x1f]|\\[nrbtf\\{quote}])*")

    if not markers:
        return Regular(format_text(""))
    subset = format_text("".join(marker.strip()[-1:] for marker in markers))
    return Regular(f"({format_text('')} & {build_free_text(markers).expression})", subset)


def build_raw_string(schema: Schema, markers: Iterable[str]) -> Regular | None:
    """Return the values of the simplified string `schema` that contain none of `markers`, if any."""
    restrictions = [
        format_search_pattern(item.get("pattern") or f"^({UNQUOTED_PATTERNS_BY_FORMAT[item['format']]})$")
        for item in schema.get("allOf", ())
    ]
    if "enum" in schema:
        restrictions.append(f"({' | '.join(map(quote_literal, schema['enum']))})")
    if schema.get("minLength") or "maxLength" in schema:
        restrictions.append(f"/(?s:.{{{schema['minLength']},{schema.get('maxLength', '')}}})/")
    free_text = build_free_text(markers)
    if not restrictions:
        return free_text
    expression = f"({' & '.join([*restrictions, free_text.expression])})"
    try:
        Language(f'start: VALUE\nVALUE: "a" {expression}')
    except EmptyLanguageError:
        return None
    return Regular(expression)


def require_raw_string(schema: Schema, markers: Iterable[str]) -> Regular:
    """Return the result of `build_raw_string`, which must not be None."""
    if string := build_raw_string(schema, markers):
        return string
    raise SametokError(
        "the chat template has no escapes for the characters that a string requires; relax its schema"
    )


def format_search_pattern(pattern: str) -> str:
    """Return a Lark expression for texts in which the translated `pattern` finds a match.

    If only some alternatives of `pattern` have an anchor, all are anchored, which allows fewer texts.
    """
    prefix, suffix = (
        "" if anchor.search(pattern) else "/(?s:.*)/" for anchor in (_START_ANCHOR, _END_ANCHOR)
    )
    return f"({prefix} /{pattern.replace('/', r'\x2f')}/ {suffix})"
