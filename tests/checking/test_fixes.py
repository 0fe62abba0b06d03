"""The derivation of fixes from a cause, and their text."""

import pytest

from sametok.checking.fixes import (
    CopyComponent,
    CopyPipeline,
    ManualFix,
    RemoveByteOrderMark,
    UseGenericClass,
    derive_fixes,
    mark_speculative,
    render_fixes,
)
from sametok.core.cause import Cause, CauseKind
from sametok.core.spec import Component

COMMAND = "sametok fix model --in-place"
ORIGINAL_ADVICE = "pass the model's original tokenizer to `fix` with --like"


def build_cause(kind=CauseKind.WRONG_VALUE, component=Component.NORMALIZER, field="field", note=""):
    return Cause("model/tokenizer.json", field, note, kind, component)


@pytest.mark.parametrize(
    "cause",
    [
        pytest.param(None, id="unknown cause"),
        pytest.param(build_cause(CauseKind.RUNTIME_LIMITATION), id="runtime limitation"),
        pytest.param(build_cause(component=None), id="field without component"),
    ],
)
def test_derive_fixes_returns_nothing_if_no_edit_applies(cause):
    assert derive_fixes(cause) == ()


@pytest.mark.parametrize("kind", [CauseKind.WRONG_VALUE, CauseKind.MISSING_FIELD])
def test_derive_fixes_copies_wrong_or_missing_component(kind):
    cause = build_cause(kind)
    assert derive_fixes(cause) == (CopyComponent(Component.NORMALIZER, cause),)


def test_derive_fixes_removes_byte_order_mark():
    assert derive_fixes(build_cause(CauseKind.BYTE_ORDER_MARK, None)) == (RemoveByteOrderMark(),)


@pytest.mark.parametrize("field", ["tokenizer_class", "model_type"])
@pytest.mark.parametrize("kind", [CauseKind.CLASS_OVERRIDE, CauseKind.UNKNOWN_CLASS, CauseKind.WRONG_VALUE])
def test_derive_fixes_uses_generic_class_for_class_selector(kind, field):
    assert derive_fixes(build_cause(kind, field=field)) == (UseGenericClass(),)


def test_derive_fixes_uses_generic_class_for_ignored_field():
    assert derive_fixes(build_cause(CauseKind.IGNORED_BY_RUNTIME)) == (UseGenericClass(),)


def test_derive_fixes_also_copies_ignored_added_tokens():
    cause = build_cause(CauseKind.IGNORED_BY_RUNTIME, Component.ADDED_TOKENS)
    assert derive_fixes(cause) == (UseGenericClass(), CopyComponent(Component.ADDED_TOKENS, cause))


def test_derive_fixes_does_not_depend_on_note():
    cause = build_cause(component=Component.ADDED_TOKENS, note="lacks the token runtime")
    assert derive_fixes(cause) == (CopyComponent(Component.ADDED_TOKENS, cause),)


@pytest.mark.parametrize(
    ("fixes", "expected"),
    [
        pytest.param([], None, id="no fix"),
        pytest.param([UseGenericClass(), CopyPipeline()], COMMAND, id="automatic"),
        pytest.param([CopyPipeline(is_speculative=True)], None, id="speculative"),
        pytest.param(
            [CopyPipeline(is_speculative=True), UseGenericClass()], COMMAND, id="partly speculative"
        ),
        pytest.param([CopyPipeline(needs_original=True)], ORIGINAL_ADVICE, id="needs original"),
        pytest.param([ManualFix("first"), ManualFix("second")], "first", id="manual"),
        pytest.param([UseGenericClass(), ManualFix("upgrade")], "upgrade", id="advice replaces command"),
        pytest.param(
            [ManualFix("upgrade", precedes_command=True), CopyPipeline(needs_original=True)],
            f"upgrade; otherwise {ORIGINAL_ADVICE}",
            id="advice precedes command",
        ),
        pytest.param([ManualFix("upgrade", precedes_command=True)], "upgrade", id="no command to precede"),
    ],
)
def test_render_fixes_returns_command_or_advice(fixes, expected):
    assert render_fixes(fixes, COMMAND) == expected


def test_render_fixes_returns_none_without_command():
    assert render_fixes([CopyPipeline(needs_original=True)], None) is None


def test_mark_speculative_keeps_other_attributes():
    expected = (CopyComponent(Component.MERGES, is_speculative=True),)
    assert mark_speculative([CopyComponent(Component.MERGES)]) == expected
