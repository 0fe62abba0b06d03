"""Tests for the kind and the message of template errors."""

import pytest

from sametok.chat.jinja.render import render_chat
from sametok.core.errors import TemplateErrorKind, TemplateRenderError
from tests.fixtures.conversations import build_user_message


@pytest.mark.parametrize(
    ("template", "expected_kind", "expected_reason"),
    [
        ("{{ missing + 1 }}", TemplateErrorKind.UNDEFINED_VARIABLE, "'missing' is undefined"),
        ("{{ missing.name }}", TemplateErrorKind.UNDEFINED_VARIABLE, "'missing' is undefined"),
        ("{{ missing['key'] }}", TemplateErrorKind.UNDEFINED_VARIABLE, "'missing' is undefined"),
        ("{{ missing() }}", TemplateErrorKind.UNDEFINED_VARIABLE, "'missing' is undefined"),
        ("{{ messages[0].missing + 1 }}", TemplateErrorKind.RENDERING, "has no attribute 'missing'"),
        ("{{ messages[5].role }}", TemplateErrorKind.RENDERING, "has no element 5"),
        ("{% macro f(a) %}{{ a + 1 }}{% endmacro %}{{ f() }}", TemplateErrorKind.RENDERING, "not provided"),
        ("{{ raise_exception('x is undefined') }}", TemplateErrorKind.RENDERING, "x is undefined"),
        ("{{ 'x' * 10 ** 10 }}", TemplateErrorKind.LIMIT_EXCEEDED, "characters"),
        ("{% if %}", TemplateErrorKind.SYNTAX, "'end of statement block'"),
    ],
)
def test_failing_template_reports_kind_and_reason(spec, template, expected_kind, expected_reason):
    with pytest.raises(TemplateRenderError) as error_info:
        render_chat(spec, [build_user_message("Hi")], chat_template=template)
    assert error_info.value.kind is expected_kind
    assert error_info.value.reason.endswith(expected_reason)
