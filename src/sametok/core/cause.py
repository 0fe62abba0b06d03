"""The cause of a finding: a field of a file, and what is wrong with it."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self

from sametok.core.spec import Component, FieldLocation, Spec


class CauseKind(StrEnum):
    """How a field causes a finding."""

    MISSING_FIELD = auto()
    WRONG_VALUE = auto()
    BYTE_ORDER_MARK = auto()  # the file starts with one, and the runtime cannot parse it
    IGNORED_BY_RUNTIME = auto()  # the field is correct, and the runtime does not apply it
    CLASS_OVERRIDE = auto()  # the field selects a tokenizer class that replaces parts of the files
    UNKNOWN_CLASS = auto()  # the field names a tokenizer class that the runtime does not have
    RUNTIME_LIMITATION = auto()  # no value of any field gives the expected result


@dataclass(frozen=True)
class Cause:
    """The field that causes a finding.

    Attributes:
        file: The display name of the file, or the runtime if no file is responsible.
        field: The key in that file.
        note: Display only. Completes a sentence that starts with `field`.
        kind: How the field causes the finding.
        component: The component that the field defines, if it defines one.
    """

    file: str
    field: str
    note: str = ""
    kind: CauseKind = CauseKind.WRONG_VALUE
    component: Component | None = None

    @classmethod
    def from_location(
        cls,
        location: FieldLocation,
        component: Component | None = None,
        *,
        note: str | None = None,
        kind: CauseKind | None = None,
    ) -> Self:
        """Return the cause at `location`. `note` and `kind` default to what `location` records."""
        default_kind = CauseKind.MISSING_FIELD if location.is_missing else CauseKind.WRONG_VALUE
        note = location.note if note is None else note
        return cls(location.file, location.field, note, kind or default_kind, component)

    @classmethod
    def from_spec(
        cls, spec: Spec, component: Component, note: str | None = None, kind: CauseKind | None = None
    ) -> Self:
        """Return the cause at the field from which `spec` read `component`."""
        return cls.from_location(spec.get_location(component), component, note=note, kind=kind)

    @property
    def file_name(self) -> str:
        """The last path component of `file`."""
        return self.file.rpartition("/")[2]
