"""The conversations with which a search starts: a fixed set, then one for each feature of the templates."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, pairwise

from sametok.chat.jinja.analysis.usage import ROOT_SLOT, InputUsage, Slot, Use
from sametok.checking.fuzzing.chat.documents import CONVERSATION_FIELDS
from sametok.checking.fuzzing.chat.samples import (
    ARGUMENTS,
    ASSISTANT,
    DOCUMENTS,
    ESCAPED_TEXT,
    FOLLOW_UP,
    LONG_TEXT,
    PADDED_TEXT,
    REASONING,
    SYSTEM,
    TOOL_NAMES,
    TOOLS,
    USER,
    build_parts,
    build_tool_turn,
)
from sametok.core.conversation import Conversation

ROLE_SLOT = Slot("messages[]", "role")
_MAX_SEED_COUNT = 40  # of each kind that is derived from the templates
_MAX_ITEM_COUNT = 130  # of messages, tools or calls in a conversation that exceeds a template's limit
_MAX_TEXT_LENGTH = 200_000

_ONE_CALL = build_tool_turn(ARGUMENTS[0])
_TURNS = Conversation([SYSTEM, USER, ASSISTANT, FOLLOW_UP])
_AGENT = Conversation([USER, {**ASSISTANT, **REASONING}, FOLLOW_UP, *_ONE_CALL], [*TOOLS[:2], TOOLS[3]])


def _replace_contents(conversation: Conversation, content: object) -> Conversation:
    messages = [{**message, "content": content} for message in conversation.messages]
    return replace(conversation, messages=messages)


# Ordered by how common such chats are, since a runtime is sent only the first ones.
_COMMON_SEEDS = (
    Conversation([USER, *build_tool_turn(*ARGUMENTS[:2])], TOOLS[:2]),
    Conversation([SYSTEM, USER, *build_tool_turn(ARGUMENTS[1]), ASSISTANT, FOLLOW_UP], TOOLS[:2]),
    _replace_contents(Conversation([USER, ASSISTANT, FOLLOW_UP]), PADDED_TEXT + ESCAPED_TEXT + PADDED_TEXT),
    Conversation([USER, {**ASSISTANT, **REASONING}, FOLLOW_UP, *build_tool_turn(ARGUMENTS[0], **REASONING)]),
)
_VALUE_SEEDS = (
    Conversation([SYSTEM, USER, *build_tool_turn(ARGUMENTS[2], content="One moment.")], TOOLS),
    Conversation([USER, *build_tool_turn(ARGUMENTS[0], content=None)], TOOLS[:1]),
    Conversation([USER, *build_tool_turn(*ARGUMENTS[:3]), *build_tool_turn({})], TOOLS[:3]),
    _replace_contents(Conversation([SYSTEM, USER, *_ONE_CALL]), PADDED_TEXT + ESCAPED_TEXT + PADDED_TEXT),
    _replace_contents(_TURNS, build_parts("One", "Two", "Three")),
    Conversation([USER, *build_tool_turn(json.dumps(ARGUMENTS[1]))], TOOLS[:1]),
    _replace_contents(_TURNS, ""),
    _replace_contents(_AGENT, LONG_TEXT),
    Conversation([USER, *build_tool_turn(ARGUMENTS[3])], TOOLS[:1]),
)
_STRUCTURE_SEEDS = (
    Conversation([USER, ASSISTANT, SYSTEM, FOLLOW_UP]),
    Conversation([USER, FOLLOW_UP]),
    Conversation([USER, *({**message, "name": None} for message in build_tool_turn({}, {}, {}))]),
    _replace_contents(_TURNS, LONG_TEXT),
    Conversation([USER, *[ASSISTANT, FOLLOW_UP] * 4]),
    Conversation([USER], add_generation_prompt=False),
    Conversation([SYSTEM, USER, {**ASSISTANT, **REASONING}], add_generation_prompt=False),
    Conversation([USER, _ONE_CALL[0]], TOOLS[:1], add_generation_prompt=False),
    Conversation([USER, *_ONE_CALL, ASSISTANT], TOOLS[:1], add_generation_prompt=False),
    Conversation([{**USER, "content": build_parts("Hello")}]),
    Conversation([{**USER, "content": [{"type": "image"}, *build_parts("Hello")]}]),
    Conversation([USER, {**ASSISTANT, "content": None}, FOLLOW_UP]),
    Conversation([USER, {**ASSISTANT, "tool_calls": []}, FOLLOW_UP], []),
    Conversation([USER, ASSISTANT]),
    Conversation([USER], [tool["function"] for tool in TOOLS[:2]]),
    Conversation([USER, {**ASSISTANT, "tool_calls": [_ONE_CALL[0]["tool_calls"][0]["function"]]}]),
    Conversation([ASSISTANT, USER]),
    Conversation([SYSTEM], TOOLS[:1]),
    Conversation([USER, {**USER, "role": "critic"}]),
)


def generate_common_seeds(usage: InputUsage) -> Iterator[Conversation]:
    """Yield the first seeds, which are worth trying even if they reach no new branch."""
    yield from _COMMON_SEEDS
    variable_sets = islice(_generate_variables(usage), _MAX_SEED_COUNT)
    yield from (Conversation([USER], variables=variables) for variables in variable_sets)
    yield from _VALUE_SEEDS


def generate_seeds(usage: InputUsage) -> Iterator[Conversation]:
    """Yield conversations for templates that use their input as in `usage`, the most common ones first."""
    variable_sets = list(islice(_generate_variables(usage), _MAX_SEED_COUNT))
    yield from generate_common_seeds(usage)
    yield from _STRUCTURE_SEEDS
    for conversation in (_AGENT, _TURNS):
        yield from (replace(conversation, variables=variables) for variables in variable_sets)
    for generate in (_generate_role_seeds, _generate_marker_seeds, _generate_limit_seeds):
        yield from islice(generate(usage), _MAX_SEED_COUNT)


def list_variable_names(usage: InputUsage) -> list[str]:
    """Return the variables that the templates read, other than the fields of a conversation."""
    return [name for name in usage.slots[ROOT_SLOT].keys if name not in CONVERSATION_FIELDS]


def _generate_variables(usage: InputUsage) -> Iterator[dict[str, object]]:
    for name in list_variable_names(usage):
        slot = usage.slots[ROOT_SLOT.get_child(name)]
        item = usage.slots[ROOT_SLOT.get_child(name).get_item()]
        values: Iterable[object] = [value for value in slot.values if value is not None]
        if name == "documents":
            values = [DOCUMENTS]
        elif Use.LIST in slot.uses and not item.keys:
            values = [[*item.values, *TOOL_NAMES[:2]]]
        elif Use.TEXT in slot.uses and all(isinstance(value, str) for value in values):
            values = [*values, "high"]
        elif not values and not slot.keys and slot.uses in Use.CONDITION:
            values = [False, True]
        yield from ({name: value} for value in values)


def _generate_role_seeds(usage: InputUsage) -> Iterator[Conversation]:
    for role in usage.slots[ROLE_SLOT].values:
        if role not in ("system", "user", "assistant", "tool"):
            yield Conversation([{**SYSTEM, "role": role}, USER])
            yield Conversation([USER, _ONE_CALL[0], {**_ONE_CALL[1], "role": role}], TOOLS[:1])


def _generate_marker_seeds(usage: InputUsage) -> Iterator[Conversation]:
    markers = [marker for marker in usage.markers if marker.strip()]
    texts = [f"Before\n{marker}\nafter" for marker in markers]
    for first, second in pairwise(markers):
        texts += [f"{first}\nInside\n{second}", f"{second}\nInside\n{first}\n\nAfter"]
    for text in texts:
        yield _replace_contents(_TURNS, text)
        yield Conversation([USER, {**_ONE_CALL[0], "content": text}, _ONE_CALL[1], {**USER, "content": text}])


def _generate_limit_seeds(usage: InputUsage) -> Iterator[Conversation]:
    """Yield conversations in which a text or a list is longer than every limit that can be exceeded."""
    length = max((limit for limit in usage.limits if limit < _MAX_TEXT_LENGTH), default=0)
    if length >= len(LONG_TEXT):
        yield _replace_contents(_AGENT, LONG_TEXT * (length // len(LONG_TEXT) + 1))
    count = max((limit for limit in usage.limits if limit < _MAX_ITEM_COUNT), default=0) + 1
    if count > len(TOOLS):
        yield Conversation([USER, *[ASSISTANT, FOLLOW_UP] * (count // 2 + 1)])
        yield Conversation([USER], TOOLS[:1] * count)
    if count > len(TOOLS) - 1:
        yield Conversation([USER, *build_tool_turn(*ARGUMENTS[:1] * count)], TOOLS[:1])
