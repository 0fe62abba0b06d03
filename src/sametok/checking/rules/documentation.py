"""The rules' documentation, as `sametok rule` prints it and as docs/rules.md contains it."""

from difflib import get_close_matches

from sametok.checking.rules import RULES
from sametok.core.errors import SametokError

_INTRODUCTION = """\
# Rules

Every finding of `sametok check` names its rule. `sametok rule` lists the rules, and `sametok rule NAME`
prints the documentation of one. `sametok rule --markdown` generates this file.

| Rule | What it finds |
|---|---|
"""


def get_rule_documentation(code: str) -> str:
    """Return the Markdown documentation of the rule `code`, or raise `SametokError`."""
    if code not in RULES:
        hint = "".join(f"did you mean {match}? " for match in get_close_matches(code, RULES, 1))
        raise SametokError(f"there is no rule named {code[:80]!r}; {hint}`sametok rule` lists them")
    return RULES[code].documentation.strip()


def get_rule_summaries() -> dict[str, str]:
    """Return the first paragraph of each rule's documentation, in alphabetical order."""
    return {
        code: " ".join(get_rule_documentation(code).partition("\n\n")[0].split()) for code in sorted(RULES)
    }


def render_rule_manual() -> str:
    """Return the contents of docs/rules.md."""
    rows = (f"| [`{code}`](#{code}) | {summary} |\n" for code, summary in get_rule_summaries().items())
    sections = (f"\n## {code}\n\n{get_rule_documentation(code)}\n" for code in sorted(RULES))
    return "".join([_INTRODUCTION, *rows, *sections])
