"""Tests of the terminal report."""

from sametok.checking import ManualFix
from sametok.checking.findings import Comparison, Finding, Report, VersionRange
from sametok.cli.output.terminal import format_finding, format_report
from sametok.core.cause import Cause


def join_lines(lines):
    return "\n".join(line.plain for line in lines)


def build_finding(**fields):
    return Finding("prefix-space", "error", "m.gguf in llama.cpp b1", "llama.cpp adds a space", **fields)


def test_format_finding_shows_every_field():
    finding = build_finding(
        input="a",
        expected=[235250],
        actual=[476],
        expected_tokens=["a"],
        actual_tokens=["·a"],
        cause=Cause("m.gguf", "add_space_prefix", "is missing"),
        affects="every text",
        fixes=(ManualFix("sametok fix m.gguf"),),
    )
    assert join_lines(format_finding(finding)) == (
        "error[prefix-space]: llama.cpp adds a space\n"
        "  subject    m.gguf in llama.cpp b1\n"
        '  input      "a"\n'
        "  expected   a    [235250]\n"
        "  actual     ·a   [476]\n"
        "  cause      m.gguf: add_space_prefix is missing\n"
        "  affects    every text\n"
        "  fix        sametok fix m.gguf"
    )


def test_format_finding_omits_fix_on_request():
    finding = build_finding(fixes=(ManualFix("sametok fix m.gguf"),))
    assert "sametok fix" not in join_lines(format_finding(finding, include_fix=False))


def test_format_finding_starts_long_results_near_first_difference():
    output = join_lines(format_finding(build_finding(expected=[1] * 100 + [2], actual=[1] * 100)))
    assert "[98 identical …, 1, 1, 2]" in output
    assert "[98 identical …, 1, 1]" in output


def test_format_report_names_version_at_which_behavior_changes():
    old, new = ("transformers 5.5.0", "transformers 5.8.1"), ("transformers 5.9.0",)
    comparisons = tuple(Comparison(f"m in {runtime}", "m", runtime, "agrees") for runtime in old + new)
    version_ranges = (
        VersionRange("m", old, ("splitter",), old[-1].split()[1]),
        VersionRange("m", new, (), new[-1].split()[1]),
    )
    assert (
        "  transformers 5.5.0 to 5.8.1: splitter\n"
        "  transformers 5.9.0: no findings; behavior changes at transformers 5.9.0\n"
    ) in join_lines(format_report(Report("m", comparisons, (), stretches=version_ranges)))
