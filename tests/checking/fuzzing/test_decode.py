"""The decode fuzzer against runtimes that edit the decoded text."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

from sametok.checking import rules
from sametok.checking.context import RuleContext
from sametok.checking.fuzzing.decode import compare_decoding
from sametok.checking.fuzzing.difference import Divergence
from sametok.core.cause import CauseKind
from sametok.runtimes import Capabilities, RuntimeId
from tests.fixtures import models

CLEAN_UP_FIELD = "clean_up_tokenization_spaces"


def clean_up_spaces(text):
    for pattern in (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"):
        text = text.replace(pattern, pattern.strip())
    return text


class EditingRuntime:
    """A runtime and its session, which applies `edit_text` to each decoded text."""

    id = RuntimeId("editing", "1.0")
    capabilities = Capabilities()

    def __init__(self, session, edit_text):
        self._session = session
        self._edit_text = edit_text

    def decode(self, batch):
        return list(map(self._edit_text, self._session.decode(batch)))


class ReloadingRuntime(EditingRuntime):
    """A runtime that can load an edited copy, and applies its clean-up setting if `reads_setting`."""

    def __init__(self, session, reads_setting):
        super().__init__(session, clean_up_spaces)
        self._reads_setting = reads_setting

    def save_tokenizer(self, directory):
        raise NotImplementedError

    @contextmanager
    def open_saved_tokenizer(self, directory):
        is_enabled = models.read_json(directory / "tokenizer_config.json").get(CLEAN_UP_FIELD, True)
        yield self if is_enabled or not self._reads_setting else self._session


def fuzz_runtime(reference, runtime, **settings):
    """Return the single difference of `runtime`, and its finding."""
    reference = replace(reference, declared_spec=replace(reference.declared_spec, settings=settings))
    subject = replace(reference, session=runtime, runtime=runtime)
    (difference,) = compare_decoding(reference, subject).differences
    return difference, rules.classify_difference(RuleContext(reference, subject), difference)


@pytest.mark.parametrize(
    ("settings", "cause_kind"),
    [({}, CauseKind.MISSING_FIELD), ({CLEAN_UP_FIELD: True}, CauseKind.WRONG_VALUE)],
)
def test_fuzzer_explains_every_clean_up_pattern_with_one_cause(reference, settings, cause_kind):
    difference, _ = fuzz_runtime(reference, ReloadingRuntime(reference.session, True), **settings)
    cause = difference.cause
    assert difference.kind is Divergence.CLEAN_UP
    assert (cause.field, cause.kind, cause.component) == (CLEAN_UP_FIELD, cause_kind, None)


def test_clean_up_setting_is_not_blamed_if_disabling_it_has_no_effect(reference):
    runtime = ReloadingRuntime(reference.session, reads_setting=False)
    _, finding = fuzz_runtime(reference, runtime, **{CLEAN_UP_FIELD: True})
    assert (finding.rule, finding.severity) == ("clean-up", "error")
    assert (finding.cause.file, finding.cause.kind) == ("editing 1.0", CauseKind.RUNTIME_LIMITATION)
    assert "sametok fix" not in finding.fix


def test_changed_word_outside_the_samples_is_an_error(reference):
    def edit_text(text):
        return text.replace("\x01", "").replace("Mädchen", "Junge")

    difference, finding = fuzz_runtime(reference, EditingRuntime(reference.session, edit_text))
    assert difference.effects == ()
    assert (finding.severity, finding.expected.strip()) == ("error", "Mädchen")


def test_changed_control_character_is_a_warning(reference):
    runtime = EditingRuntime(reference.session, lambda text: text.replace("\x01", ""))
    assert fuzz_runtime(reference, runtime)[1].severity == "warning"


@pytest.mark.parametrize(("class_name", "severity"), [("WhisperTokenizer", "note"), (None, "warning")])
def test_omitted_added_token_is_a_note_only_for_a_class_with_custom_logic(reference, class_name, severity):
    runtime = EditingRuntime(reference.session, lambda text: text.replace("<|endoftext|>", ""))
    difference, finding = fuzz_runtime(reference, runtime, tokenizer_class=class_name)
    assert (difference.kind, finding.severity) == (Divergence.OMITTED_TOKENS, severity)
