"""The rule `unreadable-file`."""

from sametok.checking import check
from tests.checking.rules.helpers import (
    LFS_POINTER,
    assert_single_finding,
)


def test_pointer_in_place_of_secondary_tokenizer_file_is_a_warning(metaspace_model):
    (metaspace_model / "tokenizer.model").write_text(LFS_POINTER)
    findings = check(metaspace_model, files_only=True).findings
    finding = assert_single_finding(findings, "unreadable-file", "warning", "tokenizer.model", "contents")
    assert "git lfs pull" in finding.message
