"""What the source of a template says about its support for tool calls."""

import re
from enum import Enum, auto

from sametok.core.spec import Spec

_FIRST_CALL = re.compile(r"""tool_calls(["']\s*[\])])?\s*(\[\s*0\s*\]|\|\s*first\b)""")
_CALL_LOOP = re.compile(r"\bfor\s[^%]*\bin\s[^%]*tool_calls")
_NULL_CONTENT_BRANCH = re.compile(r"""assistant["']\s+and\s+\S*content\W*\s+is\s+none\s*-?%\}""")


class ToolCallSupport(Enum):
    """How many of a message's `tool_calls` a template is written for."""

    NONE = auto()
    SINGLE = auto()
    PARALLEL = auto()


def requires_null_content(spec: Spec) -> bool:
    """Return whether a template of `spec` recognizes a message with tool calls by its null content."""
    return any(map(_NULL_CONTENT_BRANCH.search, spec.chat_templates.values()))


def get_tool_call_support(spec: Spec) -> ToolCallSupport:
    """Return the highest support among the templates of `spec`."""
    source = "\n".join(spec.chat_templates.values())
    if "tool_calls" not in source:
        return ToolCallSupport.NONE
    is_single = _FIRST_CALL.search(source) and not _CALL_LOOP.search(source)
    return ToolCallSupport.SINGLE if is_single else ToolCallSupport.PARALLEL
