"""Fixtures for the tests of repairs."""

from itertools import islice

import pytest

from sametok.checking.fuzzing import encode


@pytest.fixture
def short_search(monkeypatch):
    """Limit the encoding fuzzer to its first batches, for tests that run many checks."""
    generate_batches = encode.generate_batches
    monkeypatch.setattr(encode, "generate_batches", lambda *sides: islice(generate_batches(*sides), 2))
