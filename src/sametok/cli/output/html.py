"""HTML output for a `Report`: one page with no scripts and no external resources."""

from collections import Counter
from collections.abc import Iterable
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from sametok.checking import Report, SampleImpact
from sametok.cli.output.alignment import align_tokens, split_at_difference
from sametok.cli.output.text import format_count, format_input, format_version_range
from sametok.core.escape import escape_text


def render_html(report: Report) -> str:
    """Return `report` as a standalone HTML document."""
    assets = files("sametok.cli.output")
    environment = Environment(
        autoescape=True,
        finalize=_escape_control_characters,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.from_string((assets / "page.html").read_text(encoding="utf-8")).render(
        report=report,
        stylesheet=Markup((assets / "page.css").read_text(encoding="utf-8")),
        severity_counts=Counter(finding.severity for finding in report.findings),
        sources=list(dict.fromkeys(comparison.source for comparison in report.comparisons)),
        runtimes=list(dict.fromkeys(comparison.runtime for comparison in report.comparisons)),
        align_tokens=align_tokens,
        format_count=format_count,
        format_input=format_input,
        format_version_range=format_version_range,
        sort_impacts=_sort_impacts,
        split_at_difference=split_at_difference,
    )


def _escape_control_characters(value: object) -> object:
    """Escape characters that could hide or reorder text. Jinja's autoescaping handles only markup."""
    return value if isinstance(value, Markup) else escape_text(str(value))


def _sort_impacts(impacts: Iterable[SampleImpact]) -> list[SampleImpact]:
    """Return `impacts` in descending order of the fraction of tokens that changed."""
    return sorted(impacts, key=lambda impact: -impact.changed_tokens / max(impact.expected_tokens, 1))
