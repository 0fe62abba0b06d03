"""Describe a `ChatDifference` in a finding."""

from contextlib import suppress
from dataclasses import replace

from sametok.checking import conversations
from sametok.checking.findings import Finding
from sametok.checking.fuzzing.chat.search import ChatDifference
from sametok.checking.subject import Subject
from sametok.core.conversation import Conversation
from sametok.core.errors import SametokError
from sametok.core.sequences import get_common_prefix_length

_CONTEXT_TOKEN_COUNT = 2  # before the first difference
_TOKEN_COUNT = 8
_LONG_TEXT_LENGTH = 50  # shrinking leaves a longer text only if its length matters


def add_evidence(finding: Finding, difference: ChatDifference, reference: Subject) -> Finding:
    """Return `finding` with the conversation, both prompts around their first difference, and its tokens."""
    conversation, expected, actual = difference.conversation, difference.expected, difference.actual
    finding = replace(
        finding,
        input=conversations.format_input(conversation),
        conversation_name=describe_conversation(conversation),
    )
    if not isinstance(expected, str) or not isinstance(actual, str):
        return finding
    evidence = conversations.build_evidence(conversation, expected, actual)
    finding = replace(finding, expected=evidence["expected"], actual=evidence["actual"])
    with suppress(SametokError):  # other rules report a tokenizer that cannot encode
        expected_ids, actual_ids = reference.session.encode([expected, actual])
        start = max(get_common_prefix_length(expected_ids, actual_ids) - _CONTEXT_TOKEN_COUNT, 0)
        if expected_ids != actual_ids:
            window = slice(start, start + _TOKEN_COUNT)
            expected_tokens, actual_tokens = (
                reference.format_tokens(ids[window]) for ids in (expected_ids, actual_ids)
            )
            return replace(finding, expected_tokens=expected_tokens, actual_tokens=actual_tokens)
    return finding


def describe_conversation(conversation: Conversation) -> str:
    """Return which chats `conversation` represents, such as "chats with several tools"."""
    features = [*_list_message_features(conversation), *(f"{name} set" for name in conversation.variables)]
    if conversation.tools is not None:
        tool_features = {0: "an empty list of tools", 1: "tools"}
        features.append(tool_features.get(len(conversation.tools), "several tools"))
    if not conversation.add_generation_prompt:
        features.append("no generation prompt")
    if features:
        return f"chats with {' and '.join(features)}"
    return conversations.FIRST_TURN_NAME if len(conversation.messages) == 1 else "chats of several turns"


def _list_message_features(conversation: Conversation) -> list[str]:
    features: dict[str, bool] = {}
    for message in conversation.messages:
        role, content, calls = message.get("role"), message.get("content"), message.get("tool_calls")
        call_count = len(calls) if isinstance(calls, list) else 0
        is_text = isinstance(content, str) and bool(content.strip())
        conditions = {
            "a system prompt": role == "system",
            f"the role {role}": role not in ("system", "user", "assistant", "tool"),
            "tool calls": call_count == 1,
            "several tool calls in one message": call_count > 1,
            "reasoning": bool(message.keys() & {"reasoning_content", "thinking", "reasoning"}),
            "content parts": isinstance(content, list),
            "empty content": not is_text and not call_count and not isinstance(content, list),
            "long content": is_text and len(str(content)) > _LONG_TEXT_LENGTH,
            "such text": is_text and 1 < len(str(content)) <= _LONG_TEXT_LENGTH and _is_unusual(str(content)),
        }
        features |= {name: True for name, is_met in conditions.items() if is_met}
    return list(features)


def _is_unusual(text: str) -> bool:
    return text != text.strip() or not all(character.isalnum() or character in " .,?" for character in text)
