"""The validation of the arguments of `fix`."""

import socket

import pytest

from sametok import SametokError
from sametok.repair.fix import fix
from tests.checking.rules.helpers import MODIFIED_TEMPLATE, set_template
from tests.fixtures import gguf_models, models


def test_fix_rejects_server_url_without_connecting(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        with pytest.raises(SametokError, match="running server"):
            fix(tmp_path, runtimes=[f"http://127.0.0.1:{server.getsockname()[1]}"])
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_fix_rejects_output_with_in_place(tmp_path):
    with pytest.raises(SametokError, match="-o and --in-place cannot be combined"):
        fix(tmp_path, output=tmp_path / "out", in_place=True)


def test_fix_rejects_tokenizer_of_another_model(tmp_path):
    gguf_path = gguf_models.convert_directory(models.write_byte_level(tmp_path / "m"), tmp_path / "m.gguf")
    with pytest.raises(SametokError, match="another model"):
        fix(gguf_path, like=models.write_metaspace(tmp_path / "other"), in_place=True)


def test_fix_rejects_lock_as_reference_and_as_source(tmp_path):
    directory, lock_path = models.write_byte_level(tmp_path / "m"), tmp_path / "m.lock"
    lock_path.write_text('{"sametok_lock": 1}')
    for source, reference in ((directory, lock_path), (lock_path, directory)):
        with pytest.raises(SametokError, match=r"m\.lock: is a lock.*pass the model"):
            fix(source, like=reference)


def test_fix_rejects_unknown_rule(tmp_path):
    with pytest.raises(SametokError, match="no rule 'nope' to select with only"):
        fix(tmp_path, only=["nope"])


@pytest.mark.parametrize(
    ("options", "expected_fields", "expected_status"),
    [
        ({"only": "decoding"}, {"decoder"}, 1),
        ({"ignore": ["normalizer"]}, {"decoder", "chat_template"}, 0),
        ({"only": ["decoding", "chat-template"], "ignore": ["chat-template"]}, {"decoder"}, 1),
    ],
)
@pytest.mark.usefixtures("short_search")
def test_excluded_findings_get_no_edit(tmp_path, options, expected_fields, expected_status):
    original, directory = (models.write_byte_level(tmp_path / name) for name in ("original", "m"))
    models.edit_json(directory / "tokenizer.json", decoder=None, normalizer={"type": "Lowercase"})
    set_template(directory, MODIFIED_TEMPLATE)
    repair = fix(directory, like=original, runtimes=[], in_place=True, **options)
    assert ({edit.field for edit in repair.edits}, repair.exit_status()) == (expected_fields, expected_status)
