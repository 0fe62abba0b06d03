"""The texts, tools and messages from which conversations are built."""

from typing import Any

type Message = dict[str, Any]

PADDED_TEXT = "\n  Two  spaces,\n\n\ta tab. \n"
ESCAPED_TEXT = "Ünï 東京 😀 <b> & \"double\" 'single' back\\slash {x} 100%"
LONG_TEXT = "Word after word. " * 600 + "End."
TEXTS = (
    "Hello",
    "Yes, that is right.",
    PADDED_TEXT,
    ESCAPED_TEXT,
    '{"temperature": 21}',
    "\u00a0Line one\r\nLine two\u3000",
    " ",
    "",
)
ARGUMENTS: tuple[dict[str, Any], ...] = (
    {"city": "Zürich"},
    {"query": 'a "b"\nc', "count": 3, "exact": True},
    {"query": "東京", "filter": {"z": [1, "é", False], "a": {"b": None}}, "tags": ["x", "y"], "page": None},
    {"ratio": 0.5, "whole": 1.0, "tiny": 1e-7, "large": 2**63 + 1, "negative": -1},
    {},
)
DOCUMENTS = [
    {"title": "Moon", "text": "It orbits Earth."},
    {"title": "Sun", "text": "It is a star."},
    {"title": "Mars", "text": "It is red."},
]


def _build_tool(name: str, properties: dict[str, Any]) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": f"Run {name}, in Zürich", "parameters": parameters}
    return {"type": "function", "function": function}


_NESTED_SCHEMA = {
    "type": "object",
    "description": "Limits",
    "properties": {"z": {"type": "number", "description": "Depth"}, "a": {"type": "string"}},
    "required": ["z"],
}
TOOLS = [
    _build_tool("get_weather", {"city": {"type": "string", "description": "A <city>"}}),
    _build_tool(
        "search",
        {
            "query": {"type": "string", "description": "The words"},
            "count": {"type": "integer", "description": "How many"},
            "exact": {"type": "boolean", "description": "Match case"},
            "order": {"type": "string", "description": "The order", "enum": ["new", "best"]},
        },
    ),
    _build_tool(
        "list_files",
        {
            "filter": _NESTED_SCHEMA,
            "tags": {"type": "array", "description": "Tags", "items": {"type": "string"}},
            "ranges": {"type": "array", "items": _NESTED_SCHEMA},
            "page": {"type": ["integer", "null"], "default": 1},
            "owner": {"anyOf": [{"type": "string"}, {"type": "null"}], "description": "A user"},
        },
    ),
    _build_tool("get_time", {}),
]
TOOL_NAMES = [tool["function"]["name"] for tool in TOOLS]

SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": "Hello"}
ASSISTANT = {"role": "assistant", "content": "Hi there."}
FOLLOW_UP = {"role": "user", "content": "Go on"}
REASONING = {"reasoning_content": "\nLet me see.\n"}


def build_parts(*texts: str) -> list[dict[str, str]]:
    """Return `texts` as the content parts of one message."""
    return [{"type": "text", "text": text} for text in texts]


def build_tool_turn(*arguments: object, **fields: object) -> list[Message]:
    """Return an assistant message with `fields` and a call for each of `arguments`, then the results."""
    calls, results = [], []
    for index, value in enumerate(arguments):
        call_id, name = f"call{index + 1:05}", TOOL_NAMES[index % len(TOOLS)]
        calls.append({"id": call_id, "type": "function", "function": {"name": name, "arguments": value}})
        results.append({"role": "tool", "tool_call_id": call_id, "name": name, "content": f"Result {index}"})
    return [{"role": "assistant", "content": "", "tool_calls": calls, **fields}, *results]
