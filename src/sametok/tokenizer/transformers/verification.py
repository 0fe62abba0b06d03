"""A quick differential test of a converted tokenizer. `sametok convert` runs the thorough one."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from sametok import engines
from sametok.core.samples import load_samples
from sametok.core.shrink import shrink_text
from sametok.core.spec import Spec

# Fragments of the inputs on which `tokenizers` is known to differ from the other engines.
_PROBE_FRAGMENTS = (*"a ▁\n\t1.\u0301\u200d\0ﬁ\u00a0中\U0001fae9", "<0x41>")
# Runs of these characters have segmentations with tied scores.
_RUN_CHARACTERS = " \n\t.-=0a"
_RUN_LENGTHS = range(2, 66)
_ADDED_TOKEN_CONTEXTS = ("", "a", " ", "\n")
_MAX_PROBED_ADDED_TOKEN_COUNT = 50  # keeps the test quick


class Mismatch(NamedTuple):
    """A text with its ids in the native engine and in the converted tokenizer."""

    text: str
    expected_ids: list[int]
    actual_ids: list[int]


def find_mismatch(spec: Spec, backend: Any) -> Mismatch | None:
    """Return a minimized text that the `tokenizers.Tokenizer` `backend` encodes unlike `spec`, or None."""
    native_engine = engines.build_engine(spec)
    split_special_tokens = bool(backend.encode_special_tokens)

    def find_first_mismatch(texts: list[str]) -> Mismatch | None:
        encodings = backend.encode_batch_fast(texts, add_special_tokens=False)
        expected_batch = native_engine.encode_batch(texts, split_special_tokens)
        for text, expected_ids, encoding in zip(texts, expected_batch, encodings, strict=True):
            if encoding.ids != expected_ids:
                return Mismatch(text, expected_ids, encoding.ids)
        return None

    mismatch = find_first_mismatch(list(_generate_probes(spec)))
    if mismatch is None:
        return None
    minimal_text = shrink_text(mismatch.text, lambda text: find_first_mismatch([text]) is not None)
    return find_first_mismatch([minimal_text])


def _generate_probes(spec: Spec) -> Iterator[str]:
    yield from (sample.text for sample in load_samples())
    for length in (1, 2, 3):
        yield from map("".join, product(_PROBE_FRAGMENTS, repeat=length))
    for character, length in product(_RUN_CHARACTERS, _RUN_LENGTHS):
        yield from (character * length, f"a{character * length}a")
    # One added token represents all that have the same flags and the same first character.
    representatives = {
        (token.special, token.lstrip, token.rstrip, token.normalized, token.content[0]): token.content
        for token in spec.added_tokens
    }
    contents = list(representatives.values())[:_MAX_PROBED_ADDED_TOKEN_COUNT]
    for content, left, right in product(contents, _ADDED_TOKEN_CONTEXTS, _ADDED_TOKEN_CONTEXTS):
        yield from (left + content + right, left + content + right + content)
