"""Validation of a JSON text against a schema, in any serialization. A grammar allows only some of them."""

import json
import math
import re
from collections.abc import Hashable, Iterable
from typing import Any, NoReturn

from sametok.core.errors import SametokError
from sametok.grammar.schema import scalars
from sametok.grammar.schema.constraints import Conjunction, TypeConstraint, satisfies_bounds
from sametok.grammar.schema.document import SchemaDocument
from sametok.grammar.schema.reader import JSON_TYPES, SchemaReader
from sametok.grammar.schema.solver import SchemaSolver
from sametok.grammar.schema.string_formats import VALIDATION_PATTERNS

# The keys and indices that lead to an invalid value, and what is wrong with it.
type _Violation = tuple[tuple[str | int, ...], str]

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_INVALID_VALUE = "is not valid under the schema"


class InvalidJsonError(SametokError):
    """The text is not JSON."""


def describe_violation(schema: Any, text: str) -> str | None:
    """Return why the JSON `text` is invalid under the loaded `schema`, or None if it is valid.

    Raises:
        InvalidJsonError: `text` is not one complete JSON value.
    """
    reader = SchemaReader(SchemaDocument(schema))
    try:
        violation = _Validator(reader).find_violation(_parse_json(text), reader.get_conjunction(schema))
    except RecursionError:
        raise SametokError("the text is nested too deeply to validate; flatten it") from None
    if violation is None:
        return None
    path, reason = violation
    pointer = "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)
    return f"the value at {pointer} {reason}" if path else f"the value {reason}"


def _parse_json(text: str) -> Any:
    def reject_constant(name: str) -> NoReturn:
        raise ValueError(name)

    try:
        return json.loads(text, parse_constant=reject_constant)
    except ValueError as error:
        raise InvalidJsonError(f"the text is not JSON: {error}") from None


class _Validator:
    def __init__(self, reader: SchemaReader) -> None:
        self._solver = SchemaSolver(reader)
        # Without it, the cases of a recursive schema would take exponential time.
        self._results: dict[tuple[int, Conjunction], _Violation | None] = {}

    def find_violation(self, value: Any, conjunction: Conjunction) -> _Violation | None:
        """Return None if `value` satisfies a case of `conjunction`, or else the deepest violation."""
        key = (id(value), conjunction)
        if conjunction and key not in self._results:
            json_type = JSON_TYPES[type(value)]
            cases = [
                case for case in self._solver.solve_conjunction(conjunction) if case.json_type == json_type
            ]
            violations = [self._check_case(value, case) for case in cases] or [((), _INVALID_VALUE)]
            deepest = max(filter(None, violations), key=lambda violation: len(violation[0]), default=None)
            self._results[key] = deepest if all(violations) else None
        return self._results.get(key)

    def _check_case(self, value: Any, case: TypeConstraint) -> _Violation | None:
        if not isinstance(value, list | dict):
            return None if _is_valid_scalar(value, case) else ((), _INVALID_VALUE)
        members: Iterable[tuple[Any, Conjunction]]
        if isinstance(value, dict):
            if missing_names := [name for name in case.required if name not in value]:
                return (), f"lacks the required property {missing_names[0]!r}"
            members = (
                (name, self._solver.get_property_schema(case, _replace_surrogates(name))) for name in value
            )
        else:
            if case.unique_items and len(set(map(_freeze_value, value))) < len(value):
                return (), "has duplicate items"
            members = ((index, case.get_item_schema(index)) for index in range(len(value)))
        for key, conjunction in members:
            if violation := self.find_violation(value[key], conjunction):
                return (key, *violation[0]), violation[1]
        return None if case.min_size <= len(value) <= case.max_size else ((), _INVALID_VALUE)


def _is_valid_scalar(value: Any, case: TypeConstraint) -> bool:
    if case.values is not None:
        return value in case.values
    if value in (math.inf, -math.inf):  # a literal such as 1e999, which is an integer
        return not case.multiple_of and case.minimum <= (value, 0) <= case.maximum
    if not satisfies_bounds(case, value) or value in case.excluded_values:
        return False
    if not (case.patterns or case.formats):
        return True
    patterns = tuple(VALIDATION_PATTERNS.get(pattern, pattern) for pattern in case.patterns)
    string_case = TypeConstraint("string", patterns=patterns, formats=case.formats)
    return scalars.accepts_string(string_case, _replace_surrogates(value))


def _replace_surrogates(text: str) -> str:
    """Return `text` as valid Unicode. A JSON string can contain the escape of a lone surrogate."""
    return _LONE_SURROGATE.sub("\ufffd", text)


def _freeze_value(value: Any) -> Hashable:
    """Return a key that is equal for equal JSON values: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((name, _freeze_value(item)) for name, item in value.items())
    return JSON_TYPES[type(value)], tuple(map(_freeze_value, value)) if isinstance(value, list) else value
