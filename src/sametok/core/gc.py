"""Control of Python's cyclic garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_gc() -> Iterator[None]:
    """Disable the cyclic garbage collector in the context, and then restore its previous state.

    Allocating the 500,000 tuples of a merge list would otherwise trigger many collections, each of which
    traverses the whole vocabulary.
    """
    was_enabled = gc.isenabled()
    if was_enabled:
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
