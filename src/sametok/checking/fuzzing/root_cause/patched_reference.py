"""The reference, patched with each defect of the subject that is known so far.

It predicts the subject's ids, so a text on which the two still differ has a cause that is not yet known.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sametok import engines
from sametok.checking.fuzzing.crash_isolation import CrashIsolator
from sametok.checking.fuzzing.root_cause.divergences import KnownDivergence
from sametok.checking.subject import Subject
from sametok.core.spec import Spec
from sametok.formats.convert import convert_to_tokenizers

type Encoder = CrashIsolator[str, list[int]]


@dataclass(frozen=True)
class Mismatch:
    """A text that the subject encodes differently, with the subject's ids."""

    text: str
    actual: list[int]


def build_encoder(spec: Spec) -> Encoder:
    """Return an encoder that runs `spec` in its native engine."""
    return CrashIsolator(engines.build_engine(spec).encode_batch)


class PatchedReference:
    """The successive patched versions of a reference.

    Attributes:
        original_encoder: Encodes with the reference's own session.
        patched_spec: The latest version, or None before the first patch.
        divergences: The confirmed behaviours of the subject that no patch can reproduce.
    """

    def __init__(self, reference: Subject) -> None:
        self._reference = reference
        self.original_encoder: Encoder = CrashIsolator(reference.session.encode)
        self.patched_spec: Spec | None = None
        self.divergences: list[KnownDivergence] = []
        self._encoders = [self.original_encoder]
        self._model_changes: list[tuple[Encoder, Encoder]] = []  # before and after each patch to the model

    @property
    def encoder(self) -> Encoder:
        """Encodes with the latest version."""
        return self._encoders[-1]

    @cached_property
    def unpatched_spec(self) -> Spec:
        """The reference converted for tokenizers, on which all experiments run."""
        return convert_to_tokenizers(self._reference.effective_spec)

    @property
    def spec(self) -> Spec:
        """The spec to which the next patch is applied."""
        return self.patched_spec or self.unpatched_spec

    def add_version(self, spec: Spec) -> None:
        """Make `spec` the latest version."""
        self._encoders.append(build_encoder(spec))
        if spec.model is not self.spec.model:
            self._model_changes.append((self._encoders[-2], self._encoders[-1]))
        self.patched_spec = spec

    def filter_unexplained(self, mismatches: Sequence[Mismatch]) -> list[Mismatch]:
        """Return the `mismatches` that no version predicts and no confirmed divergence explains.

        Earlier versions count too, because a component converted from another format may be inexact.
        """
        remaining = list(mismatches)
        for encoder in reversed(self._encoders):
            predictions = encoder([mismatch.text for mismatch in remaining])
            remaining = [
                mismatch
                for mismatch, predicted in zip(remaining, predictions, strict=True)
                if predicted is not None
                and predicted != mismatch.actual
                and not any(
                    divergence.explains_ids(mismatch.text, predicted, mismatch.actual)
                    for divergence in self.divergences
                )
            ]
        return remaining

    def is_affected_by_model_patch(self, text: str) -> bool:
        """Return whether a patch to the model changed the ids of `text`.

        A model converted from another engine is an approximation, so any mismatch that remains on such a
        text is attributed to that patch.
        """
        return any(before.run_one(text) != after.run_one(text) for before, after in self._model_changes)
