"""The comparison of padding before and after an edit."""

import pytest

from sametok import load
from sametok.repair.padding import Padding, describe_padding_changes, get_expected_padding
from tests.fixtures import models

INPUT_NAMES = ("input_ids", "attention_mask")
LEFT, RIGHT = Padding("left", INPUT_NAMES, 0), Padding("right", INPUT_NAMES, 0)


def test_release_may_change_only_to_expected_padding():
    before = {"4": LEFT, "5": RIGHT}
    assert not describe_padding_changes(before, {"4": LEFT, "5": LEFT}, [LEFT])
    assert describe_padding_changes(before, {"4": RIGHT, "5": RIGHT}, [LEFT])


@pytest.mark.parametrize("tokenizer_class", ["AlbertTokenizer", "UnlistedTokenizer"])
def test_input_name_that_runtime_omits_is_still_expected(tmp_path, tokenizer_class):
    models.edit_json(
        models.write_wordpiece(tmp_path) / "tokenizer_config.json", tokenizer_class=tokenizer_class
    )
    assert "token_type_ids" in get_expected_padding(load(tmp_path).spec, [RIGHT]).input_names


def test_new_pad_id_and_newly_loading_release_are_not_regressions():
    assert not describe_padding_changes({"4": Padding("left", INPUT_NAMES)}, {"4": LEFT, "5": RIGHT}, [])


@pytest.mark.parametrize(
    "changed",
    [RIGHT, Padding("left", (*INPUT_NAMES, "token_type_ids"), 0), Padding("left", INPUT_NAMES, 1)],
    ids=["side", "input names", "pad id"],
)
def test_changed_padding_is_a_regression(changed):
    assert describe_padding_changes({"4": LEFT}, {"4": changed}, [LEFT])
