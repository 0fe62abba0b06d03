"""The chat formats, and the selection of one for a tokenizer."""

from collections.abc import Callable

from sametok.chat.context import ChatContext
from sametok.chat.formats.deepseek import create_deepseek_format
from sametok.chat.formats.jinja import JinjaChatFormat
from sametok.chat.formats.mistral import create_mistral_format
from sametok.chat.jinja.render import select_template
from sametok.chat.protocol import ChatFormat

# Formats for tokenizers that have no chat template, in order of precedence. Each function inspects
# `context.spec`, and returns None unless the tokenizer uses its format.
BUILTIN_FORMATS: list[Callable[[ChatContext], ChatFormat | None]] = [
    create_mistral_format,
    create_deepseek_format,
]


def select_chat_format(
    context: ChatContext, chat_template: str | None = None, with_tools: bool = False
) -> ChatFormat:
    """Return the format of `chat_template`, of the model's own template, or else a built-in format.

    Args:
        context: The tokenizer.
        chat_template: The name of one of its templates, the source of a template, or None for its default.
        with_tools: Whether tools are passed, in which case a template named "tool_use" is the default.

    Raises:
        SametokError: If there is no such template, and no built-in format applies.
    """
    if chat_template is None and not context.spec.chat_templates:
        for create_format in BUILTIN_FORMATS:
            if (chat_format := create_format(context)) is not None:
                return chat_format
    return JinjaChatFormat(context, select_template(context.spec, chat_template, with_tools))
