"""The table of local runtimes, and the parser of `--runtime` arguments.

A new runtime is one module that defines `create_runtimes`, and one row of `RUNTIMES`. Programs that are
reached by URL are listed in `remote.SERVER_PROGRAMS`.
"""

import re
import shutil
from dataclasses import dataclass
from importlib import import_module

from sametok.core.errors import SametokError
from sametok.runtimes.protocol import Runtime

# "@latest", "@5.6", "==5.6.2" or ">=5.5,<5.10". Extras, markers, URLs and installer options do not match.
_VERSIONS_PATTERN = r"\s*(?P<versions>@\w[\w.]*|[<>=!~][\w<>=!~.,* ]*)?"


@dataclass(frozen=True)
class RuntimeEntry:
    """How a `--runtime` argument selects a runtime.

    Attributes:
        module_name: The module, relative to this package. It is imported on first use.
        argument_pattern: A regex for the whole argument. Its named groups are the keyword arguments of the
            module's `create_runtimes`; a group that did not match is the empty string.
        usage_examples: Arguments that the error message for an unknown runtime suggests.
        required_executable: The program that must be on PATH when the argument gives no path.
    """

    module_name: str
    argument_pattern: str
    usage_examples: tuple[str, ...]
    required_executable: str | None = None


RUNTIMES = {
    "transformers": RuntimeEntry(
        "huggingface.transformers_runtime",
        rf"transformers{_VERSIONS_PATTERN}|python:(?P<path>.+)",
        (
            "transformers",
            "transformers@latest",
            "transformers==5.6.2",
            '"transformers>=5.5,<5.10"',
            "python:PATH",
        ),
    ),
    "tokenizers": RuntimeEntry(
        "huggingface.tokenizers_runtime", rf"tokenizers{_VERSIONS_PATTERN}", ("tokenizers==1.0.1",)
    ),
    "llama.cpp": RuntimeEntry(
        "llama_cpp.runtime",
        r"llama\.cpp(?::(?P<path>.*))?",
        ("llama.cpp", "llama.cpp:PATH"),
        required_executable="llama-server",
    ),
}


def parse_runtime(argument: str) -> list[Runtime]:
    """Return the runtimes that a `--runtime` argument selects.

    Nothing is installed until a session is opened. For a URL, the server is contacted now.

    Args:
        argument: A name such as "llama.cpp", a name with versions or a path, or the URL of a server.

    Returns:
        One runtime, or for a version range each release, oldest first.

    Raises:
        SametokError: If `argument` is not a runtime, matches no release or names an unusable server.
    """
    argument = argument.strip()
    if is_remote_argument(argument):
        from sametok.runtimes.remote import connect_to_server

        return [connect_to_server(argument)]
    for entry in RUNTIMES.values():
        if match := re.fullmatch(entry.argument_pattern, argument, re.ASCII | re.DOTALL):
            module = import_module(f"sametok.runtimes.{entry.module_name}")
            return list(module.create_runtimes(**match.groupdict(default="")))
    redacted_argument = re.sub(r".*:.*@", "", argument)  # it may be a URL with a password and no scheme
    examples = ", ".join(example for entry in RUNTIMES.values() for example in entry.usage_examples)
    raise SametokError(f"{redacted_argument!r} is not a runtime. Use {examples} or a URL")


def is_remote_argument(argument: str) -> bool:
    """Return whether `argument` names a server. No connection is made."""
    return "://" in argument


def find_missing_requirement(argument: str) -> str | None:
    """Return why the default runtime `argument` cannot run on this machine, or None if it can."""
    entry = RUNTIMES.get(argument)
    if entry and entry.required_executable and not shutil.which(entry.required_executable):
        return f"{entry.required_executable} is not on PATH"
    return None
