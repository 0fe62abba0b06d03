"""The rule `gguf-token-types`."""

import pytest

from sametok.core.spec import TokenType
from tests.checking.rules.helpers import (
    assert_single_finding,
    get_gguf_field,
    replace_token_type,
    run_file_rules,
)


@pytest.mark.parametrize(
    ("token", "token_type"),
    [("<s>", TokenType.NORMAL), ("▁the", TokenType.CONTROL), ("<0x0A>", TokenType.NORMAL)],
)
def test_wrong_token_type_is_an_error(metaspace_model, convert_to_gguf, token, token_type):
    token_types = replace_token_type(convert_to_gguf(metaspace_model), token, token_type)
    findings = run_file_rules(convert_to_gguf(metaspace_model, token_type=token_types))
    finding = assert_single_finding(findings, "gguf-token-types", "error", *get_gguf_field("token_type"))
    assert finding.expected != finding.actual
