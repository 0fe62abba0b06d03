"""How a runtime pads a batch. A tokenizer class supplies the defaults, which a new class must preserve."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sametok.checking import Subject
from sametok.core.spec import Spec
from sametok.formats.huggingface.classes import CLASSES, get_tokenizer_class
from sametok.formats.huggingface.effective_settings import get_effective_settings
from sametok.formats.huggingface.writer import GENERIC_CLASS
from sametok.runtimes import RuntimeCallError, SupportsPadding

_BATCH = ("a", "a b c d e f g h")


@dataclass(frozen=True)
class Padding:
    """The result of padding a batch."""

    side: str
    input_names: tuple[str, ...]  # input_ids, attention_mask, ...
    pad_id: int | None = (
        None  # None if there is no padding token; the other values are then the declared ones
    )
    is_model_class: bool = True  # False if the runtime built its generic class

    def __str__(self) -> str:
        text = f"{', '.join(self.input_names)} padded on the {self.side}"
        return text if self.pad_id is None else f"{text} with {self.pad_id}"


def get_expected_padding(spec: Spec, measured: Iterable[Padding] = ()) -> Padding:
    """Return the padding that the files of `spec` and the class table define.

    A class that is not in the table has defaults that only a runtime can show. They are taken from
    `measured`, which can add an input name but never remove one.
    """
    settings = get_effective_settings(spec)
    side, input_names = settings["padding_side"], settings["model_input_names"]
    class_paddings = [padding for padding in measured if padding.is_model_class]
    if class_paddings and get_tokenizer_class(spec.settings).name not in CLASSES:
        side = spec.settings.get("padding_side") or class_paddings[0].side
        if not spec.settings.get("model_input_names"):
            input_names = [
                *input_names,
                *(name for padding in class_paddings for name in padding.input_names),
            ]
    pad_id = (
        spec.get_token_id(spec.special_tokens["pad_token"]) if "pad_token" in spec.special_tokens else None
    )
    return Padding(side, tuple(dict.fromkeys(input_names)), pad_id)


def describe_padding_changes(
    before: Mapping[str, Padding], after: Mapping[str, Padding], expected: Sequence[Padding]
) -> list[str]:
    """Return a regression for each runtime in which a value changes to one that none of `expected` has."""
    return [
        f"give {new} in {runtime}, in place of {before[runtime]}"
        for runtime, new in after.items()
        if runtime in before and not _has_allowed_values(new, before[runtime], expected)
    ]


def _has_allowed_values(new: Padding, old: Padding, expected: Sequence[Padding]) -> bool:
    allowed = [old, *expected]
    return (
        new.side in (padding.side for padding in allowed)
        and set(new.input_names) in (set(padding.input_names) for padding in allowed)
        and (old.pad_id is None or new.pad_id in (padding.pad_id for padding in allowed))
    )


def measure_padding(subject: Subject) -> Padding | None:
    """Return how the runtime of `subject` pads a batch, or None if it has no tokenizer class."""
    session = subject.session
    if not (isinstance(session, SupportsPadding) and subject.capabilities.class_selector):
        return None
    settings = subject.effective_spec.settings
    is_model_class = settings.get("tokenizer_class") not in (GENERIC_CLASS, "TokenizersBackend")
    with suppress(RuntimeCallError, KeyError, ValueError):
        batch = session.encode_padded(_BATCH)
        index = batch["attention_mask"][0].index(0)
        return Padding(
            "right" if index else "left", tuple(batch), batch["input_ids"][0][index], is_model_class
        )
    side, input_names = settings.get("padding_side"), settings.get("model_input_names")
    return Padding(side, tuple(input_names), None, is_model_class) if side and input_names else None
