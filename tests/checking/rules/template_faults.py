"""A correct chat template with tools, and the findings on edited versions of it."""

from dataclasses import replace

from sametok.checking import Subject, rules
from sametok.checking.context import RuleContext
from tests.checking.rules.helpers import read_subject

TEMPLATE_RULES = ("altered-message", "dropped-message", "generation-prompt", "missing-turn-end")

# Model-written.
GENERATION_PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
TEMPLATE = (
    "{% if tools %}<|im_start|>tools\n{% for tool in tools %}{{ tool | tojson }}{% endfor %}"
    "<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}"
    "{% for call in (message.tool_calls or []) %}"
    "<call>{{ call.function.name }} {{ call.function.arguments | tojson }}</call>{% endfor %}"
    "{{ '<|im_end|>' }}\n{% endfor %}" + GENERATION_PROMPT
)


def run_template_rules(spec, source):
    subject = Subject.from_spec(source, spec)
    context = RuleContext(subject, subject)
    return [finding for code in TEMPLATE_RULES for finding in rules.RULES[code].check_reference(context)]


def check_edited_template(directory, old, new):
    """Return the findings of `TEMPLATE_RULES` on the model in `directory`, with `TEMPLATE` edited."""
    assert old in TEMPLATE
    subject = read_subject(directory)
    spec = replace(subject.declared_spec, chat_templates={"default": TEMPLATE.replace(old, new)})
    return run_template_rules(spec, subject.source)


def summarize_findings(findings):
    return [(finding.rule, finding.severity) for finding in findings]
