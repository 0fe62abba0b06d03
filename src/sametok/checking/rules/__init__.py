"""The table of rules, and the functions that run their hooks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from sametok.checking.context import RuleContext
from sametok.checking.differences import create_difference_finding
from sametok.checking.findings import Finding
from sametok.checking.fuzzing.difference import Difference
from sametok.checking.rules import (
    added_tokens,
    altered_message,
    chat_template,
    config_token_ids,
    conflicting_files,
    corpus,
    decoding,
    double_bos,
    dropped_message,
    duplicate_tokens,
    encoding,
    generation_prompt,
    gguf_merges,
    gguf_pre,
    gguf_token_types,
    lfs_pointer,
    load_failure,
    lock,
    missing_logits,
    missing_turn_end,
    model_input,
    pad_is_eos,
    resave,
    rewritten_history,
    round_trip,
    runtime_failure,
    saved_truncation,
    settings,
    skip_special_tokens,
    split_marker,
    start_end_tokens,
    stop_tokens,
    template_copies,
    token_flags,
    tokenizer_class,
    unreadable_file,
    vocab_size,
)
from sametok.checking.rules.protocol import Rule, RuleCheck
from sametok.core.errors import SametokError

# In the order in which they run.
RULES: Mapping[str, Rule] = {
    rule.code: rule
    for rule in (
        added_tokens.RULE,
        altered_message.RULE,
        config_token_ids.RULE,
        conflicting_files.RULE,
        corpus.RULE,
        *decoding.RULES,
        double_bos.RULE,
        dropped_message.RULE,
        duplicate_tokens.RULE,
        *encoding.RULES,
        generation_prompt.RULE,
        gguf_merges.RULE,
        gguf_pre.RULE,
        gguf_token_types.RULE,
        lfs_pointer.RULE,
        load_failure.RULE,
        lock.RULE,
        missing_logits.RULE,
        missing_turn_end.RULE,
        pad_is_eos.RULE,
        rewritten_history.RULE,
        round_trip.RULE,
        runtime_failure.RULE,
        saved_truncation.RULE,
        skip_special_tokens.RULE,
        split_marker.RULE,
        start_end_tokens.RULE,
        stop_tokens.RULE,
        template_copies.RULE,
        token_flags.RULE,
        tokenizer_class.RULE,
        unreadable_file.RULE,
        vocab_size.RULE,
        # Of findings with one cause the first is kept, and these also see the other rules' defects.
        chat_template.RULE,
        settings.RULE,
        model_input.RULE,
        resave.RULE,
    )
}


def run_file_rules(context: RuleContext, incomplete_rules: list[str] | None = None) -> Iterator[Finding]:
    """Yield the findings on the subject's own files.

    `incomplete_rules` gains a description of the rules that could not finish.
    """
    file_checks = _select_checks(RULES.values(), lambda rule: rule.check_files)
    if context.subject.declared_spec is context.reference.declared_spec:
        reference_checks = _select_checks(RULES.values(), lambda rule: rule.check_reference)
        yield from _run_checks(reference_checks + file_checks, context, incomplete_rules)
        return
    findings = list(_run_checks(file_checks, context, incomplete_rules))
    if not findings:
        return
    # A defect that the copy inherited is reported with the reference's cause, so that the two are combined.
    reference_findings = _run_checks(
        file_checks, replace(context, subject=context.reference.to_native()), None
    )
    inherited = {_get_defect_key(finding): finding for finding in reference_findings}
    for finding in findings:
        yield replace(inherited.get(_get_defect_key(finding), finding), subject=finding.subject)


def run_subject_rules(
    context: RuleContext, incomplete_rules: list[str] | None = None, rules: Iterable[Rule] = RULES.values()
) -> Iterator[Finding]:
    """Yield the findings of `rules` from comparing the subject with the reference."""
    return _run_checks(_select_checks(rules, lambda rule: rule.check_subject), context, incomplete_rules)


def classify_difference(context: RuleContext, difference: Difference) -> Finding:
    """Return a fuzzer's `difference` as a finding of the first rule that describes it."""

    def find_workaround() -> str | None:
        hooks = (rule.find_workaround for rule in RULES.values() if rule.find_workaround)
        return next(filter(None, (hook(context, difference) for hook in hooks)), None)

    for rule in RULES.values():
        if rule.describe_difference and (message := rule.describe_difference(context, difference)):
            return create_difference_finding(context, rule.code, message, difference, find_workaround)
    raise AssertionError(f"no rule describes a difference of kind {difference.kind}")


def _select_checks(
    rules: Iterable[Rule], get_hook: Callable[[Rule], RuleCheck | None]
) -> list[tuple[str, RuleCheck]]:
    return [(rule.code, hook) for rule in rules if (hook := get_hook(rule))]


def _get_defect_key(finding: Finding) -> str:
    return repr((finding.rule, finding.severity, finding.input, finding.expected, finding.actual))


def _run_checks(
    checks: Iterable[tuple[str, RuleCheck]], context: RuleContext, incomplete_rules: list[str] | None
) -> Iterator[Finding]:
    codes_by_reason: dict[str, list[str]] = {}
    for code, run_check in checks:
        try:
            yield from run_check(context)
        except SametokError as error:  # an engine or runtime failed, or a request limit was reached
            codes_by_reason.setdefault(str(error), []).append(code)
    if incomplete_rules is not None:
        for reason, codes in codes_by_reason.items():
            noun = "rule" if len(codes) == 1 else "rules"
            incomplete_rules.append(f"{noun} {', '.join(codes)} on {context.subject.label} ({reason})")
