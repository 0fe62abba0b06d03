"""Random changes to a conversation, drawn from what the templates read and compare."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from sametok.chat.jinja.analysis.usage import ROOT_SLOT, InputUsage, Slot, Use
from sametok.checking.fuzzing.chat import samples
from sametok.checking.fuzzing.chat.documents import DELETED, Document, JsonPath, replace_value
from sametok.checking.fuzzing.chat.seeds import list_variable_names

type _PathsBySlot = defaultdict[Slot, list[tuple[JsonPath, Any]]]  # each path with its current value

_MAX_DEPTH = 4  # of a generated value
_MAX_MESSAGE_COUNT = 8
_VALUES_OF_EACH_TYPE: tuple[object, ...] = (
    None,
    True,
    False,
    0,
    2,
    0.5,
    "",
    "a",
    [],
    ["a", "b"],
    {},
    {"a": 1},
)
_SCHEMA_TYPES = ("string", "integer", "number", "boolean", "array", "object")
# Realistic values for the keys of the OpenAI format and of JSON Schema.
_VALUES_BY_KEY: dict[str, tuple[object, ...]] = {
    "role": ("system", "user", "assistant", "tool"),
    "arguments": (*samples.ARGUMENTS, '{"city": "Bern"}'),
    "tool_calls": tuple(
        samples.build_tool_turn(*samples.ARGUMENTS[:count])[0]["tool_calls"] for count in (1, 2)
    ),
    "documents": (samples.DOCUMENTS,),
    "enum": (["x"], ["x", "y"], [1, 2]),
    "required": ([], ["a"], ["a", "b"]),
    "default": ("x", 1, None),
}


class Mutator:
    """Derives documents from others. The sequence of results depends only on the arguments."""

    def __init__(self, usage: InputUsage, random: Random) -> None:
        self._usage = usage
        self._random = random
        self._variable_names = list_variable_names(usage)
        self._productive_values: set[tuple[Slot, str]] = set()

    def mutate_document(self, document: Document) -> Document:
        """Return `document` with one to three changes."""
        weights: dict[Callable[[Document], Document], int] = {
            self._mutate_value: 10,
            self._mutate_messages: 5,
            self._mutate_text: 3,
            self._replace_tools: 2,
            self._toggle_generation_prompt: 1,
            self._set_variable: 3 if self._variable_names else 0,
        }
        for mutate in self._random.choices(
            list(weights), list(weights.values()), k=self._random.randint(1, 3)
        ):
            document = mutate(document)
        return document

    def record_progress(self, document: Document) -> None:
        """Note that `document` reached a new branch, so that its values need no further substitution."""
        for slot, positions in self._find_paths(document).items():
            compared_values = self._usage.slots[slot].values
            self._productive_values.update(
                (slot, repr(value)) for _, value in positions if value in compared_values
            )

    def substitute_compared_values(self, document: Document) -> Iterator[Document]:
        """Yield `document` with each compared constant that has not yet led to a new branch."""
        for slot, positions in self._find_paths(document).items():
            is_missing = all(value is DELETED for _, value in positions)
            for value in self._usage.slots[slot].values:
                if (slot, repr(value)) not in self._productive_values:
                    result = document
                    for path, _ in positions if is_missing else [self._random.choice(positions)]:
                        result = replace_value(result, path, value)
                    yield result

    def _toggle_generation_prompt(self, document: Document) -> Document:
        return {**document, "add_generation_prompt": not document.get("add_generation_prompt", True)}

    def _set_variable(self, document: Document) -> Document:
        name = self._random.choice(self._variable_names)
        return {**document, name: self._generate_value(ROOT_SLOT.get_child(name))}

    def _replace_tools(self, document: Document) -> Document:
        tools = self._random.sample(samples.TOOLS, self._random.randint(0, 2))
        if self._random.random() < 0.7:
            schemas = {name: self._generate_schema() for name in "abc"}
            tool = replace_value(samples.TOOLS[0], ("function", "parameters", "properties"), schemas)
            tools = [replace_value(tool, ("function", "parameters", "required"), ["a"]), *tools[:1]]
        return {**document, "tools": tools or None}

    def _generate_schema(self) -> object:
        schema = self._generate_dict(Slot("", "properties[]"), 1)
        return {"type": self._random.choice(_SCHEMA_TYPES), "description": "A value", **schema}

    def _mutate_messages(self, document: Document) -> Document:
        random, messages = self._random, document["messages"]
        index = random.randrange(len(messages))
        arguments = random.sample(samples.ARGUMENTS, random.choice((1, 1, 2, 3)))
        fields = random.choice(({}, {"content": self._generate_text()}, samples.REASONING))
        tool_turn = samples.build_tool_turn(*arguments, **fields)
        reply = {**samples.ASSISTANT, **fields}
        inserted = random.choice(
            ([samples.SYSTEM], [samples.USER], [reply], [reply, samples.FOLLOW_UP], tool_turn, tool_turn[:1])
        )
        candidates = (
            [*messages, *inserted],
            [*messages[:index], *inserted, *messages[index:]],
            [*messages[: index + 1], *inserted],
            [*messages[:index], *messages[index + 1 :]],
            messages[: index + 1],
            messages[1:] if messages[0].get("role") == "system" else [samples.SYSTEM, *messages],
        )
        return {**document, "messages": random.choice(candidates)[:_MAX_MESSAGE_COUNT] or messages}

    def _mutate_text(self, document: Document) -> Document:
        index = self._random.randrange(len(document["messages"]))
        key = self._random.choice(("content", "content", "content", "reasoning_content"))
        return dict(replace_value(document, ("messages", index, key), self._generate_text()))

    def _mutate_value(self, document: Document) -> Document:
        """Set or delete a key that the templates read, or change the length of a list."""
        # Choosing the slot first keeps the many values of a large tool from crowding out the others.
        paths = self._find_paths(document)
        if not paths:
            return document
        slot = self._random.choice(list(paths))
        path, value = self._random.choice(paths[slot])
        if value is not DELETED and self._random.random() < 0.2:
            value = DELETED
        elif isinstance(value, list) and value and self._random.random() < 0.5:
            value = [*value, self._random.choice([value[0], self._generate_value(slot.get_item())])]
        else:
            value = self._generate_value(slot)
        return dict(replace_value(document, path, value))

    def _find_paths(self, document: Document) -> _PathsBySlot:
        paths: _PathsBySlot = defaultdict(list)
        for name, value in document.items():
            self._collect_paths(value, (name,), ROOT_SLOT.get_child(name), paths)
        return paths

    def _collect_paths(self, value: Any, path: JsonPath, slot: Slot, paths: _PathsBySlot) -> None:
        """Add the positions in `value` that the templates read to `paths`. A missing key is `DELETED`."""
        usage = self._usage.slots[slot]
        children: list[tuple[str | int, Slot, Any]] = []
        if isinstance(value, dict):
            children = [(key, slot.get_child(key), value.get(key, DELETED)) for key in usage.keys]
            if Use.MAPPING in usage.uses:
                children += [
                    (key, slot.get_item(), item) for key, item in value.items() if key not in usage.keys
                ]
        elif isinstance(value, list):
            children = [(index, slot.get_item(), item) for index, item in enumerate(value)]
        for key, child_slot, child in children:
            if path != ("messages",):  # `_mutate_messages` replaces whole messages
                paths[child_slot].append(((*path, key), child))
            self._collect_paths(child, (*path, key), child_slot, paths)

    def _generate_value(self, slot: Slot, depth: int = 0) -> object:
        """Return a value that suits a use of `slot`, or sometimes one of any type."""
        random, usage = self._random, self._usage.slots[slot]
        is_shallow = depth < _MAX_DEPTH
        known_values = _VALUES_BY_KEY.get(slot.name, ())
        weights: dict[Callable[[], object], float] = {
            lambda: self._vary_number(random.choice(usage.values)): 2 * min(len(usage.values), 4),
            lambda: random.choice(known_values): 8 * bool(known_values),
            lambda: self._generate_dict(slot, depth + 1): 6 * (is_shallow and bool(usage.keys)),
            lambda: dict(zip("ab", self._generate_items(slot, depth + 1), strict=False)): (
                4 * (is_shallow and Use.MAPPING in usage.uses)
            ),
            lambda: self._generate_items(slot, depth + 1): 4 * (is_shallow and Use.LIST in usage.uses),
            self._generate_text: 3 * (Use.TEXT in usage.uses),
            lambda: random.random() < 0.6: 4 * (usage.uses is Use.CONDITION and not usage.keys),
            lambda: random.choice(_VALUES_OF_EACH_TYPE): 0.3 if depth else 1.5,
        }
        return random.choices(list(weights), list(weights.values()))[0]()

    def _vary_number(self, value: object) -> object:
        return value + self._random.choice((0, 0, 1, -1)) if type(value) is int else value

    def _generate_items(self, slot: Slot, depth: int) -> list[object]:
        return [
            self._generate_value(slot.get_item(), depth) for _ in range(self._random.choice((1, 2, 2, 3)))
        ]

    def _generate_dict(self, slot: Slot, depth: int) -> dict[str, object]:
        keys = self._usage.slots[slot].keys
        probability = min(0.9, 3 / max(len(keys), 1))
        return {
            key: self._generate_value(slot.get_child(key), depth)
            for key in keys
            if key == "type" or self._random.random() < probability
        }

    def _generate_text(self) -> str:
        """Return a sample text, or the templates' markers with texts between them."""
        random, markers = self._random, self._usage.markers
        if not markers or random.random() < 0.4:
            return random.choice(samples.TEXTS)
        start = random.randrange(len(markers))
        neighbors = markers[max(start - 1, 0) : start + 2]
        fillers = ("", "", "a", "\nb\n", " c ")
        pieces = (random.choice(neighbors) + random.choice(fillers) for _ in range(random.randint(1, 3)))
        return random.choice(fillers) + "".join(pieces)
