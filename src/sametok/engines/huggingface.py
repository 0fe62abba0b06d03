"""The native engine for tokenizer.json, and access to single pipeline components, backed by `tokenizers`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any, override
from weakref import WeakKeyDictionary

import msgspec
import tokenizers

from sametok.core.errors import TokenizerFileError
from sametok.core.pipeline import flatten_steps
from sametok.core.spec import AddedToken, Json, Model, Spec
from sametok.engines.backtracking import validate_regex_complexity
from sametok.engines.protocol import Engine, Span
from sametok.engines.validation import validate_insertions, validate_merges, validate_steps
from sametok.formats.huggingface.tokenizer_json import serialize_model

_INVALID_ID = 2**32 - 1  # the library decodes it to nothing
_GAP_TOKEN_PREFIX = "\U0010fffe \U0010ffff"  # noncharacters, so that no real text contains it
# Every option except `dropout`, a training regularizer that makes the ids random.
_BPE_OPTIONS = (
    "unk_token",
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "fuse_unk",
    "byte_fallback",
    "ignore_merges",
)

_model_cache: WeakKeyDictionary[Model, Any] = WeakKeyDictionary()


def build_engine(spec: Spec) -> Engine:
    """Return a `tokenizers` engine for `spec`, or raise `TokenizerFileError` if its pipeline is invalid."""
    validate_regex_complexity(spec)
    with translate_panics(spec.name, "load it"):
        normalizer_steps, pre_tokenizer_steps = (
            flatten_steps(spec.normalizer),
            flatten_steps(spec.pre_tokenizer),
        )
        validate_steps([*normalizer_steps, *pre_tokenizer_steps], _apply_normalizer_step)
        validate_steps(flatten_steps(spec.decoder), _apply_normalizer_step)
        validate_insertions(normalizer_steps, pre_tokenizer_steps, _apply_normalizer_step)
    return _TokenizersEngine(spec)


@contextmanager
def translate_panics(name: str, action: str) -> Iterator[None]:
    """Convert the errors and Rust panics of `tokenizers` to a `TokenizerFileError` for the file `name`.

    `action` completes the message "tokenizers cannot ...".
    """
    try:
        yield
    except BaseException as error:
        # The library raises bare `Exception`, and PyO3's `PanicException` cannot be imported.
        is_library_error = type(error) is Exception or isinstance(error, ValueError | TypeError)
        if not is_library_error and type(error).__name__ != "PanicException":
            raise
        raise TokenizerFileError(name, f"tokenizers cannot {action}: {error}") from None


class _TokenizersEngine(Engine):
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._default_backend = _Backend(spec, split_special_tokens=False)

    @cached_property
    def _splitting_backend(self) -> "_Backend":
        # The library stores this flag on the tokenizer, so toggling it would race with other threads.
        return _Backend(self._spec, split_special_tokens=True)

    @override
    def encode(self, text: str, split_special_tokens: bool = False) -> list[int]:
        return self.encode_batch([text], split_special_tokens)[0]

    @override
    def encode_batch(self, texts: Sequence[str], split_special_tokens: bool = False) -> list[list[int]]:
        backend = self._splitting_backend if split_special_tokens else self._default_backend
        with translate_panics(self._spec.name, "encode the text"):
            encodings = backend.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [backend.to_declared_ids(encoding.ids) for encoding in encodings]

    @override
    def encode_with_offsets(
        self, text: str, split_special_tokens: bool = False
    ) -> tuple[list[int], list[Span]]:
        backend = self._splitting_backend if split_special_tokens else self._default_backend
        with translate_panics(self._spec.name, "encode the text"):
            encoding = backend.tokenizer.encode(text, add_special_tokens=False)
        return backend.to_declared_ids(encoding.ids), encoding.offsets

    @override
    def decode_batch(self, batch: Sequence[Sequence[int]], skip_special_tokens: bool = False) -> list[str]:
        backend = self._default_backend
        remapped_ids = {
            token_id: library_id
            for token_id in set().union(*batch)
            if (library_id := backend.to_library_id(token_id)) != token_id
        }
        if remapped_ids:
            batch = [list(map(remapped_ids.get, ids, ids)) for ids in batch]
        with translate_panics(self._spec.name, "decode the ids"):
            texts: list[str] = backend.tokenizer.decode_batch(batch, skip_special_tokens)
        return texts


class _Backend:
    """A `tokenizers.Tokenizer`, with a mapping between its ids for added tokens and the declared ones.

    The library assigns consecutive ids to added tokens, whatever the file declares.
    """

    def __init__(self, spec: Spec, split_special_tokens: bool) -> None:
        with translate_panics(spec.name, "load it"):
            self.tokenizer = build_tokenizer_without_model(
                normalizer=spec.normalizer,
                pre_tokenizer=spec.pre_tokenizer,
                decoder=spec.decoder,
                post_processor=spec.settings.get("offset_trimming"),
            )
            self.tokenizer.model = _get_library_model(spec.model)
            self.tokenizer.encode_special_tokens = split_special_tokens
            sorted_tokens = sorted(spec.added_tokens, key=attrgetter("id"))
            self.tokenizer.add_tokens(list(map(_to_library_token, sorted_tokens)))
        assignments = [(self.tokenizer.token_to_id(token.content), token) for token in spec.added_tokens]
        self._declared_ids = {
            library_id: token.id
            for library_id, token in assignments
            if library_id != token.id and not (split_special_tokens and token.special)
        }
        self._library_ids: dict[int, int] = {
            token.id: library_id for library_id, token in reversed(assignments)
        }

    def to_library_id(self, token_id: int) -> int:
        """Return the library's id for the declared `token_id`, or `_INVALID_ID` if it is unused."""
        if token_id in self._library_ids:
            return self._library_ids[token_id]
        token = self.tokenizer.model.id_to_token(token_id) if 0 <= token_id < _INVALID_ID else None
        return _INVALID_ID if token is None or token.startswith(_GAP_TOKEN_PREFIX) else token_id

    def to_declared_ids(self, library_ids: list[int]) -> list[int]:
        if not self._declared_ids:
            return library_ids
        return list(map(self._declared_ids.get, library_ids, library_ids))


