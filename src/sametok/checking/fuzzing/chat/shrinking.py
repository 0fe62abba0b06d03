"""Minimization of a conversation."""

import json
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

from sametok.checking.fuzzing.chat.documents import (
    DELETED,
    Document,
    JsonPath,
    iterate_values,
    replace_value,
    to_conversation,
)
from sametok.core.conversation import Conversation
from sametok.core.shrink import shrink_input

_SHORTEST_TEXT = "a"
_IDENTIFYING_KEYS = ("role", "type", "id", "tool_call_id", "name")  # shortening one only breaks the format
_MAX_DELETED_RUN_LENGTH = 4  # covers an assistant message with three calls, and their results


def shrink_conversation(
    conversation: Conversation, predicate: Callable[[Conversation], bool]
) -> Conversation:
    """Return a short conversation that satisfies `predicate`, as `conversation` must.

    No message, tool, variable or optional key can be removed from the result, and its texts are shortened.
    Each call of `predicate` may be a request to a runtime, so the largest reductions are tried first.
    """
    shrinker, previous = _Shrinker(conversation.to_document(), predicate), None
    while shrinker.document is not previous:
        previous = shrinker.document
        while any(map(shrinker.try_document, _generate_large_reductions(shrinker.document))):
            pass
        shrinker.delete_items(())
        shrinker.shorten_texts()
    return to_conversation(shrinker.document) or conversation


def _list_texts(document: Document) -> list[tuple[JsonPath, str]]:
    return [
        (path, value)
        for path, value in iterate_values(document)
        if isinstance(value, str) and len(value) > 1 and len(path) > 1
        if path[-1] not in _IDENTIFYING_KEYS and path[-2] not in ("required", "type")
    ]


def _generate_large_reductions(document: Document) -> Iterator[Document]:
    """Yield `document` without its tools, a variable or a run of messages, or with every text shortened."""
    yield from (replace_value(document, (name,), DELETED) for name in document if name != "messages")
    messages = document["messages"]
    half_length = len(messages) // 4 * 2  # even, so that the roles still alternate
    lengths = {len(messages) - 1, half_length, *range(_MAX_DELETED_RUN_LENGTH + 1)}
    for length in sorted(lengths - {0}, reverse=True):
        for start in reversed(range(len(messages) - length + 1)):
            yield {**document, "messages": [*messages[:start], *messages[start + length :]]}
    if texts := _list_texts(document):
        yield reduce(lambda result, text: replace_value(result, text[0], _SHORTEST_TEXT), texts, document)


class _Shrinker:
    """Holds the smallest `document` that has satisfied the predicate."""

    def __init__(self, document: Document, predicate: Callable[[Conversation], bool]) -> None:
        self.document = document
        self._predicate = predicate
        self._tried_documents = {json.dumps(document)}

    def try_document(self, candidate: Document) -> bool:
        key, conversation = json.dumps(candidate), to_conversation(candidate)
        is_accepted = key not in self._tried_documents and bool(
            conversation and self._predicate(conversation)
        )
        self._tried_documents.add(key)
        if is_accepted:
            self.document = candidate
        return is_accepted

    def delete_items(self, path: JsonPath) -> None:
        """Delete what can be deleted from the value at `path`, and then from the values in it."""
        for key in reversed(self._list_keys(path)):
            if key not in ("role", "content") and path != ("messages",):
                any(map(self.try_document, self._generate_deletions((*path, key))))
        for key in self._list_keys(path):
            self.delete_items((*path, key))

    def shorten_texts(self) -> None:
        for path, text in _list_texts(self.document):
            if not self._try_text(path, _SHORTEST_TEXT):
                shrink_input(text, partial(self._try_text, path))

    def _try_text(self, path: JsonPath, text: str) -> bool:
        return self.try_document(replace_value(self.document, path, text))

    def _get_value(self, path: JsonPath) -> Any:
        value: Any = self.document
        for key in path:
            value = value[key]
        return value

    def _list_keys(self, path: JsonPath) -> list[str | int]:
        try:
            value = self._get_value(path)
        except LookupError:  # a message that was deleted with its call
            return []
        return list(value if isinstance(value, dict) else range(len(value) if isinstance(value, list) else 0))

    def _generate_deletions(self, path: JsonPath) -> Iterator[Document]:
        value, smaller = self._get_value(path), replace_value(self.document, path, DELETED)
        match path, value:
            case ("messages", int(message_index), "tool_calls", _), {"id": call_id}:
                for index, message in enumerate(smaller["messages"]):
                    if index > message_index and message.get("tool_call_id") == call_id:  # the call's result
                        yield replace_value(smaller, ("messages", index), DELETED)
        yield smaller
