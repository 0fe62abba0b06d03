"""The format-independent description of a tokenizer.

Each format's reader produces a `Spec`, and all other code works from it. The normalizer, pre-tokenizer and
decoder always use the notation of tokenizer.json, so a component of one Spec can be tested in another.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum, auto
from functools import cached_property
from typing import Any, Literal

type Json = Mapping[str, Any]

type FormatName = str  # a key of `sametok.formats.FORMATS`
type EngineName = Literal["tokenizers", "sentencepiece", "tiktoken", "llama.cpp"]

# BPE orders merges by a merge list, ScoredBPE by the score of the merged token, and RankedBPE by its id.
type Algorithm = Literal["BPE", "ScoredBPE", "RankedBPE", "Unigram", "WordPiece", "WordLevel"]


class Component(StrEnum):
    """A component of a tokenizer. Each value names an attribute of `Spec`, or a part of its `model`."""

    VOCABULARY = auto()
    MERGES = auto()
    SCORES = auto()
    TOKEN_TYPES = auto()
    MODEL_OPTIONS = auto()
    NORMALIZER = auto()
    PRE_TOKENIZER = auto()
    DECODER = auto()
    ADDED_TOKENS = auto()
    PREFIX = auto()
    SUFFIX = auto()
    PAIR = auto()
    SPECIAL_TOKENS = auto()
    STOP_IDS = auto()
    CHAT_TEMPLATES = auto()
    MODEL_VOCAB_SIZE = auto()


@dataclass(frozen=True)
class FieldLocation:
    """The file and field that a value was read from."""

    file: str
    field: str
    note: str = ""  # display only; completes a sentence that starts with `field`, such as 'is "gpt-2"'
    is_missing: bool = dataclasses.field(default=False, compare=False)  # absent, so the value is a default


@dataclass(frozen=True)
class DeclaredValue:
    """The value that one file declares for a component, whether or not the Spec uses it.

    `value` has the type of the component, except that it is one `AddedToken` for `Component.ADDED_TOKENS`.
    """

    component: Component
    value: object
    location: FieldLocation


class TokenType(IntEnum):
    """The type of a vocabulary entry, with the numbering that SentencePiece and GGUF share."""

    UNDEFINED = 0
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The lookup tables of a model. Token strings use the notation of tokenizer.json (Ġ, ▁, <0x0A>, ##)."""

    tokens: Sequence[str | None]  # indexed by id; None for an unused id
    ids: Mapping[str, int]  # the id that encoding produces; in a defective file, not the inverse of `tokens`
    merges: Sequence[tuple[str, str]] = ()  # BPE only
    scores: Sequence[float] = ()  # indexed by id; ScoredBPE and Unigram only
    token_types: Sequence[int] = ()  # `TokenType` values indexed by id, if the format stores them

    def __post_init__(self) -> None:
        # The garbage collector untracks a tuple of atomic values. Lists add 15 ms to each collection.
        for name in ("tokens", "merges", "scores", "token_types"):
            object.__setattr__(self, name, tuple(getattr(self, name)))


@dataclass(frozen=True, eq=False)
class Model:
    """The component that converts a pre-tokenized word to token ids.

    Building the vocabulary takes longer than starting the native engine, so it is read on first use.

    Attributes:
        algorithm: The tokenization algorithm.
        options: The other keys of "model" in tokenizer.json, such as `byte_fallback` and `unk_token`.
        read_vocabulary: Builds the vocabulary. It must be picklable.
        native: The serialized model for the native engine. If None, the engine uses `vocabulary`.
    """

    algorithm: Algorithm
    options: Json
    read_vocabulary: Callable[[], Vocabulary] = field(repr=False)
    native: bytes | None = field(default=None, repr=False)

    @classmethod
    def from_vocabulary(cls, algorithm: Algorithm, options: Json, vocabulary: Vocabulary) -> Model:
        """Return a model whose `vocabulary` is already built."""
        return cls(algorithm, options, _PrebuiltVocabulary(vocabulary))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return self.read_vocabulary()


@dataclass(frozen=True)
class _PrebuiltVocabulary:
    """A picklable equivalent of `lambda: vocabulary`."""

    vocabulary: Vocabulary

    def __call__(self) -> Vocabulary:
        return self.vocabulary


