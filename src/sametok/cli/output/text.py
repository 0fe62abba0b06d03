"""Plain-text forms of report values that the terminal and HTML outputs share."""

import re
import unicodedata

from sametok.checking import Finding, VersionRange

_MAX_TEXT_LENGTH = 200  # about two terminal lines
_MAX_CONVERSATION_LENGTH = 2_000  # a shrunk conversation with tools
# One or two characters that occur at least 13 times in a row, which is too many to count by eye.
_REPETITION_PATTERN = re.compile(r"(.{1,2}?)\1{12,}", re.DOTALL)
_JSON_LIST_START_PATTERN = re.compile(r"\[[{\d]")


def format_input(finding: Finding) -> str | None:
    """Return the input of `finding` in a form that can be retyped, or None if it has no input."""
    if finding.input is None:
        return None
    if finding.conversation_name:
        return format_excerpt(finding.input, 0, _MAX_CONVERSATION_LENGTH)
    # `add_special_tokens` is unset where the input can be a JSON list of token ids or of messages.
    if finding.add_special_tokens is None and _JSON_LIST_START_PATTERN.match(finding.input):
        return finding.input[:_MAX_TEXT_LENGTH]
    quoted = quote_text(finding.input)
    return f"{quoted}, with special tokens" if finding.add_special_tokens else quoted


def quote_text(text: str) -> str:
    """Return `text` as string literals, with repetitions counted: `"x" + 129 × " a"`.

    A result longer than `_MAX_TEXT_LENGTH` is truncated.
    """
    parts, offset = [], 0
    for repetition in _REPETITION_PATTERN.finditer(text):
        if repetition.start() > offset:
            parts.append(_format_literal(text[offset : repetition.start()]))
        unit = repetition[1]
        parts.append(f"{len(repetition[0]) // len(unit):,} × {_format_literal(unit)}")
        offset = repetition.end()
    if offset < len(text) or not parts:
        parts.append(_format_literal(text[offset:]))
    quoted = " + ".join(parts)
    if len(quoted) > _MAX_TEXT_LENGTH:
        return f"{quoted[:_MAX_TEXT_LENGTH]}… ({len(text):,} characters)"
    return quoted


def _format_literal(text: str) -> str:
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    if not unicodedata.is_normalized("NFC", text):  # unescaped, it would look identical to its NFC form
        text = "".join(character if character.isascii() else ascii(character)[1:-1] for character in text)
    return f'"{text}"'


def format_version_range(version_range: VersionRange) -> str:
    """Return the first and last runtime of `version_range`, as in "transformers 5.5.0 to 5.8.1"."""
    first, last = version_range.runtimes[0], version_range.runtimes[-1]
    return first if first == last else f"{first} to {version_range.last_version}"


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, which is made plural unless `count` is 1."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_excerpt(text: str, start: int, end: int) -> str:
    """Return `text[start:end]`, with an ellipsis on each side that omits characters."""
    prefix = "…" if start > 0 else ""
    suffix = "…" if end < len(text) else ""
    return f"{prefix}{text[start:end]}{suffix}"
