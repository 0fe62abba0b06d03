"""Detection of catastrophic backtracking, before a regex can hang or panic in this process."""

import json
import re
import sys
from functools import cache

from sametok.core.errors import TokenizerFileError
from sametok.core.pipeline import flatten_steps
from sametok.core.spec import Component, Spec

TIMEOUT_SECONDS = 10  # for the subprocess that runs a suspect pattern on all probes

# Only a quantified group, or a long chain of quantifiers, can take more than low-degree polynomial time.
_SUSPECT_PATTERN = re.compile(r"(?<!\\)\)[*+{]|[*+](?:[^|*+]*+[*+]){5}")
_PROBE_SCRIPT = """
import json, sys, tokenizers
pattern, texts = json.load(sys.stdin)
try:
    split = tokenizers.pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
except Exception:
    sys.exit()  # the engine reports syntax errors itself
for text in texts:
    split.pre_tokenize_str(text)
"""
_PROBE_REPEAT_COUNT = 60  # enough for exponential backtracking to exceed the regex engine's retry limit
# These two bound the number of probes for a long pattern.
_MAX_SCANNED_PATTERN_LENGTH = 1000
_MAX_PROBE_PREFIX_COUNT = 40


def validate_regex_complexity(spec: Spec) -> None:
    """Raise `TokenizerFileError` if a regex in the pipeline of `spec` backtracks catastrophically."""
    for component in (Component.NORMALIZER, Component.PRE_TOKENIZER, Component.DECODER):
        for step in flatten_steps(getattr(spec, component)):
            pattern = step.get("pattern")
            regex = pattern.get("Regex") if isinstance(pattern, dict) else None
            if isinstance(regex, str) and _has_catastrophic_backtracking(regex):
                location = spec.get_location(component)
                raise TokenizerFileError(
                    location.file,
                    f"{location.field} has a pattern with catastrophic backtracking: {regex[:80]}",
                )


@cache
def _has_catastrophic_backtracking(pattern: str) -> bool:
    if not _SUSPECT_PATTERN.search(pattern):
        return False
    import subprocess

    try:
        process = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE_SCRIPT],
            input=json.dumps([pattern, _generate_probes(pattern)]).encode(),
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return True
    return b"PanicException" in process.stderr


def _generate_probes(pattern: str) -> list[str]:
    """Return long repetitions that end in a mismatch, of common characters and of literals in `pattern`."""
    pattern = pattern[:_MAX_SCANNED_PATTERN_LENGTH]
    literals = [*re.findall(r"\w+|.", pattern), *pattern]
    units = dict.fromkeys([*"aA1 \n.+é\u0301αяאبकก中あア가😀", "a ", "a1", *literals])
    # A quantifier may be reachable only after a literal prefix.
    prefixes = ["", *dict.fromkeys(literals)][:_MAX_PROBE_PREFIX_COUNT]
    return [
        prefix + unit * _PROBE_REPEAT_COUNT + suffix
        for unit in units
        for prefix in prefixes
        for suffix in ("\0", "\0x")
    ]
