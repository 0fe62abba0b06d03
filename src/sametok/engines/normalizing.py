"""A wrapper that applies normalizer steps of `tokenizers` for a library that does not have them."""

import unicodedata
from collections.abc import Sequence
from typing import override

from tokenizers import PreTokenizedString, Regex
from tokenizers.pre_tokenizers import Split

from sametok.core.pipeline import build_sequence
from sametok.core.spec import Json
from sametok.engines.huggingface import build_tokenizer_without_model, translate_panics
from sametok.engines.protocol import Span
from sametok.engines.segmenting import ModelEncoder


class NormalizingEncoder(ModelEncoder):
    """A model encoder that applies the normalizer `steps` before it calls `inner_encoder`."""

    def __init__(self, inner_encoder: ModelEncoder, steps: Sequence[Json], spec_name: str) -> None:
        self._inner_encoder = inner_encoder
        self._is_nfc_only = [step["type"] for step in steps] == ["NFC"]
        with translate_panics(spec_name, "load its normalizer"):
            tokenizer = build_tokenizer_without_model(normalizer=build_sequence("normalizers", *steps))
            self._normalizer = tokenizer.normalizer

    @override
    def encode(self, text: str, is_first: bool) -> list[int]:
        return self._inner_encoder.encode(self._normalize_text(text), is_first)

    @override
    def encode_batch(self, segments: list[tuple[str, bool]]) -> list[list[int]]:
        return self._inner_encoder.encode_batch(
            [(self._normalize_text(text), is_first) for text, is_first in segments]
        )

    @override
    def encode_with_byte_spans(self, text: str, is_first: bool) -> tuple[list[int], list[Span]]:
        normalized_text = self._normalize_text(text)
        ids, spans = self._inner_encoder.encode_with_byte_spans(normalized_text, is_first)
        if normalized_text == text:
            return ids, spans
        alignments = self._compute_alignments(text)
        return ids, [
            (alignments[start][0], alignments[end - 1][1] if end > start else alignments[start][0])
            for start, end in spans
        ]

    @override
    def decode(self, ids: list[int], is_first: bool) -> str:
        return self._inner_encoder.decode(ids, is_first)

    def _normalize_text(self, text: str) -> str:
        if self._is_nfc_only and unicodedata.is_normalized("NFC", text):  # many times faster than normalizing
            return text
        return str(self._normalizer.normalize_str(text))

    def _compute_alignments(self, text: str) -> list[Span]:
        """Return the byte span in `text` for each byte of its normalized form, and one for the end."""
        aligned_text = PreTokenizedString(text)
        aligned_text.normalize(self._normalizer.normalize)
        Split(Regex(r"[\s\S]"), "isolated").pre_tokenize(aligned_text)
        characters = aligned_text.get_splits(offset_referential="original", offset_type="byte")
        alignments = [span for character, span, _ in characters for _ in character.encode()]
        byte_count = len(text.encode())
        alignments.append((byte_count, byte_count))
        return alignments
