"""Files that release 0.1.0 wrote must open in every later release.

`stored/` holds them, each made from the small tokenizer in `stored/model`. Never regenerate them.
"""

import json
import shutil
from pathlib import Path

import pytest

import sametok
from sametok.repair.fix import undo

STORED = Path(__file__).with_name("stored")
ADAPTERS = {"sql": None, "judge": "<|im_start|>assistant\n", "cite": "Hello"}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_stored_lock_proves_its_model():
    report = sametok.check(STORED / "model.lock", STORED / "model", files_only=True)
    assert [comparison.verdict for comparison in report.comparisons] == ["proved"]


def test_stored_lock_detects_a_changed_model():
    report = sametok.check(STORED / "model.lock", STORED / "before_fix", files_only=True)
    errors = {
        (finding.rule, finding.cause and finding.cause.field)
        for finding in report.findings
        if finding.severity == "error"
    }
    assert ("lock", "normalizer") in errors


def test_new_lock_has_every_value_of_stored_lock(tmp_path):
    new = json.loads(sametok.lock(STORED / "model", tmp_path / "model.lock").read_bytes())
    stored = json.loads((STORED / "model.lock").read_bytes())
    assert {key: new[key] for key in stored} == stored


@pytest.mark.parametrize("adapter", [None, *ADAPTERS])
def test_stored_switch_places_each_control_token(adapter):
    stored, new = (
        sametok.Switch.load(STORED / "switch"),
        sametok.Switch(sametok.load(STORED / "model"), ADAPTERS),
    )
    messages = [{"role": "user", "content": "Hello"}]
    ids = stored.encode_chat(messages, add_generation_prompt=True, adapter=adapter).ids
    assert ids == new.encode_chat(messages, add_generation_prompt=True, adapter=adapter).ids
    assert [name for name, entry in stored.adapters.items() if entry.id in ids] == [adapter] * bool(adapter)
    assert stored.exchange_table == new.exchange_table


def test_new_switch_manifest_equals_stored_manifest(tmp_path):
    sametok.Switch(sametok.load(STORED / "model"), ADAPTERS).save(tmp_path / "switch")
    new, stored = (json.loads((root / "switch/switch.json").read_bytes()) for root in (tmp_path, STORED))
    assert new == stored


def test_stored_undo_records_restore_the_original_files(tmp_path):
    directory = shutil.copytree(STORED / "after_fix", tmp_path / "model")
    assert read_files(directory) != read_files(STORED / "before_fix")
    assert undo(directory / "model.gguf") == ["model.gguf"]
    assert set(undo(directory)) == {"tokenizer.json", "tokenizer_config.json", "generation_config.json"}
    assert read_files(directory) == read_files(STORED / "before_fix")
    assert not (directory / ".sametok").exists()
