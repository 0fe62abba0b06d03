"""Terminal output for a `Spec`."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sametok.core.pipeline import flatten_steps
from sametok.core.spec import Component, Json, Spec
from sametok.engines.token_bytes import TokenBytesTable
from sametok.visible import token_text

_LABEL_WIDTH = 16
_MAX_VALUE_LENGTH = 300  # a longer value, such as a precompiled charsmap, is replaced by its length
_DISPLAYED_SETTINGS = ("tokenizer_class", "model_type", "model_max_length", "truncation", "padding")
_ADDED_TOKEN_FLAGS = ("special", "lstrip", "rstrip", "single_word", "normalized")


class _Row(NamedTuple):
    label: str
    values: list[str]  # one for each line
    component: Component | None = None  # its location is printed below the values


def format_spec(spec: Spec) -> Iterator[str]:
    """Yield lines that describe each component of `spec`, with the file and field that define it."""
    yield f"{spec.name} (format: {spec.format}, engine: {spec.engine})"
    directory_prefix = spec.name[: spec.name.rfind("/") + 1]
    indentation = " " * _LABEL_WIDTH
    for label, values, component in _build_rows(spec):
        first_value, *other_values = values or ["none"]
        yield f"  {label:<{_LABEL_WIDTH}}{first_value}"
        yield from (f"  {indentation}{value}" for value in other_values)
        if values and component is not None and component in spec.locations:
            location = spec.locations[component]
            file_name = location.file.removeprefix(directory_prefix)
            yield f"  {indentation}  from {file_name}: {location.field} {location.note}".rstrip()


def format_added_tokens(spec: Spec) -> Iterator[str]:
    """Yield a line for each added token of `spec`, in order of id, with the flags that are set."""
    for token in sorted(spec.added_tokens, key=lambda token: token.id):
        flags = " ".join(flag for flag in _ADDED_TOKEN_FLAGS if getattr(token, flag))
        yield f"{token.id:>7}  {token_text(token.content)}  {flags}".rstrip()


def _build_rows(spec: Spec) -> list[_Row]:
    token_table = TokenBytesTable(spec)
    special_tokens = [f"{role} {token}" for role, token in spec.special_tokens.items()]
    embedding_size = [f"{spec.model_vocab_size:,}"] if spec.model_vocab_size else []
    settings = [
        f"{key} {_format_value(spec.settings[key])}" for key in _DISPLAYED_SETTINGS if key in spec.settings
    ]
    return [
        _Row("model", [_format_model(spec)], Component.VOCABULARY),
        _Row("token ids", [f"0 to {token_table.size - 1}"]),
        _Row("normalizer", _format_steps(spec.normalizer), Component.NORMALIZER),
        _Row("pre-tokenizer", _format_steps(spec.pre_tokenizer), Component.PRE_TOKENIZER),
        _Row("decoder", _format_steps(spec.decoder), Component.DECODER),
        _Row("added tokens", _format_added_token_counts(spec), Component.ADDED_TOKENS),
        _Row("special tokens", special_tokens, Component.SPECIAL_TOKENS),
        _Row("prefix (BOS)", _format_tokens(token_table, spec.prefix), Component.PREFIX),
        _Row("suffix (EOS)", _format_tokens(token_table, spec.suffix), Component.SUFFIX),
        _Row("stop tokens", _format_tokens(token_table, spec.stop_ids), Component.STOP_IDS),
        _Row("chat templates", list(spec.chat_templates), Component.CHAT_TEMPLATES),
        _Row("embedding size", embedding_size, Component.MODEL_VOCAB_SIZE),
        _Row("settings", settings),
    ]


def _format_model(spec: Spec) -> str:
    vocabulary = spec.model.vocabulary
    # Unset options are omitted. An `unk_id` of 0 is falsy but set.
    options = {key: value for key, value in spec.model.options.items() if value or key == "unk_id"}
    text = f"{_format_step({'type': spec.model.algorithm, **options})}: {len(vocabulary.ids):,} tokens"
    return f"{text}, {len(vocabulary.merges):,} merges" if vocabulary.merges else text


def _format_added_token_counts(spec: Spec) -> list[str]:
    if not spec.added_tokens:
        return []
    special_count = sum(token.special for token in spec.added_tokens)
    return [f"{len(spec.added_tokens):,} ({special_count:,} special)"]


def _format_tokens(token_table: TokenBytesTable, token_ids: Sequence[int]) -> list[str]:
    tokens = [f"{token_table.get_token(token_id) or '(no token)'} [{token_id}]" for token_id in token_ids]
    return [", ".join(tokens)] if tokens else []


def _format_steps(component: Json | None) -> list[str]:
    return list(map(_format_step, flatten_steps(component)))


def _format_step(step: Json) -> str:
    fields = ", ".join(f"{key}={_format_value(value)}" for key, value in step.items() if key != "type")
    return f"{step.get('type')}({fields})" if fields else str(step.get("type"))


def _format_value(value: object) -> str:
    """Return `value` as JSON. The `Regex` and `String` patterns of tokenizer.json are unwrapped."""
    if isinstance(value, dict):
        if "Regex" in value:
            return f"/{value['Regex']}/"
        value = value.get("String", value)
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"({len(text):,} characters)"
