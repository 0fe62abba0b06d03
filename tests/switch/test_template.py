"""Tests for the generated wrapper template."""

from sametok.chat.jinja.render import render_chat
from sametok.core.errors import TemplateRenderError
from sametok.switch.template import wrap_template
from tests.fixtures import chat_tokenizers
from tests.fixtures.conversations import CONVERSATIONS, TEMPLATE_VARIABLES, get_tools


def test_wrapper_without_adapters_preserves_output_of_zoo_templates(zoo):
    spec = chat_tokenizers.build_bytewise_tokenizer().spec
    for template in (path.read_text("utf-8") for path in (zoo / "templates").glob("*.jinja")):
        for messages in (CONVERSATIONS["turns"], CONVERSATIONS["parallel"]):
            options = {"tools": get_tools(messages), "add_generation_prompt": True, **TEMPLATE_VARIABLES}
            try:
                expected = render_chat(spec, messages, chat_template=template, **options)
            except TemplateRenderError:
                continue
            assert (
                render_chat(spec, messages, chat_template=wrap_template(template, {}), **options) == expected
            )
