"""Defects from public reports, reproduced in the real runtimes. Each model's errors are listed in full."""

import pytest

import sametok
from tests.checking.rules.helpers import exclude_notes, select_errors


def check_sources(zoo, *names, **options):
    """Check `names`, each of which is a path in the zoo or else a Hub id."""
    return sametok.check(*(zoo / name if (zoo / name).exists() else name for name in names), **options)


def check_gguf(zoo, reference_name, gguf_name):
    return check_sources(zoo, reference_name, f"gguf/{gguf_name}.gguf", runtimes=["llama.cpp"])


def list_errors(report):
    """Return the rule and the field of each error, sorted."""
    errors = select_errors(report.findings)
    return sorted((finding.rule, finding.cause and finding.cause.field) for finding in errors)


def get_single_finding(report, rule):
    (finding,) = (finding for finding in report.findings if finding.rule == rule)
    return finding


@pytest.mark.parametrize(
    ("model_name", "version", "expected"),
    [
        ("deepseek-v3.2-standin", "5.6.2", [("load-failure", "rope_scaling")]),
        ("deepseek-v3", "5.6.2", [("lost-text", "tokenizer_class"), ("start-end-tokens", "add_bos_token")]),
        ("llama-2", "5.27.1", [("prefix-space", "tokenizer_class")]),
        ("mistral-v3", "5.6.2", [("prefix-space", "model_type")]),
        ("llama-3.1", "4.57.6", [("clean-up", "clean_up_tokenization_spaces")]),
    ],
)
def test_transformers_release_has_known_errors(zoo, model_name, version, expected):
    report = check_sources(zoo, f"models/{model_name}", runtimes=[f"transformers=={version}"])
    assert list_errors(report) == expected


def test_version_range_shows_release_that_fixes_defect(zoo):
    report = check_sources(zoo, "models/granite-4.1-standin", runtimes=["transformers>=5.8.1,<5.10"])
    actual = [
        (version_range.runtimes, "splitter" in version_range.rules) for version_range in report.stretches
    ]
    assert actual == [(("transformers 5.8.1",), True), (("transformers 5.9.0",), False)]
    assert list_errors(report) == [("splitter", "tokenizer_class")]


def test_trained_with_makes_runtime_the_reference(zoo):
    report = check_sources(
        zoo, "models/granite-4.1-standin", trained_with="transformers==5.6.2", files_only=True
    )
    assert report.reference == "granite-4.1-standin in transformers 5.6.2"
    assert list_errors(report) == [("splitter", "pre_tokenizer")]


def test_whitespace_difference_between_gemma_2_files_is_a_warning(zoo):
    report = check_sources(
        zoo, "models/gemma-2/tokenizer.model", "models/gemma-2/tokenizer.json", files_only=True
    )
    assert report.ok
    warning_inputs = (finding.input for finding in report.findings if finding.severity == "warning")
    assert any(text and text.isspace() for text in warning_inputs)


@pytest.mark.usefixtures("llama_server")
class TestLlamaCpp:
    def test_missing_add_space_prefix_gives_one_error(self, zoo):
        report = check_gguf(zoo, "models/gemma-2/tokenizer.json", "gemma-2-stale")
        assert list_errors(report) == [("prefix-space", "tokenizer.ggml.add_space_prefix")]
        finding = get_single_finding(report, "prefix-space")
        assert (finding.input, finding.expected, finding.actual) == ("a", [235250], [476])

    def test_wrong_pre_is_a_fixable_error(self, zoo):
        report = check_gguf(zoo, "models/granite-4.1-standin", "granite-4.1-standin-wrong-pre")
        assert list_errors(report) == [("splitter", "tokenizer.ggml.pre")]
        assert get_single_finding(report, "splitter").fix.startswith("sametok fix")

    def test_gpt_oss_splits_combining_marks_and_crashes_on_long_word(self, zoo):
        report = check_gguf(zoo, "models/gpt-oss", "gpt-oss")
        assert list_errors(report) == [("splitter", "tokenizer.ggml.pre")]
        assert "Hindi" in get_single_finding(report, "splitter").affects
        crash = get_single_finding(report, "runtime-failure")
        assert (crash.severity, set(crash.input)) == ("warning", {"a"})

    def test_differences_on_unusual_input_are_warnings(self, zoo):
        report = check_gguf(zoo, "models/qwen3", "qwen3")
        inputs = {finding.rule: finding.input for finding in report.findings if finding.severity == "warning"}
        assert report.ok
        assert ": 1.0}" in inputs.pop("chat-template")  # llama.cpp writes this tool argument as 1
        assert inputs == {"normalizer": "a\u0301", "added-tokens": "</s>", "unicode-tables": "\u1c89.a"}
        assert "Vietnamese" in get_single_finding(report, "normalizer").affects

    def test_added_tokens_lost_in_conversion_are_an_error(self, zoo):
        report = check_gguf(zoo, "google-t5/t5-small/tokenizer.json", "t5-small")
        assert list_errors(report) == [("added-tokens", "tokenizer.ggml.tokens")]

    def test_byte_without_token_is_reported_as_merges(self, zoo):
        findings = exclude_notes(check_gguf(zoo, "HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2").findings)
        fields = {finding.rule: finding.cause and finding.cause.field for finding in findings}
        assert fields == {"merges": "tokenizer.ggml.tokens", "unicode-tables": "Unicode tables"}

    def test_correct_conversion_agrees(self, zoo):
        report = check_gguf(zoo, "models/llama-2", "llama-2")
        assert [comparison.verdict for comparison in report.comparisons] == ["agrees", "agrees"]
