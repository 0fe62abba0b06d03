"""Tests of the HTML report."""

import os
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from typing import override

import pytest

from sametok.checking import ManualFix
from sametok.checking.findings import Comparison, Finding, Report, SampleImpact, VersionRange
from sametok.cli.output.html import render_html
from sametok.core.cause import Cause

CHROMIUM_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --window-size=900,700"""


def build_report(text):
    """Return a report with `text` in every string field."""
    encode_finding = Finding(text, "error", text, text, text, False, [1], [2], [text], [text])
    encode_finding = replace(
        encode_finding,
        cause=Cause(text, text, text),
        affects=text,
        effects=(SampleImpact(text, 10, 15, 4),) * 11,
        fixes=(ManualFix(f"sametok {text}"),),
    )
    decode_finding = Finding(
        text, "note", text, text, expected=text, actual=f"{text}!", fixes=(ManualFix(text),)
    )
    comparisons = (
        Comparison(text, text, text, "differs", 1234, text, (text,), (text,)),
        Comparison(text, "other", None, "proved"),
    )
    version_ranges = (VersionRange(text, (text, text), (text,), text),)
    return Report(text, comparisons, (encode_finding, decode_finding), (text,), version_ranges)


class ParsedPage(HTMLParser):
    """The start tags and the text of an HTML document."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)

    @override
    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    @override
    def handle_data(self, data):
        self.text += data


@pytest.fixture
def render_in_chromium(tmp_path):
    """Return a function that opens a report in headless Chromium and returns its standard output."""
    executable = shutil.which("chromium") or shutil.which("google-chrome")
    if executable is None:
        pytest.skip("needs chromium on PATH")
    root_flags = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []

    def render_report(report, *options):
        page_path = tmp_path / "page.html"
        page_path.write_text(render_html(report), encoding="utf-8")
        flags = [*CHROMIUM_FLAGS.split(), *root_flags, f"--user-data-dir={tmp_path / 'profile'}", *options]
        command = [executable, *flags, page_path.as_uri()]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout

    return render_report


def test_page_escapes_markup_and_control_characters(render_in_chromium):
    markup = "\"'></title></style><script>document.write(1)</script><img src=x>{{ 7 * 7 }}"
    page = ParsedPage(render_in_chromium(build_report(f"{markup}\x1b\u202e\udc80"), "--dump-dom"))
    assert page.tags == ParsedPage(render_in_chromium(build_report("plain"), "--dump-dom")).tags
    assert f"{markup}\\u001b\\u202e\\x80" in page.text
    assert not {"\x1b", "\u202e"} & set(page.text)


@pytest.mark.parametrize(("color_scheme", "is_light"), [(1, True), (0, False)])
def test_page_follows_preferred_color_scheme(render_in_chromium, tmp_path, color_scheme, is_light):
    image_module = pytest.importorskip("PIL.Image", reason="needs Pillow")
    screenshot_path = tmp_path / "screenshot.png"
    options = (f"--blink-settings=preferredColorScheme={color_scheme}", f"--screenshot={screenshot_path}")
    render_in_chromium(build_report("plain"), *options)
    with image_module.open(screenshot_path) as screenshot:
        grayscale = screenshot.convert("L")
    darkest, brightest = grayscale.getextrema()
    assert (grayscale.getpixel((2, 2)) > 128) == is_light
    assert brightest - darkest > 180


def test_page_links_only_to_its_own_anchors():
    page = ParsedPage(render_html(build_report("plain")))
    targets = {attributes.get(name) for _, attributes in page.tags for name in ("href", "src")} - {None}
    assert targets == {f"#{attributes['id']}" for _, attributes in page.tags if "id" in attributes} != set()


def test_page_shows_counts_and_impact_chart():
    page = ParsedPage(render_html(build_report("plain")))
    assert ("div", {"class": "bar", "style": "width: 40.0%"}) in page.tags
    assert all(text in page.text for text in ("1,234 probes", "10 → 15", "+50%", "1 error", "1 more"))


def test_page_of_empty_report_says_no_findings():
    assert "No findings" in render_html(Report("m", (), ()))
