"""Differential test of an exported switch against `Switch.encode_chat`.

A difference in the text of a prompt is an error. A difference only in its tokenization is a *limitation*,
which is reported to the caller and stored in switch.json.
"""

from collections.abc import Iterator
from typing import Any

from sametok.chat.jinja.inputs import Message, is_assistant_message
from sametok.chat.jinja.render import has_generation_tag, render_chat
from sametok.core.errors import SametokError, TemplateRenderError
from sametok.switch.adapters import Adapter
from sametok.switch.placement import Placement, find_header_message, find_placement
from sametok.switch.protocol import SwitchProtocol
from sametok.tokenizer import Tokenizer

# Neighbouring text that may merge with the start or the end of an invocation.
_INVOCATION_PREFIXES = ("", "Hi ", "Hi.", "Hi", "Hi\n", "(", '"')
_INVOCATION_SUFFIXES = (" Hi", "Hi", "\n", "\n\n", ".", ":", ")", "<", "1")
_USER_MESSAGE: Message = {"role": "user", "content": "Hi"}
_ASSISTANT_MESSAGE: Message = {"role": "assistant", "content": "Hi"}
_EXCERPT_LENGTH = 80  # the characters of a prompt that an error message quotes


def verify_template(
    switch: SwitchProtocol, exported: Tokenizer, template_name: str, template: str
) -> Iterator[str]:
    """Yield the limitations of the template `template_name` of `exported`, which wraps `template`.

    Raises:
        SametokError: If the wrapper changes a prompt, or cannot insert a control token in any context.
    """
    encoder = switch.tokenizer.chat_encoder
    request = encoder.build_request(None, True, template)
    probe = encoder.get_turn_delimiters(request).render_probe("user")

    def encode_exported_chat(messages: list[Message], adapter_name: str | None, **options: Any) -> list[int]:
        """Encode as transformers does: render to a string, then encode that string."""
        text = render_chat(
            exported.spec, messages, chat_template=template_name, adapter_name=adapter_name, **options
        )
        return exported.encode(text, add_special_tokens=False)

    if has_generation_tag(template):
        yield "transformers' assistant masks cannot see through the wrapper; take them from sametok"
    for adapter in switch.adapters.values():
        is_inserted = False
        placement = find_placement(adapter, encoder, request)
        conversations = [*_generate_conversations(adapter, placement)]
        if placement in ("header", "content_or_header"):
            conversations += _generate_header_conversations(find_header_message(adapter, encoder, request))
        for context, messages in conversations:
            is_prompt = not is_assistant_message(messages[-1])
            options: dict[str, Any] = {"tools": probe.request.tools, "add_generation_prompt": is_prompt}
            try:
                expected = switch.encode_chat(
                    messages, chat_template=template, adapter=adapter.name, **options
                )
            except SametokError:  # the template or the adapter does not support this conversation
                continue
            base_text = switch.encode_chat(messages, chat_template=template, **options).text
            if encode_exported_chat(messages, None, **options) != switch.tokenizer.encode(base_text, False):
                raise SametokError(
                    f"the saved tokenizer would change the ids of {base_text!r}; nothing was written"
                )
            try:
                actual_ids = encode_exported_chat(messages, adapter.name, **options)
            except TemplateRenderError:
                yield f"{adapter.name}: {context} the template raises an error"
                continue
            is_inserted = True
            base_ids = switch.tokenizer.encode(expected.text, add_special_tokens=False)
            yield from _compare_ids(switch, adapter, context, actual_ids, expected.ids, base_ids)
        if not is_inserted:
            raise SametokError(
                f"adapter {adapter.name}: a template cannot insert its control token; nothing was written"
            )


def _generate_conversations(adapter: Adapter, placement: Placement) -> Iterator[tuple[str, list[Message]]]:
    """Yield test conversations for `adapter`, each with a phrase that describes its context."""
    is_content = placement in ("content", "content_or_header")
    content = adapter.invocation if is_content and adapter.invocation else "Hi"
    user_message = {"role": "user", "content": content}
    if is_content:
        texts = [prefix + content for prefix in _INVOCATION_PREFIXES]
        texts += [content + suffix for suffix in _INVOCATION_SUFFIXES]
        for text in texts:
            yield f"in {text!r}", [{"role": "user", "content": text}]
    else:
        yield "after a user's message", [user_message]
    yield "after a system prompt", [{"role": "system", "content": "Be brief."}, user_message]
    yield "in a later turn", [user_message, {"role": "assistant", "content": content}, user_message]
    if is_content:
        yield "in a system message", [{"role": "system", "content": content}, _USER_MESSAGE]
    elif placement != "first":
        yield "before a final assistant message", [user_message, _ASSISTANT_MESSAGE] * 2


def _generate_header_conversations(header_message: Message | None) -> Iterator[tuple[str, list[Message]]]:
    """Yield test conversations with `header_message`, for which the template emits an invocation."""
    if header_message is None:
        return
    for suffix in ("", "Hi", " Hi"):
        message = {**header_message, "content": header_message["content"] + suffix}
        yield f"before {suffix!r} in the first message", [message, _USER_MESSAGE]
        yield f"before {suffix!r} in a later turn", [_USER_MESSAGE, _ASSISTANT_MESSAGE, message]


def _compare_ids(
    switch: SwitchProtocol,
    adapter: Adapter,
    context: str,
    actual_ids: list[int],
    expected_ids: list[int],
    base_ids: list[int],
) -> Iterator[str]:
    """Yield a limitation if the exported template's `actual_ids` are tokenized differently.

    `expected_ids` come from `Switch.encode_chat`, and `base_ids` encode the same text without an adapter.
    """
    embedded_ids, expected_embedded_ids = switch.exchange(actual_ids), switch.exchange(expected_ids)
    actual_text = switch.tokenizer.decode(embedded_ids)
    valid_texts = (switch.tokenizer.decode(base_ids), switch.tokenizer.decode(expected_embedded_ids))
    if actual_ids.count(adapter.id) != 1 or actual_text not in valid_texts:
        raise SametokError(
            f"adapter {adapter.name}: {context} a template would turn the prompt into "
            f"{actual_text[-_EXCERPT_LENGTH:]!r}, so nothing was written; "
            "encode with Switch.encode_chat and send ids"
        )
    index, trained_ids = actual_ids.index(adapter.id), list(adapter.invocation_ids)
    prefixes = (embedded_ids[:index], expected_ids[: expected_ids.index(adapter.id)])
    if len({"".join(switch.tokenizer.decode(ids).split()) for ids in prefixes}) > 1:
        raise SametokError(
            f"adapter {adapter.name}: {context} a template would insert the control token at another "
            "occurrence, so nothing was written; encode with Switch.encode_chat and send ids"
        )
    invocation_ids = embedded_ids[index : index + len(trained_ids)]
    if invocation_ids != trained_ids:
        yield f"{adapter.name}: {context} the template gives {invocation_ids}, not the trained {trained_ids}"
    elif expected_embedded_ids == base_ids and embedded_ids != base_ids:
        yield f"{adapter.name}: {context} the template changes the tokens around the control token"