def _to_library_token(token: AddedToken) -> Any:
    return tokenizers.AddedToken(
        token.content,
        single_word=token.single_word,
        lstrip=token.lstrip,
        rstrip=token.rstrip,
        normalized=token.normalized,
        special=token.special,
    )


def fill_id_gaps(model: Model) -> Model:
    """Return `model` with an unreachable token for each unused id.

    Libraries use the token count as the id of the next added token, which collides if the ids have gaps.
    """
    if model.algorithm == "Unigram":  # its vocabulary is a list
        return model
    vocabulary = model.vocabulary
    used_mask = bytearray(max(vocabulary.ids.values(), default=0) + 1)
    for token_id in vocabulary.ids.values():
        used_mask[token_id] = 1
    if 0 not in used_mask:
        return model
    gap_ids = {
        f"{_GAP_TOKEN_PREFIX}{token_id}": token_id
        for token_id, is_used in enumerate(used_mask)
        if not is_used
    }
    filled_vocabulary = replace(vocabulary, ids={**vocabulary.ids, **gap_ids})
    return Model.from_vocabulary(model.algorithm, model.options, filled_vocabulary)


def _get_library_model(model: Model) -> Any:
    if model not in _model_cache:
        build_model = _build_bpe_model if model.algorithm == "BPE" else _build_model_from_json
        _model_cache[model] = build_model(fill_id_gaps(model))
    return _model_cache[model]


def _build_bpe_model(model: Model) -> Any:
    """Return a BPE model built from the vocabulary, which takes half as long as parsing its JSON."""
    vocabulary = model.vocabulary
    validate_merges(model)
    ids = vocabulary.ids if isinstance(vocabulary.ids, dict) else dict(vocabulary.ids)
    options = {key: model.options[key] for key in _BPE_OPTIONS if model.options.get(key) is not None}
    return tokenizers.models.BPE(ids, list(vocabulary.merges), **options)


def _build_model_from_json(model: Model) -> Any:
    return tokenizers.Tokenizer.from_buffer(b'{"model":%s}' % serialize_model(model)).model


def build_tokenizer_without_model(**components: Json | None) -> Any:
    """Return a `tokenizers.Tokenizer` with no vocabulary and `components`, keyed as in tokenizer.json."""
    empty_model = {"type": "BPE", "vocab": {}, "merges": []}
    return tokenizers.Tokenizer.from_buffer(msgspec.json.encode({**components, "model": empty_model}))


def build_normalizer(spec: Spec) -> Callable[[str], str]:
    """Return a function that applies the normalizer of `spec` to a text."""
    with translate_panics(spec.name, "load its normalizer"):
        normalizer = build_tokenizer_without_model(normalizer=spec.normalizer).normalizer

    def normalize_text(text: str) -> str:
        with translate_panics(spec.name, "normalize the text"):
            return text if normalizer is None else normalizer.normalize_str(text)

    return normalize_text


def _apply_normalizer_step(step: Json, text: str) -> str:
    return str(build_tokenizer_without_model(normalizer=step).normalizer.normalize_str(text))


def build_text_pipeline(normalizer: Json | None, pre_tokenizer: Json | None) -> Any:
    """Return a `tokenizers.Tokenizer` that has only `normalizer` and `pre_tokenizer`, for `split_words`."""
    with translate_panics("a pipeline", "load it"):
        return build_tokenizer_without_model(normalizer=normalizer, pre_tokenizer=pre_tokenizer)


def split_words(pipeline: Any, text: str) -> list[tuple[str, Span]]:
    """Return the words that `pipeline` passes to the model, each with its span in the normalized `text`."""
    with translate_panics("a pipeline", "split the text"):
        text = pipeline.normalizer.normalize_str(text) if pipeline.normalizer else text
        pre_tokenizer = pipeline.pre_tokenizer
        return list(pre_tokenizer.pre_tokenize_str(text)) if pre_tokenizer else [(text, (0, len(text)))]
