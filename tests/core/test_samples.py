"""The samples of typical text."""

import re
import unicodedata

from sametok.core.samples import load_samples

SCRIPTS = """LATIN CYRILLIC GREEK ARABIC HEBREW DEVANAGARI BENGALI GURMUKHI GUJARATI ORIYA TAMIL TELUGU
KANNADA MALAYALAM SINHALA THAI LAO KHMER MYANMAR TIBETAN GEORGIAN ARMENIAN ETHIOPIC
CJK HIRAGANA KATAKANA HANGUL"""


def find_scripts(text):
    return {
        unicodedata.name(char).split()[0] for char in text if unicodedata.category(char) in ("Ll", "Lu", "Lo")
    }


def test_language_samples_cover_major_scripts():
    languages = [sample for sample in load_samples() if sample.kind == "language"]
    assert len(languages) >= 50
    assert find_scripts("".join(sample.text for sample in languages)) == set(SCRIPTS.split())
    assert [sample.name for sample in languages if not 280 <= len(sample.text) <= 500] == []


def test_language_samples_use_one_non_latin_script():
    mixed = {
        sample.name
        for sample in load_samples()
        if sample.kind == "language" and len(find_scripts(sample.text) - {"LATIN"}) > 1
    }
    assert mixed == {"Japanese"}


def test_samples_are_nfc_printable_and_without_special_tokens():
    for sample in load_samples():
        assert unicodedata.is_normalized("NFC", sample.text), sample.name
        assert re.sub("[\n\r\t\u200c\u200d]", "", sample.text).isprintable(), sample.name
        assert not re.search(r"</?s>|<(unk|pad|bos|eos|mask|think)>|<\||\[[A-Z]+\]|▁", sample.text), (
            sample.name
        )


def test_load_samples_preserves_whitespace():
    texts = {sample.name: sample.text for sample in load_samples()}
    assert texts["Indented fragment"].startswith("    ")
    assert "\n\t\t\t" in texts["Go code"]
    assert "\r\n\r\n" in texts["Windows line ends"]
    assert "\n\n2." in texts["Markdown"]
