"""The rule `conflicting-files`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from sametok.checking.context import Evidence, RuleContext
from sametok.checking.findings import Finding, Severity
from sametok.checking.fixes import CopyComponent
from sametok.checking.rules.protocol import Rule
from sametok.checking.tokens import is_reserved
from sametok.core.cause import Cause
from sametok.core.spec import AddedToken, Component, FieldLocation, Spec
from sametok.runtimes import NativeSession, Session

_DOCUMENTATION = """
Two files in one directory declare an added or special token differently.

It is an error if they give a token two ids. It is a warning if they differ in its flags or role, or if
`tokenizer.json` lacks it. A difference that changes no result is not reported.

**Why is this bad?** Programs read different files. `tokenizers` reads only `tokenizer.json`, transformers
lets `tokenizer_config.json` override it, and converters also read `added_tokens.json`.

**Example.** `tokenizer.json` has `<|im_end|>` at 32000, and `added_tokens.json` has it at 32001.

**Fix.** `sametok fix` makes every file match the reference.
"""

_MAX_TESTED_CONFLICT_COUNT = 20  # each test builds an engine


@dataclass(frozen=True)
class _Conflict:
    effective: AddedToken  # as the spec has it
    alternative: AddedToken | None  # as another file has it; None if that file lacks it
    location: FieldLocation  # in the config file

    @property
    def changes_id(self) -> bool:
        return self.alternative is not None and self.alternative.id != self.effective.id


def check_files(context: RuleContext) -> Iterator[Finding]:
    """Report the most serious token conflict of each config file, and the first conflict of roles."""
    conflicts = sorted(
        _find_conflicts(context.subject.declared_spec),
        key=lambda conflict: (is_reserved(conflict.effective.content), not conflict.changes_id),
    )
    reported_files = set()
    for conflict in conflicts[:_MAX_TESTED_CONFLICT_COUNT]:
        if conflict.location.file not in reported_files and (finding := _test_conflict(context, conflict)):
            reported_files.add(conflict.location.file)
            yield finding
    yield from islice(_check_roles(context), 1)


def _find_conflicts(spec: Spec) -> Iterator[_Conflict]:
    effective_tokens = {token.content: token for token in spec.added_tokens}
    declarations = [
        (declared.value, declared.location)
        for declared in spec.declared_values
        if isinstance(declared.value, AddedToken)
    ]
    primary_tokens = {token.content: token for token, location in declarations if location.file == spec.name}
    for token, location in declarations:
        effective, primary = effective_tokens.get(token.content), primary_tokens.get(token.content)
        if effective is None or location.file == spec.name:
            continue
        if token.id != effective.id:
            yield _Conflict(effective, replace(effective, id=token.id), location)
        elif spec.format == "tokenizer.json" and primary != effective and location == effective.location:
            vocabulary_id = spec.model.vocabulary.ids.get(token.content, token.id)
            if primary is None and vocabulary_id != token.id:
                primary = replace(effective, id=vocabulary_id)
            yield _Conflict(effective, primary, location)


def _test_conflict(context: RuleContext, conflict: _Conflict) -> Finding | None:
    """Return a finding if the alternative declaration changes a result."""
    spec, token = context.subject.declared_spec, conflict.effective
    others = (other for other in spec.added_tokens if other.content != token.content)
    alternative_spec = replace(spec, added_tokens=(*others, *filter(None, [conflict.alternative])))
    evidence = _find_evidence(token, context.subject.session, NativeSession(alternative_spec))
    if evidence is None:
        return None
    severity: Severity = "warning"
    if conflict.alternative is None:
        topic = f"whether {token.content} is an added token"
    elif conflict.changes_id:
        severity, topic = "error", f"the id of {token.content}"
    else:
        topic = f"the flags of {token.content}"
    other_file = token.location.file if token.location and token.location != conflict.location else spec.name
    return context.create_finding(
        RULE.code,
        "note" if is_reserved(token.content) else severity,
        f"the files disagree on {topic}",
        cause=Cause.from_location(
            conflict.location, Component.ADDED_TOKENS, note=f"disagrees with {other_file}"
        ),
        affects="text that contains the token, depending on which file a program reads",
        fixes=[CopyComponent(Component.ADDED_TOKENS)],
        **evidence,
    )


def _find_evidence(token: AddedToken, effective: Session, alternative: Session) -> Evidence | None:
    texts = [template.format(token.content) for template in ("{}", "a{}b", "a {} b")]
    for text, expected, actual in zip(texts, effective.encode(texts), alternative.encode(texts), strict=True):
        if expected != actual:
            return Evidence(input=text, add_special_tokens=False, expected=expected, actual=actual)
    expected_text, actual_text = (
        session.decode([[token.id]], skip_special_tokens=True)[0] for session in (effective, alternative)
    )
    if expected_text != actual_text:
        return Evidence(input=str([token.id]), expected=expected_text, actual=actual_text)
    return None


def _check_roles(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    declarations = spec.get_declared_values(Component.SPECIAL_TOKENS)

    def list_ids(content: str) -> list[int]:
        token_id = spec.get_token_id(content)
        return [] if token_id is None else [token_id]

    for declared in declarations:
        for role, content in declared.value.items() if isinstance(declared.value, Mapping) else ():
            effective = spec.special_tokens.get(role, content)
            if effective == content:
                continue
            files = (other.location.file for other in declarations if other.value == {role: effective})
            note = f"disagrees with {next(files, spec.name)}"
            yield context.create_finding(
                RULE.code,
                "warning",
                f"the files disagree on {role}: {effective} or {content}",
                expected=list_ids(effective),
                actual=list_ids(content),
                cause=Cause.from_location(declared.location, Component.SPECIAL_TOKENS, note=note),
                affects="every use of that token, depending on which file a program reads",
                fixes=[CopyComponent(Component.SPECIAL_TOKENS)],
            )


RULE = Rule(code="conflicting-files", documentation=_DOCUMENTATION, check_files=check_files)
