"""The encode fuzzer against runtimes that misbehave in ways that no file describes."""

from dataclasses import replace

from tokenizers.normalizers import NFKC

from sametok.checking.fuzzing.difference import Divergence
from sametok.checking.fuzzing.encode import compare_encoding
from sametok.core.cause import Cause, CauseKind
from sametok.core.spec import Component
from sametok.runtimes import Capabilities, NativeSession, RuntimeCallError, RuntimeId


class OpaqueRuntime:
    """A runtime and its session, which does not expose a pipeline."""

    id = RuntimeId("opaque", "1.0")
    path = ""
    capabilities = Capabilities()

    def __init__(self, session, edit_text):
        self._session = session
        self._edit_text = edit_text

    def encode(self, texts):
        return self._session.encode(list(map(self._edit_text, texts)))


def fuzz_runtime(reference, edit_text=str, session=None):
    runtime = OpaqueRuntime(session or reference.session, edit_text)
    subject = replace(reference, session=runtime, runtime=runtime)
    return compare_encoding(reference, subject, lambda step: None)


def test_fuzzer_names_known_mutation_and_leaves_unknown_one_without_cause(reference):
    result = fuzz_runtime(reference, lambda text: NFKC().normalize_str(text).replace("\U00098765", ""))
    known, unknown = result.differences
    assert known.cause == Cause(
        "opaque 1.0", "normalizer", "adds NFKC", CauseKind.RUNTIME_LIMITATION, Component.NORMALIZER
    )
    assert (known.changed_steps, len(known.input), bool(known.effects)) == ({"NFKC"}, 1, True)
    assert unknown.kind is Divergence.UNKNOWN
    assert (unknown.cause, unknown.input, unknown.effects) == (None, "\U00098765", ())


def test_fuzzer_reports_unparsed_special_tokens_as_divergence(reference):
    spec = reference.declared_spec
    non_special_tokens = tuple(token for token in spec.added_tokens if not token.special)
    session = NativeSession(replace(spec, added_tokens=non_special_tokens))
    (difference,) = fuzz_runtime(reference, session=session).differences
    assert difference.kind is Divergence.SPECIAL_TOKENS_AS_TEXT
    assert difference.cause.kind is CauseKind.RUNTIME_LIMITATION
    assert difference.cause.component is Component.ADDED_TOKENS


def test_fuzzer_minimizes_crash_and_continues(reference):
    def edit_text(text):
        if "\t\t\t" in text:
            raise RuntimeCallError("crashes")
        return text.replace("\u2603", "")

    result = fuzz_runtime(reference, edit_text)
    assert [(side.runtime.id.label, failure.input) for side, failure in result.failures] == [
        ("opaque 1.0", "\t\t\t")
    ]
    assert [difference.input for difference in result.differences] == ["\u2603"]
