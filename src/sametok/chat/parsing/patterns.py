"""Regexes for the patterns of a format."""

import re

from sametok.chat.parsing.format import Slot
from sametok.chat.parsing.lexemes import build_delimiter_regex
from sametok.chat.parsing.marked_text import MARKER_RANGE, SLOT_MARKERS

_NAME_REGEX = rf"""[^\s<>"'(){{}}\[\],{MARKER_RANGE}]{{1,256}}"""
SLOT_REGEXES = {
    Slot.NAME: _NAME_REGEX,
    Slot.ID: _NAME_REGEX,
    Slot.INDEX: r"\d+",
    Slot.KEY: rf"""[^\s<>"{{}}(),{MARKER_RANGE}][^\n<>"{{}}=,{MARKER_RANGE}]{{0,255}}?""",
}
_SLOTS_BY_MARKER = {SLOT_MARKERS[slot]: slot for slot in SLOT_REGEXES}
SLOT_PATTERN = re.compile(f"([{''.join(SLOT_MARKERS.values())}])")


def build_pattern_regex(pattern: str, has_groups: bool = True) -> str:
    """Return a regex for the stripped marked text `pattern`, which has no ARGUMENTS or VALUE slot.

    If `has_groups` is true, the first occurrence of each slot is a group with the name of the slot.
    """
    regexes, seen_slots = [], set()
    for part in SLOT_PATTERN.split(pattern):
        if (slot := _SLOTS_BY_MARKER.get(part)) is None:
            regexes.append(build_delimiter_regex(part))
        elif not has_groups:
            regexes.append(f"(?:{SLOT_REGEXES[slot]})")
        else:
            is_repeated = slot in seen_slots
            regexes.append(f"(?P={slot.name})" if is_repeated else f"(?P<{slot.name}>{SLOT_REGEXES[slot]})")
            seen_slots.add(slot)
    return r"\s*+".join(filter(None, regexes))


def require_match(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    """Return the match of `pattern` at `position`, or raise ValueError."""
    if match := pattern.match(text, position):
        return match
    raise ValueError(f"unexpected text at offset {position}")
