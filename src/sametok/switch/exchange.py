"""Application of an exchange table to lists, arrays and tensors of any shape."""

import operator
import sys
from array import array
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sametok.core.errors import SametokError


@dataclass(frozen=True)
class IdExchanger:
    """Replaces `control_ids`. `get_replaced_id` is called only for an id that occurs, because it may fail."""

    control_ids: Collection[int]
    get_replaced_id: Callable[[int], int]

    def exchange_ids(self, ids: Any) -> Any:
        """Return a copy of `ids` with each control id replaced. See `Switch.exchange`."""
        torch = sys.modules.get("torch")  # a tensor can exist only if the caller has imported torch
        if torch and isinstance(ids, torch.Tensor):
            return self._exchange_array(ids, ids.clone(), torch)
        if hasattr(ids, "__array_namespace__"):
            namespace = ids.__array_namespace__()
            return self._exchange_array(ids, namespace.asarray(ids, copy=True), namespace)
        if isinstance(ids, str | bytes | Mapping) or not isinstance(ids, Iterable):
            raise _build_type_error(type(ids).__name__)
        items = list(ids)
        if set(map(type, items)) != {int}:
            items = list(map(self._exchange_item, items))
        elif found_ids := set(self.control_ids).intersection(items):
            table = {control_id: self.get_replaced_id(control_id) for control_id in found_ids}
            items = list(map(table.get, items, items))
        if isinstance(ids, array):
            return array(ids.typecode, items)
        return tuple(items) if isinstance(ids, tuple) else items

    def _exchange_item(self, item: Any) -> Any:
        if getattr(item, "ndim", 0) or not hasattr(item, "__index__"):
            return self.exchange_ids(item)
        try:
            token_id = operator.index(item)
        except TypeError:
            raise _build_type_error(repr(item)) from None
        return self.get_replaced_id(token_id) if token_id in self.control_ids else token_id

    def _exchange_array(self, ids: Any, result: Any, namespace: Any) -> Any:
        """Return `result`, a copy of `ids`, after the exchange. `namespace` is the library of both."""
        try:
            max_id = namespace.iinfo(ids.dtype).max
        except (TypeError, ValueError):
            raise _build_type_error(f"dtype {ids.dtype}") from None
        for control_id in self.control_ids:
            # A comparison with a value beyond `max_id` would overflow, and match another id.
            if control_id <= max_id and (mask := ids == control_id).any():
                replacement = namespace.full_like(result, self.get_replaced_id(control_id))
                result = namespace.where(mask, replacement, result)
        return result


def _build_type_error(description: str) -> SametokError:
    return SametokError(f"ids must be a list, an array or a tensor of integers, got {description}")
