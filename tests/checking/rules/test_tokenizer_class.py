"""The rule `tokenizer-class`."""

from tests.checking.rules.helpers import (
    assert_single_finding,
    open_runtime_subject,
    run_file_rules,
    run_subject_rules,
)
from tests.fixtures import models

RULE = "tokenizer-class"
CLASS_FIELD = ("tokenizer_config.json", "tokenizer_class")


def test_class_missing_from_transformers_4_is_a_warning(model):
    models.edit_json(model / "tokenizer_config.json", tokenizer_class="TokenizersBackend")
    assert_single_finding(run_file_rules(model), RULE, "warning", *CLASS_FIELD)


def test_class_unknown_to_runtime_is_a_warning(model):
    models.edit_json(model / "tokenizer_config.json", tokenizer_class="NoSuchTokenizer")
    models.edit_json(model / "config.json", model_type="no_such_model")
    with open_runtime_subject(model, "transformers") as subject:
        assert_single_finding(run_subject_rules(model, subject), RULE, "warning", *CLASS_FIELD)
