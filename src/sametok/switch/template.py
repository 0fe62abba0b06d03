"""Generation of a chat template that inserts adapter control tokens, for servers without sametok."""

import json
import re
from collections.abc import Mapping
from typing import TypedDict

from sametok.chat.jinja.inputs import ASSISTANT_ROLES
from sametok.switch.placement import NON_INVOKING_ROLES, Placement


class Substitution(TypedDict):
    """The text replacement that inserts one control token. The generated template contains these keys."""

    placement: Placement
    token: str  # the control token
    spelled: str  # the text that the tokenizer matches as `token`, which may include a leading space
    old: str  # the invocation, or the first token of the prompt
    new: str  # `old` with `token` in place of its first token
    opening: str  # the text of the assistant's opening that is edited, or ""
    custom_header: str  # the text that replaces `opening` for an adapter with its own role, or ""
    marks_reply: bool  # whether the last `opening` precedes the content of a final assistant message


# Messages and content parts are accessed by index. Servers take a loop over content as evidence that the
# template expects content parts, which the wrapped template may not.
_TEMPLATE_PREFIX = """\
{#- Takes adapter_name. The model's own template is unchanged between the two "model" comments. -#}
{%- set switch_adapters = ADAPTERS -%}
{%- set switch = namespace(adapter=none, messages=messages, placed=false, in_header=false) -%}
{%- if adapter_name is defined and adapter_name is not none -%}
    {%- if adapter_name not in switch_adapters -%}
        {{- raise_exception('Unknown adapter_name: ' ~ adapter_name) -}}
    {%- endif -%}
    {%- set switch.adapter = switch_adapters[adapter_name] -%}
{%- endif -%}
{%- macro switch_last(text) -%}
    {{- text.rsplit(switch.adapter.old, 1) | join(switch.adapter.new) -}}
{%- endmacro -%}
{%- if switch.adapter and switch.adapter.placement in ['content', 'content_or_header'] -%}
    {%- for i in range(messages | length - 1, -1, -1)
            if messages[i].role | lower not in NON_INVOKING_ROLES -%}
        {%- set found = namespace(content=messages[i].content) -%}
        {%- if found.content is string -%}
            {%- set switch.placed = switch.adapter.old in found.content -%}
            {%- set found.content = switch_last(found.content) -%}
        {%- elif found.content -%}
            {%- for j in range(found.content | length - 1, -1, -1) -%}
                {%- set part = found.content[j] -%}
                {%- if not switch.placed and part.text is string and switch.adapter.old in part.text -%}
                    {%- set switch.placed = true -%}
                    {%- set changed = dict(part, text=switch_last(part.text)) -%}
                    {%- set found.content = found.content[:j] + [changed] + found.content[j + 1:] -%}
                {%- endif -%}
            {%- endfor -%}
        {%- endif -%}
        {%- if switch.placed -%}
            {%- set changed = dict(messages[i], content=found.content) -%}
            {%- set switch.messages = messages[:i] + [changed] + messages[i + 1:] -%}
            {%- break -%}
        {%- endif -%}
    {%- endfor -%}
{%- endif -%}
{%- set messages = switch.messages -%}
{%- if switch.adapter and not switch.placed and switch.adapter.placement not in ['first', 'content'] -%}
    {%- set switch.is_reply = messages[-1].role | lower in ASSISTANT_ROLES -%}
    {%- set switch.has_opening = add_generation_prompt or switch.is_reply and switch.adapter.marks_reply
            and (switch.adapter.opening | tojson)[1:-1] not in messages[-1] | tojson -%}
    {%- set switch.in_header = switch.has_opening if switch.adapter.placement == 'opening'
            else (switch.adapter.old | tojson)[1:-1] not in messages | tojson -%}
{%- endif -%}
{%- set switch_prompt -%}
{#- model #}
"""
_TEMPLATE_SUFFIX = """\
{#+ model -#}
{%- endset -%}
{%- for name, adapter in switch_adapters.items() -%}
    {%- if switch_prompt.count(adapter.token) > (1 if switch.placed and name == adapter_name else 0) -%}
        {{- raise_exception('The conversation holds the control token of the adapter ' ~ name) -}}
    {%- endif -%}
{%- endfor -%}
{%- if switch.in_header and switch.has_opening and switch.adapter.custom_header
        and (switch.adapter.old not in switch_prompt or add_generation_prompt and switch.is_reply) -%}
    {%- set switch_prompt = switch_prompt.rsplit(switch.adapter.opening, 1)
            | join(switch.adapter.custom_header) -%}
{%- endif -%}
{%- if not switch.adapter -%}
    {{- switch_prompt -}}
{%- else -%}
    {%- filter replace(switch.adapter.token, switch.adapter.spelled) -%}
        {%- if switch.placed and switch.adapter.new in switch_prompt -%}
            {{- switch_prompt -}}
        {%- elif switch.adapter.placement == 'first' and switch_prompt.startswith(switch.adapter.old) -%}
            {{- switch.adapter.new + switch_prompt[switch.adapter.old | length:] -}}
        {%- elif switch.in_header and switch.adapter.old in switch_prompt -%}
            {{- switch_last(switch_prompt) -}}
        {%- else -%}
            {{- raise_exception('The prompt lacks ' ~ switch.adapter.old ~ ', which the adapter needs, '
                ~ 'or has it in the wrong part of a message') -}}
        {%- endif -%}
    {%- endfilter -%}
{%- endif -%}
"""


def wrap_template(template: str, substitutions: Mapping[str, Substitution]) -> str:
    """Return a template that renders `template` and applies the substitution that `adapter_name` selects."""
    substitutions_json = json.dumps(substitutions, ensure_ascii=False, indent=4)
    # Jinja drops one line break at the end of a template, but would keep it in the middle of the wrapper.
    body = re.sub(r"(\r\n|\r|\n)\Z", "", template)
    prefix = (
        _TEMPLATE_PREFIX.replace("NON_INVOKING_ROLES", json.dumps(NON_INVOKING_ROLES))
        .replace("ASSISTANT_ROLES", json.dumps(sorted(ASSISTANT_ROLES)))
        .replace("ADAPTERS", substitutions_json)
    )
    return prefix + body + _TEMPLATE_SUFFIX
