"""The rules' documentation, and the command that prints it."""

import pkgutil
import re
from importlib import import_module
from pathlib import Path

import pytest

from sametok.checking import get_rule_documentation, render_rule_manual, rules
from sametok.checking.rules.protocol import Rule

PROJECT_DIRECTORY = Path(__file__).parents[3]


@pytest.mark.parametrize("code", rules.RULES)
def test_documentation_has_required_sections(code):
    headings = re.findall(r"\*\*(.+?)\*\*", get_rule_documentation(code))
    assert headings == ["Why is this bad?", "Example.", "Fix."]


def test_every_defined_rule_is_registered_with_its_documentation():
    modules = [
        import_module(f"{rules.__name__}.{info.name}") for info in pkgutil.iter_modules(rules.__path__)
    ]
    defined = [module.RULE for module in modules if hasattr(module, "RULE")]
    for module in modules:
        defined += (rule for rule in getattr(module, "RULES", ()) if isinstance(rule, Rule))
    assert len(defined) > 15
    assert sorted(rule.code for rule in defined) == sorted(rules.RULES)


def test_manual_is_up_to_date():
    manual = (PROJECT_DIRECTORY / "docs/rules.md").read_text(encoding="utf-8")
    assert manual == render_rule_manual(), "run: sametok rule --markdown > docs/rules.md"


def test_rule_command_lists_rules_and_prints_documentation(cli):
    assert [line.split()[0] for line in cli("rule").stdout.splitlines()] == sorted(rules.RULES)
    assert get_rule_documentation("stop-tokens") in cli("rule", "stop-tokens").stdout


def test_rule_command_suggests_closest_code(cli):
    result = cli("rule", "stop-token")
    assert result.returncode == 2
    assert "did you mean stop-tokens?" in result.stderr
