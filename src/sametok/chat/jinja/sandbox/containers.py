"""Memory accounting for the lists, tuples, dicts and bytes that a template builds."""

from typing import Any

from sametok.chat.jinja.sandbox.budget import ITEM_SIZE, SizedList
from sametok.chat.jinja.sandbox.taint import RENDER_STATE


def track_container(value: Any) -> Any:
    """Check the size of the new container `value`, charge it to the budget and return it.

    Every container is measured, because nesting lets a short template build a huge value.
    """
    return track_sized_value(value, RENDER_STATE.get().budget.estimate_size(value))


def track_sized_value(value: Any, size: int) -> Any:
    """Charge the items of `value` to the budget and return it. A list also stores its estimated `size`."""
    if not isinstance(value, str):
        RENDER_STATE.get().budget.allocate_memory(len(value) * ITEM_SIZE)
    if isinstance(value, list):
        value = SizedList(value)
        value._size = size
    return value
