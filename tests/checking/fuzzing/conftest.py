"""Fixtures for the tests of the fuzzers."""

import pytest

from sametok import formats
from sametok.checking.subject import Subject
from sametok.formats.source import resolve_source
from tests.fixtures import models


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A small byte-level BPE tokenizer in its native engine."""
    source = resolve_source(models.write_byte_level(tmp_path_factory.mktemp("model")))
    return Subject.from_spec(source, formats.read_spec(source))
