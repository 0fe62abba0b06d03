"""Scalar constraints as schemas for llguidance, and queries that llguidance answers about them."""

import json
import math
from functools import lru_cache
from itertools import combinations, groupby
from typing import Any

from sametok.core.errors import SametokError
from sametok.grammar.compiler.lowering import quote_literal
from sametok.grammar.compiler.regex import escape_regex
from sametok.grammar.matcher.language import Language
from sametok.grammar.matcher.parser import EmptyLanguageError
from sametok.grammar.schema.constraints import TypeConstraint

# Every pair of patterns is tested for overlap.
MAX_NAME_PATTERN_COUNT = 100

# llguidance stores numbers as 64-bit floats, and converts bounds to 64-bit integers.
_MAX_EXACT_INTEGER = 2**53
_MAX_BOUND = 2**63
_FLOAT_DIGIT_COUNT = 15

# Generated schemas use this `maxLength`, or a larger one, to mean that there is no limit.
_UNLIMITED_LENGTH = 2**31 - 1


def build_scalar_schema(constraint: TypeConstraint) -> dict[str, Any]:
    """Return the schema for an enumeration, or for a string or number `constraint`."""
    if constraint.values is not None:
        is_number = constraint.json_type == "number"
        if is_number and any(abs(value) > _MAX_EXACT_INTEGER for value in constraint.values):
            raise SametokError("`enum` and `const` cannot represent numbers beyond 2^53; use strings")
        return {"enum": list(constraint.values)}
    if constraint.json_type == "string":
        return _build_string_schema(constraint)
    return _build_number_schema(constraint)


def compile_scalar(constraint: TypeConstraint) -> Language | None:
    """Return the language of the JSON texts that satisfy `constraint`, or None if it is empty."""
    return _compile_schema(json.dumps(build_scalar_schema(constraint)))


def accepts_string(constraint: TypeConstraint, text: str) -> bool:
    language = compile_scalar(constraint)
    return language is not None and language.matches_text(quote_literal(text))


def matches_pattern(pattern: str, text: str) -> bool:
    """Return whether `pattern` matches anywhere in `text`."""
    return accepts_string(TypeConstraint("string", patterns=(pattern,)), text)


def is_universal_pattern(pattern: str) -> bool:
    """Return whether `pattern`, like `.*`, matches the empty string and has no end anchor."""
    return "$" not in pattern and r"\z" not in pattern and matches_pattern(pattern, "")


def has_overlap(patterns: tuple[str, ...]) -> bool:
    """Return whether some string matches two of `patterns`."""
    if len(patterns) > MAX_NAME_PATTERN_COUNT:
        raise SametokError(
            f"`patternProperties` has {len(patterns)} patterns, above the limit of {MAX_NAME_PATTERN_COUNT}; "
            "merge them"
        )
    return any(compile_scalar(TypeConstraint("string", patterns=pair)) for pair in combinations(patterns, 2))


@lru_cache(maxsize=256)
def _compile_schema(schema_text: str) -> Language | None:
    try:
        return Language(f"start: %json {schema_text}")
    except EmptyLanguageError:
        return None


def _build_string_schema(constraint: TypeConstraint) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "string", "minLength": constraint.min_size}
    if constraint.max_size < _UNLIMITED_LENGTH:
        schema["maxLength"] = constraint.max_size
    subschemas = [{"pattern": pattern} for pattern in constraint.patterns]
    if constraint.excluded_values:
        subschemas.append({"pattern": f"^({_build_exclusion_pattern(sorted(constraint.excluded_values))})$"})
    subschemas += ({"format": name} for name in constraint.formats)
    return schema | {"allOf": subschemas} if subschemas else schema


def _build_exclusion_pattern(sorted_strings: list[str]) -> str:
    """Return a pattern that matches every string except `sorted_strings`, by walking their trie."""
    tails_by_head = {
        head: [string[1:] for string in group]
        for head, group in groupby(sorted_strings, lambda string: string[:1])
    }
    excludes_empty_string = tails_by_head.pop("", None)
    alternatives = [] if excludes_empty_string else [""]
    heads = "".join(map(escape_regex, tails_by_head))
    alternatives.append(f"[^{heads}](?s:.*)" if heads else "(?s:.+)")
    alternatives += (
        f"{escape_regex(head)}({_build_exclusion_pattern(tails)})" for head, tails in tails_by_head.items()
    )
    return "|".join(alternatives)


def _build_number_schema(constraint: TypeConstraint) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "integer" if constraint.is_integer else "number"}
    is_narrow = not constraint.is_integer and constraint.maximum[0] - constraint.minimum[0] < 1
    # `direction` points from the bound into the range.
    for (bound, offset), keyword, direction in (
        (constraint.minimum, "minimum", 1),
        (constraint.maximum, "maximum", -1),
    ):
        if abs(bound) == math.inf:
            continue
        if bound * direction > _MAX_EXACT_INTEGER:
            raise SametokError(f"`{keyword}` cannot be enforced beyond 2^53; use strings for such numbers")
        is_exclusive = bool(offset)
        if abs(bound) > _MAX_EXACT_INTEGER:
            # Tighten the bound, so that it fits in 64 bits and rounding cannot loosen it.
            bound = -direction * min(abs(bound), _MAX_BOUND) * (1 - 10.0**-_FLOAT_DIGIT_COUNT)
            is_exclusive = False
        elif is_exclusive and is_narrow and bound * direction >= 0 and not bound % 1:
            # llguidance would accept 1 in the range (1, 1.5], so use the nearest inclusive bound.
            integer_digit_count = len(str(abs(int(bound))))
            bound += direction * 10.0 ** (integer_digit_count - _FLOAT_DIGIT_COUNT)
            is_exclusive = False
        schema[f"exclusive{keyword.title()}" if is_exclusive else keyword] = bound
    if multiple_of := constraint.multiple_of:
        schema["multipleOf"] = multiple_of.numerator if constraint.is_integer else float(multiple_of)
    return schema
