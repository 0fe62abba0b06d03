"""Validation and compilation of a `response_template`."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

import msgspec
import regex

from sametok.chat.parsing.marked_text import MarkedTextCodec
from sametok.chat.parsing.response_template.guarded_text import TextGuard
from sametok.core.errors import TokenizerFileError

type _Literals = Annotated[str, msgspec.Meta(min_length=1)] | list[Annotated[str, msgspec.Meta(min_length=1)]]

# The patterns come from the model's files, so their run time is limited.
PATTERN_TIMEOUT_SECONDS = 5
_FIRST_WINDOW_TOKEN_COUNT = 64


class FieldDefinition(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One field of a message, with the keys of the file."""

    open: _Literals | None = None
    open_pattern: str | None = None
    close: _Literals | None = None
    close_pattern: str | None = None
    content: Literal["text", "int", "float", "bool", "json", "xml-inline", "kv-lines", "python-call-list"] = (
        "text"
    )
    content_args: dict[str, Any] = {}
    repeats: bool = False
    join: str | None = None
    optional: bool = True
    transform: Any = None
    transform_each: bool = False


class _TemplateDefinition(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    fields: Annotated[dict[str, FieldDefinition], msgspec.Meta(min_length=1)]
    version: Literal[1] = 1
    defaults: dict[str, Any] = {}
    start_anchor: _Literals | None = None
    start_anchor_pattern: str | None = None


class Anchor:
    """A delimiter, given as literals or as a regex."""

    def __init__(self, literals: str | list[str] | None, pattern: str | None) -> None:
        if (literals is None) == (pattern is None) or literals == []:
            raise ValueError("a delimiter needs either literals or a pattern")
        if literals is not None:
            alternatives = (
                [literals] if isinstance(literals, str) else sorted(literals, key=len, reverse=True)
            )
            pattern = "|".join(map(regex.escape, alternatives))
        self.pattern = regex.compile(pattern or "", regex.DOTALL)
        # Guarded text never has this surrogate, so the pattern has only partial matches.
        self.partial_pattern = regex.compile(f"(?:{pattern})\ud800", regex.DOTALL)


class Field:
    """A compiled field. The one without `opening` receives the text outside of all others."""

    def __init__(self, name: str, definition: FieldDefinition) -> None:
        self.name, self.definition = name, definition
        self.opening, self.closing = (
            None if literals is None and pattern is None else Anchor(literals, pattern)
            for literals, pattern in (
                (definition.open, definition.open_pattern),
                (definition.close, definition.close_pattern),
            )
        )


class ResponseTemplate:
    """A compiled `response_template`.

    Attributes:
        fields: The fields that have an opening delimiter.
        default_field: The field that receives all other text.
        stop_markers: The markers of the model's stop ids.

    Raises:
        TokenizerFileError: If `source` is not a valid template.
    """

    def __init__(
        self, model_name: str, source: object, codec: MarkedTextCodec, stop_ids: Iterable[int]
    ) -> None:
        self.model_name = model_name
        try:
            definition = msgspec.convert(source, _TemplateDefinition)
            self._start = Anchor(definition.start_anchor, definition.start_anchor_pattern)
            fields = [Field(name, field) for name, field in definition.fields.items()]
        except (msgspec.ValidationError, regex.error, ValueError) as error:
            raise self.build_error(f"is invalid: {error}") from None
        self.fields = [field for field in fields if field.opening]
        default_fields = [field for field in fields if not field.opening]
        if len(default_fields) > 1:
            raise self.build_error("has more than one field without open or open_pattern")
        self.default_field = default_fields[0] if default_fields else Field("content", FieldDefinition())
        self.required_names = {field.name for field in fields if not field.definition.optional}
        self.defaults = definition.defaults
        self.guard = TextGuard(codec)
        self.stop_markers = frozenset(codec.markers[token_id] for token_id in stop_ids)
        self._codec = codec

    def build_error(self, problem: str) -> TokenizerFileError:
        """Return the error for a template that has `problem`."""
        return TokenizerFileError(
            self.model_name, f"response_template {problem}; correct it in tokenizer_config.json, or remove it"
        )

    def find_reply_prefix(self, prompt_ids: Sequence[int]) -> str:
        """Return the marked text after the last start anchor of a prompt, or "" if it has none."""
        token_count = _FIRST_WINDOW_TOKEN_COUNT
        while True:
            marked_text = self._codec.decode_ids(prompt_ids[-token_count:])
            text = self.guard.guard_text(marked_text)
            try:
                matches = list(self._start.pattern.finditer(text, timeout=PATTERN_TIMEOUT_SECONDS))
            except TimeoutError:
                raise self.build_error("has a start_anchor_pattern that takes too long") from None
            if matches:
                prefix = self.guard.mark_text(text[matches[-1].end() :])
                # After an end token, the anchor belongs to an earlier reply.
                return prefix if self.stop_markers.isdisjoint(prefix) else ""
            if token_count >= len(prompt_ids):
                return ""
            token_count *= 8
