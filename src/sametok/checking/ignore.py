"""Filters for findings that the user has accepted."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from sametok.checking.findings import Finding
from sametok.checking.rules import RULES
from sametok.core.errors import SametokError
from sametok.formats import files

type IgnoreEntry = str | Mapping[str, str]


class IgnoreFilter(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Matches the findings of `rule` that also match every other attribute that is set."""

    rule: str
    subject: str | None = None  # a substring of `Finding.subject`
    field: str | None = None
    input: str | None = None

    def matches_finding(self, finding: Finding) -> bool:
        return (
            self.rule == finding.rule
            and self.field in (None, finding.cause and finding.cause.field)
            and self.input in (None, finding.input)
            and (self.subject or "") in finding.subject
        )


def parse_ignores(entries: Iterable[IgnoreEntry], parameter: str = "ignore") -> list[IgnoreFilter]:
    """Return a filter for each of `entries`: a rule code, or a mapping of `IgnoreFilter`'s attributes.

    `parameter` is the name of `entries` in an error message.
    """
    tables = ({"rule": entry} if isinstance(entry, str) else entry for entry in entries)
    try:
        filters = [msgspec.convert(table, IgnoreFilter) for table in tables]
    except msgspec.ValidationError as error:
        keys = "rule, and optionally subject, field and input"
        raise SametokError(
            f"an {parameter} entry must be a rule code, or a table of {keys}: {error}"
        ) from None
    for ignore_filter in filters:
        if ignore_filter.rule not in RULES:
            action = "ignore" if parameter == "ignore" else f"select with {parameter}"
            raise SametokError(
                f"there is no rule {ignore_filter.rule!r} to {action}; `sametok rule` lists them"
            )
    return filters


def read_configured_ignores(start_directory: Path) -> list[IgnoreEntry]:
    """Return `ignore` from [tool.sametok] of the nearest pyproject.toml at or above `start_directory`."""
    candidates = (directory / "pyproject.toml" for directory in (start_directory, *start_directory.parents))
    path = next(filter(Path.is_file, candidates), None)
    if path is None:
        return []
    try:
        table = tomllib.loads(files.read_text(path, str(path))).get("tool", {}).get("sametok", {})
    except tomllib.TOMLDecodeError as error:
        raise SametokError(f"{path}: is not valid TOML: {error}") from None
    if (
        not isinstance(table, dict)
        or table.keys() - {"ignore"}
        or not isinstance(table.get("ignore", []), list)
    ):
        raise SametokError(f"{path}: [tool.sametok] takes one key, `ignore`, which must be a list")
    return list(table.get("ignore", []))
