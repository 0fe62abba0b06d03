"""Fixtures shared by the engine tests."""

import pytest

import sametok
from tests.fixtures import models

pytest.register_assert_rewrite("tests.engines.fastokens.helpers")


@pytest.fixture
def requires_fastokens():
    pytest.importorskip("fastokens", reason="fastokens has no wheel for this platform")


@pytest.fixture
def byte_level_spec(tmp_path):
    return sametok.load(models.write_byte_level(tmp_path)).spec
