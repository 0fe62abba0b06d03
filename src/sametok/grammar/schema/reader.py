"""Translation of a schema's keywords into disjunctions of type constraints."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from sametok.core.errors import SametokError
from sametok.grammar.compiler.regex import JAVASCRIPT_SHORTHANDS, translate_regex
from sametok.grammar.schema import scalars
from sametok.grammar.schema.constraints import (
    ANY_VALUE,
    NO_VALUE,
    AdditionalProperties,
    Bound,
    Conjunction,
    Disjunction,
    JsonType,
    SchemaNode,
    TypeConstraint,
    forbid_property,
    intersect_constraints,
    merge_unique,
    to_fraction,
)
from sametok.grammar.schema.document import Schema, SchemaDocument
from sametok.grammar.schema.string_formats import LLGUIDANCE_FORMATS, PATTERNS_BY_FORMAT, UNSUPPORTED_FORMATS

# The normal form can be exponentially large, so the total work and the size of one disjunction are bounded.
MAX_STEP_COUNT = 200_000
MAX_CASE_COUNT = 20_000

# How many of each take about as long to process as one intersection, which is one step.
_PROPERTIES_PER_STEP = 20
_VALUES_PER_STEP = 50
_NEGATIONS_PER_STEP = 20

JSON_TYPES: dict[type, JsonType] = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_CONSTRAINTS_BY_TYPE_NAME: dict[str, TypeConstraint] = {
    **{constraint.json_type: constraint for constraint in ANY_VALUE},
    "integer": TypeConstraint("number", is_integer=True),
}
_SIZE_KEYWORDS = {
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
_DEPENDENCY_KEYWORDS = ("dependencies", "dependentRequired", "dependentSchemas")
# These can evaluate items or properties, which changes what `unevaluated*` applies to.
_EVALUATING_KEYWORDS = (
    "allOf",
    "anyOf",
    "oneOf",
    "$ref",
    "if",
    "dependencies",
    "dependentSchemas",
    "contains",
)
# These only test a value. They are applied last, so that they do not affect the order of its properties.
_PREDICATE_KEYWORDS = (*_DEPENDENCY_KEYWORDS, "not", "if", "contains")
_BRANCHING_KEYWORDS = ("anyOf", "oneOf", *_PREDICATE_KEYWORDS)


class SchemaReader:
    """Read the subschemas of `document` on demand, within limits on the total work.

    Attributes:
        branching_keywords: An ordered set of the keywords read so far that multiply the number of cases.
    """

    def __init__(self, document: SchemaDocument) -> None:
        self.document = document
        self.branching_keywords: dict[str, None] = {}
        self._step_count = 0
        self._nodes_by_id: dict[int, SchemaNode] = {}
        self._disjunctions: dict[SchemaNode, Disjunction | None] = {}  # None while the node is being read
        # The keywords that apply to any type. Each reader takes the keyword's value and its schema.
        self._keyword_readers: dict[str, Callable[[Any, Schema], Disjunction]] = {
            "const": lambda value, _: self._read_enum([value]),
            "enum": lambda values, _: self._read_enum(values),
            "allOf": lambda subschemas, _: self._intersect_all(map(self._read_schema, subschemas)),
            "anyOf": lambda subschemas, _: [case for item in subschemas for case in self._read_schema(item)],
            "oneOf": self._read_one_of,
            "$ref": lambda _, schema: self._read_schema(document.resolve_reference(schema)),
            "not": lambda subschema, schema: self._read_negation(subschema, schema, "not"),
            "if": self._read_conditional,
            "contains": self._read_contains,
            **dict.fromkeys(_DEPENDENCY_KEYWORDS, self._read_dependencies),
        }

    def get_conjunction(self, schema: Any) -> Conjunction:
        """Return the conjunction for `schema` without reading it. A lone `$ref` is replaced by its target."""
        visited_ids = set()
        while isinstance(schema, dict) and list(self.document.get_keywords(schema)) == ["$ref"]:
            if id(schema) in visited_ids:
                break
            visited_ids.add(id(schema))
            schema = self.document.resolve_reference(schema)
        if isinstance(schema, bool):
            return () if schema else NO_VALUE
        if not self.document.get_keywords(schema):
            return ()
        return (self._nodes_by_id.setdefault(id(schema), SchemaNode(schema)),)

    def create_node(self, disjunction: Disjunction) -> SchemaNode:
        """Return a node for a `disjunction` that corresponds to no subschema of the document."""
        node = SchemaNode(None)
        self._disjunctions[node] = disjunction
        return node

    def expand_conjunction(self, conjunction: Conjunction) -> Disjunction:
        """Read the nodes of `conjunction`, and return their intersection."""
        return self._intersect_all(map(self._read_node, conjunction))

    def negate_conjunction(self, conjunction: Conjunction, keyword: str) -> Disjunction:
        """Return the complement of `conjunction`. Errors about it will name `keyword`."""
        return [replace(case, negations=((node, keyword),)) for node in conjunction for case in ANY_VALUE]

    def intersect_disjunctions(self, first: Disjunction, second: Disjunction) -> Disjunction:
        pairs = []
        for left in first:
            pairs += [(left, right) for right in second if left.json_type == right.json_type]
            self.count_steps(0, case_count=len(pairs))
        self.count_steps(
            sum(
                1 + len(left.properties) // _PROPERTIES_PER_STEP + len(left.values or ()) // _VALUES_PER_STEP
                for left, _ in pairs
            )
        )
        intersections = (intersect_constraints(left, right) for left, right in pairs)
        return list(dict.fromkeys(filter(None, intersections)))

    def count_steps(self, step_count: int, case_count: int = 0) -> None:
        """Add `step_count` to the total, and raise if the total or `case_count` exceeds its limit."""
        self._step_count += step_count
        if self._step_count > MAX_STEP_COUNT or case_count > MAX_CASE_COUNT:
            keywords = ", ".join(f"`{keyword}`" for keyword in self.branching_keywords) or "subschemas"
            raise SametokError(
                f"the schema's {keywords} combine into too many cases to enforce; simplify them"
            )

    def _intersect_all(self, disjunctions: Iterable[Disjunction]) -> Disjunction:
        result: Disjunction = ANY_VALUE
        for disjunction in disjunctions:
            result = disjunction if result is ANY_VALUE else self.intersect_disjunctions(result, disjunction)
        return result

    def _read_schema(self, schema: Any) -> Disjunction:
        return self.expand_conjunction(self.get_conjunction(schema))

    def _read_node(self, node: SchemaNode) -> Disjunction:
        if node.schema is False:
            return []
        if node not in self._disjunctions:
            self._disjunctions[node] = None
            self._disjunctions[node] = self._read_keywords(node.schema)
        disjunction = self._disjunctions[node]
        if disjunction is None:
            self.document.raise_error(node.schema, "$ref", "is a circular reference; remove the cycle")
        return disjunction

    def _read_keywords(self, schema: Schema) -> Disjunction:
        keywords = self.document.get_keywords(schema)
        for keyword in keywords.keys() & {"$dynamicRef", "$recursiveRef"}:
            self.document.raise_error(schema, keyword, "cannot be enforced; use $ref")
        # Properties are generated in the order of intersection, so `properties` keeps its position
        # relative to `allOf` and `$ref`.
        type_constraints = self._read_type_keywords(schema, keywords)
        disjunctions = [] if "properties" in keywords else [type_constraints]
        for keyword in sorted(keywords, key=_PREDICATE_KEYWORDS.__contains__):
            if keyword == "properties":
                disjunctions.append(type_constraints)
            elif keyword in self._keyword_readers:
                if keyword in _BRANCHING_KEYWORDS:
                    self.branching_keywords[keyword] = None
                disjunctions.append(self._keyword_readers[keyword](keywords[keyword], schema))
        return self._intersect_all(disjunctions)

    def _read_type_keywords(self, schema: Schema, keywords: Schema) -> Disjunction:
        """Return the constraints of `type`, and of the keywords that apply to only one type."""
        type_names = keywords.get("type", [constraint.json_type for constraint in ANY_VALUE])
        readers = {
            "number": self._read_number,
            "string": self._read_string,
            "array": self._read_array,
            "object": self._read_object,
        }
        constraints = []
        for name in [type_names] if isinstance(type_names, str) else type_names:
            if not isinstance(name, str) or name not in _CONSTRAINTS_BY_TYPE_NAME:
                valid_names = ", ".join(_CONSTRAINTS_BY_TYPE_NAME)
                self.document.raise_error(schema, "type", f"cannot be {name!r}; use one of {valid_names}")
            constraint = _CONSTRAINTS_BY_TYPE_NAME[name]
            if constraint.json_type not in readers:
                constraints.append(constraint)
                continue
            restrictions = _apply_size_keywords(readers[constraint.json_type](schema, keywords), keywords)
            if restricted := intersect_constraints(constraint, restrictions):
                constraints.append(restricted)
        return ANY_VALUE if tuple(constraints) == ANY_VALUE else constraints

    def _read_number(self, schema: Schema, keywords: Schema) -> TypeConstraint:
        multiple_of = keywords.get("multipleOf")
        if multiple_of is not None and multiple_of <= 0:
            self.document.raise_error(schema, "multipleOf", f"must be greater than 0, got {multiple_of}")
        return TypeConstraint(
            "number",
            minimum=_read_bound(keywords, "minimum", direction=1),
            maximum=_read_bound(keywords, "maximum", direction=-1),
            multiple_of=multiple_of and to_fraction(multiple_of),
        )

    def _read_string(self, schema: Schema, keywords: Schema) -> TypeConstraint:
        format_name = keywords.get("format")
        patterns, unsupported_keyword = [], ""
        if "pattern" in keywords:
            patterns.append(self._translate_pattern(keywords["pattern"], schema, "pattern"))
        if format_name in PATTERNS_BY_FORMAT:
            patterns.append(f"^({PATTERNS_BY_FORMAT[format_name]})$")
        elif format_name in UNSUPPORTED_FORMATS:
            unsupported_keyword = f"{self.document.format_keyword(schema, 'format')} ({format_name})"
        return TypeConstraint(
            "string",
            patterns=tuple(patterns),
            formats=(format_name,) if format_name in LLGUIDANCE_FORMATS else (),
            unsupported_keyword=unsupported_keyword,
        )

    def _translate_pattern(self, pattern: str, schema: Schema, keyword: str) -> str:
        """Return `pattern` in Rust syntax. It is compiled now, so that an error can name its location."""
        try:
            translated = translate_regex(pattern, JAVASCRIPT_SHORTHANDS)
            scalars.compile_scalar(TypeConstraint("string", patterns=(translated,)))
        except SametokError as error:
            self.document.raise_error(schema, keyword, f"cannot be enforced: {error}")
        return translated

    def _read_array(self, schema: Schema, keywords: Schema) -> TypeConstraint:
        unevaluated, unsupported_keyword = self._read_unevaluated(schema, keywords, "unevaluatedItems")
        prefix_items, items = keywords.get("prefixItems", []), keywords.get("items", unevaluated)
        if isinstance(items, list):  # the form of the drafts before 2020-12
            prefix_items, items = items, keywords.get("additionalItems", unevaluated)
        return TypeConstraint(
            "array",
            prefix_items=tuple(map(self.get_conjunction, prefix_items)),
            items=self.get_conjunction(items),
            unique_items=keywords.get("uniqueItems", False),
            unsupported_keyword=unsupported_keyword,
        )

    def _read_object(self, schema: Schema, keywords: Schema) -> TypeConstraint:
        unevaluated, unsupported_keyword = self._read_unevaluated(schema, keywords, "unevaluatedProperties")
        properties = {
            name: self.get_conjunction(subschema)
            for name, subschema in keywords.get("properties", {}).items()
        }
        additional = self.get_conjunction(keywords.get("additionalProperties", unevaluated))
        patterns, rules = [], []
        for pattern, subschema in keywords.get("patternProperties", {}).items():
            translated = self._translate_pattern(pattern, schema, "patternProperties")
            if scalars.is_universal_pattern(translated):
                # It applies to every property, and leaves none for `additionalProperties`.
                rules.append(AdditionalProperties(frozenset(), (), self.get_conjunction(subschema)))
                additional = ()
            else:
                patterns.append((translated, self.get_conjunction(subschema)))
        if patterns or additional:
            rules.append(AdditionalProperties(frozenset(properties), tuple(patterns), additional))
        return TypeConstraint(
            "object",
            properties=tuple(properties.items()),
            required=self._read_names(keywords.get("required", []), schema, "required"),
            additional_properties=tuple(rules),
            property_names=self.get_conjunction(keywords.get("propertyNames", True)),
            unsupported_keyword=unsupported_keyword,
        )

    def _read_names(self, names: list[Any], schema: Schema, keyword: str) -> tuple[str, ...]:
        if not all(isinstance(name, str) for name in names):
            self.document.raise_error(schema, keyword, "must be a list of property names")
        return merge_unique(tuple(names))

    def _read_unevaluated(self, schema: Schema, keywords: Schema, keyword: str) -> tuple[Any, str]:
        """Return the subschema of the `unevaluated*` `keyword`, and the keyword's label if it is unsupported.

        It is supported only without `_EVALUATING_KEYWORDS`, where it means the same as `additional*`.
        """
        subschema = keywords.get(keyword, True)
        if subschema is True or keywords.keys().isdisjoint(_EVALUATING_KEYWORDS):
            return subschema, ""
        return True, self.document.format_keyword(schema, keyword)

    def _read_enum(self, values: list[Any]) -> Disjunction:
        def build_constant(value: Any) -> Conjunction:
            return (self.create_node(self._read_enum([value])),)

        scalars_by_type: defaultdict[JsonType, list[Any]] = defaultdict(list)
        containers = []
        for value in values:
            if isinstance(value, list):
                items = tuple(map(build_constant, value))
                containers.append(
                    TypeConstraint("array", prefix_items=items, min_size=len(items), max_size=len(items))
                )
            elif isinstance(value, dict):
                containers.append(
                    TypeConstraint(
                        "object",
                        properties=tuple((name, build_constant(item)) for name, item in value.items()),
                        required=tuple(value),
                        additional_properties=(AdditionalProperties(frozenset(value), (), NO_VALUE),),
                    )
                )
            else:
                scalars_by_type[JSON_TYPES[type(value)]].append(value)
        enumerations = [
            TypeConstraint(json_type, merge_unique(tuple(group)))
            for json_type, group in scalars_by_type.items()
        ]
        return enumerations + containers

    def _read_negation(self, subschema: Any, schema: Schema, keyword: str) -> Disjunction:
        label = self.document.format_keyword(schema, keyword)
        return self.negate_conjunction(self.get_conjunction(subschema), label)

    def _read_one_of(self, subschemas: list[Any], schema: Schema) -> Disjunction:
        """Return each branch minus the others.

        Two plain enumerations do not negate each other, which would be quadratic for a long list of
        constants. A value is instead dropped if it occurs in more than one of them.
        """
        label = self.document.format_keyword(schema, "oneOf")
        branches = [self._read_schema(subschema) for subschema in subschemas]
        value_counts: Counter[tuple[JsonType, Any]] = Counter()
        # The negation of each branch, by index, under every (JSON type, is plain enumeration) that it has.
        negations: defaultdict[tuple[JsonType, bool], dict[int, tuple[SchemaNode, str]]] = defaultdict(dict)
        for index, branch in enumerate(branches):
            enumerations = filter(_is_plain_enumeration, branch)
            value_counts.update(
                {(case.json_type, value) for case in enumerations for value in case.values or ()}
            )
            negation = (self.create_node(branch), label)
            for case in branch:
                negations[case.json_type, _is_plain_enumeration(case)][index] = negation
        cases = []
        for index, branch in enumerate(branches):
            for case in branch:
                values, relevant = case.values, negations[case.json_type, False]
                if _is_plain_enumeration(case):
                    values = tuple(
                        value for value in values or () if value_counts[case.json_type, value] == 1
                    )
                else:
                    relevant = relevant | negations[case.json_type, True]
                self.count_steps(len(relevant) // _NEGATIONS_PER_STEP)
                if values != ():
                    others = (negation for other_index, negation in relevant.items() if other_index != index)
                    cases.append(replace(case, values=values, negations=(*case.negations, *others)))
        return cases

    def _read_conditional(self, condition: Any, schema: Schema) -> Disjunction:
        if "then" not in schema and "else" not in schema:
            return ANY_VALUE
        then_cases = self.intersect_disjunctions(
            self._read_schema(condition), self._read_schema(schema.get("then", True))
        )
        else_cases = self.intersect_disjunctions(
            self._read_negation(condition, schema, "if"), self._read_schema(schema.get("else", True))
        )
        return [*then_cases, *else_cases]

    def _read_contains(self, subschema: Any, schema: Schema) -> Disjunction:
        """Rewrite "some item matches `subschema`" as "not all items fail it"."""
        min_count = schema.get("minContains", 1)
        if "maxContains" in schema or min_count > 1:
            keyword = "maxContains" if "maxContains" in schema else "minContains"
            array = TypeConstraint("array", unsupported_keyword=self.document.format_keyword(schema, keyword))
        elif min_count:
            failing_item = self.create_node(self._read_negation(subschema, schema, "contains"))
            failing_array = self.create_node([TypeConstraint("array", items=(failing_item,))])
            label = self.document.format_keyword(schema, "contains")
            array = TypeConstraint("array", negations=((failing_array, label),))
        else:
            return ANY_VALUE
        return [array if case.json_type == "array" else case for case in ANY_VALUE]

    def _read_dependencies(self, dependencies: Schema, schema: Schema) -> Disjunction:
        """Require that each property is either absent, or present with its dependency satisfied."""
        non_objects = [case for case in ANY_VALUE if case.json_type != "object"]
        disjunctions = []
        for name, dependency in dependencies.items():
            names, subschema = (
                ([name, *dependency], True) if isinstance(dependency, list) else ([name], dependency)
            )
            required = TypeConstraint("object", required=self._read_names(names, schema, "dependencies"))
            present_cases = self.intersect_disjunctions([required], self._read_schema(subschema))
            disjunctions.append([*non_objects, forbid_property(name), *present_cases])
        return self._intersect_all(disjunctions)


def _apply_size_keywords(constraint: TypeConstraint, keywords: Schema) -> TypeConstraint:
    if constraint.json_type not in _SIZE_KEYWORDS:
        return constraint
    min_keyword, max_keyword = _SIZE_KEYWORDS[constraint.json_type]
    max_size = int(keywords[max_keyword]) if max_keyword in keywords else math.inf
    return replace(constraint, min_size=math.ceil(keywords.get(min_keyword, 0)), max_size=max_size)


def _read_bound(keywords: Schema, keyword: str, direction: int) -> Bound:
    """Return the tighter of `keyword` and its exclusive form. `direction` is 1 for a minimum, else -1."""
    inclusive = keywords.get(keyword, -direction * math.inf)
    exclusive = keywords.get(f"exclusive{keyword.title()}", False)
    if isinstance(exclusive, bool):  # in draft 4, a flag that modifies `keyword`
        return inclusive, direction if exclusive and keyword in keywords else 0
    bounds: list[Bound] = [(inclusive, 0), (exclusive, direction)]
    return max(bounds) if direction > 0 else min(bounds)


def _is_plain_enumeration(constraint: TypeConstraint) -> bool:
    """Return whether `constraint` lists its values and has no other restriction."""
    values = constraint.values
    return values is not None and constraint == TypeConstraint(constraint.json_type, values)
