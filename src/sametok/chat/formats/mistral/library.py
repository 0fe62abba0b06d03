"""Encoding with mistral-common, one turn at a time."""

import re
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from mistral_common.exceptions import MistralCommonException
from mistral_common.protocol.instruct.normalize import get_normalizer
from mistral_common.protocol.instruct.validator import ValidationMode, get_validator
from mistral_common.tokens.tokenizers import instruct
from mistral_common.tokens.tokenizers.base import Tokenizer, TokenizerVersion
from mistral_common.tokens.tokenizers.model_settings_builder import ModelSettingsBuilder
from mistral_common.tokens.tokenizers.sentencepiece import SentencePieceTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from sametok.chat.formats.mistral.attribution import EncodedTurn
from sametok.chat.formats.mistral.request import build_request, fill_call_ids
from sametok.chat.token_pattern import compile_token_pattern
from sametok.core.conversation import Conversation
from sametok.core.errors import SametokError
from sametok.core.spec import Spec

# mistral-common reports invalid input with all of these. Pydantic's errors are a `ValueError`.
_LIBRARY_ERRORS = (MistralCommonException, AssertionError, AttributeError, KeyError, TypeError, ValueError)
_MAX_REASON_LENGTH = 400
_FIRST_REASONING_VERSION = 13
_LAST_VERSION_WITH_CALL_IDS = 11


