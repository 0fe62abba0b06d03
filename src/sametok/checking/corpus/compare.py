"""Count how much of a corpus two tokenizers encode differently, on any executor."""

import pickle
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import cache

from sametok import engines
from sametok.checking.corpus.documents import Chunk
from sametok.checking.fuzzing.crash_isolation import CrashIsolator
from sametok.checking.impact import CorpusImpact, measure_impact
from sametok.checking.subject import Subject
from sametok.core.errors import SametokError
from sametok.engines.chunking import group_texts
from sametok.engines.protocol import Engine

# Characters in one task: enough to amortize the cost of submitting it.
_BATCH_LENGTH = 200_000
# Bounds the text that is held in memory while workers are busy.
_MAX_PENDING_TASK_COUNT = 32
# A worker may outlive a comparison, so it keeps only its most recent engines.
_MAX_CACHED_ENGINE_COUNT = 4

# The engines of this process, by `_SpecHandle.key`.
_engine_cache: dict[str, Engine] = {}


@dataclass(frozen=True)
class _SpecHandle:
    """A spec that a worker runs.

    An executor cannot broadcast, so a task is first submitted with `key` alone. It is resubmitted with
    `pickled_spec` if its worker has no engine for that key.
    """

    key: str
    pickled_spec: bytes | None = None


@dataclass(frozen=True)
class _BatchResult:
    token_count: int
    changed_token_count: int
    changed_document_indexes: list[int]
    shortest_changed_text: str | None


# One side of a task. A runtime session cannot be sent to a worker, so the ids that it gave are sent.
type _TaskSide = _SpecHandle | Sequence[list[int] | None]


def compare_corpus(
    reference: Subject, subject: Subject, chunks: Iterable[Chunk], executor: Executor
) -> tuple[CorpusImpact, str | None]:
    """Return how much of `chunks` is encoded differently, and the shortest such chunk if there is one.

    Raises:
        SametokError: If `reference` fails on a chunk.
    """
    document_count = changed_document_count = token_count = changed_token_count = 0
    last_index = last_changed_index = -1
    shortest_text = None
    for batch, result in _run_tasks((reference, subject), chunks, executor):
        # A document may span batches. They arrive in order, so only the last index can repeat.
        document_count += len({document_index for document_index, _ in batch} - {last_index})
        changed_document_count += len(set(result.changed_document_indexes) - {last_changed_index})
        last_index = batch[-1][0]
        last_changed_index = max([last_changed_index, *result.changed_document_indexes])
        token_count += result.token_count
        changed_token_count += result.changed_token_count
        shortest_text = min(
            filter(None, (shortest_text, result.shortest_changed_text)), key=len, default=None
        )
    impact = CorpusImpact(document_count, changed_document_count, token_count, changed_token_count)
    return impact, shortest_text


def _run_tasks(
    subjects: Sequence[Subject], chunks: Iterable[Chunk], executor: Executor
) -> Iterator[tuple[Sequence[Chunk], _BatchResult]]:
    """Yield each batch of `chunks` with its result, in order."""
    subjects_by_key = {uuid.uuid4().hex: subject for subject in subjects}
    runtime_encoders = {
        key: CrashIsolator(subject.session.encode)
        for key, subject in subjects_by_key.items()
        if subject.runtime
    }
    pending: deque[tuple[Sequence[Chunk], list[_TaskSide], Future[_BatchResult | None]]] = deque()

    @cache
    def pickle_spec(key: str) -> bytes:
        return pickle.dumps(subjects_by_key[key].declared_spec)

    def finish_oldest_task() -> tuple[Sequence[Chunk], _BatchResult]:
        batch, sides, future = pending.popleft()
        if (result := future.result()) is None:
            sides_with_specs = [
                replace(side, pickled_spec=pickle_spec(side.key)) if isinstance(side, _SpecHandle) else side
                for side in sides
            ]
            result = executor.submit(_compare_batch, batch, sides_with_specs).result()
        assert result is not None
        return batch, result

    try:
        for key, subject in subjects_by_key.items():
            if key not in runtime_encoders:
                _engine_cache[key] = engines.build_engine(subject.declared_spec)
        for batch_index, batch in enumerate(group_texts(chunks, _BATCH_LENGTH)):
            texts = [text for _, text in batch]
            sides: list[_TaskSide] = [
                runtime_encoders[key](texts) if key in runtime_encoders else _SpecHandle(key)
                for key in subjects_by_key
            ]
            pending.append((batch, sides, executor.submit(_compare_batch, batch, sides)))
            # Ramp up gradually: the first tasks reach workers without engines, and are resubmitted.
            while len(pending) > min(batch_index // 2, _MAX_PENDING_TASK_COUNT):
                yield finish_oldest_task()
        while pending:
            yield finish_oldest_task()
    finally:
        for key in subjects_by_key:
            _engine_cache.pop(key, None)


def _compare_batch(batch: Sequence[Chunk], sides: Sequence[_TaskSide]) -> _BatchResult | None:
    """Compare both `sides` on `batch` in a worker. Return None if the worker needs the pickled specs."""
    texts = [text for _, text in batch]
    ids_by_side = []
    for side in sides:
        if not isinstance(side, _SpecHandle):
            ids_by_side.append(side)
        elif engine := _load_engine(side):
            ids_by_side.append(engine.encode_batch(texts))
        else:
            return None
    token_count = changed_token_count = 0
    changed_chunks = []
    for chunk, expected, actual in zip(batch, *ids_by_side, strict=True):
        if expected is None:
            raise SametokError(f"the reference cannot encode document {chunk[0] + 1} of the corpus")
        token_count += len(expected)
        if expected != actual:
            changed_token_count += measure_impact("", expected, actual or []).changed_tokens
            changed_chunks.append(chunk)
    return _BatchResult(
        token_count,
        changed_token_count,
        [document_index for document_index, _ in changed_chunks],
        min((text for _, text in changed_chunks), key=len, default=None),
    )


def _load_engine(handle: _SpecHandle) -> Engine | None:
    engine = _engine_cache.get(handle.key)
    if engine is None and handle.pickled_spec is not None:
        for stale_key in list(_engine_cache)[: 1 - _MAX_CACHED_ENGINE_COUNT]:
            _engine_cache.pop(stale_key, None)
        engine = _engine_cache[handle.key] = engines.build_engine(pickle.loads(handle.pickled_spec))
    return engine
