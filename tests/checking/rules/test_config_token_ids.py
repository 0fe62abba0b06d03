"""The rule `config-token-ids`."""

import pytest

from tests.checking.rules.helpers import add_token, assert_single_finding, get_gguf_field, run_file_rules
from tests.fixtures import models

RULE = "config-token-ids"
TEXT_ID, SPARE_ROW_ID, OUT_OF_RANGE_ID = 500, 1000, 5000
IMAGE_ID, VIDEO_ID, PATCH_ID = 712, 713, 714


@pytest.fixture
def multimodal_model(model):
    """Return `model` with placeholder tokens and a padded embedding."""
    ids = [add_token(model, content) for content in ("<|image_pad|>", "<|video_pad|>", "<|tile|>")]
    assert ids == [IMAGE_ID, VIDEO_ID, PATCH_ID]
    models.edit_json(model / "config.json", vocab_size=1024, image_token_id=IMAGE_ID, video_token_id=VIDEO_ID)
    return model


@pytest.mark.parametrize(
    ("key", "token_id", "severity"),
    [
        ("image_token_index", TEXT_ID, "error"),
        ("image_token_id", OUT_OF_RANGE_ID, "error"),
        ("image_token_id", SPARE_ROW_ID, "error"),
        ("image_token_id", 2, "error"),  # <|im_start|>
        ("image_token_id", 3, "error"),  # <|im_end|>
        ("image_token_id", VIDEO_ID, "warning"),
        ("video_token_id", OUT_OF_RANGE_ID, "error"),
        ("audio_token_id", OUT_OF_RANGE_ID, "warning"),
        ("vision_start_token_id", TEXT_ID, "error"),
        ("pad_token_id", OUT_OF_RANGE_ID, "error"),
        ("pad_token_id", TEXT_ID, "warning"),
        ("bos_token_id", OUT_OF_RANGE_ID, "error"),
        ("bos_token_id", TEXT_ID, "warning"),
        ("bos_token_id", 2, "warning"),
        ("decoder_start_token_id", OUT_OF_RANGE_ID, "error"),
        ("forced_bos_token_id", TEXT_ID, "error"),
    ],
)
def test_wrong_id_is_reported(multimodal_model, key, token_id, severity):
    models.edit_json(multimodal_model / "config.json", **{key: token_id})
    finding = assert_single_finding(run_file_rules(multimodal_model), RULE, severity, "config.json", key)
    assert finding.actual == [token_id]


@pytest.mark.parametrize(
    "name", ["generation_config.json", "processor_config.json", "preprocessor_config.json"]
)
def test_every_config_file_is_checked(multimodal_model, name):
    models.edit_json(multimodal_model / name, image_token_id=TEXT_ID)
    finding = assert_single_finding(run_file_rules(multimodal_model), RULE, "error", name, "image_token_id")
    assert finding.expected == [IMAGE_ID]


def test_nested_config_is_checked(multimodal_model):
    nested = {"text_config": {"vocab_size": 1024, "pad_token_id": OUT_OF_RANGE_ID}}
    models.edit_json(multimodal_model / "config.json", thinker_config=nested)
    field = "thinker_config.text_config.pad_token_id"
    assert_single_finding(run_file_rules(multimodal_model), RULE, "error", "config.json", field)


def test_id_that_two_files_repeat_is_one_finding_that_names_both(model):
    for name in ("config.json", "generation_config.json"):
        models.edit_json(model / name, pad_token_id=OUT_OF_RANGE_ID)
    (finding,) = run_file_rules(model)
    assert "model/generation_config.json and pad_token_id in model/config.json to 1" in finding.fix


@pytest.mark.parametrize(
    "config",
    [
        {"pad_token_id": -1, "bos_token_id": None, "image_token_index": -200},
        {"pad_token_id": 3, "decoder_start_token_id": 1, "forced_eos_token_id": 3},
        {"pad_token_id": SPARE_ROW_ID},
        {"video_token_id": IMAGE_ID},
        {"vision_config": {"image_token_id": TEXT_ID}, "audio_config": {"pad_token_id": OUT_OF_RANGE_ID}},
        {"decoder": {"vocab_size": 8192, "pad_token_id": OUT_OF_RANGE_ID}},
        {"audio_vocab_size": 2049, "audio_bos_token_id": TEXT_ID, "codebook_pad_token_id": OUT_OF_RANGE_ID},
        {"image_newline_token_id": TEXT_ID},
    ],
)
def test_convention_is_not_reported(multimodal_model, config):
    models.edit_json(multimodal_model / "config.json", **config)
    assert RULE not in {finding.rule for finding in run_file_rules(multimodal_model, include_notes=True)}


def test_default_bos_id_of_model_without_bos_is_not_reported(tmp_path):
    models.edit_json(models.write_unigram(tmp_path) / "config.json", bos_token_id=10)
    assert run_file_rules(tmp_path) == []


def test_defaults_in_text_config_of_encoder_are_notes(metaspace_model):
    (metaspace_model / "generation_config.json").unlink()
    text_config = {"bos_token_id": 49406, "pad_token_id": TEXT_ID}
    models.edit_json(metaspace_model / "config.json", architectures=["SiglipModel"], text_config=text_config)
    assert [finding.severity for finding in run_file_rules(metaspace_model, True)] == ["note", "note"]


@pytest.mark.parametrize("value", ["<image>", {"content": "<image>"}])
def test_processor_image_token_that_is_no_token_is_an_error(multimodal_model, value):
    models.edit_json(multimodal_model / "processor_config.json", image_token=value)
    findings = run_file_rules(multimodal_model)
    finding = assert_single_finding(findings, RULE, "error", "processor_config.json", "image_token")
    assert finding.expected == [IMAGE_ID]
    assert len(finding.actual) > 1


def test_id_of_other_token_than_processor_writes_is_an_error(multimodal_model):
    models.edit_json(multimodal_model / "processor_config.json", image_token="<|tile|>")
    assert_single_finding(run_file_rules(multimodal_model), RULE, "error", "config.json", "image_token_id")


@pytest.mark.parametrize("image_token", ["<image>", "<|image_pad|>"])
def test_image_token_that_processor_expands_to_patches_is_not_reported(multimodal_model, image_token):
    models.edit_json(multimodal_model / "config.json", image_token_id=PATCH_ID)
    models.edit_json(
        multimodal_model / "processor_config.json", image_token=image_token, patch_token="<|tile|>"
    )
    assert run_file_rules(multimodal_model) == []


@pytest.mark.parametrize(
    ("key", "token_id", "severity"),
    [
        ("bos_token_id", TEXT_ID, "error"),
        ("bos_token_id", OUT_OF_RANGE_ID, "error"),
        ("padding_token_id", OUT_OF_RANGE_ID, "warning"),
    ],
)
def test_wrong_gguf_id_is_reported(model, convert_to_gguf, key, token_id, severity):
    findings = run_file_rules(convert_to_gguf(model, **{key: token_id}))
    findings = [finding for finding in findings if finding.rule == RULE]
    assert_single_finding(findings, RULE, severity, *get_gguf_field(key))
