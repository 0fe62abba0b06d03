"""Conventions of SentencePiece-style pipelines, which escape spaces as "▁" and fall back to byte tokens."""

from sametok.core.pipeline import ESCAPE_SPACE_STEP, PREPEND_STEP, flatten_steps
from sametok.core.spec import Json, Spec

BYTE_TOKENS = tuple(f"<0x{byte:02X}>" for byte in range(256))  # indexed by byte value


def has_space_escaping_normalizer(spec: Spec) -> bool:
    """Return whether the normalizer of `spec` only replaces spaces with "▁" and optionally prepends one."""
    return flatten_steps(spec.normalizer) in ([ESCAPE_SPACE_STEP], [PREPEND_STEP, ESCAPE_SPACE_STEP])


def is_space_split_step(step: Json) -> bool:
    """Return whether the pre-tokenizer `step` splits on spaces, which is a no-op once they are escaped."""
    return step.get("pattern") == {"String": " "} and not step["invert"]
