"""The tokenizers library, which reads only tokenizer.json."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import override

from sametok.core.cause import Cause
from sametok.core.conversation import Conversation
from sametok.formats.files import read_file_header
from sametok.formats.source import Source
from sametok.runtimes.huggingface.load_failure import TOKENIZER_JSON, find_load_failure_cause
from sametok.runtimes.huggingface.runtime import PythonRuntime, PythonSession
from sametok.runtimes.protocol import Capabilities, Runtime
from sametok.runtimes.worker.environments import find_environments


def create_runtimes(versions: str) -> list[Runtime]:
    """Return a runtime for each release of tokenizers in `versions`."""
    return [TokenizersRuntime(environment) for environment in find_environments("tokenizers", versions)]


class TokenizersRuntime(PythonRuntime):
    """One release of tokenizers, 0.x or 1.x."""

    @override
    def accepts_source(self, source: Source) -> bool:
        path = _get_tokenizer_path(source)
        header = read_file_header(path, source.label) if path.is_file() else b""
        return bool(header) and (path.name == TOKENIZER_JSON or b'"added_tokens"' in header)

    @override
    def create_session(self, source: Source, working_directory: Path) -> PythonSession:
        return TokenizersSession(self, source, working_directory, str(_get_tokenizer_path(source)))


class TokenizersSession(PythonSession):
    """A tokenizer.json loaded in tokenizers, which has no chat templates and no stop ids."""

    @cached_property
    @override
    def capabilities(self) -> Capabilities:
        spec = self._read_effective_spec()
        # Token roles belong to transformers; this library does not act on them.
        return Capabilities(
            effective_spec=None if spec is None else replace(spec, special_tokens={}),
            has_template_engine=False,
            not_checked=(
                "not checked: chat templates, stop ids and settings, which tokenizers does not read",
            ),
        )

    @override
    def render_prompt(self, conversation: Conversation) -> None:
        return None

    @override
    def get_stop_ids(self) -> None:
        return None

    @override
    def _find_load_failure_cause(self) -> Cause | None:
        if _get_tokenizer_path(self._source).name != TOKENIZER_JSON:
            return None
        return find_load_failure_cause(
            self._source, [TOKENIZER_JSON], lambda directory: self._can_load(directory / TOKENIZER_JSON)
        )


def _get_tokenizer_path(source: Source) -> Path:
    return source.file or Path(source.directory or "", TOKENIZER_JSON)
