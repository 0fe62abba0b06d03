"""Fixtures for the tests of transformers and tokenizers."""

from contextlib import contextmanager

import pytest

from sametok.core.errors import SametokError
from sametok.formats.source import resolve_source
from sametok.runtimes import parse_runtime
from tests.fixtures import models


@pytest.fixture
def model_directory(tmp_path):
    return models.write_byte_level(tmp_path / "the modèl")


@pytest.fixture
def open_session():
    """Return a context manager that loads a directory. It skips the test if installation fails."""

    @contextmanager
    def load_directory(argument, directory):
        [runtime] = parse_runtime(argument)
        try:
            runtime.environment.prepare_command()
        except SametokError as error:
            pytest.skip(f"needs a package index: {error}")
        source = resolve_source(directory)
        assert runtime.accepts_source(source)
        with runtime.open_session(source) as session:
            yield session

    return load_directory
