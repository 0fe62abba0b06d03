"""Finds the field that prevents a library from loading a directory, by loading edited copies."""

import json
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sametok.core.cause import Cause, CauseKind
from sametok.core.errors import SametokError
from sametok.core.spec import Component
from sametok.formats.files import mirror_directory, read_file_header, read_json_object
from sametok.formats.source import TOKENIZER_FILE_PATTERNS, Source

type _DocumentsByName = dict[str, dict[str, Any]]

TOKENIZER_JSON = "tokenizer.json"
CONFIG_FILE_NAMES = ("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")

# The keys of tokenizer.json in the order in which they are cleared, each with the component it defines.
_COMPONENTS_BY_PIPELINE_KEY = {
    "truncation": None,
    "padding": None,
    "post_processor": None,
    "decoder": Component.DECODER,
    "pre_tokenizer": Component.PRE_TOKENIZER,
    "normalizer": Component.NORMALIZER,
    "added_tokens": Component.ADDED_TOKENS,
}
_MERGES_KEY = "model.merges"
_CLASS_SELECTOR_KEYS = ("auto_map", "tokenizer_class", "model_type")


@dataclass(frozen=True)
class _Edit:
    """Removes `key` from a file, or sets it to `replacement`. Without a key, drops a byte-order mark."""

    file_name: str
    key: str | None = None
    replacement: str | None = None


def find_load_failure_cause(
    source: Source, file_names: Sequence[str], can_load: Callable[[Path], bool]
) -> Cause | None:
    """Return the field that prevents `source` from loading.

    Edits accumulate, the least invasive first. The edit with which loading first succeeds is the cause.
    If no edit helps, the cause is the format of the main tokenizer file.

    Args:
        source: A source with a directory.
        file_names: The JSON files that the library reads.
        can_load: Returns whether the library loads a directory.
    """
    assert source.directory is not None
    directory = source.directory
    documents: _DocumentsByName = {}
    for name in file_names:
        with suppress(SametokError):  # the file is missing, or sametok cannot parse it either
            documents[name] = read_json_object(directory / name, name)

    def can_load_with(edits: Sequence[_Edit]) -> bool:
        with tempfile.TemporaryDirectory(prefix="sametok-") as copy_directory:
            _write_edited_copy(directory, Path(copy_directory), documents, edits)
            return can_load(Path(copy_directory))

    applied_edits: list[_Edit] = []
    for group in filter(None, _list_edit_groups(directory, documents)):
        if can_load_with(applied_edits + group):
            edit_counts = range(1, len(group))
            index = bisect_left(
                edit_counts, True, key=lambda count: can_load_with(applied_edits + group[:count])
            )
            edit = group[index]
            file = source.get_display_name(directory / edit.file_name)
            return _build_cause(file, edit, documents[edit.file_name])
        applied_edits += group
    for pattern in TOKENIZER_FILE_PATTERNS:
        if main_file := min(directory.glob(pattern), default=None):
            return Cause(source.get_display_name(main_file), "format", "is one that it cannot read")
    return None


def _list_edit_groups(directory: Path, documents: _DocumentsByName) -> list[list[_Edit]]:
    """Return the edits to try, the least invasive group first. A group may be empty."""
    byte_order_mark_edits = [
        _Edit(name) for name in documents if not read_file_header(directory / name, name)[:1].isascii()
    ]

    pipeline = documents.get(TOKENIZER_JSON, {})
    merge_edits = []
    match pipeline:
        case {"model": {"merges": [[_, _], *_]}}:
            merge_edits = [_Edit(TOKENIZER_JSON, _MERGES_KEY)]

    config_fields = [(name, key) for name in CONFIG_FILE_NAMES for key in documents.get(name, ())]
    setting_edits = [_Edit(name, key) for name, key in config_fields if key not in _CLASS_SELECTOR_KEYS]
    # The generic class reads only tokenizer.json.
    has_tokenizer_json = (directory / TOKENIZER_JSON).exists()
    replacements = {"tokenizer_class": "PreTrainedTokenizerFast"} if has_tokenizer_json else {}
    class_selector_groups = [
        [_Edit(name, key, replacements.get(key)) for name, key in config_fields if key == selector_key]
        for selector_key in _CLASS_SELECTOR_KEYS
    ]

    pipeline_edits = [_Edit(TOKENIZER_JSON, key) for key in _COMPONENTS_BY_PIPELINE_KEY if pipeline.get(key)]
    return [byte_order_mark_edits, merge_edits, setting_edits, *class_selector_groups, pipeline_edits]


def _write_edited_copy(
    directory: Path, copy_directory: Path, documents: _DocumentsByName, edits: Sequence[_Edit]
) -> None:
    edited_documents = {name: dict(documents[name]) for name in {edit.file_name for edit in edits}}
    for edit in edits:
        _apply_edit(edit, edited_documents[edit.file_name])
    mirror_directory(directory, copy_directory, excluded_names=list(edited_documents))
    for name, document in edited_documents.items():
        (copy_directory / name).write_text(json.dumps(document), encoding="utf-8")


def _apply_edit(edit: _Edit, document: dict[str, Any]) -> None:
    if edit.key is None:  # writing the document again drops the byte-order mark
        return
    if edit.key == _MERGES_KEY:
        model = document["model"]
        document["model"] = {**model, "merges": [" ".join(map(str, pair)) for pair in model["merges"]]}
    elif edit.file_name == TOKENIZER_JSON:  # all of its keys are required
        document[edit.key] = [] if edit.key == "added_tokens" else None
    elif edit.replacement:
        document[edit.key] = edit.replacement
    else:
        del document[edit.key]


def _build_cause(file: str, edit: _Edit, document: dict[str, Any]) -> Cause:
    if edit.key is None:
        return Cause(file, "byte-order mark", "stops it from parsing the file", CauseKind.BYTE_ORDER_MARK)
    if edit.key == _MERGES_KEY:
        note = 'is a list of pairs; it loads with the older "a b" notation'
        return Cause(file, edit.key, note, component=Component.MERGES)
    if edit.replacement:
        return Cause(file, edit.key, f"is {document[edit.key]}; it loads with {edit.replacement}")
    component = _COMPONENTS_BY_PIPELINE_KEY[edit.key] if edit.file_name == TOKENIZER_JSON else None
    return Cause(file, edit.key, "causes the failure: the files load without it", component=component)
