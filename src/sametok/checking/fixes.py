"""The fixes that a finding can carry. `repair` applies them by type, and `render_fixes` describes them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from sametok.core.cause import Cause, CauseKind
from sametok.core.spec import Component

# The config keys from which transformers selects a tokenizer class.
CLASS_SELECTOR_FIELDS = ("tokenizer_class", "model_type")
_NEEDS_ORIGINAL_ADVICE = "pass the model's original tokenizer to `fix` with --like"


@dataclass(frozen=True, kw_only=True)
class AutomaticFix:
    """An edit that `sametok fix` can make and verify.

    Attributes:
        is_speculative: `fix` tries the edit, but `check` does not recommend it.
        needs_original: The values must come from the model's original files, and none were given.
    """

    is_speculative: bool = False
    needs_original: bool = False


@dataclass(frozen=True)
class CopyComponent(AutomaticFix):
    """Make one component equal to the reference's. `cause` is the field that differs, if it is known."""

    component: Component
    cause: Cause | None = None


@dataclass(frozen=True)
class CopyPipeline(AutomaticFix):
    """Copy every component that affects encoding from the reference, because the cause is unknown."""


@dataclass(frozen=True)
class CopySpecialFlags(AutomaticFix):
    """Mark the same added tokens as special as the reference does."""

    cause: Cause


@dataclass(frozen=True)
class UseGenericClass(AutomaticFix):
    """Select the tokenizer class that loads tokenizer.json unchanged."""


@dataclass(frozen=True)
class CopySetting(AutomaticFix):
    """Make the key `name` of tokenizer_config.json equal to the reference's."""

    name: str


class Setting(StrEnum):
    """A saved setting that alters results and can be turned off."""

    CLEAN_UP_TOKENIZATION_SPACES = auto()
    TRUNCATION_AND_PADDING = auto()


@dataclass(frozen=True)
class ClearSetting(AutomaticFix):
    """Turn `setting` off."""

    setting: Setting


@dataclass(frozen=True)
class RemoveByteOrderMark(AutomaticFix):
    """Remove the byte-order mark from the JSON files."""


@dataclass(frozen=True)
class ManualFix:
    """Advice for the user. It is shown in place of the command, or before it if `precedes_command`."""

    advice: str
    precedes_command: bool = False


type Fix = AutomaticFix | ManualFix


def derive_fixes(cause: Cause | None) -> tuple[AutomaticFix, ...]:
    """Return the edits that address `cause`. Rules pass their own where the cause is not enough."""
    if cause is None or cause.kind is CauseKind.RUNTIME_LIMITATION:
        return ()
    if cause.kind is CauseKind.BYTE_ORDER_MARK:
        return (RemoveByteOrderMark(),)
    if cause.field in CLASS_SELECTOR_FIELDS:
        return (UseGenericClass(),)
    copies = () if cause.component is None else (CopyComponent(cause.component, cause),)
    if cause.kind is CauseKind.IGNORED_BY_RUNTIME:
        # The file is correct, but a model-specific class overrides it. Config files can override tokens too.
        return (UseGenericClass(), *(copies if cause.component is Component.ADDED_TOKENS else ()))
    return copies


def mark_speculative(fixes: Iterable[AutomaticFix]) -> tuple[AutomaticFix, ...]:
    """Return `fixes` as edits that `fix` tries, but that `check` does not recommend."""
    return tuple(replace(fix, is_speculative=True) for fix in fixes)


def get_recommended_fixes(fixes: Sequence[Fix]) -> list[AutomaticFix]:
    """Return the edits that `check` recommends: all but speculative ones, unless advice replaces them."""
    if any(isinstance(fix, ManualFix) and not fix.precedes_command for fix in fixes):
        return []
    return [fix for fix in fixes if isinstance(fix, AutomaticFix) and not fix.is_speculative]


def render_fixes(fixes: Sequence[Fix], command: str | None) -> str | None:
    """Return the text of `Finding.fix`. `command` is the `sametok fix` command for the finding's source."""
    recommended = get_recommended_fixes(fixes)
    if not recommended:
        command = None
    elif command and any(fix.needs_original for fix in recommended):
        command = _NEEDS_ORIGINAL_ADVICE
    manual = next((fix for fix in fixes if isinstance(fix, ManualFix)), None)
    if manual is None:
        return command
    return f"{manual.advice}; otherwise {command}" if command else manual.advice
