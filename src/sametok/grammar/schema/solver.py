"""Elimination of negations and of unsatisfiable cases from disjunctions of type constraints."""

import math
from collections.abc import Iterator
from dataclasses import replace

from sametok.grammar.schema import scalars
from sametok.grammar.schema.constraints import (
    FALSE_NODE,
    NO_VALUE,
    Conjunction,
    Disjunction,
    TypeConstraint,
    forbid_property,
    merge_unique,
)
from sametok.grammar.schema.reader import SchemaReader

# Up to this `maxItems`, "some item is invalid" is expanded into one case for each index.
_MAX_EXPANDED_ITEM_COUNT = 8


class SchemaSolver:
    """Solve conjunctions on demand. A `keyword` parameter is the label for errors about a negation."""

    def __init__(self, reader: SchemaReader) -> None:
        self._reader = reader
        self._solutions: dict[Conjunction, Disjunction | None] = {}
        self._complements: dict[Conjunction, Conjunction] = {}

    def solve_conjunction(self, conjunction: Conjunction) -> Disjunction:
        """Return the values of `conjunction` as constraints that have no `negations`."""
        self.is_unsatisfiable(conjunction)  # stores the solution
        return self._solutions[conjunction] or []

    def is_unsatisfiable(self, conjunction: Conjunction) -> bool:
        """Return True only if it is certain that no value satisfies `conjunction`."""
        if conjunction not in self._solutions:
            self._solutions[conjunction] = None  # where it recurs in its own solution, assume it has values
            self._solutions[conjunction] = self._solve_disjunction(
                self._reader.expand_conjunction(conjunction)
            )
        return self._solutions[conjunction] == []

    def mark_unsatisfiable(self, conjunctions: list[Conjunction]) -> None:
        """Record that `conjunctions` have no values, and discard the solutions that may assume they do."""
        known = [conjunction for conjunction, solution in self._solutions.items() if solution == []]
        self._solutions = {conjunction: [] for conjunction in (*known, *conjunctions)}

    def get_property_schema(self, constraint: TypeConstraint, name: str) -> Conjunction:
        """Return everything that `constraint` requires of the property `name`."""
        if constraint.property_names and not self._allows_name(constraint.property_names, name):
            return NO_VALUE
        conjunctions = [constraint.properties_by_name.get(name, ())]
        for rule in constraint.additional_properties:
            matching = [schema for pattern, schema in rule.patterns if scalars.matches_pattern(pattern, name)]
            if matching:
                conjunctions += matching
            elif name not in rule.declared_names:
                conjunctions.append(rule.additional)
        return merge_unique(*conjunctions)

    def can_violate(self, conjunction: Conjunction, requirement: Conjunction, keyword: str) -> bool:
        """Return whether a value of `conjunction` may fail `requirement`."""
        if set(requirement) <= set(conjunction):
            return False
        return not self.is_unsatisfiable(
            merge_unique(conjunction, self._get_complement(requirement, keyword))
        )

    def _allows_name(self, property_names: Conjunction, name: str) -> bool:
        allowed_names = self._reader.expand_conjunction(property_names)
        cases = self._reader.intersect_disjunctions(allowed_names, [TypeConstraint("string", (name,))])
        return any(not case.unsupported_keyword for case in self._solve_disjunction(cases))

    def _get_complement(self, conjunction: Conjunction, keyword: str) -> Conjunction:
        if not conjunction:
            return NO_VALUE
        if FALSE_NODE in conjunction:
            return ()
        if conjunction not in self._complements:
            node = self._reader.create_node(self._reader.negate_conjunction(conjunction, keyword))
            self._complements[conjunction] = (node,)
        return self._complements[conjunction]

    def _solve_disjunction(self, disjunction: Disjunction) -> list[TypeConstraint]:
        pending = list(filter(None, map(self._simplify_constraint, reversed(disjunction))))
        solved: dict[TypeConstraint, None] = {}
        while pending:
            self._reader.count_steps(0, case_count=len(pending) + len(solved))
            constraint = pending.pop()
            remainders = self._eliminate_negation(constraint)
            if remainders is None:
                solved[replace(constraint, negations=()) if constraint.negations else constraint] = None
            else:
                pending += reversed(remainders)
        return list(solved)

    def _eliminate_negation(self, constraint: TypeConstraint) -> list[TypeConstraint] | None:
        """Subtract the first negation that may overlap `constraint`. Return None if there is none."""
        for index, (node, keyword) in enumerate(constraint.negations):
            negated_cases = self._reader.expand_conjunction((node,))
            overlapping = [case for case in negated_cases if self._may_overlap(constraint, case)]
            if overlapping:
                remainders = [replace(constraint, negations=constraint.negations[index + 1 :])]
                for excluded in overlapping:
                    differences = (
                        difference
                        for remainder in remainders
                        for difference in self._subtract_constraint(remainder, excluded, keyword)
                    )
                    remainders = list(dict.fromkeys(differences))
                return remainders
        return None

    def _may_overlap(self, constraint: TypeConstraint, excluded: TypeConstraint) -> bool:
        """Return False if the types or a discriminator differ, which keeps a large tagged union fast."""
        if constraint.json_type != excluded.json_type:
            return False
        for name in excluded.required:
            tag, excluded_tag = constraint.properties_by_name.get(name), excluded.properties_by_name.get(name)
            if tag and excluded_tag and len(tag) == len(excluded_tag) == 1:
                match self._reader.expand_conjunction(tag), self._reader.expand_conjunction(excluded_tag):
                    case [TypeConstraint(values=tuple(values))], [TypeConstraint(values=tuple(other_values))]:
                        if set(values).isdisjoint(other_values):
                            return False
        return True

    def _simplify_constraint(self, constraint: TypeConstraint) -> TypeConstraint | None:
        """Return None if `constraint` is certainly unsatisfiable. Apply patterns to enumerated values."""
        if constraint.json_type == "object":
            schemas = (self.get_property_schema(constraint, name) for name in constraint.required)
            return None if any(map(self.is_unsatisfiable, schemas)) else constraint
        if constraint.json_type == "array":
            required_indices = range(min(constraint.min_size, len(constraint.prefix_items) + 1))
            schemas = (constraint.get_item_schema(index) for index in required_indices)
            return None if any(map(self.is_unsatisfiable, schemas)) else constraint
        if constraint.values is None:
            is_empty = _may_be_empty_scalar(constraint) and not scalars.compile_scalar(constraint)
            return None if is_empty else constraint
        if constraint.patterns or constraint.formats:
            values = _filter_strings(constraint, constraint.values)
            return replace(constraint, values=values, patterns=(), formats=()) if values else None
        return constraint

    def _narrow_constraint(self, constraint: TypeConstraint, other: TypeConstraint) -> list[TypeConstraint]:
        """Return the simplified intersection, as a list of at most one constraint."""
        intersections = self._reader.intersect_disjunctions([constraint], [other])
        return list(filter(None, map(self._simplify_constraint, intersections)))

    def _subtract_constraint(
        self, constraint: TypeConstraint, excluded: TypeConstraint, keyword: str
    ) -> list[TypeConstraint]:
        """Return the values of `constraint` that violate some restriction of `excluded`."""
        common = self._narrow_constraint(constraint, replace(excluded, negations=()))
        if not common:
            return [constraint]
        remainders = []
        if constraint.values is None:
            for violation in self._generate_violations(constraint, excluded, keyword):
                remainders += self._narrow_constraint(constraint, violation)
        else:
            common_values = set(common[0].values or ())
            if values := tuple(value for value in constraint.values if value not in common_values):
                remainders.append(replace(constraint, values=values))
        # Double negation: the values that `excluded` itself excludes remain.
        for node, _ in excluded.negations:
            for case in self._reader.expand_conjunction((node,)):
                remainders += self._narrow_constraint(common[0], case)
        # The intersection inherits the unsupported keyword, and may contain values that should remain.
        return [*remainders, *common] if excluded.unsupported_keyword else remainders

    def _generate_violations(
        self, constraint: TypeConstraint, excluded: TypeConstraint, keyword: str
    ) -> Iterator[TypeConstraint]:
        """Yield one constraint for each way in which a value of `constraint` can fail `excluded`."""
        json_type = constraint.json_type
        if excluded.min_size:
            yield TypeConstraint(json_type, max_size=excluded.min_size - 1)
        if excluded.max_size < math.inf:
            yield TypeConstraint(json_type, min_size=int(excluded.max_size) + 1)
        if json_type == "number":
            yield from _generate_number_violations(constraint, excluded, keyword)
        elif json_type == "string":
            yield from _generate_string_violations(constraint, excluded, keyword)
        elif json_type == "array":
            yield from self._generate_array_violations(constraint, excluded, keyword)
        else:
            yield from self._generate_object_violations(constraint, excluded, keyword)

    def _generate_array_violations(
        self, constraint: TypeConstraint, excluded: TypeConstraint, keyword: str
    ) -> Iterator[TypeConstraint]:
        expanded_count = max(len(constraint.prefix_items), len(excluded.prefix_items))
        if constraint.max_size <= _MAX_EXPANDED_ITEM_COUNT:
            expanded_count = max(int(constraint.max_size), expanded_count)
        for index in range(expanded_count):
            invalid_item = self._get_complement(excluded.get_item_schema(index), keyword)
            yield TypeConstraint("array", min_size=index + 1, prefix_items=((),) * index + (invalid_item,))
        # Beyond those indices, the result is expressible only if no item fails, or every item does.
        if self.can_violate(constraint.items, excluded.items, keyword):
            always_fails = self.is_unsatisfiable(merge_unique(constraint.items, excluded.items))
            yield TypeConstraint(
                "array", min_size=expanded_count + 1, unsupported_keyword="" if always_fails else keyword
            )
        if excluded.unique_items and not constraint.unique_items:
            yield TypeConstraint("array", min_size=2, unsupported_keyword=keyword)

    def _generate_object_violations(
        self, constraint: TypeConstraint, excluded: TypeConstraint, keyword: str
    ) -> Iterator[TypeConstraint]:
        yield from map(forbid_property, excluded.required)
        for name in merge_unique(excluded.declared_names, constraint.declared_names):
            requirement = self.get_property_schema(excluded, name)
            if self.can_violate(self.get_property_schema(constraint, name), requirement, keyword):
                invalid_value = self._get_complement(requirement, keyword)
                yield TypeConstraint("object", properties=((name, invalid_value),), required=(name,))
        # "Some undeclared property is invalid" cannot be expressed.
        patterns = merge_unique(constraint.name_patterns, excluded.name_patterns)
        if scalars.has_overlap(patterns) or any(
            self.can_violate(
                constraint.get_undeclared_schema(pattern),
                NO_VALUE if excluded.property_names else excluded.get_undeclared_schema(pattern),
                keyword,
            )
            for pattern in (None, *patterns)
        ):
            yield TypeConstraint("object", unsupported_keyword=keyword)


