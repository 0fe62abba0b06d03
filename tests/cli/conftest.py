"""Fixtures for the tests of the commands."""

import pytest

from tests.fixtures import models


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """Return a directory with a small byte-level BPE tokenizer. Tests must not modify it."""
    return models.write_byte_level(tmp_path_factory.mktemp("model"))
