"""Tests that the sandbox evaluates Jinja as transformers does."""

import pytest

from tests.fixtures.conversations import build_user_message

MESSAGES = [build_user_message(" Hi, <b>you</b> ")]


def build_expression_template(expression):
    """Return a template that prints `expression`, in which `c` is the content of the first message."""
    return "{% set c = messages[0].content %}{{ " + expression + " }}"


@pytest.mark.parametrize(
    "expression",
    [
        "c[1:-1] ~ c[::-2] ~ c[3] ~ c[99:] ~ c[5:2] ~ c[99] ~ c | reverse ~ c | first ~ c | last",
        "c.split() ~ c.split('<', 1) ~ c.rsplit(sep='>') ~ c.partition('<b>') ~ c.splitlines()",
        "c.strip() ~ c.lstrip(' H') ~ c.removeprefix(' Hi') ~ c.removesuffix('> ') ~ c | trim(' H')",
        "c.replace('b', 'xx', 1) ~ c.replace('', '-') ~ c | replace('b', 1) ~ 12 | replace(1, 3)",
        "'-'.join([c, c]) ~ [1, c, none] | join(', ') ~ messages | join('|', attribute='role')",
        "c | join('.')",
        "'<a>' + c | safe + '<z>' ~ (c | safe).split('b') | join('&') ~ (' <' | safe | trim) + '<'",
        "c | escape ~ c | tojson | safe + '\"' ~ c | upper ~ c | title ~ c | indent(2, true)",
        "c | center(30) ~ '%s%s' % (c, 1) ~ '{0}{0!r}{k}'.format(c, k=c) ~ '{0[role]}'.format(messages[0])",
        "'%s is %5d' % (c, 3) ~ '{} {x:>4}'.format(c, x=1) ~ '%s' | format(c) ~ 7 % 4 ~ 2 ** 10 ~ 2 * 1.5",
        "'ab' * 2 ~ 3 * [c] ~ '-' * -1 ~ ([1] + [2]) ~ ((1,) + (2,)) ~ (1 + 2 + 0.5)",
        "[[1], [2]] | sum(start=[]) ~ messages ~ messages | pprint",
        "messages | tojson(indent=2, sort_keys=true) ~ 'é' | tojson ~ 'é' | tojson(true)",
        "dict(messages[0], role='x') ~ dict.fromkeys('ab', 1) ~ namespace(a=[1]) ~ {'a': 1}.items() | list",
        "messages | map(attribute='content') | map('trim') | list ~ c | list ~ c | length ~ (c is string)",
        "missing ~ messages[0].missing ~ none ~ strftime_now('%Y') | length ~ messages[0].get('x', 'y')",
        "messages | groupby('role') | map('first') | list ~ (3 is odd) ~ (4 is even) ~ (9 is divisibleby 3)",
        "messages[0]._trace ~ c._trace ~ c.__class__",
    ],
)
def test_valid_expression_renders_as_in_transformers(compare_with_transformers, expression):
    assert compare_with_transformers(build_expression_template(expression), MESSAGES)


@pytest.mark.parametrize(
    "expression",
    [
        "c + missing",
        "c + 1",
        "'-'.join([1])",
        "c.replace(1, 'x')",
        "missing | tojson",
        "messages.append(1)",
        "messages[0].update({})",
        "c.__class__.__mro__",
        "'{0.__class__.__mro__}'.format(c)",
        "namespace(_a=1)",
        "dict.mro()",
        "raise_exception('no')",
        "c | nonesuch",
        "1 }}{% if %}{{ 1",
        "1 }}{% include 'pyproject.toml' %}{{ 1",
    ],
)
def test_invalid_expression_fails_as_in_transformers(compare_with_transformers, expression):
    assert not compare_with_transformers(build_expression_template(expression), MESSAGES)


@pytest.mark.parametrize(
    "template",
    [
        "  {% for m in messages %}\n  {% generation %}{% set x = 1 %}{{ m.role }}{% endgeneration %}"
        "{{ x }}\n{% endfor %}\n",
        "{% for a, b in [(1, 2), (3, 4)] if a %}{{ loop.cycle('x', 'y') }}{% break %}{% endfor %}",
        "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}",
        "{% macro m(a='d') %}<{{ caller() }}{{ a }}>{% endmacro %}{% call m() %}in{% endcall %}",
        "{% for x in [] %}{% else %}none{% endfor %}{% for x in 'ab' %}{% continue %}{{ x }}{% endfor %}",
        "{% filter upper %}a{{ messages[0].role }}{% endfilter %}",
        "{% set s | trim %} x {% endset %}{{ s }}\r\n.",
        "{% raw %}{{ x }}{% endraw %}{% with a = 'b' %}{{ a }}{% endwith %}{% set a, b = 'xy' %}{{ b }}",
    ],
)
def test_statement_renders_as_in_transformers(compare_with_transformers, template):
    assert compare_with_transformers(template, MESSAGES)


def test_undefined_values_compare_as_in_transformers(compare_with_transformers):
    expression = "(missing == messages[0].missing) ~ (missing == (1 if false)) ~ [missing]"
    assert compare_with_transformers(build_expression_template(expression), MESSAGES)
