"""Offsets computed from the ids, compared with the native engine."""

import pytest

import sametok
from sametok import engines
from sametok.engines.adaptive import AdaptiveEngine
from tests.fixtures import models


@pytest.mark.parametrize("write_model", [models.write_byte_level, models.write_metaspace])
def test_offsets_of_typical_text_are_computed_without_native_engine(
    requires_fastokens, tmp_path, write_model
):
    spec = sametok.load(write_model(tmp_path)).spec
    engine, native_engine = AdaptiveEngine(spec, "fastokens"), engines.build_engine(spec)
    engine._native_engine = None
    texts = [*models.CORPUS, f"世界{spec.added_tokens[1].content}a 😀"]
    assert list(map(engine.encode_with_offsets, texts)) == list(map(native_engine.encode_with_offsets, texts))
