"""The transformers library, which loads a model directory with `AutoTokenizer`."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import override

from sametok.core.cause import Cause, CauseKind
from sametok.core.conversation import Conversation
from sametok.core.spec import Json, Spec
from sametok.engines.ids import find_affix_ids
from sametok.formats.config_files import read_config_files
from sametok.formats.files import mirror_directory
from sametok.formats.source import TOKENIZER_FILE_PATTERNS, Source
from sametok.runtimes.huggingface.load_failure import (
    CONFIG_FILE_NAMES,
    TOKENIZER_JSON,
    find_load_failure_cause,
)
from sametok.runtimes.huggingface.runtime import PythonRuntime, PythonSession
from sametok.runtimes.protocol import Capabilities, Prompt, Runtime, SupportsSettings
from sametok.runtimes.worker.environments import find_environments, inspect_user_environment

_AFFIX_PROBE_TEXT = "a b"


def create_runtimes(versions: str, path: str) -> list[Runtime]:
    """Return the transformers of the interpreter at `path` if it is given, or each release in `versions`."""
    if path:
        return [TransformersRuntime(inspect_user_environment("transformers", Path(path).expanduser()))]
    return [TransformersRuntime(environment) for environment in find_environments("transformers", versions)]


class TransformersRuntime(PythonRuntime):
    """One release of transformers."""

    @override
    def accepts_source(self, source: Source) -> bool:
        directory, file = source.directory, source.file
        if directory is None or (file and not any(map(file.match, TOKENIZER_FILE_PATTERNS))):
            return False
        return (directory / "config.json").exists() or (directory / "tokenizer_config.json").exists()

    @override
    def create_session(self, source: Source, working_directory: Path) -> PythonSession:
        directory = source.directory
        name_or_path = str(directory)
        if source.repo and directory:
            # transformers special-cases some models by Hub id, so the id is made a valid relative path.
            mirror_directory(directory, working_directory / source.repo)
            name_or_path = source.repo
        is_tekken_only = (
            directory and (directory / "tekken.json").exists() and not (directory / TOKENIZER_JSON).exists()
        )
        extra_package = "mistral-common" if is_tekken_only else ""
        return TransformersSession(self, source, working_directory, name_or_path, extra_package)


class TransformersSession(PythonSession, SupportsSettings):
    """A model directory loaded in transformers."""

    @cached_property
    @override
    def capabilities(self) -> Capabilities:
        spec_fields = self._call_tokenizer("get_spec_fields").value
        backend_spec = self._read_effective_spec()
        return Capabilities(
            effective_spec=None if backend_spec is None else self._complete_spec(backend_spec, spec_fields),
            class_selector=self._find_class_selector(spec_fields["settings"]["tokenizer_class"]),
        )

    @override
    def render_prompt(self, conversation: Conversation) -> Prompt | None:
        text_and_ids = self._call_tokenizer(
            "render_prompt",
            conversation.messages,
            conversation.tools,
            conversation.add_generation_prompt,
            conversation.variables,
        ).value
        return Prompt(*text_and_ids) if text_and_ids else None

    @override
    def encode_truncated(self, text: str, max_length: int) -> list[int]:
        return list(self._call_tokenizer("encode_truncated", text, max_length).value)

    @override
    def get_max_length(self) -> object:
        return self._call_tokenizer("get_spec_fields").value["settings"].get("model_max_length")

    @override
    def get_stop_ids(self) -> frozenset[int] | None:
        stop_ids = read_config_files(self._source).get_generation_stop_ids()
        return None if stop_ids is None else frozenset(stop_ids)

    @override
    def _find_load_failure_cause(self) -> Cause | None:
        return find_load_failure_cause(self._source, [TOKENIZER_JSON, *CONFIG_FILE_NAMES], self._can_load)

    def _complete_spec(self, backend_spec: Spec, spec_fields: Json) -> Spec:
        """Return `backend_spec` with `spec_fields`, and the ids that the tokenizer class adds to a text."""
        settings = {**spec_fields["settings"], **backend_spec.settings}
        spec = replace(backend_spec, **{**spec_fields, "settings": settings})
        [text_ids] = self.encode([_AFFIX_PROBE_TEXT])
        [processed_ids] = self.encode([_AFFIX_PROBE_TEXT], add_special_tokens=True)
        affixes = find_affix_ids(text_ids, processed_ids) if text_ids else None
        return replace(spec, prefix=tuple(affixes[0]), suffix=tuple(affixes[1])) if affixes else spec

    def _find_class_selector(self, loaded_class: str) -> Cause | None:
        """Return the field that made transformers choose `loaded_class`."""
        config_files = read_config_files(self._source)
        config = config_files.config
        note, kind = f"makes it build {loaded_class}", CauseKind.CLASS_OVERRIDE
        for section in (config_files.tokenizer_config, config):
            declared_class = section.get_value("tokenizer_class", str)
            if not declared_class:
                continue
            is_loaded = self._call_tokenizer("is_loaded_class", declared_class).value
            if not is_loaded:
                if self._call_tokenizer("is_class_of_model_type", config.get_value("model_type", str)).value:
                    break
                if is_loaded is None:
                    kind = CauseKind.UNKNOWN_CLASS
                    note = f"({declared_class}) is unknown to it, so it builds {loaded_class}"
                else:
                    note = f"({declared_class}) is ignored, so it builds {loaded_class}"
            return Cause.from_location(section.get_location("tokenizer_class"), note=note, kind=kind)
        if not config.values:
            return None
        return Cause.from_location(config.get_location("model_type"), note=note, kind=kind)
