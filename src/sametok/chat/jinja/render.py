"""Selection, inspection and rendering of chat templates.

The rendered text equals that of transformers' `apply_chat_template`, and also records the origin of each
character.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from sametok.chat.jinja.continuation import append_sentinel, truncate_at_sentinel
from sametok.chat.jinja.errors import translate_template_errors
from sametok.chat.jinja.inputs import InputCopier, Message, build_recursion_error
from sametok.chat.jinja.sandbox.budget import RenderBudget
from sametok.chat.jinja.sandbox.environment import compile_template
from sametok.chat.jinja.sandbox.taint import (
    RENDER_STATE,
    OriginRun,
    RenderState,
    TextOrigin,
    list_origin_runs,
    tag_text,
)
from sametok.core.errors import SametokError
from sametok.core.spec import Component, Spec

_DATE_FORMAT_PATTERN = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1""")
_GENERATION_TAG_PATTERN = re.compile(r"\{%-?\s*generation\s*-?%\}")
_SPECIAL_TOKEN_CACHE_SIZE = 16
_MAX_DISPLAYED_NAME_LENGTH = 80  # an unknown name may be a whole file that was passed by mistake


def select_template(spec: Spec, chat_template: str | None = None, with_tools: bool = False) -> str:
    """Return the source of the chat template to render with.

    Args:
        spec: The tokenizer.
        chat_template: The name of one of its templates, the source of a template, or None for its default.
        with_tools: Whether tools are passed, in which case a template named "tool_use" is the default.

    Raises:
        SametokError: If there is no such template.
    """
    templates = spec.chat_templates
    template_names = ", ".join(sorted(templates)) or "none"
    if chat_template is not None:
        if not isinstance(chat_template, str):
            raise SametokError(
                f"chat_template must be a template name or Jinja source, got {chat_template!r}"
            )
        if chat_template not in templates and "{" not in chat_template:
            raise SametokError(
                f"{spec.name} has no chat template named {chat_template[:_MAX_DISPLAYED_NAME_LENGTH]!r} "
                f"(available: {template_names}); pass one of these names or the source of a Jinja template"
            )
        return _get_stored_template(spec, chat_template) if chat_template in templates else chat_template
    name = "tool_use" if with_tools and "tool_use" in templates else "default"
    if name in templates:
        return _get_stored_template(spec, name)
    problem = f"no default chat template, only {template_names}" if templates else "no chat template"
    raise SametokError(f"{spec.name} has {problem}; pass one with chat_template= or --template")


def _get_stored_template(spec: Spec, name: str) -> str:
    template = spec.chat_templates[name]
    if not template or template.isspace():
        raise SametokError(
            f"{spec.get_location(Component.CHAT_TEMPLATES).file}: the chat template {name!r} is empty; "
            "restore it, or pass one with chat_template= or --template"
        )
    return template


def uses_current_date(spec: Spec) -> bool:
    """Return whether a chat template of `spec` refers to `strftime_now`."""
    return any("strftime_now" in template for template in spec.chat_templates.values())


def find_date_formats(spec: Spec) -> list[str]:
    """Return the distinct literal format strings that the templates of `spec` pass to `strftime_now`."""
    date_formats = (
        match[2]
        for template in spec.chat_templates.values()
        for match in _DATE_FORMAT_PATTERN.finditer(template)
    )
    return list(dict.fromkeys(date_formats))


def has_generation_tag(template: str) -> bool:
    """Return whether `template` contains transformers' `{% generation %}` tag."""
    return _GENERATION_TAG_PATTERN.search(template) is not None


def get_template_literals(spec: Spec, template: str) -> tuple[str, ...]:
    """Return the string literals and raw text of `template`, with escape sequences resolved."""
    with translate_template_errors(spec.name):
        return compile_template(template).literals