@dataclass(frozen=True)
class AddedToken:
    """A token that is matched in the text before the model runs. Several added tokens may share an id."""

    id: int
    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False
    location: FieldLocation | None = field(default=None, compare=False)


@dataclass(frozen=True)
class TemplatePiece:
    """One item of a post-processing template: the first text ("A"), the second text ("B") or a token id."""

    content: Literal["A", "B"] | int
    type_id: int = 0


@dataclass(frozen=True, eq=False)
class Spec:
    """A complete tokenizer, with the location of each component.

    Attributes:
        name: The display name of the tokenizer file, such as "gemma-2/tokenizer.json".
        format: The format of that file.
        engine: The native engine, whose output defines the correct token ids.
        model: The algorithm and its vocabulary.
        normalizer: The normalizer, in the notation of tokenizer.json.
        pre_tokenizer: The pre-tokenizer, in the same notation.
        decoder: The decoder, in the same notation.
        added_tokens: The tokens that are matched before the model runs.
        prefix: The ids that `add_special_tokens` puts before a text.
        suffix: The ids that `add_special_tokens` puts after a text.
        pair: The template for a text pair. If empty, each text gets `prefix` and `suffix`, and the second
            has type id 1.
        special_tokens: Token strings by role, such as `{"bos_token": "<s>"}`.
        stop_ids: Every id that some file declares as the end of generation.
        chat_templates: Jinja sources by name. The main template is named "default".
        model_vocab_size: The number of logits that the language model produces, if declared.
        settings: Other values that transformers reads, under its names, such as `tokenizer_class`.
        engine_options: Options of `engine` that no component can express, such as SentencePiece's `legacy`.
        locations: The field that each component was read from.
        declared_values: What each file declares, including values that another file overrides.
        token_id_keys: The raw value of each `*_token_id` key in the tokenizer file itself, valid or not.
        chat_options: What the tokenizer file declares about a chat format that has no template.
    """

    name: str
    format: FormatName
    engine: EngineName
    model: Model
    normalizer: Json | None = None
    pre_tokenizer: Json | None = None
    decoder: Json | None = None
    added_tokens: tuple[AddedToken, ...] = ()
    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    pair: tuple[TemplatePiece, ...] = ()
    special_tokens: Mapping[str, str] = field(default_factory=dict)
    stop_ids: tuple[int, ...] = ()
    chat_templates: Mapping[str, str] = field(default_factory=dict)
    model_vocab_size: int | None = None
    settings: Json = field(default_factory=dict)
    engine_options: Json = field(default_factory=dict)
    locations: Mapping[Component, FieldLocation] = field(default_factory=dict)
    declared_values: tuple[DeclaredValue, ...] = ()
    token_id_keys: Mapping[str, object] = field(default_factory=dict)
    chat_options: Json = field(default_factory=dict)

    def get_token_id(self, content: str) -> int | None:
        """Return the id of the token string `content`, or None. Added tokens take priority."""
        added_id = next((token.id for token in self.added_tokens if token.content == content), None)
        return self.model.vocabulary.ids.get(content) if added_id is None else added_id

    def get_token_text(self, token_id: int) -> str | None:
        """Return the token string of `token_id`, or None if the id is unused. Added tokens take priority."""
        added_text = next((token.content for token in self.added_tokens if token.id == token_id), None)
        if added_text is not None:
            return added_text
        tokens = self.model.vocabulary.tokens
        return tokens[token_id] if 0 <= token_id < len(tokens) else None

    def get_texts_by_id(self) -> dict[int, str]:
        """Return `get_token_text` for every id that is in use."""
        texts = {token_id: text for token_id, text in enumerate(self.model.vocabulary.tokens) if text}
        return texts | {token.id: token.content for token in reversed(self.added_tokens)}

    def get_declared_values(self, component: Component) -> list[DeclaredValue]:
        """Return what each file declares for `component`, in order of precedence."""
        return [declared for declared in self.declared_values if declared.component == component]

    def get_location(self, component: Component) -> FieldLocation:
        """Return the field that defines `component`. The default is a field of the same name."""
        return self.locations.get(component) or FieldLocation(self.name, component)
