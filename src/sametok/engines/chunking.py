"""Encoding of long texts in short chunks, which uses all cores and keeps time and memory linear."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import override

from sametok.core.errors import SametokError
from sametok.core.gc import pause_gc
from sametok.core.spec import Spec
from sametok.engines.chunk_boundaries import ChunkBoundaryFinder, build_boundary_finder
from sametok.engines.protocol import Engine, Span

CHUNK_LENGTH = 4_000  # `tokenizers` is several times faster on this many characters than on megabytes
# Building the boundary finder takes as long as encoding this many characters. Chunking starts after that.
_BREAK_EVEN_CHAR_COUNT = 200_000
_BATCH_CHAR_COUNT = 1_000_000  # bounds memory: an engine allocates about 100 bytes for each character


class ChunkingEngine(Engine):
    """An engine that splits long texts at chunk boundaries and passes the chunks to `inner_engine`."""

    def __init__(self, spec: Spec, inner_engine: Engine) -> None:
        self._spec = spec
        self._inner_engine = inner_engine
        self._context_token_count = 0  # the tokens of the context prefix, which are removed from each chunk
        self._char_count_until_chunking = _BREAK_EVEN_CHAR_COUNT
        if spec.engine == "sentencepiece":
            # The boundary finder needs the vocabulary, which is slow to parse from a SentencePiece model.
            self._char_count_until_chunking += len(spec.model.native or b"") // 4

    @override
    def encode(self, text: str, split_special_tokens: bool = False) -> list[int]:
        if len(text) <= CHUNK_LENGTH:
            return self._inner_engine.encode(text, split_special_tokens)
        return self.encode_batch([text], split_special_tokens)[0]

    @override
    def encode_batch(self, texts: Sequence[str], split_special_tokens: bool = False) -> list[list[int]]:
        if sum(map(len, texts)) <= CHUNK_LENGTH:
            return self._inner_engine.encode_batch(texts, split_special_tokens)
        batch: list[list[int]] = []
        chunks = (chunk for text in texts for chunk in self._iter_chunks(text))
        for group in group_texts(chunks, _BATCH_CHAR_COUNT):
            group_ids = self._inner_engine.encode_batch([chunk for _, chunk in group], split_special_tokens)
            for (start, _), ids in zip(group, group_ids, strict=True):
                if start:
                    batch[-1] += ids[self._context_token_count :]
                else:
                    batch.append(ids)
        return batch

    @override
    def encode_with_offsets(
        self, text: str, split_special_tokens: bool = False
    ) -> tuple[list[int], list[Span]]:
        chunks = self._iter_chunks(text)
        ids, offsets = self._inner_engine.encode_with_offsets(next(chunks)[1], split_special_tokens)
        with pause_gc():
            for chunk_start, chunk in chunks:
                chunk_ids, chunk_offsets = self._inner_engine.encode_with_offsets(chunk, split_special_tokens)
                # Most tokens start where the previous one ends. A look-up table lets them share the int.
                positions = list(range(chunk_start - 1, chunk_start + len(chunk)))
                ids += chunk_ids[self._context_token_count :]
                offsets += [
                    (positions[start], positions[end])
                    for start, end in chunk_offsets[self._context_token_count :]
                ]
        return ids, offsets

    @override
    def decode_batch(self, batch: Sequence[Sequence[int]], skip_special_tokens: bool = False) -> list[str]:
        return self._inner_engine.decode_batch(batch, skip_special_tokens)

    def _iter_chunks(self, text: str) -> Iterator[tuple[int, str]]:
        """Yield the start offset and text of each chunk. All but the first get the context prefix."""
        if len(text) > CHUNK_LENGTH:
            self._char_count_until_chunking -= len(text)
        if len(text) <= CHUNK_LENGTH or self._char_count_until_chunking >= 0 or self._boundary_finder is None:
            yield 0, text
            return
        for start, end in self._boundary_finder.iter_chunk_spans(text, CHUNK_LENGTH):
            context_prefix = self._boundary_finder.context_prefix if start else ""
            yield start, context_prefix + text[start:end]

    @cached_property
    def _boundary_finder(self) -> ChunkBoundaryFinder | None:
        try:
            if finder := build_boundary_finder(self._spec):
                self._context_token_count = len(self._inner_engine.encode(finder.context_prefix))
        except SametokError:  # a tokenizer that fails on these probes may still encode the caller's text
            return None
        return finder


def group_texts(items: Iterable[tuple[int, str]], char_count: int) -> Iterator[list[tuple[int, str]]]:
    """Yield the `(number, text)` pairs of `items` in groups of about `char_count` characters."""
    group, group_char_count = [], 0
    for item in items:
        group.append(item)
        group_char_count += len(item[1])
        if group_char_count >= char_count:
            yield group
            group, group_char_count = [], 0
    if group:
        yield group
