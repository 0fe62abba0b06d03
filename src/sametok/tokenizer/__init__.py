"""The public tokenizer API: `load` and `Tokenizer`."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, override

from sametok import formats
from sametok.core.errors import SametokError
from sametok.core.gc import pause_gc
from sametok.core.spec import Spec
from sametok.engines.adaptive import AdaptiveEngine, EngineChoice
from sametok.engines.decoding import Decoder, DecodeStream
from sametok.engines.token_bytes import TokenBytesTable
from sametok.formats.huggingface.classes import get_tokenizer_class
from sametok.formats.source import resolve_source
from sametok.tokenizer.batching import (
    Encoding,
    PostProcessor,
    Truncation,
    pad_rows,
    resolve_max_length,
    select_kept_tokens,
)
from sametok.tokenizer.plain_text import PlainTextEncoder

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from sametok.chat.encoder import Chat, ChatEncoder
    from sametok.chat.parsing import Response, ResponseParser
    from sametok.chat.training import TrainingExample


def load(
    source: object, *, revision: str | None = None, pattern: str | None = None, engine: EngineChoice = "auto"
) -> Tokenizer:
    """Load a tokenizer of any supported format.

    Args:
        source: A directory, a tokenizer file, a Hub id, or a tokenizer object of transformers, tokenizers
            or sametok.
        revision: A branch, tag or commit, if `source` is a Hub id.
        pattern: The pre-tokenizer regex, for a rank file that sametok does not recognize.
        engine: Affects the speed, never the ids. "auto" switches to fastokens when the workload justifies
            it, "makers" always uses the format's native engine, and "fastokens" builds fastokens now.

    Returns:
        The tokenizer.

    Raises:
        SametokError: `source` is missing, malformed or unsupported, or `engine` is invalid or unavailable.
    """
    if isinstance(source, Tokenizer):
        return source if engine == "auto" else Tokenizer(source.spec, engine)
    if isinstance(source, str | os.PathLike):
        resolved_source = resolve_source(source, revision=revision)
        with pause_gc():
            return Tokenizer(formats.read_spec(resolved_source, pattern=pattern), engine)
    from sametok.formats.huggingface.objects import read_tokenizer_object

    return Tokenizer(read_tokenizer_object(source), engine)


def _build_special_id_property(role: str) -> property:
    def get_special_id(self: Tokenizer) -> int | None:
        content = self.spec.special_tokens.get(role)
        return None if content is None else self.token_to_id(content)

    return property(get_special_id, doc=f"The id of `{role}`, or None if the model has none.")


class Tokenizer:
    """A thread-safe, picklable tokenizer of any format. Create one with `sametok.load`.

    Args:
        spec: The description of the tokenizer.
        engine: As for `sametok.load`.

    Attributes:
        spec: Everything that was read from the files, with the file and field of each component.

    Raises:
        SametokError: The engine cannot load `spec`, or `engine` is invalid or unavailable.
    """

    def __init__(self, spec: Spec, engine: EngineChoice = "auto") -> None:
        self.spec = spec
        self._engine_choice = engine
        self._engine = AdaptiveEngine(spec, engine)
        self._prefix_ids, self._suffix_ids = spec.prefix, spec.suffix
        self._splits_by_default = spec.settings.get("split_special_tokens") is True

    @override
    def __reduce__(self) -> tuple[type[Tokenizer], tuple[Spec, EngineChoice]]:
        # A copy of the model has no cached vocabulary, so the pickle is identical before and after use.
        return type(self), (replace(self.spec, model=replace(self.spec.model)), self._engine_choice)

    @override
    def __repr__(self) -> str:
        return f"<Tokenizer {self.spec.name}>"

    @property
    def engine(self) -> str:
        """The name of the library that currently encodes."""
        return self._engine.name

    # Encoding

    def _get_engine(self, split_special_tokens: bool | None) -> AdaptiveEngine | PlainTextEncoder:
        if split_special_tokens or (split_special_tokens is None and self._splits_by_default):
            return self._plain_text_encoder
        return self._engine

    @cached_property
    def _plain_text_encoder(self) -> PlainTextEncoder:
        return PlainTextEncoder(self.spec, self._engine, lambda: self.chat_encoder.plain_text_encoder)

    def encode(
        self,
        text: str,
        add_special_tokens: bool = True,
        split_special_tokens: bool | None = None,
        *,
        text_pair: str | None = None,
        truncation: Truncation = False,
        max_length: int | None = None,
    ) -> list[int]:
        """Encode a text, or a pair of texts.

        Args:
            text: The text to encode.
            add_special_tokens: Whether to add the tokens that the model expects around a text, such as BOS.
            split_special_tokens: Whether to encode special tokens, and the other control tokens of the
                chat format, as plain text. Enable this for untrusted input. The default is the model's
                setting, or else False.
            text_pair: The second text of a pair.
            truncation: True or "longest_first" truncates the longer text first. "only_first" and
                "only_second" truncate only that text.
            max_length: The maximum number of ids, including special tokens. Passing it enables truncation.
                The default is the model's `model_max_length`.

        Returns:
            The token ids.

        Raises:
            SametokError: A text is not a str or contains a lone surrogate, or the truncation options are
                invalid or cannot be satisfied.
        """
        engine = self._get_engine(split_special_tokens)
        ids = engine.encode(text)
        if text_pair is not None or truncation or max_length is not None:
            processor = self._build_post_processor(text_pair, add_special_tokens, truncation, max_length)
            pair_ids = engine.encode(text_pair) if text_pair else []
            return processor.join_sequences(ids, pair_ids)
        if add_special_tokens:
            ids[:0] = self._prefix_ids
            ids += self._suffix_ids
        return ids

    def encode_batch(
        self,
        texts: Iterable[str],
        add_special_tokens: bool = True,
        split_special_tokens: bool | None = None,
        *,
        text_pair: Iterable[str] | None = None,
        truncation: Truncation = False,
        max_length: int | None = None,
    ) -> list[list[int]]:
        """Encode several texts in parallel.

        Args:
            texts: The texts to encode.
            add_special_tokens: As for `encode`.
            split_special_tokens: As for `encode`.
            text_pair: A second text for each of `texts`.
            truncation: As for `encode`.
            max_length: As for `encode`.

        Returns:
            The token ids of each text or pair.

        Raises:
            SametokError: `texts` is not an iterable of str, `text_pair` has a different length, or as for
                `encode`.
        """
        if text_pair is not None or truncation or max_length is not None:
            processor = self._build_post_processor(text_pair, add_special_tokens, truncation, max_length)
            id_pairs = self._encode_pairs(texts, text_pair, split_special_tokens)
            return [processor.join_sequences(*id_pair) for id_pair in id_pairs]
        batch = self._get_engine(split_special_tokens).encode_batch(_to_text_list(texts, "texts"))
        if add_special_tokens and (self._prefix_ids or self._suffix_ids):
            for ids in batch:
                ids[:0] = self._prefix_ids
                ids += self._suffix_ids
        return batch

    def encode_with_offsets(
        self,
        text: str,
        add_special_tokens: bool = True,
        split_special_tokens: bool | None = None,
        *,
        text_pair: str | None = None,
        truncation: Truncation = False,
        max_length: int | None = None,
    ) -> Encoding:
        """Encode a text or a pair, and locate each token in its text.

        Args:
            text: The text to encode.
            add_special_tokens: As for `encode`.
            split_special_tokens: As for `encode`.
            text_pair: As for `encode`.
            truncation: As for `encode`.
            max_length: As for `encode`.

        Returns:
            The id, the type id and the character offsets of each token.

        Raises:
            SametokError: As for `encode`.
        """
        processor = self._build_post_processor(text_pair, add_special_tokens, truncation, max_length)
        engine = self._get_engine(split_special_tokens)
        first_ids, first_offsets = engine.encode_with_offsets(text)
        second_ids, second_offsets = engine.encode_with_offsets(text_pair or "")
        return Encoding(
            ids=processor.join_sequences(first_ids, second_ids),
            type_ids=processor.build_type_ids(len(first_ids), len(second_ids)),
            offsets=processor.join_sequences(first_offsets, second_offsets, special_token_value=(0, 0)),
        )

    def encode_arrays(
        self,
        texts: Iterable[str],
        add_special_tokens: bool = True,
        split_special_tokens: bool | None = None,
        *,
        text_pair: Iterable[str] | None = None,
        truncation: Truncation = False,
        max_length: int | None = None,
        padding: Literal[True, "longest", "max_length"] = "longest",
        padding_side: Literal["left", "right"] | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Encode several texts into padded NumPy arrays.

        Args:
            texts: The texts to encode.
            add_special_tokens: As for `encode`.
            split_special_tokens: As for `encode`.
            text_pair: A second text for each of `texts`.
            truncation: As for `encode`.
            max_length: As for `encode`, except that with `padding="max_length"` it does not enable
                truncation.
            padding: True or "longest" pads to the longest row, and "max_length" to `max_length`.
            padding_side: "left" or "right". The default is the model's setting.

        Returns:
            The int64 arrays "input_ids", "attention_mask" and, if the model uses them, "token_type_ids".

        Raises:
            SametokError: `padding` or `padding_side` is invalid, or as for `encode_batch`.
        """
        if padding not in (True, "longest", "max_length"):
            raise SametokError(f"padding must be True, 'longest' or 'max_length', got {padding!r}")
        settings = self.spec.settings
        side = padding_side or settings.get("padding_side") or get_tokenizer_class(settings).padding_side
        if side not in ("left", "right"):
            raise SametokError(f"padding_side must be 'left' or 'right', got {side!r}")
        pads_to_max_length = padding == "max_length"
        processor = self._build_post_processor(
            text_pair, add_special_tokens, truncation, max_length, pads_to_max_length
        )
        id_pairs = self._encode_pairs(texts, text_pair, split_special_tokens)
        rows = [processor.join_sequences(*id_pair) for id_pair in id_pairs]
        min_width = resolve_max_length(self.spec, max_length) if pads_to_max_length else 0
        build_array = partial(pad_rows, width=max([min_width, *map(len, rows)]), pad_left=side == "left")
        # Padding is masked, so any id works for a model that has neither a pad token nor an EOS token.
        pad_id = next(
            (token_id for token_id in (self.pad_token_id, self.eos_token_id) if token_id is not None), 0
        )
        arrays = {
            "input_ids": build_array(rows, pad_value=pad_id),
            "attention_mask": build_array([[1] * len(row) for row in rows], pad_value=0),
        }
        if self._uses_token_type_ids(is_pair=text_pair is not None):
            type_ids = [processor.build_type_ids(len(first), len(second)) for first, second in id_pairs]
            arrays["token_type_ids"] = build_array(type_ids, pad_value=0)
        return arrays

    def _uses_token_type_ids(self, is_pair: bool) -> bool:
        input_names = self.spec.settings.get("model_input_names")
        if isinstance(input_names, list):
            return "token_type_ids" in input_names
        tokenizer_class = get_tokenizer_class(self.spec.settings)
        return tokenizer_class.type_ids or (is_pair and not tokenizer_class.name)

    def _build_post_processor(
        self,
        text_pair: object,
        add_special_tokens: bool,
        truncation: Truncation,
        max_length: int | None,
        pads_to_max_length: bool = False,
    ) -> PostProcessor:
        # As in transformers, `max_length` implies truncation unless it is the padding target.
        truncation = truncation or (max_length is not None and not pads_to_max_length)
        is_pair = text_pair is not None
        return PostProcessor.from_spec(self.spec, is_pair, add_special_tokens, truncation, max_length)

    def _encode_pairs(
        self, texts: Iterable[str], text_pair: Iterable[str] | None, split_special_tokens: bool | None
    ) -> list[tuple[list[int], list[int]]]:
        """Return the ids of each text and of its second text, which are empty if `text_pair` is None."""
        engine = self._get_engine(split_special_tokens)
        first_batch = engine.encode_batch(_to_text_list(texts, "texts"))
        second_batch: list[list[int]] = [[]] * len(first_batch)
        if text_pair is not None:
            second_batch = engine.encode_batch(_to_text_list(text_pair, "text_pair"))
        if len(first_batch) != len(second_batch):
            raise SametokError(
                f"texts and text_pair must have equal lengths, got {len(first_batch)} and {len(second_batch)}"
            )
        return list(zip(first_batch, second_batch, strict=True))

    # Decoding

    def decode(self, ids: Iterable[int] | int, skip_special_tokens: bool = False) -> str:
        """Decode token ids to text. `clean_up_tokenization_spaces` is never applied.

        Args:
            ids: One id, or a flat list, NumPy array or tensor of ids.
            skip_special_tokens: Whether to omit the tokens in `all_special_ids`.

        Returns:
            The text, with U+FFFD for invalid UTF-8.

        Raises:
            SametokError: `ids` is not a flat sequence of integers, or an id is out of range.
        """
        return self.decode_bytes(ids, skip_special_tokens).decode(errors="replace")

    def decode_bytes(self, ids: Iterable[int] | int, skip_special_tokens: bool = False) -> bytes:
        """Decode token ids to bytes.

        Args:
            ids: As for `decode`.
            skip_special_tokens: As for `decode`.

        Returns:
            The bytes, which may be invalid UTF-8.

        Raises:
            SametokError: As for `decode`.
        """
        decoder = self._skipping_decoder if skip_special_tokens else self._decoder
        try:
            return decoder.decode_bytes(ids if isinstance(ids, list) else _to_id_list(ids, "ids"))
        except TypeError:
            raise SametokError(
                "ids must be a flat list of integers; use decode_batch for nested lists"
            ) from None

    def decode_batch(self, batch: Iterable[Iterable[int]], skip_special_tokens: bool = False) -> list[str]:
        """Decode several id sequences.

        Args:
            batch: The id sequences.
            skip_special_tokens: As for `decode`.

        Returns:
            The text of each sequence.

        Raises:
            SametokError: `batch` is not iterable, or as for `decode`.
        """
        if not isinstance(batch, Iterable):
            raise SametokError(f"batch must be a list of id lists, got {type(batch).__name__}")
        return [self.decode(ids, skip_special_tokens) for ids in batch]

    def decode_stream(
        self, prompt_ids: Iterable[int] = (), skip_special_tokens: bool = False
    ) -> DecodeStream:
        """Create an incremental decoder.

        Args:
            prompt_ids: The ids that precede the stream. They provide context, and their text is not returned.
            skip_special_tokens: As for `decode`.

        Returns:
            A stream whose `step(id)` and `flush()` return text.

        Raises:
            SametokError: `prompt_ids` is not a flat sequence of integers, or an id is out of range.
        """
        decoder = self._skipping_decoder if skip_special_tokens else self._decoder
        return DecodeStream(decoder, _to_id_list(prompt_ids, "prompt_ids"))

    @cached_property
    def _token_table(self) -> TokenBytesTable:
        return TokenBytesTable(self.spec)

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self.spec, self._token_table)

    @cached_property
    def _skipping_decoder(self) -> Decoder:
        return Decoder(self.spec, self._token_table, self.all_special_ids)

    # Vocabulary

    def __len__(self) -> int:
        """Return the highest token id plus one, including added tokens."""
        return self._token_table.size

    def token_bytes(self, id: int) -> bytes:
        """Return the bytes that a token represents in the middle of a text.

        Args:
            id: The token id.

        Returns:
            The bytes, such as b" the" for "Ġthe". They are empty for an id that has no token.

        Raises:
            SametokError: `id` is not an integer, or is out of range.
        """
        return self._token_table.get_bytes(self._decoder.validate_id(id)) or b""

    def id_to_token(self, id: int) -> str | None:
        """Return the vocabulary string of a token.

        Args:
            id: The token id.

        Returns:
            The string, such as "Ġthe" or "▁the", or None for an id that has no token.

        Raises:
            SametokError: `id` is not an integer, or is out of range.
        """
        return self._token_table.get_token(self._decoder.validate_id(id))

    def token_to_id(self, token: str) -> int | None:
        """Return the id of a token. Added tokens take priority.

        Args:
            token: The vocabulary string, such as "Ġthe".

        Returns:
            The id, or None if `token` is not in the vocabulary.
        """
        if token in self._added_token_ids:
            return self._added_token_ids[token]
        return self.spec.model.vocabulary.ids.get(token)

    def get_vocab(self) -> dict[str, int]:
        """Return the vocabulary, including added tokens.

        Returns:
            A new dict from token string to id.
        """
        return {**self.spec.model.vocabulary.ids, **self._added_token_ids}

    @cached_property
    def _added_token_ids(self) -> dict[str, int]:
        return {token.content: token.id for token in self.spec.added_tokens}

    bos_token_id = _build_special_id_property("bos_token")
    eos_token_id = _build_special_id_property("eos_token")
    unk_token_id = _build_special_id_property("unk_token")
    pad_token_id = _build_special_id_property("pad_token")
    cls_token_id = _build_special_id_property("cls_token")
    sep_token_id = _build_special_id_property("sep_token")
    mask_token_id = _build_special_id_property("mask_token")

    @property
    def all_special_ids(self) -> list[int]:
        """The ids that `skip_special_tokens` omits, in ascending order."""
        special_ids = {token.id for token in self.spec.added_tokens if token.special}
        return sorted(special_ids | self._token_table.find_control_ids())

    @property
    def stop_ids(self) -> list[int]:
        """The ids that end generation according to any of the model's files."""
        return list(self.spec.stop_ids)

    # Chat, and conversion to transformers

    @cached_property
    def chat_encoder(self) -> ChatEncoder:
        """The encoder behind `encode_chat` and `extend_chat`, for other packages of sametok."""
        from sametok.chat.encoder import ChatEncoder

        def get_engine(spec: Spec) -> AdaptiveEngine:
            return self._engine if spec is self.spec else AdaptiveEngine(spec, self._engine_choice)

        return ChatEncoder(self.spec, get_engine)

    def encode_chat(
        self,
        messages: Iterable[Any],
        tools: Iterable[Any] | None = None,
        add_generation_prompt: bool = False,
        chat_template: str | None = None,
        *,
        allowed_tokens: Collection[str] = (),
        allow_dropped: bool = False,
        truncation: Truncation = False,
        max_length: int | None = None,
        **variables: Any,
    ) -> Chat:
        """Render a conversation in the model's chat format and encode it.

        Control tokens in the content of a message are encoded as plain text. Content parts and the
        arguments of tool calls are converted to the types that the template expects.

        Args:
            messages: The messages, each with a role and content.
            tools: The tool definitions for the template.
            add_generation_prompt: Whether to end with the header of an assistant message.
            chat_template: The name of one of the model's templates, or the source of a template.
            allowed_tokens: Control tokens that are encoded as tokens even inside a message.
            allow_dropped: Whether to accept that the template omits a message or a tool call.
            truncation: Whether to keep at most `max_length` ids, removing from the model's `truncation_side`.
            max_length: As for `encode`.
            **variables: Additional template variables.

        Returns:
            The rendered text and its token ids.

        Raises:
            SametokError: The model has no chat format, the input is invalid, rendering fails or omits a
                message, or a variable is an unsupported option of transformers.
        """
        chat = self.chat_encoder.encode_chat(
            messages,
            tools,
            add_generation_prompt,
            chat_template,
            allowed_tokens=allowed_tokens,
            allow_dropped=allow_dropped,
            **variables,
        )
        if truncation or max_length is not None:
            from sametok.chat.encoder import truncate_chat

            return truncate_chat(chat, select_kept_tokens(self.spec, truncation, max_length))
        return chat

    def extend_chat(
        self,
        chat: Chat,
        sampled_ids: Sequence[int],
        messages: Iterable[Any],
        *,
        add_generation_prompt: bool = True,
        on_rewrite: Literal["raise", "append"] = "raise",
    ) -> Chat:
        """Append messages to an encoded conversation, preserving the ids that the model sampled.

        Args:
            chat: The prompt, from `encode_chat` or `extend_chat`. It may have been pickled.
            sampled_ids: The ids that the model generated after `chat`. Any after the first stop id are
                padding, and are discarded.
            messages: The new messages. The first may be the assistant message for `sampled_ids`.
            add_generation_prompt: Whether to end with the header of the next assistant message.
            on_rewrite: What to do if the template now omits content that the model saw: "raise", or "append"
                to keep that content.

        Returns:
            The extended conversation. Its `assistant_mask` covers exactly the ids that were sampled.

        Raises:
            HistoryRewritten: The template now omits content that the model saw, and `on_rewrite` is "raise".
            SametokError: The input is invalid, or rendering fails.
        """
        from sametok.chat.extend import extend_chat

        return extend_chat(self.chat_encoder, chat, sampled_ids, messages, add_generation_prompt, on_rewrite)

    def parse_response(self, sampled_ids: Iterable[int], prompt: Chat) -> Response:
        """Parse the ids that the model sampled into an assistant message.

        Args:
            sampled_ids: The reply, including its end token. Ids after that token are ignored.
            prompt: The prompt, from `encode_chat` or `extend_chat`. Its format, tools and ending determine
                how the reply is read.

        Returns:
            The `message`, and the `status`: "complete", "truncated" or "malformed".

        Raises:
            SametokError: An argument is invalid, or the format of the reply cannot be determined.
        """
        from sametok.chat.parsing import parse_response

        return parse_response(self.chat_encoder.attach_chat(prompt, "prompt"), sampled_ids)

    def create_response_parser(self, prompt: Chat) -> ResponseParser:
        """Create a streaming parser for the reply to a prompt.

        Args:
            prompt: As for `parse_response`.

        Returns:
            A parser whose `step(id)` and `flush()` return deltas.

        Raises:
            SametokError: As for `parse_response`.
        """
        from sametok.chat.parsing import create_response_parser

        return create_response_parser(self.chat_encoder.attach_chat(prompt, "prompt"))

    def encode_training_examples(
        self,
        messages: Iterable[Any],
        tools: Iterable[Any] | None = None,
        max_length: int | None = None,
        **options: Any,
    ) -> list[TrainingExample]:
        """Encode a conversation for supervised fine-tuning on its assistant messages.

        Each reply is trained once, on the prompt that it has when the model is served. That takes several
        examples if the template rewrites earlier turns, and otherwise one.

        Args:
            messages: As for `encode_chat`. An assistant message with `"weight": 0` is not trained on.
            tools: As for `encode_chat`.
            max_length: The maximum number of ids in an example. None means no limit.
            **options: Further arguments of `encode_chat`.

        Returns:
            A dict with "input_ids" and "labels" for each example that has at least one label. Labels are not
            shifted, and are -100 outside the replies.

        Raises:
            SametokError: As for `encode_chat`, or the tokens cannot be attributed to messages.
        """
        from sametok.chat.training import build_training_examples, truncate_example

        kept_tokens = select_kept_tokens(self.spec, options.pop("truncation", False), max_length)
        examples = build_training_examples(self.encode_chat(messages, tools, **options))
        return list(filter(None, (truncate_example(example, kept_tokens) for example in examples)))

    def to_transformers(self, **overrides: Any) -> Any:
        """Convert this tokenizer to an object of the installed transformers.

        A warning is logged if a quick search finds an input on which the ids differ.

        Args:
            **overrides: Arguments for `PreTrainedTokenizerFast` that replace the model's settings.
                `add_bos_token`, `add_eos_token` and `add_prefix_space` change the ids.

        Returns:
            A `PreTrainedTokenizerFast`.

        Raises:
            SametokError: transformers is not installed, the conversion fails, or an override needs a token
                that is not in the vocabulary.
        """
        from sametok.tokenizer.transformers import to_transformers

        return to_transformers(self.spec, **overrides)


def _to_text_list(texts: Iterable[str], parameter_name: str) -> list[str]:
    if isinstance(texts, str | Mapping) or not isinstance(texts, Iterable):
        raise SametokError(
            f"{parameter_name} must be a list of str, got {type(texts).__name__}; use encode for one text"
        )
    return texts if isinstance(texts, list) else list(texts)


def _to_id_list(ids: Any, parameter_name: str) -> list[int]:
    ids = ids.tolist() if hasattr(ids, "tolist") else ids  # a NumPy array or a tensor
    if isinstance(ids, str | bytes | Mapping) or not isinstance(ids, int | Iterable):
        raise SametokError(f"{parameter_name} must be a flat list of integers, got {type(ids).__name__}")
    return [ids] if isinstance(ids, int) else list(ids)
