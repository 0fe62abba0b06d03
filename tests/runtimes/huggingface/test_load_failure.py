"""The field that is reported when a real library cannot load a directory."""

import codecs

import pytest

from sametok.core.cause import CauseKind
from sametok.core.spec import Component
from sametok.runtimes import RuntimeCallError
from tests.fixtures import models

OLD_TRANSFORMERS = "transformers==4.51.3"


@pytest.fixture
def find_cause(open_session):
    def load_and_get_cause(argument, directory):
        with pytest.raises(RuntimeCallError) as error, open_session(argument, directory):
            pass
        return error.value.cause

    return load_and_get_cause


@pytest.mark.parametrize(
    ("changes", "expected_field"),
    [
        ({"tokenizer_class": "TokenizersBackend"}, "tokenizer_class"),
        ({"padding_side": "middle", "later": True}, "padding_side"),
    ],
)
def test_invalid_config_value_is_the_cause(find_cause, model_directory, changes, expected_field):
    models.edit_json(model_directory / "tokenizer_config.json", **changes)
    cause = find_cause(OLD_TRANSFORMERS, model_directory)
    assert (cause.file_name, cause.field) == ("tokenizer_config.json", expected_field)


def test_byte_order_mark_is_the_cause(find_cause, model_directory):
    path = model_directory / "tokenizer_config.json"
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())
    cause = find_cause(OLD_TRANSFORMERS, model_directory)
    assert (cause.file_name, cause.field) == ("tokenizer_config.json", "byte-order mark")
    assert cause.kind is CauseKind.BYTE_ORDER_MARK


def test_unknown_component_or_format_is_the_cause(find_cause, model_directory):
    models.edit_json(model_directory / "tokenizer.json", normalizer={"type": "FromTheFuture"})
    cause = find_cause("tokenizers", model_directory)
    assert (cause.file_name, cause.field, cause.component) == (
        "tokenizer.json",
        "normalizer",
        Component.NORMALIZER,
    )
    models.edit_json(model_directory / "tokenizer.json", version="9.0")
    cause = find_cause("tokenizers", model_directory)
    assert (cause.file_name, cause.field) == ("tokenizer.json", "format")


@pytest.mark.parametrize("argument", ["tokenizers==0.19.1", "transformers==4.44.2"])
def test_merge_pairs_are_the_cause_in_old_release(find_cause, model_directory, argument):
    cause = find_cause(argument, model_directory)
    assert (cause.file_name, cause.field, cause.component) == (
        "tokenizer.json",
        "model.merges",
        Component.MERGES,
    )


def test_model_config_is_the_cause_in_real_model(find_cause, zoo):
    cause = find_cause("transformers==5.6.2", zoo / "models/deepseek-v3.2-standin")
    assert (cause.file_name, cause.field) == ("config.json", "rope_scaling")
