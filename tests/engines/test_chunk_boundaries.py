"""Pipelines that have no safe chunk boundary."""

from dataclasses import replace

import sametok
from sametok.core.pipeline import build_replace_step
from sametok.engines.chunk_boundaries import build_boundary_finder
from tests.fixtures import models


def test_boundary_finder_for_normalizer_that_spans_spaces_is_none(tmp_path):
    spec = sametok.load(models.write_wordpiece(tmp_path)).spec
    assert build_boundary_finder(replace(spec, normalizer=build_replace_step("a b", "c"))) is None


def test_boundary_finder_for_sentencepiece_unigram_is_none():
    assert build_boundary_finder(sametok.load("google-t5/t5-small/spiece.model").spec) is None
