"""Tests for the selection, inspection and rendering of chat templates."""

import enum
from dataclasses import dataclass, replace

import numpy as np
import pytest

from sametok import SametokError
from sametok.chat.jinja.render import find_date_formats, render_chat, uses_current_date
from tests.fixtures.conversations import (
    CONVERSATIONS,
    TEMPLATE_VARIABLES,
    TOOLS,
    build_assistant_message,
    build_user_message,
    get_tools,
)

MESSAGES = [build_user_message(" Hi, <b>you</b> ")]


def test_zoo_templates_render_as_in_transformers(compare_with_transformers, templates):
    documents = [{"title": "T", "text": "D"}]
    rendered_names = set()
    for name, template in templates.items():
        for messages in CONVERSATIONS.values():
            for options in (
                {"tools": get_tools(messages)},
                {
                    "tools": TOOLS,
                    "documents": documents,
                    "add_generation_prompt": True,
                    "enable_thinking": False,
                },
                {"continue_final_message": True},
            ):
                if compare_with_transformers(template, messages, **TEMPLATE_VARIABLES, **options):
                    rendered_names.add(name)
    assert len(rendered_names) >= 37


def test_message_preparation_matches_transformers(compare_with_transformers):
    class Role(enum.StrEnum):
        USER = "user"

    @dataclass
    class Message:
        role: str
        content: object
        name: str | None = None

    parts = [{"type": "image", "image": np.zeros(2), "flag": np.bool_(False), "size": (1, 2.5)}]
    messages = [
        Message(Role.USER, parts),
        build_assistant_message(None, reasoning="R"),
        build_assistant_message("A", thinking="T"),
    ]
    assert compare_with_transformers(
        "{{ messages }} {{ documents }} {{ tools }} {{ x }}", messages, x=object()
    )


def test_function_tool_renders_as_in_transformers(compare_with_transformers):
    def get_weather(city: str):
        """Return the weather.

        Args:
            city: The name of the city.
        """

    assert compare_with_transformers("{{ tools | tojson }}", MESSAGES, tools=[get_weather])


def test_template_is_selected_by_name_or_tools(spec):
    named_spec = replace(spec, chat_templates={"default": "plain", "tool_use": "tools", "rag": "documents"})
    assert render_chat(named_spec, MESSAGES) == "plain"
    assert render_chat(named_spec, MESSAGES, tools=[]) == "tools"
    assert render_chat(named_spec, MESSAGES, chat_template="rag") == "documents"
    with pytest.raises(SametokError, match=r"no chat template named 'rga'.*default, rag, tool_use"):
        render_chat(named_spec, MESSAGES, chat_template="rga")
    with pytest.raises(SametokError, match="no chat template; pass one with chat_template="):
        render_chat(replace(spec, chat_templates={}), MESSAGES)


@pytest.mark.parametrize(
    ("messages", "options", "expected_error"),
    [
        ([], {}, "messages is empty"),
        ("Hi", {}, "list of messages"),
        (["Hi"], {}, "message 0 must be a dict.*got str"),
        (MESSAGES, {"tools": ["f"]}, "each tool must be a JSON Schema or a function, got str"),
        (MESSAGES, {"tools": 5}, "tools must be a list"),
        (MESSAGES, {"documents": ["d"]}, "documents must be a list"),
        (MESSAGES, {"chat_template": 5}, "chat_template"),
        (MESSAGES, {"continue_final_message": True, "add_generation_prompt": True}, "not both"),
    ],
)
def test_render_chat_with_invalid_argument_names_it(spec, messages, options, expected_error):
    with pytest.raises(SametokError, match=expected_error):
        render_chat(spec, messages, **options)


def test_date_queries_cover_every_template(spec):
    templates = {
        "default": "{{ strftime_now('%Y') }}{{ strftime_now( \"%d %b\") }}",
        "tool_use": "{{ strftime_now('%Y') }}{{ strftime_now('%H') }}",
    }
    dated_spec = replace(spec, chat_templates=templates)
    assert uses_current_date(dated_spec)
    assert find_date_formats(dated_spec) == ["%Y", "%d %b", "%H"]
    assert not uses_current_date(spec)
    assert find_date_formats(spec) == []
