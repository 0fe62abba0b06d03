"""Checks for configurations that make `tokenizers` panic, abort the process or exhaust memory.

They raise ValueError, like the library's own checks. `translate_panics` adds the file name and converts it
to a `TokenizerFileError`.
"""

import base64
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache

from sametok.core.spec import Json, Model

type StepRunner = Callable[[Json, str], str]  # applies one normalizer step to a text

# Steps that expand each other's output grow a text exponentially. Both limits are in characters.
MAX_REPLACEMENT_LENGTH = 256  # of the `content` of one Replace step
MAX_EXPANDED_LENGTH = 20_000  # of what the steps produce from their own replacements

_MAX_UTF8_CHARACTER_SIZE = 4


def validate_steps(steps: Sequence[Json], apply_step: StepRunner) -> None:
    """Raise ValueError if one of the consecutive `steps` is invalid, or if they expand text without bound."""
    for step in steps:
        match step:
            case {"type": "Prepend", "prepend": ""} | {"type": "FixedLength", "length": 0}:
                raise ValueError(f"its {step['type']} step is empty")
            case {"type": "Precompiled"} if not _is_valid_charsmap(str(step.get("precompiled_charsmap"))):
                raise ValueError("normalizer.precompiled_charsmap is corrupt")
    _validate_expansion([step for step in steps if step["type"] in ("Replace", "ByteLevel")], apply_step)


def _validate_expansion(expanding_steps: Sequence[Json], apply_step: StepRunner) -> None:
    contents = [str(step.get("content", "")) for step in expanding_steps]
    if len(expanding_steps) < 3 and all(len(content) < 2 for content in contents):
        return  # the common case, which cannot grow much
    text = "é"
    for step, content in zip(expanding_steps, contents, strict=True):
        if len(content) > MAX_REPLACEMENT_LENGTH:
            raise ValueError(
                f"the content of a Replace step has {len(content)} characters, "
                f"which exceeds the limit of {MAX_REPLACEMENT_LENGTH}"
            )
        text = apply_step(step, text) + content
        if len(text) > MAX_EXPANDED_LENGTH:
            raise ValueError(
                f"its Replace and ByteLevel steps expand a short text beyond {MAX_EXPANDED_LENGTH} characters"
            )


def validate_insertions(
    normalizer_steps: Sequence[Json], pre_tokenizer_steps: Sequence[Json], apply_step: StepRunner
) -> None:
    """Raise ValueError if a Replace step inserts text at offset 0 and a later step rewrites the text.

    Text inserted before the first character has no alignment with the original, and the later step panics
    when it looks that alignment up.
    """
    has_byte_level = any(step["type"] == "ByteLevel" for step in pre_tokenizer_steps)
    later_step_type = "ByteLevel" if has_byte_level else None
    for step in reversed(normalizer_steps):
        if step["type"] not in ("Replace", "Strip", "Prepend"):
            later_step_type = step["type"]
        elif later_step_type and _inserts_leading_text(step, apply_step):
            raise ValueError(
                f"a Replace step matches the empty string, and {later_step_type} fails on the result"
            )


def _inserts_leading_text(step: Json, apply_step: StepRunner) -> bool:
    return bool(step.get("content")) and apply_step({**step, "content": "\0"}, "a").startswith("\0a")


def validate_merges(model: Model) -> None:
    """Raise ValueError if a merge of the BPE `model` would crash `tokenizers`."""
    vocabulary = model.vocabulary
    prefix = model.options.get("continuing_subword_prefix") or ""
    if prefix and not all(right.startswith(prefix) for _, right in vocabulary.merges):
        raise ValueError(
            f"model.merges has a right token that does not start with continuing_subword_prefix {prefix!r}"
        )
    # The library itself reports a short result that is not a token. A result with more bytes than the longest
    # token overruns its buffer, so only the merges that could be that long are checked here.
    safe_length = max(map(len, vocabulary.ids), default=0) // _MAX_UTF8_CHARACTER_SIZE
    for left, right in [pair for pair in vocabulary.merges if len(pair[0]) + len(pair[1]) > safe_length]:
        merged = left + right[len(prefix) :]
        if merged not in vocabulary.ids:
            raise ValueError(f"model.merges produces {merged[:80]!r}, which is not in model.vocab")


@lru_cache(maxsize=4)
def _is_valid_charsmap(charsmap: str) -> bool:
    """Return whether every edge and every replacement offset in the base64 `charsmap` is in bounds.

    The layout is the byte size of a Darts double-array trie, its 32-bit units, and the UTF-8 replacements.
    """
    try:
        data = base64.b64decode(charsmap, validate=True)
        unit_count = struct.unpack_from("<I", data)[0] // 4
        units = struct.unpack_from(f"<{unit_count}I", data, 4)
        replacements = data[4 + 4 * unit_count :]
        replacements.decode()
    except (ValueError, struct.error):
        return False
    for index, unit in enumerate(units):
        if unit >> 31 and index:  # a value unit, which no edge leads to
            continue
        children_index = index ^ (unit >> 10 << ((unit & 0x200) >> 6))
        if children_index | 0xFF >= unit_count:
            return False
        if unit & 0x100:  # the node has a value: the offset of its replacement
            offset = units[children_index] & 0x7FFFFFFF
            if offset >= len(replacements) or replacements[offset] & 0xC0 == 0x80:  # a continuation byte
                return False
    return bool(units)