@contextmanager
def _translate_errors(problem: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except SametokError:
        raise
    except _LIBRARY_ERRORS as error:
        reason = " ".join(str(error).split())[:_MAX_REASON_LENGTH].rstrip(".")
        raise SametokError(f"{problem}: {reason or type(error).__name__}; {remedy}") from None


class TurnEncoder:
    """The validator, the normalizer and the encoder of mistral-common for `spec`, in format `version`."""

    def __init__(self, spec: Spec, version: str) -> None:
        self._name = spec.name
        with _translate_errors(
            f"{spec.name}: mistral-common cannot load this file as version {version}",
            "upgrade mistral-common, or pass a template with chat_template= or --template",
        ):
            tokenizer = _build_tokenizer(spec, TokenizerVersion(version))
            self._encoder = getattr(instruct, f"InstructTokenizer{version.upper()}")(tokenizer)
            self._validator = get_validator(tokenizer.version, ValidationMode.agnostic)
            self._normalizer = get_normalizer(tokenizer.version, tokenizer.model_settings_builder)
        token_ids = {token.content: token.id for token in spec.added_tokens}
        self._user_header_id = token_ids.get("[INST]")
        self._omits_call_ids = int(version[1:]) > _LAST_VERSION_WITH_CALL_IDS
        self._supports_reasoning = int(version[1:]) >= _FIRST_REASONING_VERSION and "[THINK]" in token_ids

    def encode_turns(self, conversation: Conversation, allowed_ids: Mapping[str, int]) -> list[EncodedTurn]:
        """Return the turns of a copied `conversation`. Text in `allowed_ids` is encoded as its id."""
        conversation = replace(
            conversation, messages=fill_call_ids(conversation.messages, self._omits_call_ids)
        )
        encoder = _allow_tokens(self._encoder, allowed_ids) if allowed_ids else self._encoder
        with _translate_errors(
            f"{self._name}: mistral-common rejects the conversation", "correct the messages or the options"
        ):
            validated = self._validator.validate_request(
                build_request(conversation, self._supports_reasoning)
            )
            request = self._normalizer.from_chat_completion_request(validated)
            # Tekken would replace a lone surrogate, and SentencePiece would crash. Serializing rejects it.
            request.model_dump_json(warnings=False)
            expected_ids = encoder.encode_instruct(request).tokens
            turns = list(self._iterate_turns(encoder, request, conversation.messages))
        if [token_id for turn in turns for token_id in turn.ids] != expected_ids:
            raise SametokError(
                f"{self._name}: this release of mistral-common does not encode each turn separately; "
                "upgrade sametok, or pass a template with chat_template= or --template"
            )
        return turns

    def _iterate_turns(
        self, encoder: Any, request: Any, messages: Sequence[Mapping[str, Any]]
    ) -> Iterator[EncodedTurn]:
        yield EncodedTurn(encoder.start())
        first_user, last_user = encoder.find_first_last_user(request)
        # Before version 7, the system prompt is part of a user turn: the first in version 1, else the last.
        system_turn = first_user if encoder.tokenizer.version is TokenizerVersion.v1 else last_user
        groups = _group_messages(messages)
        if sum(turn.role == "user" for turn in request.messages) > len(groups["user", None]):
            groups["user", None].appendleft([])  # the normalizer inserted an empty first turn
        for index, turn in enumerate(request.messages):
            indices = groups[turn.role, getattr(turn, "tool_call_id", None)].popleft()
            if turn.role == "user":
                ids = encoder.encode_user_message(
                    turn,
                    request.available_tools,
                    is_last=index == last_user,
                    is_first=index == first_user,
                    system_prompt=request.system_prompt,
                    settings=request.settings,
                )[0]
                # The tools and the settings precede the header, and belong to no message.
                start = ids.index(self._user_header_id) if self._user_header_id in ids else 0
                yield EncodedTurn(ids[:start])
                if request.system_prompt and index == system_turn:
                    indices = [group[0] for group in groups["system", None]] + indices
                yield EncodedTurn(ids[start:], indices)
            elif turn.role == "assistant":
                yield EncodedTurn(encoder.encode_assistant_message(turn, index < last_user), indices)
            elif turn.role == "tool":
                yield EncodedTurn(encoder.encode_tool_message(turn, index < last_user)[0], indices)
            else:
                yield EncodedTurn(encoder.encode_system_message(turn)[0], indices)


def _group_messages(messages: Sequence[Mapping[str, Any]]) -> dict[tuple[str, Any], deque[list[int]]]:
    """Return the message indices of each turn, by role and tool call id.

    The normalizer merges consecutive user or assistant messages, and may reorder tool results.
    """
    groups: dict[tuple[str, Any], deque[list[int]]] = defaultdict(deque)
    for role, indices in groupby(range(len(messages)), lambda index: messages[index]["role"]):
        if role in ("user", "assistant"):
            groups[role, None].append(list(indices))
        else:
            for index in indices:
                groups[role, messages[index].get("tool_call_id") if role == "tool" else None].append([index])
    return groups


def _build_tokenizer(spec: Spec, version: TokenizerVersion) -> Tokenizer:
    """Return the tokenizer of mistral-common for `spec`, whose file may no longer exist."""
    data = spec.model.native or b""
    if spec.format == "sentencepiece":
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "tokenizer.model")
            path.write_bytes(data)
            return SentencePieceTokenizer(path, version)
    fields = data.decode().split()
    special_count = int(fields[1])  # the lowest id in the rank file
    contents = {token.id: token.content for token in spec.added_tokens}
    vocabulary: list[Any] = [
        {"rank": int(token_id) - special_count, "token_bytes": token, "token_str": None}
        for token, token_id in zip(fields[::2], fields[1::2], strict=True)
    ]
    settings = spec.chat_options.get("model_settings_builder")
    return Tekkenizer(
        vocabulary,
        [{"rank": rank, "token_str": contents[rank], "is_control": True} for rank in range(special_count)],
        spec.engine_options["pattern"],
        len(vocabulary) + special_count,
        special_count,
        version,
        model_settings_builder=None if settings is None else ModelSettingsBuilder.model_validate(settings),
    )


def _allow_tokens(encoder: Any, allowed_ids: Mapping[str, int]) -> Any:
    """Return a copy of `encoder` whose tokenizer encodes each key of `allowed_ids` as its id."""
    tokenizer, pattern = encoder.tokenizer, re.compile(f"({compile_token_pattern(allowed_ids).pattern})")

    def encode_text(text: str, bos: bool, eos: bool) -> list[int]:
        ids = [tokenizer.bos_id] * bos
        for index, part in enumerate(pattern.split(text)):
            ids += [allowed_ids[part]] if index % 2 else tokenizer.encode(part, bos=False, eos=False)
        return ids + [tokenizer.eos_id] * eos

    encoder = copy(encoder)
    encoder.tokenizer = copy(tokenizer)
    encoder.tokenizer.encode = encode_text
    return encoder
