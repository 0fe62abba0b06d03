"""The rule `pad-is-eos`."""

from tests.checking.rules.helpers import (
    assert_single_finding,
    run_file_rules,
)
from tests.fixtures import models


def test_pad_token_equal_to_eos_is_a_note(metaspace_model):
    assert run_file_rules(metaspace_model, include_notes=True) == []
    models.edit_json(metaspace_model / "tokenizer_config.json", pad_token="</s>")
    findings = run_file_rules(metaspace_model, include_notes=True)
    assert_single_finding(findings, "pad-is-eos", "note", "tokenizer_config.json", "pad_token")
