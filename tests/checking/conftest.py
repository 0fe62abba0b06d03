"""Fixtures for the tests of `check`."""

import pytest

from sametok.checking.fuzzing.probes import generators


@pytest.fixture
def without_code_point_probes(monkeypatch):
    """Omit the probes of every code point, which take most of the time of fuzzing a small model."""
    monkeypatch.setattr(generators, "_generate_code_point_probes", tuple)
