"""Preparation of encoded texts for a model: truncation, special tokens and padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import index
from typing import TYPE_CHECKING, Any, Literal, Self

from sametok.core.errors import SametokError
from sametok.core.spec import Spec, TemplatePiece
from sametok.engines.protocol import Span
from sametok.formats.huggingface.classes import UNLIMITED_LENGTH
from sametok.formats.huggingface.post_processor import get_pair_template

if TYPE_CHECKING:
    from numpy.typing import NDArray

type Truncation = bool | Literal["longest_first", "only_first", "only_second", "do_not_truncate"]


@dataclass(frozen=True)
class Encoding:
    """The result of `Tokenizer.encode_with_offsets`. Each list has one item for each token.

    Attributes:
        ids: The token ids.
        type_ids: The segment ids, which distinguish the texts of a pair.
        offsets: The start and end, in characters of the text that the token came from. The tokens that
            `add_special_tokens` adds have (0, 0).
    """

    ids: list[int]
    type_ids: list[int]
    offsets: list[Span]


@dataclass(frozen=True)
class PostProcessor:
    """The template and truncation settings that combine one or two sequences into a model input."""

    template: Sequence[TemplatePiece]
    max_text_token_count: int | None = None  # `max_length` minus the special tokens; None disables truncation
    truncation: Truncation = False
    truncates_left: bool = False

    @classmethod
    def from_spec(
        cls,
        spec: Spec,
        is_pair: bool,
        add_special_tokens: bool,
        truncation: Truncation,
        max_length: int | None,
    ) -> Self:
        """Return the post-processor for these options of `Tokenizer.encode`."""
        template = (
            get_pair_template(spec)
            if is_pair
            else (*map(TemplatePiece, spec.prefix), TemplatePiece("A"), *map(TemplatePiece, spec.suffix))
        )
        template = tuple(piece for piece in template if add_special_tokens or isinstance(piece.content, str))
        if not truncation or truncation == "do_not_truncate":
            return cls(template)
        if truncation not in (True, "longest_first", "only_first", "only_second"):
            raise SametokError(
                "truncation must be a bool, 'longest_first', 'only_first', 'only_second' or "
                f"'do_not_truncate', got {truncation!r}"
            )
        max_length = resolve_max_length(spec, max_length)
        special_token_count = sum(isinstance(piece.content, int) for piece in template)
        if max_length < special_token_count:
            raise SametokError(
                f"max_length must be at least {special_token_count}, the number of special tokens, "
                f"got {max_length}"
            )
        truncates_left = spec.settings.get("truncation_side") == "left"
        return cls(template, max_length - special_token_count, truncation, truncates_left)

    def join_sequences(
        self, first: list[Any], second: list[Any], special_token_value: object = None
    ) -> list[Any]:
        """Return the per-token values `first` and `second`, truncated and inserted into the template.

        Each special token contributes its id, or `special_token_value` if that is given.
        """
        lengths = dict(zip("AB", self._truncate_lengths(len(first), len(second)), strict=True))
        result: list[Any] = []
        for piece in self.template:
            if isinstance(piece.content, int):
                result.append(piece.content if special_token_value is None else special_token_value)
            else:
                values = first if piece.content == "A" else second
                length = lengths[piece.content]
                result += values[len(values) - length :] if self.truncates_left else values[:length]
        return result

    def build_type_ids(self, first_length: int, second_length: int) -> list[int]:
        """Return the type ids for sequences that have these lengths before truncation."""
        lengths: dict[str | int, int] = dict(
            zip("AB", self._truncate_lengths(first_length, second_length), strict=True)
        )
        type_ids: list[int] = []
        for piece in self.template:
            type_ids += [piece.type_id] * lengths.get(piece.content, 1)
        return type_ids

    def _truncate_lengths(self, first_length: int, second_length: int) -> tuple[int, int]:
        limit = self.max_text_token_count
        if limit is None or first_length + second_length <= limit:
            return first_length, second_length
        if self.truncation in ("only_first", "only_second"):
            truncates_first = self.truncation == "only_first"
            fixed_length = second_length if truncates_first else first_length
            if fixed_length >= limit:
                raise SametokError(
                    f"truncation={self.truncation!r} would leave nothing of that text: the other text has "
                    f"{fixed_length} tokens, and max_length allows {limit}; increase max_length"
                )
            if truncates_first:
                return limit - fixed_length, fixed_length
            return fixed_length, limit - fixed_length
        shorter_length = min(first_length, second_length, limit // 2)
        if first_length > second_length:
            return limit - shorter_length, shorter_length
        return shorter_length, limit - shorter_length


def select_kept_tokens(spec: Spec, truncation: Truncation, max_length: int | None) -> slice:
    """Return the part of a single sequence that these options of `Tokenizer.encode_chat` keep."""
    if truncation == "only_second":
        raise SametokError("truncation='only_second' requires a text pair; pass truncation=True")
    processor = PostProcessor.from_spec(spec, False, False, truncation or max_length is not None, max_length)
    limit = processor.max_text_token_count
    if limit == 0:
        raise SametokError("max_length must be at least 1, got 0")
    return slice(-limit, None) if limit and processor.truncates_left else slice(limit)


def resolve_max_length(spec: Spec, max_length: int | None) -> int:
    """Return `max_length` as an int, or the `model_max_length` of `spec` if it is None."""
    if max_length is not None:
        try:
            return index(max_length)
        except TypeError:
            raise SametokError(f"max_length must be an integer, got {max_length!r}") from None
    model_max_length = spec.settings.get("model_max_length")
    if not isinstance(model_max_length, int | float) or not 0 <= model_max_length < UNLIMITED_LENGTH:
        raise SametokError(f"{spec.name}: does not specify model_max_length; pass max_length=")
    return int(model_max_length)


def pad_rows(rows: Sequence[Sequence[int]], width: int, pad_value: int, pad_left: bool) -> "NDArray[Any]":
    """Return `rows` as an int64 array with `width` columns, padded with `pad_value`."""
    import numpy as np

    array = np.full((len(rows), width), pad_value, dtype=np.int64)
    for array_row, row in zip(array, rows, strict=True):
        start = width - len(row) if pad_left else 0
        array_row[start : start + len(row)] = row
    return array
