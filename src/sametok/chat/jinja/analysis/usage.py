"""What chat templates do with their input: the keys that they read, and the values that they test."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import NamedTuple


class Slot(NamedTuple):
    """A position in a template's input, identified by the last two steps of its path.

    `messages[0].role` is `Slot("messages[]", "role")`, and a variable has an empty `parent`. Two steps tell
    the `type` of a tool from that of a content part, and keep the slots of a recursive schema finite.
    """

    parent: str
    name: str

    def get_child(self, key: str) -> "Slot":
        """Return the slot of the value under `key`."""
        return Slot(self.name, key)

    def get_item(self) -> "Slot":
        """Return the slot of the items of a list, or of the values of a mapping with arbitrary keys."""
        return self if self.name.endswith("[][]") else Slot("", f"{self.name}[]")


ROOT_SLOT = Slot("", "")  # its keys are the template's variables


class Use(Flag):
    """An operation that indicates the type of a value."""

    CONDITION = auto()
    TEXT = auto()
    LIST = auto()
    MAPPING = auto()  # its items are iterated
    STRING_TEST = auto()


@dataclass
class SlotUsage:
    """The uses of one slot. `keys` and `values` are in source order.

    Attributes:
        keys: The keys that are read from it.
        values: The constants that it is compared with.
    """

    uses: Use = field(default_factory=lambda: Use(0))
    keys: list[str] = field(default_factory=list)
    values: list[object] = field(default_factory=list)


@dataclass
class InputUsage:
    """The uses of every input of some templates.

    Attributes:
        slots: The usage of each slot, which is empty for one that no template reads.
        markers: The strings that are searched for, split at or removed, such as "</think>".
        limits: The integers that may bound the length of a text or a list.
    """

    slots: defaultdict[Slot, SlotUsage] = field(default_factory=lambda: defaultdict(SlotUsage))
    markers: list[str] = field(default_factory=list)
    limits: list[int] = field(default_factory=list)
