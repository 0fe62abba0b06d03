"""The rule `template-copies`."""

__lazy_modules__ = [
    "sametok.checking.fuzzing.chat.report",
    "sametok.checking.fuzzing.chat.search",
    "sametok.checking.fuzzing.chat.typicality",
]

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from sametok.checking import conversations
from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.fuzzing.chat.report import add_evidence, describe_conversation
from sametok.checking.fuzzing.chat.search import classify_for_spec, search_templates
from sametok.checking.fuzzing.chat.typicality import Typicality
from sametok.checking.rules.protocol import Rule
from sametok.core.cause import Cause
from sametok.core.conversation import Conversation
from sametok.core.spec import Component, Spec

_DOCUMENTATION = """
A directory has several copies of its chat template, and they render a conversation differently.

The template can be in `chat_template.jinja`, `tokenizer_config.json` and `chat_template.json`. They are
searched as in `chat-template`, so copies whose sources differ but whose prompts are equal are not reported. A
differing `chat_template.json` is a warning, because only processors read it.

**Why is this bad?** Programs differ on which copy takes precedence, so after an edit to one copy, some users
still get the old prompts.

**Example.** `chat_template.jinja` was given a new system prompt. A converter reads the copy in
`tokenizer_config.json`, and the GGUF keeps the old one.

**Fix.** `sametok fix` updates the stale copies.
"""


def check_files(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    for declared in spec.get_declared_values(Component.CHAT_TEMPLATES):
        if declared.value == spec.chat_templates:
            continue
        assert isinstance(declared.value, Mapping)
        copy = replace(spec, chat_templates={**spec.chat_templates, **declared.value})
        note = f"differs from {spec.get_location(Component.CHAT_TEMPLATES).file}"
        cause = Cause.from_location(declared.location, Component.CHAT_TEMPLATES, note=note)
        is_processor_template = cause.file_name == "chat_template.json"
        # A processor's template may accept only lists of content parts.
        is_relevant = partial(_is_accepted_by_both, spec, copy) if is_processor_template else None
        if difference := search_templates(spec, copy, is_relevant=is_relevant):
            errors = [side for side in (difference.expected, difference.actual) if not isinstance(side, str)]
            name = describe_conversation(difference.conversation)
            finding = context.create_finding(
                RULE.code,
                "warning" if is_processor_template else difference.severity,
                f"only one of two copies of the chat template rejects a conversation: {errors[0]}"
                if errors
                else "two copies of the chat template render differently",
                cause=cause,
                affects=f"{name}, in a program that reads this copy",
            )
            yield add_evidence(finding, difference, context.subject)


def _is_accepted_by_both(spec: Spec, copy: Spec, conversation: Conversation) -> bool:
    if classify_for_spec(spec, conversation) is Typicality.INVALID:
        return False
    return all(conversations.try_render_text(side, conversation) is not None for side in (spec, copy))


RULE = Rule(code="template-copies", documentation=_DOCUMENTATION, check_files=check_files)
