"""Tests for the time and memory limits of a render."""

import pytest

from sametok.chat.jinja.render import render_chat
from sametok.core.errors import TemplateErrorKind, TemplateRenderError
from tests.fixtures.conversations import build_user_message

MESSAGES = [build_user_message(" Hi, <b>you</b> ")]


def build_doubling_template(initial_value, step_expression):
    return (
        "{% set n = namespace(x="
        + initial_value
        + ") %}{% for _ in range(99) %}{% set n.x = "
        + step_expression
        + " %}{% endfor %}"
    )


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}{% for b in range(99999) if false %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
        "{% set s = 'x' * 999999 %}{% for a in range(99999) %}{{ s }}{% endfor %}",
        "{% set s = 'x' * 999999 %}{% set n = namespace(x=0) %}"
        "{% for a in range(99999) %}{% set n.x = namespace(a=n.x, b=s ~ a) %}{% endfor %}",
        build_doubling_template("'x'", "n.x + n.x"),
        build_doubling_template("'x'", "n.x ~ n.x"),
        build_doubling_template("[1]", "n.x + n.x"),
        build_doubling_template("[1]", "[n.x, n.x]"),
        build_doubling_template("1", "(n.x, n.x)"),
        build_doubling_template("1", "dict(a=n.x, b=n.x)"),
        build_doubling_template("1", "namespace(a=n.x, b=n.x)") + "{{ n }}",
        build_doubling_template("9", "n.x * n.x"),
        build_doubling_template("'xx'", "n.x.replace('x', n.x)"),
        build_doubling_template("'xx'", "n.x.join(n.x)"),
        build_doubling_template("'\"'", "n.x | tojson"),
        "{{ 'x' * 10 ** 10 }}",
        "{{ [1] * 10 ** 10 }}",
        "{{ 9 ** (9 ** 99) }}",
        "{{ 'x' | center(10 ** 10) }}",
        "{{ 'x'.ljust(10 ** 10) }}",
        "{{ 'x\ny' | indent(10 ** 10) }}",
        "{{ [[1]] | tojson(indent=10 ** 10) }}",
        "{{ '%9999999999d' % 1 }}",
        "{{ '%*d' % (9999999999, 1) }}",
        "{{ '{:9999999999}'.format(1) }}",
        "{{ '{:{}}'.format(1, 9999999999) }}",
        "{{ strftime_now('%9999999999Y') }}",
        "{{ '%9999999999d' is odd }}",
        "{{ ('f' * 99999) | int(base=16) }}",
        "{{ ([0] * 99999) | map('default', 'x' * 999999, true) | sort }}",
        "{{ lipsum(10 ** 9) }}",
        "{{ [1] | batch(10 ** 10, 0) | list }}",
        "{{ [1] | slice(10 ** 10) | list }}",
        "{{ (1).to_bytes(10 ** 10, 'big') }}",
        "{{ range(99999) | map('center', 999999) | list }}",
        "{{ ('x' * 7000000) | list | length }}",
        "{{ ('x ' * 3000000).split() | length }}",
        "{{ 1 }}" * 200_000,
    ],
    ids=lambda template: template[-60:],
)
def test_template_with_unbounded_time_or_memory_exceeds_limit(spec, template, monkeypatch):
    monkeypatch.setattr("sametok.chat.jinja.sandbox.budget.TIMEOUT_SECONDS", 0.2)
    with pytest.raises(TemplateRenderError, match=r"more than|longer than") as error_info:
        render_chat(spec, MESSAGES, chat_template=template)
    assert error_info.value.kind is TemplateErrorKind.LIMIT_EXCEEDED


@pytest.mark.parametrize(
    "template",
    ["{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}"],
    ids=["calls", "brackets"],
)
def test_unbounded_nesting_raises(spec, template):
    with pytest.raises(TemplateRenderError, match="nests too deeply"):
        render_chat(spec, MESSAGES, chat_template=template)


def test_long_conversation_accumulated_in_one_string_stays_within_budget(spec):
    template = (
        "{% set n = namespace(text='', seen=[]) %}{% for m in messages %}"
        "{% set n.text = n.text + m.content | trim + '\n' %}{% set n.seen = n.seen + [m] %}"
        "{% endfor %}{{ n.text }}"
    )
    messages = [build_user_message("x" * 999)] * 2000
    assert render_chat(spec, messages, chat_template=template) == ("x" * 999 + "\n") * 2000
