"""Token masks, each applied to logits by the method that is fastest for its density."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sametok.grammar.matcher.terminals import TokenTerminals
from sametok.grammar.matcher.token_table import TokenTable

type Logits = NDArray[np.floating[Any]]

# If fewer than one id in this many is allowed, or banned, indexing those ids beats a pass over the row.
_SPARSITY_RATIO = 16

# As float32, -inf and a quiet NaN differ in one bit.
_NEGATIVE_INFINITY_BITS = 0xFF800000
_QUIET_NAN_BIT_INDEX = 22


class Mask:
    """The ids that are allowed at one step, for logits of one width.

    Attributes:
        key: The `bitmask`, `stop_ids` and `width` that the mask was built from.
        allowed_count: The number of allowed ids.
    """

    def __init__(
        self,
        bitmask: bytes,
        table: TokenTable,
        terminals: TokenTerminals | None,
        stop_ids: tuple[int, ...],
        width: int,
    ) -> None:
        """Wrap llguidance's `bitmask`. A stop id is allowed at the end of the text, or as a terminal."""
        self.key = (bitmask, stop_ids, width)
        self._width = width
        self._usable_token_count = min(table.size, width)
        self._stop_ids = [token_id for token_id in set(stop_ids) if token_id < width]
        named_ids = terminals.named_ids if terminals else {}
        self._allowed_stop_ids = [
            stop_id
            for stop_id in self._stop_ids
            if _get_bit(bitmask, table.end_id) or _get_bit(bitmask, named_ids.get(stop_id, table.end_id))
        ]
        if terminals:
            bitmask = terminals.expand_bitmask(bitmask)
        self._packed = np.frombuffer(bitmask, np.uint8)
        self._is_sparse = np.count_nonzero(self._packed) * 8 * _SPARSITY_RATIO < width
        self.allowed_count = (
            len(self.allowed_ids) if self._is_sparse else int(np.count_nonzero(self.is_allowed))
        )
        self._tensors_by_device: dict[Any, Any] = {}

    @cached_property
    def is_allowed(self) -> NDArray[np.bool_]:
        """One boolean for each logit."""
        is_allowed = np.unpackbits(self._packed, count=self._width, bitorder="little").view(np.bool_)
        is_allowed[self._usable_token_count :] = False
        is_allowed[self._stop_ids] = False
        is_allowed[self._allowed_stop_ids] = True
        return is_allowed

    @cached_property
    def allowed_ids(self) -> NDArray[np.intp]:
        """The allowed ids in ascending order. The array is shared, so it is read-only."""
        token_ids = self._unpack_sparse_ids() if self._is_sparse else np.flatnonzero(self.is_allowed)
        token_ids.flags.writeable = False
        return token_ids

    def _unpack_sparse_ids(self) -> NDArray[np.intp]:
        """Return the allowed ids, unpacking only the nonzero bytes of the bitmask."""
        byte_indices = np.flatnonzero(self._packed != 0)
        bits = np.unpackbits(self._packed[byte_indices], bitorder="little")
        bit_indices = np.flatnonzero(bits.view(np.bool_))
        token_ids: NDArray[np.intp] = byte_indices[bit_indices >> 3] * 8 + (bit_indices & 7)
        token_ids = token_ids[token_ids < self._usable_token_count]
        for stop_id in self._stop_ids:
            token_ids = token_ids[token_ids != stop_id]
        if self._allowed_stop_ids:
            return np.sort(np.append(token_ids, self._allowed_stop_ids))
        return token_ids

    @cached_property
    def _first_allowed_id(self) -> int:
        return int(self.allowed_ids[0] if self._is_sparse else self.is_allowed.argmax())

    @cached_property
    def _banned_ids(self) -> NDArray[np.intp]:
        return np.flatnonzero(~self.is_allowed)

    @cached_property
    def _upper_bounds(self) -> NDArray[np.float32]:
        """-inf for a banned id, and NaN, which `np.fmin` ignores, for an allowed id."""
        nan_bits = self.is_allowed.astype(np.uint32) << _QUIET_NAN_BIT_INDEX
        return (nan_bits | np.uint32(_NEGATIVE_INFINITY_BITS)).view(np.float32)

    def apply_to_row(self, logits: Logits, output: Logits) -> None:
        """Copy `logits` to `output`, with -inf for each banned id.

        If an earlier processor has banned every allowed id, they all get the logit 0.
        """
        width = self._width
        if self.allowed_count * _SPARSITY_RATIO < width:
            output.fill(-np.inf)
            output[self.allowed_ids] = logits[self.allowed_ids]
        elif (width - self.allowed_count) * _SPARSITY_RATIO < width:
            output[:] = logits
            output[self._banned_ids] = -np.inf
        else:
            np.fmin(logits, self._upper_bounds, out=output)
        # Testing one id first usually saves the pass over the row.
        if output[self._first_allowed_id] == -np.inf and output.max() == -np.inf:
            output[self.is_allowed] = 0

    def to_tensor(self, device: Any) -> Any:
        """Return `is_allowed` as a torch tensor on `device`. It is copied there only once."""
        import torch

        if device not in self._tensors_by_device:
            self._tensors_by_device[device] = torch.tensor(self.is_allowed, device=device)
        return self._tensors_by_device[device]


def _get_bit(bitmask: bytes, index: int) -> int:
    return (bitmask[index // 8] >> (index % 8)) & 1


def apply_masks(logits: Any, masks: list[Mask]) -> Any:
    """Return a copy of `logits`, a NumPy array or a torch tensor, with `masks[i]` applied to row i."""
    if isinstance(logits, np.ndarray):
        output: Logits = np.empty(logits.shape, logits.dtype)
        for row_index, mask in enumerate(masks):
            mask.apply_to_row(logits[row_index], output[row_index])
        return output

    import torch

    if logits.is_cpu and logits.dtype is torch.float32 and not logits.requires_grad:
        return torch.from_numpy(apply_masks(logits.numpy(), masks))
    # The same result as `Mask.apply_to_row`, by operations that do not synchronize with the device.
    is_allowed = torch.stack([mask.to_tensor(logits.device) for mask in masks])
    masked = torch.where(is_allowed, logits, -torch.inf)
    return masked.masked_fill(is_allowed & masked.amax(-1, keepdim=True).isneginf(), 0)
