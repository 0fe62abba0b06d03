"""Conversion of a switch to a `Spec` with the adapter control tokens and the wrapped chat templates."""

from dataclasses import replace

from sametok.chat.encoder import ChatEncoder
from sametok.chat.jinja.render import RenderRequest
from sametok.core.errors import SametokError
from sametok.core.pipeline import flatten_steps
from sametok.core.spec import AddedToken, Spec
from sametok.formats.convert import convert_to_tokenizers
from sametok.switch.adapters import Adapter
from sametok.switch.custom_role import find_header_replacement
from sametok.switch.placement import find_placement, find_reply_opening
from sametok.switch.protocol import SwitchProtocol
from sametok.switch.template import Substitution, wrap_template


def build_exported_spec(switch: SwitchProtocol, templates: dict[str, str]) -> Spec:
    """Return the tokenizer of `switch` with its control tokens, and with each of `templates` wrapped."""
    spec = convert_to_tokenizers(switch.tokenizer.spec)
    exchange_table = switch.exchange_table
    control_tokens = {
        name: _build_control_token(spec, adapter, exchange_table[adapter.id])
        for name, adapter in switch.adapters.items()
    }
    wrapped_templates = {}
    for template_name, template in templates.items():
        substitutions = {
            adapter.name: _build_substitution(switch, adapter, control_tokens[name], template)
            for name, adapter in switch.adapters.items()
        }
        wrapped_templates[template_name] = wrap_template(template, substitutions)
    existing_ids = {token.id for token in spec.added_tokens}  # a loaded switch has its tokens already
    new_tokens = [token for token in control_tokens.values() if token.id not in existing_ids]
    return replace(spec, added_tokens=(*spec.added_tokens, *new_tokens), chat_templates=wrapped_templates)


def _build_control_token(spec: Spec, adapter: Adapter, replaced_id: int) -> AddedToken:
    """Return the added token for `adapter`, which treats adjacent whitespace as the replaced token does."""
    replaced_token = next((token for token in spec.added_tokens if token.id == replaced_id), None)
    if replaced_token:
        return AddedToken(adapter.id, adapter.token, True, replaced_token.lstrip, replaced_token.rstrip)
    # A Prepend normalizer adds a space after an added token, unless the token is `normalized`. Such a token
    # matches only after a space, which it consumes, so the template emits one before it.
    has_prefix_space = any(step["type"] == "Prepend" for step in flatten_steps(spec.normalizer))
    return AddedToken(adapter.id, adapter.token, True, normalized=has_prefix_space)


def _build_substitution(
    switch: SwitchProtocol, adapter: Adapter, control_token: AddedToken, template: str
) -> Substitution:
    tokenizer, replaced_id = switch.tokenizer, switch.exchange_table[adapter.id]
    replaced_text = tokenizer.token_bytes(replaced_id).decode(errors="replace")
    original_text = adapter.invocation or tokenizer.decode([replaced_id])
    if not original_text.startswith(replaced_text):
        replaced_text = replaced_text.removeprefix(" ")
    if not original_text.startswith(replaced_text) or "\ufffd" in replaced_text:
        raise SametokError(
            f"adapter {adapter.name}: the replaced token is not a whole number of characters of "
            f"{original_text!r}, so a template cannot insert the control token; "
            "encode with Switch.encode_chat and send ids"
        )
    encoder = tokenizer.chat_encoder
    request = encoder.build_request(None, True, template)
    placement = find_placement(adapter, encoder, request)
    replacement = find_header_replacement(adapter, encoder, request) if placement == "header" else None
    opening = replacement.assistant_header if replacement else original_text if placement == "opening" else ""
    return Substitution(
        placement=placement,
        token=adapter.token,
        spelled=f" {adapter.token}" if control_token.normalized else adapter.token,
        old=original_text,
        new=adapter.token + original_text[len(replaced_text) :],
        opening=opening,
        custom_header=replacement.custom_header if replacement else "",
        marks_reply=bool(opening) and _is_last_in_reply_opening(encoder, request, opening),
    )


def _is_last_in_reply_opening(encoder: ChatEncoder, request: RenderRequest, text: str) -> bool:
    """Return whether the last occurrence of `text` is in the opening of a final assistant message."""
    try:
        probe = encoder.get_turn_delimiters(request).render_probe("user", "assistant")
    except SametokError:  # the template rejects a conversation that ends with a reply
        return False
    start, end = find_reply_opening(probe)
    return start <= probe.text.rfind(text) < end
