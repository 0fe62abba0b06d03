"""File encodings and JSON errors."""

import pytest

import sametok
from sametok import formats
from sametok.core.errors import TokenizerFileError
from sametok.formats.files import parse_json
from sametok.formats.source import resolve_source
from tests.fixtures import models
from tests.fixtures.models import write_with_vocab_files


@pytest.mark.parametrize("write_model", [models.write_byte_level, models.write_wordpiece])
def test_byte_order_mark_and_crlf_are_ignored(tmp_path, write_model):
    directory = write_with_vocab_files(write_model, tmp_path / "modèle à moi")
    (directory / "chat_template.jinja").write_text("a\nb", encoding="utf-8")
    before = [
        sametok.Tokenizer(spec).encode_batch(models.CORPUS)
        for spec in formats.read_all_specs(resolve_source(directory))
    ]
    for path in directory.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    specs = formats.read_all_specs(resolve_source(directory))
    assert (
        [sametok.Tokenizer(spec).encode_batch(models.CORPUS) for spec in specs] == before == [before[0]] * 2
    )
    assert specs[0].chat_templates == {"default": "a\nb"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": [1, 2', "may be truncated"),
        ('{"a": "b}', "may be truncated"),
        ('{"a": [1, 2,]}', r"line 1, column 1\d, near .*2,\]"),
        ('// mine\n{"a": 1}', "line 1, column 1, near '// mine"),
        ("```json\n{}\n```", "near '```json"),
    ],
)
def test_invalid_json_error_gives_position_or_cause(text, message):
    with pytest.raises(sametok.SametokError, match=message):
        parse_json(text.encode(), "config.json")


def test_file_error_has_name_and_reason_fields():
    with pytest.raises(TokenizerFileError) as error:
        parse_json(b" ", "m/config.json")
    assert (error.value.name, error.value.reason) == ("m/config.json", "is empty; download or save it again")