def _may_be_empty_scalar(constraint: TypeConstraint) -> bool:
    """Return whether only llguidance can tell if the string or number `constraint` has a value."""
    if constraint.patterns or constraint.formats or constraint.excluded_values or constraint.multiple_of:
        return True
    is_bounded = math.isfinite(constraint.minimum[0]) and math.isfinite(constraint.maximum[0])
    return constraint.is_integer and is_bounded


def _filter_strings(constraint: TypeConstraint, values: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `values` that satisfy the restrictions of `constraint` other than its enumeration."""
    restrictions = replace(constraint, values=None)
    return tuple(value for value in values if scalars.accepts_string(restrictions, value))


def _generate_number_violations(
    constraint: TypeConstraint, excluded: TypeConstraint, keyword: str
) -> Iterator[TypeConstraint]:
    if excluded.values is None:
        intervals = [(excluded.minimum, excluded.maximum)]
    else:
        intervals = [((value, 0), (value, 0)) for value in sorted(excluded.values)]
    # Yield the gaps around the intervals. A gap's bound is exclusive where the interval's is inclusive.
    gap_minimums = [(-math.inf, 0), *((bound, offset + 1) for _, (bound, offset) in intervals)]
    gap_maximums = [*((bound, offset - 1) for (bound, offset), _ in intervals), (math.inf, 0)]
    for minimum, maximum in zip(gap_minimums, gap_maximums, strict=True):
        yield TypeConstraint("number", minimum=minimum, maximum=maximum)
    # "Not an integer" and "not a multiple" cannot be expressed.
    step = constraint.multiple_of or (1 if constraint.is_integer else None)
    can_fail_integer = excluded.is_integer and not constraint.is_integer and (step is None or step % 1)
    can_fail_multiple = excluded.multiple_of and (step is None or step % excluded.multiple_of)
    if can_fail_integer or can_fail_multiple:
        yield TypeConstraint(
            "number", minimum=excluded.minimum, maximum=excluded.maximum, unsupported_keyword=keyword
        )


def _generate_string_violations(
    constraint: TypeConstraint, excluded: TypeConstraint, keyword: str
) -> Iterator[TypeConstraint]:
    if excluded.values is not None:
        yield TypeConstraint("string", excluded_values=_filter_strings(excluded, excluded.values))
        return
    if excluded.excluded_values:
        yield TypeConstraint("string", excluded.excluded_values)
    # "Does not match a pattern or format" cannot be expressed.
    if set(excluded.patterns) - set(constraint.patterns) or set(excluded.formats) - set(constraint.formats):
        yield TypeConstraint("string", unsupported_keyword=keyword)
