"""Texts on which the tokenizer files of one model disagree, so that the model defines no correct ids."""

from collections.abc import Sequence
from dataclasses import dataclass

from sametok.checking.fuzzing.crash_isolation import CrashIsolator
from sametok.checking.subject import Subject
from sametok.core.samples import load_samples

# Conversions between formats differ most often on whitespace.
_WHITESPACE_TEXTS = ("a\n", "a ", " a", "a  b", "a\nb", "a\tb", "\n", " ")


@dataclass(frozen=True)
class AmbiguousText:
    """A text that the primary tokenizer file and the file `other_file` encode differently."""

    text: str
    other_file: str
    primary_ids: list[int]
    other_ids: list[int]


def find_ambiguous_texts(reference: Subject, inputs: Sequence[str] = ()) -> list[AmbiguousText]:
    """Return those of `inputs` and of the built-in texts on which the files of `reference` disagree.

    The result is empty if the reference is one named file or a runtime, since the user has then chosen.
    """
    others = reference.siblings
    if not others or reference.source.file or reference.runtime:
        return []
    # Only tokenizer.json defines how added tokens are matched.
    added_texts = [token.content for token in reference.declared_spec.added_tokens if token.content.strip()]
    texts = [
        *_WHITESPACE_TEXTS,
        *(text for text in inputs if not any(added_text in text for added_text in added_texts)),
        *(sample.text for sample in load_samples()),
    ]
    primary_batch = CrashIsolator(reference.session.encode)(texts)
    return [
        AmbiguousText(text, other.label, primary_ids, other_ids)
        for other in others
        for text, primary_ids, other_ids in zip(
            texts, primary_batch, CrashIsolator(other.session.encode)(texts), strict=True
        )
        if primary_ids is not None and other_ids is not None and primary_ids != other_ids
    ]


def encode_ambiguous_texts(subject: Subject, texts: Sequence[AmbiguousText]) -> list[list[int] | None]:
    """Return the ids of each of `texts` in `subject`, or None where it fails."""
    return list(CrashIsolator(subject.session.encode)([entry.text for entry in texts])) if texts else []
