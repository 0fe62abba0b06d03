"""Minimization of the input that makes a call fail."""

from hypothesis import given
from hypothesis import strategies as st

from sametok.checking.fuzzing.crash_isolation import CrashIsolator
from sametok.core.shrink import shrink_text
from sametok.runtimes import RuntimeCallError


def test_isolator_finds_shortest_failing_run():
    def encode_batch(texts):
        if any(len(text) >= 21_845 for text in texts):
            raise RuntimeCallError("crashes")
        return [[0]] * len(texts)

    isolator = CrashIsolator(encode_batch)
    assert isolator(["b", "a" * 40_000]) == [[0], None]
    assert isolator.failure.input == "a" * 21_845


@given(st.text(), st.text(min_size=1, max_size=4), st.text())
def test_shrink_text_keeps_only_required_substring(prefix, substring, suffix):
    assert shrink_text(prefix + substring + suffix, lambda text: substring in text) == substring
