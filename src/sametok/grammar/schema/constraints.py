"""The normal form of a schema: a disjunction of constraints, each on the values of one JSON type."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

type JsonType = Literal["null", "boolean", "number", "string", "array", "object"]

# A number and an infinitesimal offset: 0 in an inclusive bound, 1 in an exclusive minimum, and -1 in an
# exclusive maximum. Bounds then compare correctly as tuples.
type Bound = tuple[float, int]


@dataclass(frozen=True, eq=False)
class SchemaNode:
    """A subschema that is read only on demand, so that schemas can be recursive."""

    schema: Any


type Conjunction = tuple[SchemaNode, ...]  # the values that satisfy every node; () allows any value

FALSE_NODE = SchemaNode(False)
NO_VALUE: Conjunction = (FALSE_NODE,)


@dataclass(frozen=True)
class AdditionalProperties:
    """The `patternProperties` and `additionalProperties` of one schema."""

    declared_names: frozenset[str]  # `additional` does not apply to these
    patterns: tuple[tuple[str, Conjunction], ...]
    additional: Conjunction


@dataclass(frozen=True)
class TypeConstraint:
    """A set of values of one JSON type. The default of each field restricts nothing."""

    json_type: JsonType
    values: tuple[Any, ...] | None = None  # every allowed value, if they are enumerated; scalars only
    # Numbers.
    minimum: Bound = (-math.inf, 0)
    maximum: Bound = (math.inf, 0)
    is_integer: bool = False
    multiple_of: Fraction | None = None
    # The number of characters, items or properties.
    min_size: int = 0
    max_size: float = math.inf
    # Strings.
    patterns: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()
    excluded_values: tuple[str, ...] = ()
    # Arrays.
    prefix_items: tuple[Conjunction, ...] = ()
    items: Conjunction = ()
    unique_items: bool = False
    # Objects.
    properties: tuple[tuple[str, Conjunction], ...] = ()
    required: tuple[str, ...] = ()
    additional_properties: tuple[AdditionalProperties, ...] = ()
    property_names: Conjunction = ()
    # Schemas whose values the solver has yet to subtract, each with its keyword for error messages.
    negations: tuple[tuple[SchemaNode, str], ...] = ()
    # A keyword that restricts the values in a way that the other fields cannot express. It is an error
    # only if the constraint is still there after solving.
    unsupported_keyword: str = ""

    @cached_property
    def properties_by_name(self) -> dict[str, Conjunction]:
        return dict(self.properties)

    @property
    def declared_names(self) -> tuple[str, ...]:
        """The names in `properties` and `required`, in the order in which they are generated."""
        return merge_unique(tuple(self.properties_by_name), self.required)

    @property
    def name_patterns(self) -> tuple[str, ...]:
        """The patterns of every `patternProperties`."""
        return merge_unique(*(tuple(dict(rule.patterns)) for rule in self.additional_properties))

    def get_item_schema(self, index: int) -> Conjunction:
        return self.prefix_items[index] if index < len(self.prefix_items) else self.items

    def get_undeclared_schema(self, pattern: str | None) -> Conjunction:
        """Return the schema of an undeclared property that matches `pattern`, or no pattern if it is None."""
        schemas = (
            rule.additional if pattern is None else dict(rule.patterns).get(pattern, rule.additional)
            for rule in self.additional_properties
        )
        return merge_unique(*schemas)


type Disjunction = Sequence[TypeConstraint]  # the values that satisfy any of the constraints

ANY_VALUE = (
    TypeConstraint("null", (None,)),
    TypeConstraint("boolean", (True, False)),
    TypeConstraint("number"),
    TypeConstraint("string"),
    TypeConstraint("array"),
    TypeConstraint("object"),
)


def merge_unique[Item](*groups: tuple[Item, ...]) -> tuple[Item, ...]:
    """Return the items of all `groups` in order, without duplicates."""
    return tuple(dict.fromkeys(item for group in groups for item in group))


def to_fraction(number: float) -> Fraction:
    """Return the decimal value of `number` as it was written: 0.1 is exactly 1/10."""
    return Fraction(str(number))


def forbid_property(name: str) -> TypeConstraint:
    """Return the constraint for objects that do not have the property `name`."""
    return TypeConstraint("object", properties=((name, NO_VALUE),))


def intersect_constraints(first: TypeConstraint, second: TypeConstraint) -> TypeConstraint | None:
    """Return the constraint for the values that satisfy both, or None if there are evidently none."""
    if first.json_type != second.json_type:
        return None
    result = TypeConstraint(
        first.json_type,
        minimum=max(first.minimum, second.minimum),
        maximum=min(first.maximum, second.maximum),
        is_integer=first.is_integer or second.is_integer,
        multiple_of=_compute_common_multiple(first.multiple_of, second.multiple_of),
        min_size=max(first.min_size, second.min_size),
        max_size=min(first.max_size, second.max_size),
        negations=merge_unique(first.negations, second.negations),
        unsupported_keyword=first.unsupported_keyword or second.unsupported_keyword,
        **_intersect_type_fields(first, second),
    )
    if result.minimum > result.maximum or max(result.min_size, len(result.required)) > result.max_size:
        return None
    if any(FALSE_NODE in result.properties_by_name.get(name, ()) for name in result.required):
        return None
    enumerations = [values for values in (first.values, second.values) if values is not None]
    return _restrict_to_values(result, enumerations[0], enumerations[-1]) if enumerations else result


def _intersect_type_fields(first: TypeConstraint, second: TypeConstraint) -> dict[str, Any]:
    """Return the intersection of the fields that are specific to strings, arrays or objects."""
    match first.json_type:
        case "string":
            return {
                "patterns": merge_unique(first.patterns, second.patterns),
                "formats": merge_unique(first.formats, second.formats),
                "excluded_values": merge_unique(first.excluded_values, second.excluded_values),
            }
        case "array":
            indices = range(max(len(first.prefix_items), len(second.prefix_items)))
            return {
                "prefix_items": tuple(
                    merge_unique(first.get_item_schema(index), second.get_item_schema(index))
                    for index in indices
                ),
                "items": merge_unique(first.items, second.items),
                "unique_items": first.unique_items or second.unique_items,
            }
        case "object":
            properties = first.properties_by_name | {
                name: merge_unique(first.properties_by_name.get(name, ()), conjunction)
                for name, conjunction in second.properties
            }
            return {
                "properties": tuple(properties.items()),
                "required": merge_unique(first.required, second.required),
                "additional_properties": merge_unique(
                    first.additional_properties, second.additional_properties
                ),
                "property_names": merge_unique(first.property_names, second.property_names),
            }
    return {}


def _restrict_to_values(
    constraint: TypeConstraint, values: tuple[Any, ...], other_values: tuple[Any, ...]
) -> TypeConstraint | None:
    """Return an enumeration of the `values` that are in `other_values` and satisfy `constraint`.

    Patterns and formats are carried over, because only llguidance can evaluate them.
    """
    allowed = set(other_values).difference(constraint.excluded_values)
    valid_values = tuple(
        value for value in values if value in allowed and satisfies_bounds(constraint, value)
    )
    if not valid_values:
        return None
    return TypeConstraint(
        constraint.json_type,
        valid_values,
        patterns=constraint.patterns,
        formats=constraint.formats,
        negations=constraint.negations,
        unsupported_keyword=constraint.unsupported_keyword,
    )


def satisfies_bounds(constraint: TypeConstraint, value: Any) -> bool:
    """Return whether the scalar `value` satisfies the length or the numeric restrictions of `constraint`."""
    if constraint.json_type == "string":
        return constraint.min_size <= len(value) <= constraint.max_size
    if constraint.json_type != "number":
        return True
    if constraint.is_integer and value % 1:
        return False
    if constraint.multiple_of and to_fraction(value) % constraint.multiple_of:
        return False
    return constraint.minimum <= (value, 0) <= constraint.maximum


def _compute_common_multiple(first: Fraction | None, second: Fraction | None) -> Fraction | None:
    if not (first and second):
        return first or second
    numerator = math.lcm(first.numerator, second.numerator)
    return Fraction(numerator, math.gcd(first.denominator, second.denominator))
