"""The JSON Schema of a Pydantic model, with the constraints that Pydantic validates but does not export."""

from typing import Any, override

from pydantic.json_schema import GenerateJsonSchema

from sametok.grammar.schema.document import Schema
from sametok.grammar.schema.string_formats import LOCAL_DATE_TIME_PATTERN

_LABEL_TAIL = "[A-Za-z0-9]*(-[A-Za-z0-9]+)*"  # a DNS label after its first character
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_HOST = rf"([A-Za-z0-9]{_LABEL_TAIL}\.)*[A-Za-z]{_LABEL_TAIL}|{_OCTET}(\.{_OCTET}){{3}}"
_PORT = "[1-5]?[0-9]{1,4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]"
_HEX = "[0-9a-fA-F]"
_URL_CHARACTER = f"[A-Za-z0-9._~!$&'()*+,;=:-]|%{_HEX}{{2}}"
_INTEGER = "-?(0|[1-9][0-9]*)"
_KEY_PATTERNS_BY_TYPE = {"int": _INTEGER, "float": rf"{_INTEGER}(\.[0-9]+)?", "bool": "true|false"}

# The size of llguidance's automaton for `multipleOf` grows with each decimal place.
_MAX_DECIMAL_PLACES = 6


def generate_json_schema(model: Any) -> Any:
    """Return the schema of `model`, which is a Pydantic model or a `TypeAdapter`."""
    generate_schema = getattr(model, "model_json_schema", None) or model.json_schema
    return generate_schema(schema_generator=_StrictSchemaGenerator)


class _StrictSchemaGenerator(GenerateJsonSchema):
    """Each method receives a pydantic-core schema and returns a JSON Schema."""

    @override
    def datetime_schema(self, schema: Any) -> Schema:
        if schema.get("tz_constraint") == "naive":
            return _build_pattern_schema(LOCAL_DATE_TIME_PATTERN)
        return super().datetime_schema(schema)

    @override
    def decimal_schema(self, schema: Any) -> Schema:
        bounds: Any = {
            key: float(schema[key]) for key in ("ge", "gt", "le", "lt", "multiple_of") if key in schema
        }
        number_schema = self.float_schema(bounds)
        alternatives = []
        for integer_digits, decimal_places in _list_digit_limits(schema):
            precision_schema, magnitude_schema = {}, {}
            if decimal_places is not None:
                precision_schema = {"multipleOf": 1 / 10 ** min(decimal_places, _MAX_DECIMAL_PLACES)}
            if integer_digits is not None:
                limit = 10**integer_digits
                magnitude_schema = {"exclusiveMinimum": -limit, "exclusiveMaximum": limit}
            alternatives.append({"allOf": [number_schema, precision_schema, magnitude_schema]})
            if not bounds:  # a pattern cannot enforce bounds, so the string form is left out with them
                alternatives.append(_build_decimal_string_schema(integer_digits, decimal_places))
        return {"anyOf": alternatives}

    @override
    def dict_schema(self, schema: Any) -> Schema:
        json_schema = super().dict_schema(schema)
        if pattern := _KEY_PATTERNS_BY_TYPE.get(schema.get("keys_schema", {}).get("type")):
            return json_schema | {"propertyNames": _build_pattern_schema(pattern)}
        if "patternProperties" in json_schema:
            return json_schema | {"additionalProperties": False}
        return json_schema

    @override
    def url_schema(self, schema: Any) -> Schema:
        json_schema = super().url_schema(schema)
        schemes = schema.get("allowed_schemes")
        if not schemes or "file" in schemes:
            return json_schema
        # The pattern replaces the format, because llguidance cannot intersect the two.
        del json_schema["format"]
        scheme = "|".join(schemes).replace("+", r"\+")
        authority = f"(({_URL_CHARACTER})+@)?({_HOST})(:({_PORT}))?"
        tail = f"({_URL_CHARACTER}|[@/?])*"
        return json_schema | _build_pattern_schema(f"({scheme})://{authority}([/?]{tail})?(#{tail})?")

    @override
    def uuid_schema(self, schema: Any) -> Schema:
        json_schema = super().uuid_schema(schema)
        if version := schema.get("version"):  # Pydantic then exports a nonstandard format, such as uuid4
            return json_schema | _build_pattern_schema(
                f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}"
            )
        return json_schema


def _list_digit_limits(decimal_schema: Any) -> list[tuple[int | None, int | None]]:
    """Return the alternative limits on the digits before and after the point. None is unlimited."""
    max_digits, decimal_places = decimal_schema.get("max_digits"), decimal_schema.get("decimal_places")
    if max_digits is None:
        return [(None, decimal_places)]
    place_counts = range(max_digits + 1) if decimal_places is None else [min(decimal_places, max_digits)]
    return [(max_digits - place_count, place_count) for place_count in place_counts]


def _build_decimal_string_schema(integer_digits: int | None, decimal_places: int | None) -> Schema:
    pattern = _INTEGER
    if integer_digits is not None:
        pattern = f"-?(0|[1-9][0-9]{{0,{integer_digits - 1}}})" if integer_digits else "-?0"
    if decimal_places != 0:
        pattern += rf"(\.[0-9]{{1,{decimal_places or ''}}})?"
    return _build_pattern_schema(pattern)


def _build_pattern_schema(pattern: str) -> Schema:
    return {"type": "string", "pattern": f"^({pattern})$"}
