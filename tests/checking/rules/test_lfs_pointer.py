"""The rule `lfs-pointer`."""

import pytest

from tests.checking.rules.helpers import (
    LFS_POINTER,
    assert_single_finding,
    run_file_rules,
)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_pointers_in_place_of_weights_give_one_warning(model, newline):
    (model / "pytorch_model.bin").write_bytes(b"PK" + bytes(100))
    assert run_file_rules(model) == []
    for shard_number in (1, 2):
        (model / f"model-{shard_number}.safetensors").write_text(LFS_POINTER, newline=newline)
    assert_single_finding(run_file_rules(model), "lfs-pointer", "warning", "model-1.safetensors", "contents")