@dataclass(frozen=True)
class RenderRequest:
    """Every input of a render except the messages.

    Attributes:
        control_token_pattern: Matches the control tokens. If it is given, their origin is also tracked
            through opaque functions.
    """

    spec: Spec
    template: str
    tools: Iterable[Any] | None = None
    add_generation_prompt: bool = False
    variables: Mapping[str, Any] = field(default_factory=dict)
    control_token_pattern: re.Pattern[str] | None = None

    def render_messages(self, messages: Iterable[Any]) -> "RenderResult":
        """Render `messages` in the sandbox.

        Raises:
            TemplateRenderError: If the template fails or exceeds a limit.
            SametokError: If the messages, tools or variables are invalid.
        """
        copier = InputCopier()
        try:
            copied_messages = copier.copy_messages(messages)
            request = self._copy_inputs(copier)
        except RecursionError:
            raise build_recursion_error() from None
        variables = request._build_template_variables()
        continue_final_message = variables.pop("continue_final_message", False)
        budget = RenderBudget(len(copied_messages), copier.character_count)
        context_token = RENDER_STATE.set(RenderState(budget, self.control_token_pattern))
        try:
            template_messages, continued_text = copied_messages, ""
            if continue_final_message:
                if self.add_generation_prompt:
                    raise SametokError("pass continue_final_message or add_generation_prompt, not both")
                field_name = continue_final_message if isinstance(continue_final_message, str) else "content"
                template_messages, continued_text = append_sentinel(
                    copied_messages, field_name, self.template
                )
            with translate_template_errors(self.spec.name):
                text = compile_template(self.template).render_text(
                    {**variables, "messages": template_messages}
                )
                runs = list_origin_runs(text)
            if continue_final_message:
                text = truncate_at_sentinel(text, continued_text)
                runs = list_origin_runs(text)
            return RenderResult(request, copied_messages, str.__str__(text), runs)
        finally:
            RENDER_STATE.reset(context_token)

    def replace_generation_prompt(self, add_generation_prompt: bool) -> "RenderRequest":
        """Return a copy with this `add_generation_prompt` and without `continue_final_message`."""
        variables = {**self.variables, "continue_final_message": False}
        return replace(self, add_generation_prompt=add_generation_prompt, variables=variables)

    def _copy_inputs(self, copier: InputCopier) -> "RenderRequest":
        """Return a request with tainted copies of the tools and variables.

        Masks are computed lazily, and by then the caller may have mutated the originals.
        """
        documents = self.variables.get("documents") or ()
        if not isinstance(documents, list | tuple) or not all(isinstance(item, dict) for item in documents):
            raise SametokError('documents must be a list of dicts, such as [{"title": "...", "text": "..."}]')
        variables = {}
        for name, value in self.variables.items():
            is_special_token = name in self.spec.special_tokens or name in ("bos_token", "eos_token")
            origin = TextOrigin.TEMPLATE if is_special_token else TextOrigin.INPUT
            variables[name] = copier.copy_value(value, origin)
        return RenderRequest(
            self.spec,
            self.template,
            copier.copy_tools(self.tools),
            self.add_generation_prompt,
            variables,
            self.control_token_pattern,
        )

    def _build_template_variables(self) -> dict[str, Any]:
        return {
            **_tag_special_tokens(tuple(self.spec.special_tokens.items())),
            "documents": None,
            **self.variables,
            "tools": self.tools,
            "add_generation_prompt": self.add_generation_prompt,
        }


@lru_cache(_SPECIAL_TOKEN_CACHE_SIZE)
def _tag_special_tokens(special_tokens: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {name: tag_text(token, TextOrigin.TEMPLATE) for name, token in special_tokens}


@dataclass(frozen=True)
class RenderResult:
    """A rendered conversation. `request` and `messages` are private copies, and `runs` partition `text`."""

    request: RenderRequest
    messages: list[Message]
    text: str
    runs: list[OriginRun]

    @cached_property
    def run_ends(self) -> list[int]:
        """The offset in `text` at which each run ends."""
        return list(accumulate([run[0] for run in self.runs]))

    def get_spans(self, *origins: TextOrigin) -> list[tuple[int, int]]:
        """Return the maximal spans of `text` in which every character has one of `origins`."""
        spans, start, offset = [], 0, 0
        for length, origin, _, _ in self.runs:
            if length and origin not in origins:
                if start < offset:
                    spans.append((start, offset))
                start = offset + length
            offset += length
        return [*spans, (start, len(self.text))]


def render_chat(
    spec: Spec,
    messages: Iterable[Any],
    *,
    tools: Iterable[Any] | None = None,
    add_generation_prompt: bool = False,
    chat_template: str | None = None,
    **variables: Any,
) -> str:
    """Return the text of `messages`. The arguments are those of transformers' `apply_chat_template`.

    Raises:
        TemplateRenderError: If the template fails or exceeds a limit.
        SametokError: If an argument is invalid, or `spec` has no such template.
    """
    template = select_template(spec, chat_template, tools is not None)
    request = RenderRequest(spec, template, tools, add_generation_prompt, variables)
    return request.render_messages(messages).text
