"""Building, normalizing and comparing pipeline components."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sametok.core import pipeline
from sametok.core.spec import Component

NFC, LOWERCASE = {"type": "NFC"}, {"type": "Lowercase"}
SPLIT_A, SPLIT_B = pipeline.build_split_step("a"), pipeline.build_split_step("b")
STEP_LISTS = st.lists(st.sampled_from([NFC, LOWERCASE, SPLIT_A, SPLIT_B]), max_size=4)


@given(STEP_LISTS, STEP_LISTS)
def test_flatten_steps_expands_nested_sequences(inner, outer):
    component = pipeline.build_sequence("normalizers", pipeline.build_sequence("normalizers", *inner), *outer)
    assert pipeline.is_well_formed(component)
    assert pipeline.flatten_steps(component) == inner + outer


@given(STEP_LISTS)
def test_build_component_round_trips_normalized_steps(steps):
    assert pipeline.normalize_steps(pipeline.build_component(Component.PRE_TOKENIZER, steps)) == steps


def test_build_component_restores_required_byte_level_option():
    steps = pipeline.normalize_steps(pipeline.BYTE_LEVEL_STEP)
    component = pipeline.build_component(Component.PRE_TOKENIZER, steps)
    assert component == {"type": "Sequence", "pretokenizers": [pipeline.BYTE_LEVEL_STEP]}


@pytest.mark.parametrize(
    "component",
    [None, {}, {"type": 1}, {"type": "Sequence", "decoders": {}}, {"type": "Sequence", "decoders": [1]}],
)
def test_malformed_component_is_not_well_formed(component):
    assert not pipeline.is_well_formed(component)


def test_component_above_depth_limit_is_not_well_formed():
    component = NFC
    for _ in range(pipeline.MAX_SEQUENCE_DEPTH + 1):
        assert pipeline.is_well_formed(component)
        component = {"type": "Sequence", "normalizers": [component]}
    assert not pipeline.is_well_formed(component)


def test_equivalent_steps_normalize_equally():
    legacy = {"type": "Metaspace", "add_prefix_space": False, "str_rep": "▁"}
    current = {"type": "Metaspace", "prepend_scheme": "never", "split": True}
    assert pipeline.normalize_steps(legacy) == pipeline.normalize_steps(current)
    assert pipeline.normalize_decoder_steps(pipeline.BYTE_LEVEL_STEP) == [{"type": "ByteLevel"}]


@pytest.mark.parametrize(
    ("old", "new", "step_types", "description"),
    [
        ([NFC, LOWERCASE], [LOWERCASE], {"NFC"}, "drops NFC"),
        ([], [NFC, LOWERCASE], {"NFC", "Lowercase"}, "adds NFC + Lowercase"),
        ([NFC], [LOWERCASE], {"NFC", "Lowercase"}, "has Lowercase instead of NFC"),
        ([NFC, SPLIT_A], [NFC, SPLIT_B], {"Split"}, "changes pattern of Split"),
        ([NFC, LOWERCASE], [LOWERCASE, NFC], set(), "reorders the steps"),
    ],
)
def test_step_changes_give_types_and_description(old, new, step_types, description):
    assert pipeline.find_changed_step_types(old, new) == step_types
    assert pipeline.describe_step_changes(old, new) == description
