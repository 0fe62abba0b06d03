"""Prove two specs equivalent by comparing their normal forms, which makes fuzzing unnecessary."""

from collections.abc import Callable

from sametok.core.pipeline import normalize_decoder_steps, normalize_steps
from sametok.core.spec import Json, Model, Spec


def get_active_options(model: Model) -> Json:
    """Return the options of `model` without the disabled ones, which are equivalent to absent ones.

    The integer 0 is kept, because it is a valid token id.
    """
    return {key: value for key, value in model.options.items() if value or type(value) is int}


def _normalize_model(model: Model) -> tuple[object, ...]:
    vocabulary = model.vocabulary
    arrays = (vocabulary.tokens, vocabulary.merges, vocabulary.scores, vocabulary.token_types)
    return model.algorithm, get_active_options(model), dict(vocabulary.ids), *map(list, arrays)


def _has_same_added_tokens(reference: Spec, subject: Spec) -> bool:
    return set(reference.added_tokens) == set(subject.added_tokens)


def _has_same_normalizer(reference: Spec, subject: Spec) -> bool:
    return normalize_steps(reference.normalizer) == normalize_steps(subject.normalizer)


def _has_same_pre_tokenizer(reference: Spec, subject: Spec) -> bool:
    return normalize_steps(reference.pre_tokenizer) == normalize_steps(subject.pre_tokenizer)


def _has_same_model(reference: Spec, subject: Spec) -> bool:
    expected, actual = reference.model, subject.model
    if expected.native is not None and expected.native == actual.native:  # avoids parsing the vocabularies
        return (expected.algorithm, expected.options) == (actual.algorithm, actual.options)
    return _normalize_model(expected) == _normalize_model(actual)


def _has_same_post_processor(reference: Spec, subject: Spec) -> bool:
    expected, actual = ((spec.prefix, spec.suffix, spec.pair) for spec in (reference, subject))
    return expected == actual


def _has_same_decoder(reference: Spec, subject: Spec) -> bool:
    return normalize_decoder_steps(reference.decoder) == normalize_decoder_steps(subject.decoder)


# The keys are the public values of `Comparison.identical_stages`, in their order. Do not rename them.
_COMPARATORS: dict[str, Callable[[Spec, Spec], bool]] = {
    "added tokens": _has_same_added_tokens,
    "normalizer": _has_same_normalizer,
    "splitter": _has_same_pre_tokenizer,
    "model": _has_same_model,
    "start and end tokens": _has_same_post_processor,
    "decoder": _has_same_decoder,
}


def find_identical_components(reference: Spec, subject: Spec) -> tuple[str, ...]:
    """Return the public names of the components that have the same normal form in both specs."""
    return tuple(name for name, is_identical in _COMPARATORS.items() if is_identical(reference, subject))


def is_proved_equivalent(reference: Spec, subject: Spec, identical: tuple[str, ...]) -> bool:
    """Return whether both specs give the same results on every input.

    That holds if they run on the same engine, and `identical`, the result of `find_identical_components`,
    lists every component.
    """
    return has_same_engine(reference, subject) and len(identical) == len(_COMPARATORS)


def is_encoding_equivalent(reference: Spec, subject: Spec) -> bool:
    """Return whether all components that encode a text without BOS and EOS tokens are identical."""
    return (
        _has_same_added_tokens(reference, subject)
        and _has_same_normalizer(reference, subject)
        and _has_same_pre_tokenizer(reference, subject)
        and _has_same_model(reference, subject)
    )


def is_pre_tokenization_equivalent(reference: Spec, subject: Spec) -> bool:
    """Return whether the models of both specs receive the same words for every text."""
    return (
        has_same_engine(reference, subject)
        and _has_same_normalizer(reference, subject)
        and _has_same_pre_tokenizer(reference, subject)
    )


def has_same_engine(reference: Spec, subject: Spec) -> bool:
    """Return whether both specs use the same engine and `engine_options`.

    sentencepiece and tiktoken read `model.native`, which may specify more than the components do, so
    for them it must be equal too.
    """
    if (reference.engine, reference.engine_options) != (subject.engine, subject.engine_options):
        return False
    return reference.engine in ("tokenizers", "llama.cpp") or reference.model.native == subject.model.native
