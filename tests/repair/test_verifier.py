"""The regressions that the report on a trial copy cannot show."""

import pytest

from sametok.checking import read_subjects
from sametok.formats.source import resolve_source
from sametok.repair.huggingface.json_text import set_json_keys
from sametok.repair.plan import FileRewrite
from sametok.repair.verifier import FixVerifier


@pytest.mark.usefixtures("short_search")
def test_class_that_makes_runtime_follow_other_file_is_a_regression():
    source = resolve_source("google/flan-t5-small")
    subjects = read_subjects(source)
    verifier = FixVerifier(subjects, subjects[0], ["transformers==5.6.2"], None, lambda step: None)
    old = (source.directory / "tokenizer_config.json").read_bytes()
    new = set_json_keys(old, {"tokenizer_class": "PreTrainedTokenizerFast"})
    _, regressions = verifier.check_copy([FileRewrite("tokenizer_config.json", old, new)])
    assert "spiece.model disagree: name the correct file with --like" in regressions[0]
