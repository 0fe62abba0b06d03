"""Detection of catastrophic backtracking."""

from dataclasses import replace

import pytest

from sametok import SametokError, engines
from sametok.core.pipeline import build_split_step


@pytest.mark.parametrize("pattern", [r"(a+)+$", r"(x|xx)+y", r"(\p{Greek}+)+$", r"#(\d+)+$"])
def test_catastrophic_pattern_is_rejected_without_panic(byte_level_spec, pattern, capfd):
    with pytest.raises(SametokError, match="pre_tokenizer has a pattern with catastrophic backtracking"):
        engines.build_engine(replace(byte_level_spec, pre_tokenizer=build_split_step(pattern)))
    assert "panicked" not in capfd.readouterr().err


def test_linear_quantified_group_is_accepted(byte_level_spec):
    spec = replace(byte_level_spec, pre_tokenizer=build_split_step(r"(?:\r?\n)+"))
    assert engines.build_engine(spec).encode("a")
