"""Continue fuzzing after a crash or a timeout, and find the smallest input that causes it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sametok.core.errors import CheckSkippedError, SametokError
from sametok.core.shrink import shrink_input

# Every failing call costs a process restart or a timeout, so minimization is bounded.
_MINIMIZATION_TIMEOUT_SECONDS = 60
_MAX_FAILURE_COUNT = 60


@dataclass(frozen=True)
class CallFailure:
    """A call that crashed, timed out or was rejected.

    Attributes:
        input: The smallest text or id sequence that fails. None if no single input was isolated.
        message: The message of the error.
    """

    input: str | tuple[int, ...] | None
    message: str


class CrashIsolator[Input: (str, tuple[int, ...]), Result]:
    """Run batches, and bisect a batch that crashes or times out. Failing inputs return None.

    Only the first failure is minimized. After that, a failing batch is retried without the inputs that
    contain the minimal failing input.

    Attributes:
        failure: The first failure, if there was one.
        dropped_batch_count: The number of later batches that failed for another reason.
    """

    def __init__(self, run_batch: Callable[[Sequence[Input]], Sequence[Result]]) -> None:
        self._run_batch: Callable[[Sequence[Input]], Sequence[Result]] = run_batch
        self._failure_count = 0
        self._failed_call_seconds = 0.0
        self._last_error_message = ""
        self._minimal_failing_input: Input | None = None
        self.dropped_batch_count = 0
        self.failure: CallFailure | None = None

    @property
    def _is_budget_exhausted(self) -> bool:
        return (
            self._failure_count >= _MAX_FAILURE_COUNT
            or self._failed_call_seconds > _MINIMIZATION_TIMEOUT_SECONDS
        )

    def __call__(self, batch: Sequence[Input]) -> Sequence[Result | None]:
        """Return the result of each input in `batch`, or None where it has none."""
        results = self._try_batch(batch)
        if results is not None:
            return results
        if self.failure is not None:
            return self._retry_without_failing_inputs(batch)
        if len(batch) == 1:
            self._minimize_input(batch[0])
        elif self._is_budget_exhausted:
            self.failure = CallFailure(None, self._last_error_message)
        else:
            middle: int = len(batch) // 2
            return [*self(batch[:middle]), *self(batch[middle:])]
        return [None] * len(batch)

    def run_one(self, item: Input) -> Result | None:
        """Return the result of `item`, or None if the call fails."""
        return self([item])[0]

    def _try_batch(self, batch: Sequence[Input]) -> Sequence[Result] | None:
        start_time = time.monotonic()
        try:
            return self._run_batch(batch) if batch else []
        except CheckSkippedError:
            raise
        except SametokError as error:
            self._failure_count += 1
            self._failed_call_seconds += time.monotonic() - start_time
            self._last_error_message = str(error)
            return None

    def _retry_without_failing_inputs(self, batch: Sequence[Input]) -> Sequence[Result | None]:
        safe_inputs = [item for item in batch if not self._contains_failing_input(item)]
        if len(safe_inputs) == len(batch):
            self.dropped_batch_count += 1
            return [None] * len(batch)
        results = dict(zip(safe_inputs, self(safe_inputs), strict=True))
        return [results.get(item) for item in batch]

    def _minimize_input(self, failing_input: Input) -> None:
        self._minimal_failing_input = shrink_input(failing_input, self._reproduces_failure)
        self.failure = CallFailure(self._minimal_failing_input, self._last_error_message)

    def _reproduces_failure(self, item: Input) -> bool:
        return not self._is_budget_exhausted and self._try_batch([item]) is None

    def _contains_failing_input(self, item: Input) -> bool:
        if self._minimal_failing_input is None:
            return False
        if isinstance(item, str):
            return self._minimal_failing_input in item
        return set(self._minimal_failing_input) <= set(item)
