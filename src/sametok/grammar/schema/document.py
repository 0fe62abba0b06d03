"""A JSON Schema document: its draft, its references, and the location of each subschema."""

import re
from dataclasses import dataclass
from typing import Any, NoReturn
from urllib.parse import unquote, urldefrag, urljoin

from sametok.core.errors import SametokError

type Schema = dict[str, Any]

_DEFAULT_BASE_URI = "https://schema.invalid/"  # for a document without $id; never fetched
_MAX_QUOTED_VALUE_LENGTH = 40

# The values of these keywords are instance data or maps of names, and so not schemas themselves.
_NON_SCHEMA_KEYWORDS = (
    *("const", "enum", "default", "examples"),
    *("properties", "patternProperties", "$defs", "definitions", "dependencies", "dependentSchemas"),
)

_SCHEMA_TYPES, _NUMBER_TYPES = (dict, bool), (int, float)
# Every keyword that restricts instances, and the Python types that its value may have.
_VALUE_TYPES_BY_KEYWORD: dict[str, tuple[type, ...]] = {
    keyword: value_types
    for keywords, value_types in {
        "type": (str, list),
        "const": (dict, list, str, int, float, bool, type(None)),
        "enum allOf anyOf oneOf required prefixItems": (list,),
        "$ref $dynamicRef $recursiveRef pattern format": (str,),
        "not if then else contains additionalItems unevaluatedItems": _SCHEMA_TYPES,
        "additionalProperties unevaluatedProperties propertyNames": _SCHEMA_TYPES,
        "properties patternProperties dependencies dependentRequired dependentSchemas": (dict,),
        "items": (*_SCHEMA_TYPES, list),
        "uniqueItems": (bool,),
        "minimum maximum multipleOf minLength maxLength minItems maxItems": _NUMBER_TYPES,
        "minProperties maxProperties minContains maxContains": _NUMBER_TYPES,
        "exclusiveMinimum exclusiveMaximum": (*_NUMBER_TYPES, bool),
    }.items()
    for keyword in keywords.split()
}
RESTRICTING_KEYWORDS = frozenset(_VALUE_TYPES_BY_KEYWORD)


@dataclass(frozen=True)
class _SchemaLocation:
    pointer: str
    base_uri: str


class SchemaDocument:
    """An index of the subschemas of `root`, which are identified by `id()`."""

    def __init__(self, root: Any) -> None:
        self.root = root
        draft = str(root.get("$schema") if isinstance(root, dict) else None)
        self._ref_overrides_siblings = bool(re.search(r"draft-0[3-7]", draft))
        self._id_keyword = "id" if re.search(r"draft-0[34]", draft) else "$id"
        self._locations: dict[int, _SchemaLocation] = {}
        self._schemas_by_uri: dict[str, Any] = {_DEFAULT_BASE_URI: root}
        self._index_value(root, _SchemaLocation("#", _DEFAULT_BASE_URI), is_schema=True)

    def get_keywords(self, schema: Any) -> Schema:
        """Return the keywords of `schema` that restrict instances, in order. The others are annotations."""
        if not isinstance(schema, dict):
            raise SametokError(f"a schema must be an object, true or false, got {_format_value(schema)}")
        keywords = {keyword: value for keyword, value in schema.items() if keyword in _VALUE_TYPES_BY_KEYWORD}
        if self._ref_overrides_siblings and "$ref" in keywords:
            keywords = {"$ref": keywords["$ref"]}
        for keyword, value in keywords.items():
            if type(value) not in _VALUE_TYPES_BY_KEYWORD[keyword]:
                self.raise_error(
                    schema, keyword, f"cannot be {_format_value(value)}; see the JSON Schema specification"
                )
        return keywords

    def resolve_reference(self, schema: Schema) -> Any:
        """Return the subschema that the `$ref` of `schema` points to."""
        reference = schema["$ref"]
        uri, fragment = urldefrag(_join_uri(self._locations[id(schema)].base_uri, reference))
        if uri not in self._schemas_by_uri:
            self.raise_error(
                schema, "$ref", f"points outside the schema, to {reference!r}; copy its target into $defs"
            )
        try:
            if fragment and not fragment.startswith("/"):
                return self._schemas_by_uri[f"{uri}#{fragment}"]
            target = self._schemas_by_uri[uri]
            for segment in unquote(fragment).split("/")[1:]:
                key = segment.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            self.raise_error(schema, "$ref", f"points to {reference!r}, which is not in the schema")
        return target

    def format_keyword(self, schema: Any, keyword: str) -> str:
        """Return `keyword` and the JSON pointer of `schema`, for an error message."""
        location = self._locations.get(id(schema))
        return f"`{keyword}` at {location.pointer}" if location else f"`{keyword}`"

    def raise_error(self, schema: Any, keyword: str, reason: str) -> NoReturn:
        raise SametokError(f"{self.format_keyword(schema, keyword)} {reason}")

    def _index_value(self, value: Any, location: _SchemaLocation, is_schema: bool) -> None:
        base_uri = location.base_uri
        children: list[tuple[Any, Any]] = []
        if isinstance(value, dict):
            if is_schema:
                base_uri = self._register_identifiers(value, base_uri)
            self._locations[id(value)] = _SchemaLocation(location.pointer, base_uri)
            children = list(value.items())
        elif isinstance(value, list):
            children = list(enumerate(value))
        for key, child in children:
            if isinstance(child, dict | list):
                child_location = _SchemaLocation(f"{location.pointer}/{key}", base_uri)
                self._index_value(child, child_location, not (is_schema and key in _NON_SCHEMA_KEYWORDS))

    def _register_identifiers(self, schema: Schema, base_uri: str) -> str:
        """Record the `$id` and `$anchor` of `schema`, and return the base URI that applies inside it."""
        identifier = schema.get(self._id_keyword)
        if isinstance(identifier, str):
            uri, anchor = urldefrag(_join_uri(base_uri, identifier))
            self._schemas_by_uri.setdefault(f"{uri}#{anchor}" if anchor else uri, schema)
            if not (self._ref_overrides_siblings and "$ref" in schema):
                base_uri = uri
                self._schemas_by_uri.setdefault(uri, schema)
        if "$anchor" in schema:
            self._schemas_by_uri[f"{base_uri}#{schema['$anchor']}"] = schema
        return base_uri


def _format_value(value: Any) -> str:
    return repr(str(value)[:_MAX_QUOTED_VALUE_LENGTH])


def _join_uri(base_uri: str, reference: str) -> str:
    # urljoin drops a base such as urn:x, even if the reference is only a fragment.
    return base_uri + reference if reference.startswith("#") else urljoin(base_uri, reference)
