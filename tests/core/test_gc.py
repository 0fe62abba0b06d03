"""Pausing the garbage collector."""

import gc

from sametok.core.gc import pause_gc


def test_nested_pause_restores_previous_state():
    with pause_gc():
        with pause_gc():
            assert not gc.isenabled()
        assert not gc.isenabled()
    assert gc.isenabled()
