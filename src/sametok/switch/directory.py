"""Writing and reading of a saved switch: a tokenizer directory for transformers or vLLM, with a manifest."""

import tempfile
from dataclasses import replace
from pathlib import Path

import msgspec

from sametok.chat.jinja.render import select_template
from sametok.core.errors import SametokError
from sametok.formats.files import read_json_object
from sametok.formats.huggingface.writer import require_empty_directory, write_directory
from sametok.switch.adapters import Adapter
from sametok.switch.export import build_exported_spec
from sametok.switch.protocol import SwitchProtocol
from sametok.switch.verification import verify_template
from sametok.tokenizer import Tokenizer, load

_MANIFEST_FILE_NAME = "switch.json"
_FORMAT_VERSION = 1


class _Manifest(msgspec.Struct):
    """The content of switch.json. The field names are its keys."""

    format_version: int
    adapters: list[Adapter]
    exchange: dict[int, int]
    chat_templates: dict[str, str]  # the model's original templates, without the wrapper
    limits: list[str]


def write_switch(switch: SwitchProtocol, directory: Path, chat_template: str | None) -> list[str]:
    """Verify `switch` in a temporary directory, write it to `directory`, and return its limitations."""
    require_empty_directory(directory)
    spec = switch.tokenizer.spec
    if not switch.adapters:
        raise SametokError("the switch has no adapters to save; pass at least one")
    default_template = select_template(spec, chat_template)
    templates = {"default": default_template} if chat_template else dict(spec.chat_templates)
    exported_spec = build_exported_spec(switch, templates)
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_directory(exported_spec, Path(temporary_directory))
        exported = load(temporary_directory)
    limitations = [
        limitation
        for name, template in templates.items()
        for limitation in verify_template(switch, exported, name, template)
    ]
    manifest = _Manifest(
        format_version=_FORMAT_VERSION,
        adapters=list(switch.adapters.values()),
        exchange=switch.exchange_table,
        chat_templates=templates,
        limits=list(dict.fromkeys(limitations)),
    )
    manifest_json = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    write_directory(exported_spec, directory, {_MANIFEST_FILE_NAME: manifest_json})
    return manifest.limits


def read_switch(directory: Path) -> tuple[Tokenizer, dict[str, Adapter], int | None]:
    """Read the switch that is saved in `directory`.

    Returns:
        The tokenizer with the model's original templates, the adapters by name, and the id of the first
        token of a prompt if an adapter replaces that token.
    """
    manifest = _read_manifest(directory)
    tokenizer = Tokenizer(replace(load(directory).spec, chat_templates=manifest.chat_templates))
    first_token_id = next(
        (manifest.exchange.get(adapter.id) for adapter in manifest.adapters if not adapter.invocation_ids),
        None,
    )
    for adapter in manifest.adapters:
        replaced_id = adapter.invocation_ids[0] if adapter.invocation_ids else first_token_id
        if (
            tokenizer.token_to_id(adapter.token) != adapter.id
            or manifest.exchange.get(adapter.id, -1) != replaced_id
        ):
            raise SametokError(
                f"{directory / _MANIFEST_FILE_NAME}: adapter {adapter.name} does not match the tokenizer or "
                "the exchange table; save the switch again"
            )
    return tokenizer, {adapter.name: adapter for adapter in manifest.adapters}, first_token_id


def _read_manifest(directory: Path) -> _Manifest:
    path = directory / _MANIFEST_FILE_NAME
    if not path.is_file():
        raise SametokError(
            f"{directory}: has no {_MANIFEST_FILE_NAME}; "
            "pass a directory that Switch.save or `sametok switch` wrote"
        )
    document = read_json_object(path, str(path))
    version = document.get("format_version")
    if version != _FORMAT_VERSION:
        raise SametokError(f"{path}: has format version {version!r}, not {_FORMAT_VERSION}; upgrade sametok")
    try:
        return msgspec.convert(document, _Manifest, str_keys=True)
    except msgspec.ValidationError as error:
        raise SametokError(f"{path}: {error}; save the switch again") from None
