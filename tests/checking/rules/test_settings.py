"""The rule `settings`, and the verdict on a copy whose pipeline is identical."""

import shutil

import pytest

import sametok
from sametok.checking import CopyComponent, CopySetting
from sametok.repair.convert import convert
from tests.checking.rules.helpers import assert_single_finding, exclude_notes, open_json_for_edit
from tests.fixtures import gguf_models, models

CONFIG = "tokenizer_config.json"


@pytest.fixture(params=["files", "lock"])
def reference(request, model, tmp_path):
    """Return `model`, or a lock of it."""
    return model if request.param == "files" else sametok.lock(model, tmp_path / "model.lock")


def check_files(*sources):
    """Return the verdict on the last source, its notes, and the findings of this rule."""
    report = sametok.check(*sources, files_only=True)
    findings = [finding for finding in report.findings if finding.rule == "settings"]
    return report.comparisons[-1].verdict, report.comparisons[-1].notes, findings


@pytest.mark.parametrize(
    ("key", "value", "severity"),
    [
        ("pad_token", "<|im_start|>", "warning"),
        ("pad_token", None, "warning"),
        ("mask_token", "<|im_start|>", "warning"),
        ("padding_side", "left", "error"),
        ("truncation_side", "left", "error"),
        ("model_max_length", 512, "error"),
        ("model_max_length", None, "error"),
        ("split_special_tokens", True, "error"),
        ("model_input_names", ["input_ids"], "error"),
        ("model_input_names", ["input_ids", "token_type_ids", "attention_mask"], "warning"),
        ("clean_up_tokenization_spaces", True, "warning"),
        ("tokenizer_class", "BloomTokenizerFast", "warning"),
        ("add_prefix_space", True, "warning"),
    ],
)
def test_changed_field_is_named(reference, copy, key, value, severity):
    models.edit_json(copy / CONFIG, **{key: value})
    verdict, _, findings = check_files(reference, copy)
    finding = assert_single_finding(findings, "settings", severity, CONFIG, key)
    assert verdict == "differs"
    assert finding.expected != finding.actual


def test_findings_carry_their_fix(model, copy):
    models.edit_json(copy / CONFIG, padding_side="left", pad_token="<|im_start|>")
    setting, role = check_files(model, copy)[2]
    assert setting.fixes == (CopySetting("padding_side"),)
    assert [type(fix) for fix in role.fixes] == [CopyComponent]


def test_explicit_defaults_are_proved(reference, copy):
    models.edit_json(
        copy / CONFIG,
        padding_side="right",
        truncation_side="right",
        split_special_tokens=False,
        clean_up_tokenization_spaces=False,
        model_input_names=["input_ids", "attention_mask"],
        model_max_length=2048.0,
        add_bos_token=True,
        add_prefix_space=False,
        unk_token=None,
        extra_special_tokens={},
        pad_token={"content": "<|endoftext|>"},
        is_local=True,
    )
    assert check_files(reference, copy) == ("proved", (), [])


def test_defaults_are_those_of_the_class(tmp_path):
    model, copy = (models.write_wordpiece(tmp_path / name) for name in ("model", "copy"))
    names = ["input_ids", "attention_mask", "token_type_ids"]
    config = {"tokenizer_class": "BertTokenizerFast", "model_max_length": 10**30, "model_input_names": names}
    models.write_json(copy / CONFIG, config | {"pad_token": "[PAD]"})
    assert check_files(model, copy) == ("proved", (), [])
    models.write_json(copy / CONFIG, config | {"do_lower_case": False})
    assert_single_finding(check_files(model, copy)[2], "settings", "warning", CONFIG, "do_lower_case")
    models.write_json(copy / CONFIG, config | {"model_input_names": names[:2]})
    assert_single_finding(check_files(model, copy)[2], "settings", "error", CONFIG, "model_input_names")


def test_unknown_setting_is_never_proved(reference, copy):
    models.edit_json(copy / CONFIG, language="de")
    assert check_files(reference, copy) == (
        "agrees",
        ("not checked: language, which only one side sets",),
        [],
    )


def test_unknown_setting_with_two_values_is_reported(model, copy):
    models.edit_json(model / CONFIG, language="en")
    models.edit_json(copy / CONFIG, language="de")
    assert_single_finding(check_files(model, copy)[2], "settings", "warning", CONFIG, "language")


def test_equivalent_template_with_another_source_is_not_proved(model, copy):
    models.edit_json(copy / CONFIG, chat_template=models.CHAT_TEMPLATE + "{# comment #}")
    verdict, notes, _ = check_files(model, copy)
    assert verdict == "agrees"
    assert "not identical: chat_template" in notes


def test_standalone_file_is_not_proved(model, tmp_path):
    verdict, notes, findings = check_files(model, shutil.copy(model / "tokenizer.json", tmp_path))
    assert (verdict, findings) == ("agrees", [])
    assert any("roles and settings" in note for note in notes)


def test_roles_of_two_ggufs_are_compared(model, tmp_path):
    first = gguf_models.convert_directory(model, tmp_path / "first.gguf")
    second = gguf_models.convert_directory(model, tmp_path / "second.gguf", padding_token_id=2)
    verdict, _, (finding,) = check_files(first, second)
    assert (verdict, finding.expected, finding.actual) == ("differs", "<|endoftext|>", "<|im_start|>")


def test_lock_without_settings_says_so(model, tmp_path):
    lock_path = sametok.lock(model, tmp_path / "model.lock")
    with open_json_for_edit(lock_path) as document:
        del document["settings"]
    verdict, (note,), _ = check_files(lock_path, model)
    assert verdict == "proved"
    assert note.startswith("not checked: special-token roles and settings")


@pytest.mark.parametrize(
    "write_model",
    [models.write_byte_level, models.write_metaspace, models.write_unigram, models.write_wordpiece],
)
def test_converted_directory_is_not_flagged(write_model, tmp_path):
    model = write_model(tmp_path / "model")
    convert(model, tmp_path / "converted")
    assert exclude_notes(check_files(model, tmp_path / "converted")[2]) == []
