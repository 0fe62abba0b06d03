"""A view of a directory's JSON and text files with pending edits applied."""

import codecs
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from sametok.core.spec import Json
from sametok.formats import files
from sametok.formats.source import Source
from sametok.repair.huggingface.json_text import REMOVED, set_json_keys
from sametok.repair.plan import Edit, FileRewrite, summarize_list_change

TOKENIZER_CONFIG = "tokenizer_config.json"
_MAX_DISPLAYED_LIST_LENGTH = 12


@dataclass(frozen=True)
class JsonFileOverlay:
    """The files of `source`, with edits. A method that changes nothing returns the same instance."""

    source: Source
    directory: Path
    changed_keys: Mapping[str, Json] = field(default_factory=dict)  # top-level keys, by file name
    replaced_files: Mapping[str, bytes] = field(default_factory=dict)
    # By file name and whether the file is replaced. All versions of an overlay share it.
    _parse_cache: dict[tuple[str, bool], Json] = field(default_factory=dict, repr=False)

    def has_file(self, name: str) -> bool:
        return name in self.replaced_files or name in self.changed_keys or self.read_stored(name) is not None

    def read_stored(self, name: str) -> bytes | None:
        """Return the bytes on disk. A standalone file has no other files, whatever is beside it."""
        path = self.directory / name
        is_part_of_source = self.source.directory is not None or path == self.source.file
        if not (is_part_of_source and path.is_file()):
            return None
        return files.read_bytes(path, self.source.get_display_name(path))

    def read_json(self, name: str) -> Json:
        """Return the edited contents of the file `name`, which are empty if it does not exist."""
        values = {**self._read_base(name), **self.changed_keys.get(name, {})}
        return {key: value for key, value in values.items() if value is not REMOVED}

    def set_keys(self, name: str, values: Json) -> Self:
        """Return the overlay with these top-level `values` in the file `name`. `REMOVED` removes a key."""
        base, pending = self._read_base(name), self.changed_keys.get(name, {})
        changed = {
            key: value
            for key, value in {**pending, **values}.items()
            if (key in base if value is REMOVED else base.get(key) != value)
        }
        if changed == pending or not (self.source.directory or self.has_file(name)):
            return self
        return replace(self, changed_keys={**self.changed_keys, name: changed})

    def replace_file(self, name: str, data: bytes) -> Self:
        """Return the overlay with `data` as the contents of the file `name`."""
        if (self.source.directory is None and not self.has_file(name)) or data == self.read_stored(name):
            return self
        return replace(self, replaced_files={**self.replaced_files, name: data})

    def list_edits(self) -> list[Edit]:
        edits = [self._describe_replacement(name, data) for name, data in self.replaced_files.items()]
        for name, values in self.changed_keys.items():
            file, base = self.source.get_display_name(self.directory / name), self._read_base(name)
            edits += (Edit(file, key, *_format_change(base, key, value)) for key, value in values.items())
        return edits

    def list_rewrites(self) -> list[FileRewrite]:
        rewrites = []
        edited_names = (name for name, values in self.changed_keys.items() if values)
        for name in dict.fromkeys([*self.replaced_files, *edited_names]):
            old = self.read_stored(name)
            new = self.replaced_files.get(name, old)
            if values := self.changed_keys.get(name):
                new = set_json_keys(new, values)
            rewrites.append(FileRewrite(name, old, new))
        return rewrites

    def _read_base(self, name: str) -> Json:
        """Return the file `name` before `changed_keys` are applied."""
        is_replaced = name in self.replaced_files
        if (name, is_replaced) not in self._parse_cache:
            data = self.replaced_files[name] if is_replaced else self.read_stored(name)
            self._parse_cache[name, is_replaced] = {} if data is None else files.parse_json(data, name)
        return self._parse_cache[name, is_replaced]

    def _describe_replacement(self, name: str, data: bytes) -> Edit:
        file, old = self.source.get_display_name(self.directory / name), self.read_stored(name)
        if old == codecs.BOM_UTF8 + data:
            return Edit(file, "byte-order mark", "present", None)
        return Edit(
            file, "contents", f"{len(old):,} bytes" if old else None, f"the reference's, {len(data):,} bytes"
        )


def _format_change(base: Json, key: str, new: Any) -> tuple[str | None, str | None]:
    """Return the `Edit.old` and `Edit.new` texts for setting `key` in `base` to `new`."""
    old: Any = base.get(key)
    if new is REMOVED:
        return json.dumps(old, ensure_ascii=False), None
    if key == "model":
        changes = {
            name: _format_change(old, name, value) for name, value in new.items() if old.get(name) != value
        }
        old_text, new_text = (
            "; ".join(f"{name}: {texts[side] or '(absent)'}" for name, texts in changes.items())
            for side in (0, 1)
        )
    elif isinstance(new, list | dict) and len(new) > _MAX_DISPLAYED_LIST_LENGTH:
        old_items, new_items = (
            list(value.items() if isinstance(value, dict) else value or ()) for value in (old, new)
        )
        old_text, new_text = summarize_list_change(old_items, new_items)
    else:
        old_text, new_text = (json.dumps(value, ensure_ascii=False) for value in (old, new))
    return old_text if key in base else None, new_text
