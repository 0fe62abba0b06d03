"""The rule `stop-tokens`."""

import pytest

from sametok.checking import is_plausible_stop_id
from tests.checking.rules.helpers import (
    add_token,
    assert_single_finding,
    get_gguf_field,
    open_runtime_subject,
    read_subject,
    run_file_rules,
    run_subject_rules,
    select_errors,
    set_template,
)
from tests.fixtures import models

RULE = "stop-tokens"
GENERATION_CONFIG_FIELD = ("generation_config.json", "eos_token_id")
GGUF_EOS_FIELD = get_gguf_field("eos_token_id")


@pytest.fixture
def turn_end_id(model):
    """Give `model` an end-of-turn token that llama.cpp does not recognize by name, and return its id."""
    token_id = add_token(model, "<|over|>")
    set_template(model, models.CHAT_TEMPLATE.replace("<|im_end|>", "<|over|>"))
    models.edit_json(model / "generation_config.json", eos_token_id=[token_id, 3])
    return token_id


def test_turn_end_missing_from_stop_ids_is_an_error(model, turn_end_id):
    assert run_file_rules(model) == []
    models.edit_json(model / "generation_config.json", eos_token_id=3)
    finding = assert_single_finding(run_file_rules(model), RULE, "error", *GENERATION_CONFIG_FIELD)
    assert (finding.expected, finding.actual) == ([turn_end_id], [3])
    assert finding.fix.startswith("sametok fix")


def test_config_json_overrides_tokenizer_eos_without_generation_config(model):
    (model / "generation_config.json").unlink()
    assert run_file_rules(model) == []
    models.edit_json(model / "config.json", eos_token_id=1)
    assert_single_finding(run_file_rules(model), RULE, "error", "config.json", "eos_token_id")


def test_stale_id_in_config_json_is_not_reported_with_generation_config(model):
    models.edit_json(model / "config.json", eos_token_id=1)
    assert run_file_rules(model) == []


def test_eos_missing_from_stop_ids_is_a_warning_without_template(metaspace_model):
    models.edit_json(metaspace_model / "generation_config.json", eos_token_id=1)
    assert_single_finding(run_file_rules(metaspace_model), RULE, "warning", *GENERATION_CONFIG_FIELD)


def test_copy_without_secondary_stop_id_is_a_warning(model, copy):
    models.edit_json(copy / "generation_config.json", eos_token_id=3)
    assert_single_finding(run_subject_rules(model, copy), RULE, "warning", *GENERATION_CONFIG_FIELD)


def test_copy_without_turn_end_id_is_an_error(model, copy):
    models.edit_json(copy / "generation_config.json", eos_token_id=1)
    finding = assert_single_finding(run_subject_rules(model, copy), RULE, "error", *GENERATION_CONFIG_FIELD)
    assert finding.expected == [3]


def test_gguf_without_turn_end_key_is_an_error(model, turn_end_id, convert_to_gguf):
    gguf_path = convert_to_gguf(model)
    assert_single_finding(run_file_rules(gguf_path), RULE, "error", *GGUF_EOS_FIELD)
    assert_single_finding(run_subject_rules(model, gguf_path), RULE, "error", *GGUF_EOS_FIELD)
    assert run_subject_rules(model, convert_to_gguf(model, eot_token_id=turn_end_id)) == []


def test_llama_cpp_without_turn_end_id_is_an_error(model, turn_end_id, convert_to_gguf, llama_server):
    with open_runtime_subject(convert_to_gguf(model), "llama.cpp") as subject:
        finding = assert_single_finding(run_subject_rules(model, subject), RULE, "error", *GGUF_EOS_FIELD)
    assert (finding.expected, finding.actual) == ([turn_end_id], [1, 3])


@pytest.mark.parametrize(("eos_id", "severity"), [(2, "warning"), (500, "error")])
def test_unexpected_gguf_eos_is_an_error_unless_it_is_a_control_token(
    model, convert_to_gguf, eos_id, severity
):
    findings = run_subject_rules(model, convert_to_gguf(model, eos_token_id=eos_id))
    finding = assert_single_finding(findings, RULE, severity, *GGUF_EOS_FIELD)
    assert eos_id in finding.actual


def test_gguf_of_base_model_without_its_only_stop_id_is_an_error(model, convert_to_gguf):
    set_template(model, None)
    models.edit_json(model / "generation_config.json", eos_token_id=add_token(model, "<|over|>"))
    assert_single_finding(run_subject_rules(model, convert_to_gguf(model)), RULE, "error", *GGUF_EOS_FIELD)


def test_llama_3_without_turn_end_id_is_an_error(zoo):
    findings = select_errors(run_file_rules(zoo / "models/llama-3"))
    finding = assert_single_finding(findings, RULE, "error", "tokenizer_config.json", "eos_token")
    assert finding.expected == [128009]


def test_stop_ids_are_not_compared_with_rank_file(zoo):
    findings = run_subject_rules(zoo / "models/tiktoken/o200k_base.tiktoken", zoo / "models/gpt-oss")
    assert RULE not in {finding.rule for finding in findings}


def get_token_id(directory, text):
    return read_subject(directory).declared_spec.get_token_id(text)


@pytest.mark.parametrize("text", ["#", "Ċ", "Ġthe"])
@pytest.mark.parametrize("other_ids", [[], [3]])
def test_stop_id_of_ordinary_text_is_an_error(model, text, other_ids):
    token_id = get_token_id(model, text)
    for name in ("config.json", "generation_config.json"):
        models.edit_json(model / name, eos_token_id=[token_id, *other_ids])
    finding = assert_single_finding(run_file_rules(model), RULE, "error", *GENERATION_CONFIG_FIELD)
    assert (finding.expected, finding.actual) == ([3], [*other_ids, token_id])


def test_stop_id_of_ordinary_text_in_base_model_expects_eos_token(metaspace_model):
    models.edit_json(metaspace_model / "generation_config.json", eos_token_id=40)  # a byte token
    finding = assert_single_finding(run_file_rules(metaspace_model), RULE, "error", *GENERATION_CONFIG_FIELD)
    assert finding.expected == [2]


def test_overridden_stop_id_of_ordinary_text_is_a_warning(model):
    models.edit_json(model / "config.json", text_config={"eos_token_id": get_token_id(model, "#")})
    assert_single_finding(run_file_rules(model), RULE, "warning", "config.json", "text_config.eos_token_id")


def test_gguf_stop_id_of_ordinary_text_is_an_error(model, convert_to_gguf):
    findings = run_file_rules(convert_to_gguf(model, eos_token_id=get_token_id(model, "#")))
    assert_single_finding(findings, RULE, "error", *GGUF_EOS_FIELD)


@pytest.mark.parametrize("token_id", [40, 49407])
def test_unused_stop_id_of_encoder_is_not_reported(metaspace_model, token_id):
    (metaspace_model / "generation_config.json").unlink()
    config = {"architectures": ["CLIPModel"], "text_config": {"eos_token_id": token_id}}
    models.edit_json(metaspace_model / "config.json", **config)
    assert run_file_rules(metaspace_model) == []


def test_text_is_a_plausible_stop_id_only_if_it_ends_turns(model):
    newline_id = get_token_id(model, "Ċ")
    spec = read_subject(model).declared_spec
    assert [is_plausible_stop_id(spec, token_id) for token_id in (3, newline_id, 9999)] == [
        True,
        False,
        False,
    ]
    set_template(model, models.CHAT_TEMPLATE.replace("<|im_end|>", ""))
    assert is_plausible_stop_id(read_subject(model).declared_spec, newline_id)
