"""Rewriting of a JSON Schema into the subset of keywords that llguidance enforces.

`document` resolves references, `reader` turns keywords into `constraints`, `solver` eliminates negations,
and `writer` produces the equivalent simpler schema.
"""

import json
import math
from typing import Any

from sametok.core.errors import SametokError
from sametok.grammar.compiler.regex import PYTHON_SHORTHANDS, translate_regex
from sametok.grammar.schema.document import Schema, SchemaDocument
from sametok.grammar.schema.wrappers import unwrap_schema
from sametok.grammar.schema.writer import SchemaWriter

# What `json.dumps` writes with any indent. Given more freedom, models tend to generate only whitespace.
DEFAULT_WHITESPACE_PATTERN = r" |\r?\n[ \t]{0,64}"

_NESTING_MESSAGE = "the schema is nested too deeply; flatten it"


def convert_schema_to_lark(schema: Any, whitespace: str) -> str:
    """Return a Lark grammar for the loaded `schema`, with the pattern `whitespace` between JSON tokens."""
    return f"start: {format_json_directive(simplify_schema(schema), whitespace)}"


def simplify_schema(schema: Any) -> Schema:
    """Return the equivalent of the loaded `schema` that has only the keywords that `writer` produces."""
    try:
        return SchemaWriter(SchemaDocument(schema)).write_root()
    except RecursionError:
        raise SametokError(_NESTING_MESSAGE) from None


def format_json_directive(simplified: Schema, whitespace: str) -> str:
    """Return the Lark expression that matches the JSON texts of a `simplified` schema."""
    options = {
        "whitespace_flexible": False,
        "whitespace_pattern": translate_regex(whitespace, PYTHON_SHORTHANDS) if whitespace else None,
        # \u is left out: an additional property "\u0061" could override a constrained property "a".
        "json_allowed_escapes": 'nrbtf\\"',
    }
    return f"%json {json.dumps(simplified | {'x-guidance': options})}"


def load_schema(schema: Any) -> Any:
    """Return `schema` unwrapped, as JSON values. No object occurs twice, so identity gives its location."""
    try:
        text = schema if isinstance(schema, str | bytes) else json.dumps(schema, default=_convert_model)
        data = text.encode() if isinstance(text, str) else text  # in bytes, `loads` accepts a BOM
        loaded = json.loads(data, parse_float=_parse_finite_float, parse_constant=_parse_finite_float)
        return unwrap_schema(loaded)
    except RecursionError:
        raise SametokError(_NESTING_MESSAGE) from None
    except (TypeError, ValueError) as error:
        raise SametokError(f"the schema is not JSON: {error}") from None


def _convert_model(value: Any) -> Any:
    """Return the schema of a Pydantic model or `TypeAdapter`. This is the `default` of `json.dumps`."""
    if not (hasattr(value, "model_json_schema") or hasattr(value, "core_schema")):
        raise TypeError(f"it contains a value of type {type(value).__name__}")
    from sametok.grammar.schema.pydantic_models import generate_json_schema  # Pydantic is optional

    return generate_json_schema(value)


def _parse_finite_float(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None
