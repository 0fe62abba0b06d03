"""A difference that no sample shows is an error if it changes plain text, whatever its shortest input is."""

import pytest

from sametok.checking import compare_subjects
from sametok.checking.plain_text import is_plain_text
from sametok.core.pipeline import build_replace_step, build_split_step
from tests.checking.rules.helpers import open_json_for_edit, read_subject
from tests.fixtures import models

pytestmark = pytest.mark.usefixtures("without_code_point_probes")


def swap_tokens(document, first, second):
    vocabulary = document["model"]["vocab"]
    vocabulary[first], vocabulary[second] = vocabulary[second], vocabulary[first]


def swap_words(document):
    swap_tokens(document, "ĠMÃ¤dchen", "ĠZÃ¼rich")


def swap_control_characters(document):
    swap_tokens(document, "ā", "Ă")


def swap_word_and_control_characters(document):
    swap_words(document)
    swap_control_characters(document)


def replace_word(document):
    document["normalizer"] = build_replace_step("\x01|Mädchen", "x")


def replace_number(document):
    document["normalizer"] = build_replace_step("\x01|1987", "x")


def replace_control_character(document):
    document["normalizer"] = build_replace_step("\x01", "x")


def add_word_as_token(document):
    first_id, template = len(document["model"]["vocab"]), document["added_tokens"][0]
    document["added_tokens"] += [
        {**template, "id": first_id + offset, "content": content, "special": False}
        for offset, content in enumerate(["\x01", "Mädchen"])
    ]


def split_word(document):
    document["pre_tokenizer"]["pretokenizers"].insert(0, build_split_step("(?<=Mä)dch"))


def compare_edited(tmp_path, write_model, edit_document):
    original, copy = write_model(tmp_path / "original"), write_model(tmp_path / "copy")
    with open_json_for_edit(copy / "tokenizer.json") as document:
        edit_document(document)
    findings = compare_subjects(read_subject(original), read_subject(copy))
    (finding,) = (finding for finding in findings if finding.add_special_tokens is False)
    assert finding.effects == ()
    assert finding.actual == read_subject(copy).encode_text(finding.input) != finding.expected
    return finding


@pytest.mark.parametrize(
    "edit_document",
    [
        swap_words,
        swap_word_and_control_characters,
        replace_word,
        replace_number,
        split_word,
        add_word_as_token,
    ],
)
def test_change_to_plain_text_is_an_error_with_a_plain_input(tmp_path, edit_document):
    finding = compare_edited(tmp_path, models.write_byte_level, edit_document)
    assert finding.severity == "error"
    assert is_plain_text(finding.input)


@pytest.mark.parametrize("edit_document", [swap_control_characters, replace_control_character])
def test_change_to_unusual_text_only_is_a_warning(tmp_path, edit_document):
    assert compare_edited(tmp_path, models.write_byte_level, edit_document).severity == "warning"


def test_change_to_word_internal_token_is_an_error(tmp_path):
    def write_model(directory):
        with open_json_for_edit(models.write_wordpiece(directory) / "tokenizer.json") as document:
            vocabulary = document["model"]["vocab"]
            vocabulary |= {"##zqz": len(vocabulary), "##\u2603": len(vocabulary) + 1}
        return directory

    finding = compare_edited(
        tmp_path, write_model, lambda document: swap_tokens(document, "##zqz", "##\u2603")
    )
    assert (finding.severity, "zqz" in finding.input) == ("error", True)
