"""Parsers for the text that llama-server prints or returns. No other module interprets that text."""

import re
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import msgspec

from sametok.core.escape import escape_text
from sametok.formats.gguf.keys import get_full_key
from sametok.runtimes.http import HttpResponse
from sametok.runtimes.protocol import RuntimeCallError

_MAX_MESSAGE_LENGTH = 300
# Log lines that explain an exit, the most specific first. Group 1 is the message.
_ERROR_LOG_PATTERNS = (
    r"error loading model: (?:error loading model vocabulary: )?(.+)",
    r"(GGML_ASSERT.+ failed|couldn't bind.+)",
    r"\nError: (.+)",
    r"(?:what\(\)|template parsing error|_init: error|(?<!.)error[^:\n]*): +(.+)",
)
# Errors that concern one GGUF key and do not name it.
_GGUF_KEYS_BY_ERROR_TEXT = {
    "unknown pre-tokenizer type": "pre",
    "unknown tokenizer": "model",
    "cannot find tokenizer merges": "merges",
    "cannot find tokenizer vocab": "tokens",
    "token_to_id.size()": "tokens",  # two tokens have the same text
    "bounds for scores": "scores",
    "bounds for toktypes": "token_type",
    "precompiled charsmap": "precompiled_charsmap",
}
_VERSION_PATTERN = re.compile(r"^version: (?:\S+ \(build )?(\d+),? \(?(?:commit )?(\w+)\)", re.MULTILINE)


@dataclass(frozen=True)
class LoggedError:
    """The error that llama-server logged before it exited."""

    message: str
    is_port_conflict: bool
    gguf_key: str | None  # the full key that the error concerns, if any


@dataclass(frozen=True)
class BuildInfo:
    """The output of `llama-server --version`."""

    number: int
    commit: str


def parse_error_log(log_text: str) -> LoggedError | None:
    """Return the most specific error in `log_text`, or None if it has none."""
    for pattern in _ERROR_LOG_PATTERNS:
        if match := re.search(pattern, log_text):
            message = _format_message(match[1])
            return LoggedError(message, message.startswith("couldn't bind"), _find_gguf_key(message))
    return None


def parse_build_info(version_output: str) -> BuildInfo | None:
    """Return the build in the output of `--version`, or None if it names none."""
    match = _VERSION_PATTERN.search(version_output)
    return BuildInfo(int(match[1]), match[2]) if match else None


def parse_response(path: str, response: HttpResponse) -> Any:
    """Return the JSON body of the `response` from `path`.

    Raises:
        RuntimeCallError: If the server reports an error, or the body is not JSON.
    """
    try:
        body = msgspec.json.decode(response.body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise RuntimeCallError(f"returns HTTP status {response.status} and no JSON for {path}") from None
    if response.status != HTTPStatus.OK:
        # A template error comes last, after an excerpt of the template that marks its position.
        message = str(body.get("error", {}).get("message", response.status)).rpartition("\nError: ")[2]
        raise RuntimeCallError(f"rejects the input: {_format_message(message)}")
    return body


def _find_gguf_key(message: str) -> str | None:
    for error_text, key in _GGUF_KEYS_BY_ERROR_TEXT.items():
        if error_text in message:
            return get_full_key(key)
    match = re.search(r"\btokenizer\.[\w.]*\w", message)
    return match[0] if match else None


def _format_message(message: str) -> str:
    return escape_text(" ".join(message.split())[:_MAX_MESSAGE_LENGTH])
