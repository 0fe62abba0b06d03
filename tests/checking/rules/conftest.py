"""Small models for the rules' tests."""

import pytest

from tests.fixtures import gguf_models, models


@pytest.fixture
def model(tmp_path):
    """Return the directory of a byte-level model with a chat template."""
    return models.write_byte_level(tmp_path / "model")


@pytest.fixture
def copy(tmp_path):
    """Return a second directory with the same files as `model`."""
    return models.write_byte_level(tmp_path / "copy")


@pytest.fixture
def metaspace_model(tmp_path):
    """Return the directory of a Llama-style model without a chat template."""
    return models.write_metaspace(tmp_path / "metaspace")


@pytest.fixture
def convert_to_gguf(tmp_path):
    """Return a function that writes a directory to model.gguf, with the given keys overridden."""

    def convert_directory(directory, **keys):
        return gguf_models.convert_directory(directory, tmp_path / "model.gguf", **keys)

    return convert_directory
