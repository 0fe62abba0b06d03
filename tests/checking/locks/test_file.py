"""Reading lock files."""

import json
from pathlib import Path

import pytest

import sametok
from tests.checking.rules.helpers import exclude_notes
from tests.fixtures import models


def test_lock_is_read_after_editor_or_formatter_rewrites_it(tmp_path):
    directory = models.write_byte_level(tmp_path / "model")
    lock_path = sametok.lock(directory, tmp_path / "sametok.lock")
    original = lock_path.read_bytes()
    with_bom_and_crlf = b"\xef\xbb\xbf" + original.replace(b"\n", b"\r\n")
    with_sorted_keys = json.dumps(json.loads(original), indent=4, sort_keys=True).encode()
    for data in (with_bom_and_crlf, with_sorted_keys):
        lock_path.write_bytes(data)
        assert exclude_notes(sametok.check(lock_path, directory, files_only=True).findings) == []


def test_lock_of_newer_version_is_rejected(tmp_path):
    lock_path = tmp_path / "sametok.lock"
    lock_path.write_text('{"sametok_lock": 2}')
    with pytest.raises(sametok.SametokError, match="upgrade sametok"):
        sametok.check(lock_path, models.write_byte_level(tmp_path / "model"))


def test_stored_lock_of_version_1_proves_its_model():
    directory = Path(__file__).parents[2] / "compatibility/stored/minimal"
    report = sametok.check(directory / "version-1.lock", directory, files_only=True)
    assert [comparison.verdict for comparison in report.comparisons] == ["proved"]
