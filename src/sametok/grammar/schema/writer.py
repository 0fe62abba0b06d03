"""Serialization of solved constraints as a schema that has only the keywords that llguidance enforces."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations, product
from typing import Any

from sametok.core.errors import SametokError
from sametok.grammar.schema import scalars
from sametok.grammar.schema.constraints import (
    ANY_VALUE,
    NO_VALUE,
    AdditionalProperties,
    Conjunction,
    TypeConstraint,
    forbid_property,
    merge_unique,
)
from sametok.grammar.schema.document import Schema, SchemaDocument
from sametok.grammar.schema.reader import SchemaReader
from sametok.grammar.schema.solver import SchemaSolver

# llguidance's grammar grows with these counts. A larger `maxItems` or `maxProperties` is lowered to this.
MAX_ITEM_COUNT = 10_000
# Under `uniqueItems`, the number of enumerated arrays of one length.
MAX_PERMUTATION_COUNT = 2_000


class SchemaWriter:
    """Write a schema equivalent to `document`, or raise an error that names an unsupported keyword."""

    def __init__(self, document: SchemaDocument) -> None:
        self._reader = SchemaReader(document)
        self._solver = SchemaSolver(self._reader)
        self._definition_names: dict[Conjunction, str] = {}
        self._definitions: dict[str, Any] = {}

    def write_root(self) -> Schema:
        root = self._reader.get_conjunction(self._reader.document.root)
        reason = "its keywords contradict each other"
        while (schema := self._write_conjunction(root)) is not False:
            infinite = self._find_infinite_definitions()
            if not infinite:
                return {"allOf": [schema], "$defs": self._definitions}
            reason = "a `$ref` requires infinite nesting; make the recursive part optional"
            self._solver.mark_unsatisfiable(infinite)
            self._definition_names, self._definitions = {}, {}
        raise SametokError(f"the schema matches nothing: {reason}")

    def _find_infinite_definitions(self) -> list[Conjunction]:
        """Return the definitions that have no finite value. A model could start one, but never finish."""
        unproven = {name: schema for name, schema in self._definitions.items() if schema}
        previous_count = math.inf
        while len(unproven) < previous_count:
            previous_count = len(unproven)
            for name in list(unproven):
                if _has_finite_value(unproven[name], unproven):
                    del unproven[name]
        return [conjunction for conjunction, name in self._definition_names.items() if name in unproven]

    def _write_conjunction(self, conjunction: Conjunction) -> Any:
        """Return a boolean schema, an inline scalar schema, or a `$ref` to a definition."""
        cases = self._solver.solve_conjunction(conjunction)
        if not cases or tuple(cases) == ANY_VALUE:
            return bool(cases)
        if len(cases) == 1 and cases[0].json_type not in ("array", "object") and not cases[0].values:
            return self._write_alternatives(cases[0])[0]
        if conjunction not in self._definition_names:
            # The name is assigned first, so that the definition can refer to itself.
            name = self._definition_names[conjunction] = str(len(self._definition_names))
            alternatives = [schema for case in cases for schema in self._write_alternatives(case)]
            if len(alternatives) > 1:
                self._definitions[name] = {"anyOf": alternatives}
            else:
                self._definitions[name] = alternatives[0] if alternatives else False
        name = self._definition_names[conjunction]
        return False if self._definitions.get(name) is False else {"$ref": f"#/$defs/{name}"}

    def _write_alternatives(self, constraint: TypeConstraint) -> list[Schema]:
        if constraint.unsupported_keyword:
            raise _build_unsupported_error(constraint.unsupported_keyword)
        if constraint.json_type == "array":
            if constraint.unique_items and constraint.max_size > 1:
                return self._write_unique_arrays(constraint)
            return [self._write_array(constraint)]
        if constraint.json_type == "object":
            cases = self._split_by_property_count(self._eliminate_property_names(constraint))
            return [self._write_object(case) for case in cases]
        return [scalars.build_scalar_schema(constraint)]

    def _write_array(self, constraint: TypeConstraint) -> Schema:
        if constraint.min_size > MAX_ITEM_COUNT:
            raise _build_unsupported_error(f"`minItems` above {MAX_ITEM_COUNT:,}")
        prefix_items = [
            self._write_conjunction(item)
            for index, item in enumerate(constraint.prefix_items)
            if index < constraint.max_size
        ]
        allows_more_items = constraint.max_size > len(prefix_items)
        schema = {
            "type": "array",
            "prefixItems": prefix_items,
            "items": self._write_conjunction(constraint.items) if allows_more_items else False,
            "minItems": constraint.min_size,
        }
        if constraint.max_size < math.inf:
            schema["maxItems"] = min(constraint.max_size, MAX_ITEM_COUNT)
        return schema

    def _write_unique_arrays(self, constraint: TypeConstraint) -> list[Schema]:
        """Return every allowed array as a constant. A grammar has no other way to enforce `uniqueItems`."""
        cases = self._solver.solve_conjunction(constraint.items)
        if constraint.prefix_items or any(case.values is None or case.unsupported_keyword for case in cases):
            raise _build_unsupported_error("`uniqueItems`, unless the items are a short `enum`,")
        # The type is part of the key, because 1 == True in Python.
        typed_values = dict.fromkeys((case.json_type, value) for case in cases for value in case.values or ())
        values = [value for _, value in typed_values]
        lengths = range(constraint.min_size, int(min(constraint.max_size, len(values))) + 1)
        if any(math.perm(len(values), length) > MAX_PERMUTATION_COUNT for length in lengths):
            raise _build_unsupported_error(f"`uniqueItems` over {len(values)} values")
        return [{"const": list(array)} for length in lengths for array in permutations(values, length)]

    def _eliminate_property_names(self, constraint: TypeConstraint) -> TypeConstraint:
        """Return `constraint` with `propertyNames` rewritten as `properties` and `patternProperties`."""
        cases = self._solver.solve_conjunction(constraint.property_names)
        name_cases = [case for case in cases if case.json_type == "string"]
        if TypeConstraint("string") in name_cases:
            return constraint
        names = merge_unique(constraint.declared_names, *(case.values for case in name_cases if case.values))
        properties = tuple((name, self._solver.get_property_schema(constraint, name)) for name in names)
        patterns = tuple((_convert_to_pattern(case), ()) for case in name_cases if case.values is None)
        if any(case.unsupported_keyword for case in name_cases) or (patterns and constraint.name_patterns):
            raise _build_unsupported_error("`propertyNames`")
        rules = (
            *constraint.additional_properties,
            AdditionalProperties(frozenset(names), patterns, NO_VALUE),
        )
        return replace(constraint, properties=properties, additional_properties=rules, property_names=())

    def _split_by_property_count(self, constraint: TypeConstraint) -> Iterator[TypeConstraint]:
        """Yield cases in which `minProperties` and `maxProperties` restrict only undeclared properties.

        Each split makes one optional property required in one case, and forbidden in the other.
        """
        solver = self._solver
        optional_names = [
            name
            for name in constraint.declared_names
            if name not in constraint.required
            and not solver.is_unsatisfiable(solver.get_property_schema(constraint, name))
        ]
        is_closed = all(
            solver.is_unsatisfiable(constraint.get_undeclared_schema(pattern))
            for pattern in (None, *constraint.name_patterns)
        )
        pending = [(constraint, 0)]
        while pending:
            case, split_count = pending.pop()
            min_possible = len(case.required)
            max_possible = min_possible + len(optional_names) - split_count if is_closed else math.inf
            if max_possible < case.min_size:
                continue
            if case.min_size <= min_possible and max_possible <= case.max_size:
                yield replace(case, min_size=0, max_size=math.inf)
            elif split_count == len(optional_names):
                if case.min_size > min_possible + 1:  # a model could generate the same name twice
                    raise _build_unsupported_error(
                        "`minProperties` that requires several undeclared properties"
                    )
                yield case
            else:
                self._reader.branching_keywords |= dict.fromkeys(("minProperties", "maxProperties"))
                name = optional_names[split_count]
                for branch in (TypeConstraint("object", required=(name,)), forbid_property(name)):
                    subcases = self._reader.intersect_disjunctions([case], [branch])
                    pending += ((subcase, split_count + 1) for subcase in subcases)

    def _write_object(self, constraint: TypeConstraint) -> Schema:
        self._reader.count_steps(1 + len(constraint.declared_names) // 2)
        schema = {
            "type": "object",
            "properties": {
                name: self._write_conjunction(self._solver.get_property_schema(constraint, name))
                for name in constraint.declared_names
            },
            "required": list(constraint.required),
            "patternProperties": {
                pattern: self._write_undeclared_schema(constraint, pattern)
                for pattern in self._select_name_patterns(constraint)
            },
            "additionalProperties": self._write_undeclared_schema(constraint, None),
            "minProperties": constraint.min_size,
        }
        if constraint.max_size < math.inf:
            schema["maxProperties"] = min(constraint.max_size, MAX_ITEM_COUNT)
        return schema

    def _write_undeclared_schema(self, constraint: TypeConstraint, pattern: str | None) -> Any:
        return self._write_conjunction(constraint.get_undeclared_schema(pattern))

    def _select_name_patterns(self, constraint: TypeConstraint) -> list[str]:
        """Return the patterns whose schema differs from that of `additionalProperties`.

        llguidance requires disjoint patterns, and applies them to declared properties too.
        """
        if scalars.has_overlap(constraint.name_patterns):
            raise _build_unsupported_error("`patternProperties` that can match the same name")
        patterns = [
            pattern
            for pattern in constraint.name_patterns
            if self._write_undeclared_schema(constraint, pattern)
            != self._write_undeclared_schema(constraint, None)
        ]
        for pattern, name in product(patterns, constraint.declared_names):
            property_schema = self._solver.get_property_schema(constraint, name)
            if scalars.matches_pattern(pattern, name) and self._solver.can_violate(
                property_schema, constraint.get_undeclared_schema(pattern), "`patternProperties`"
            ):
                raise _build_unsupported_error(
                    f"`patternProperties` or `propertyNames` together with the property {name!r}"
                )
        return patterns


def _has_finite_value(schema: Any, unproven: dict[str, Any]) -> bool:
    """Return whether the written `schema` has a value that needs none of the `unproven` definitions."""

    def is_finite(subschema: Any) -> bool:
        return _has_finite_value(subschema, unproven)

    match schema:
        case {"$ref": reference}:
            return reference.rpartition("/")[2] not in unproven
        case {"anyOf": alternatives}:
            return any(map(is_finite, alternatives))
        case {"type": "array", "prefixItems": prefix_items, "items": items, "minItems": min_count}:
            return all(map(is_finite, [*prefix_items, items][:min_count]))
        case {"type": "object", "properties": properties, "required": required, "minProperties": min_count}:
            candidates = [*properties.values(), *schema["patternProperties"].values()]
            if min_count and not any(map(is_finite, [*candidates, schema["additionalProperties"]])):
                return False
            return all(is_finite(properties[name]) for name in required)
    return schema is not False


def _convert_to_pattern(constraint: TypeConstraint) -> str:
    """Return the pattern for a string `constraint` that has only length limits, or only one pattern."""
    if replace(constraint, min_size=0, max_size=math.inf) == TypeConstraint("string"):
        max_length = "" if constraint.max_size == math.inf else constraint.max_size
        return f"^(?s:.{{{constraint.min_size},{max_length}}})$"
    if constraint != TypeConstraint("string", patterns=constraint.patterns[:1]):
        raise _build_unsupported_error("`propertyNames`")
    return constraint.patterns[0]


def _build_unsupported_error(keyword: str) -> SametokError:
    return SametokError(f"{keyword} cannot be enforced during generation; remove it and validate the output")
