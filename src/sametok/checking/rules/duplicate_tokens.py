"""The rule `duplicate-tokens`."""

from collections import Counter
from collections.abc import Iterator

from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.rules.protocol import Rule
from sametok.checking.subject import Subject
from sametok.checking.tokens import is_reserved
from sametok.core.cause import Cause
from sametok.core.spec import Component, TokenType, Vocabulary

_DOCUMENTATION = """
Two tokens share one id, or one token text has two ids.

**Why is this bad?** The model cannot distinguish two tokens with one id, and decoding returns only one of
them. If a text has two ids, encoding produces only one, and runtimes differ on which. llama.cpp rejects
such a file.

**Example.** `added_tokens_decoder` assigns id 500 to `<tool>`, and the vocabulary assigns it to `ing`.

**Fix.** Give every token a unique id, and rename or remove the second copy of a text.
"""


def check_reference(context: RuleContext) -> Iterator[Finding]:
    """Report the first id that two tokens share."""
    for token_id, text, other_text, cause in _find_shared_ids(context.subject):
        yield context.create_finding(
            RULE.code,
            "error",
            f"{text} and {other_text} share the id {token_id}",
            input=text,
            actual=[token_id],
            actual_tokens=[other_text],
            cause=cause,
            affects="text that contains either token, since the model cannot distinguish them",
            advice="give each token a unique id",
        )
        return


def check_files(context: RuleContext) -> Iterator[Finding]:
    """Report the first token text that has two ids."""
    spec, file_format = context.subject.declared_spec, context.subject.format
    vocabulary = spec.model.vocabulary
    duplicates = _find_duplicate_texts(vocabulary)
    if not duplicates:
        return
    text, encoded_id = duplicates[0], vocabulary.ids[duplicates[0]]
    ids = [token_id for token_id, token in enumerate(vocabulary.tokens) if token == text]
    is_rejected = file_format.rejects_duplicate_tokens
    yield context.create_finding(
        RULE.code,
        "error" if is_rejected else "warning",
        f"{text} has the ids {ids[0]} and {ids[1]}",
        input=text,
        expected=[next(token_id for token_id in ids if token_id != encoded_id)],
        actual=[encoded_id],
        cause=Cause.from_spec(spec, Component.VOCABULARY, f"has {len(duplicates):,} of its texts twice"),
        affects=f"every use: {file_format.default_runtime} rejects the file"
        if is_rejected
        else "text that contains the token",
        advice="rename the copy that the model does not use",
    )


def _find_shared_ids(subject: Subject) -> Iterator[tuple[int, str, str, Cause]]:
    """Yield an id, two texts that have it, and the field that declares the first text."""
    spec = subject.declared_spec
    vocabulary = spec.model.vocabulary
    if len(set(vocabulary.ids.values())) < len(vocabulary.ids):
        for text, token_id in vocabulary.ids.items():
            if (other_text := vocabulary.tokens[token_id]) and other_text != text:
                yield token_id, text, other_text, Cause.from_spec(spec, Component.VOCABULARY)
    added_texts: dict[int, str] = {}
    for token in spec.added_tokens:
        other_text = added_texts.get(token.id) or _get_normal_token(subject, token.id)
        added_texts[token.id] = token.content
        location = token.location or spec.get_location(Component.ADDED_TOKENS)
        # tokenizers renumbers the added tokens of tokenizer.json, which the rule added-tokens reports.
        is_renumbered = spec.format == "tokenizer.json" and location.file == spec.name
        if other_text and other_text != token.content and not is_renumbered and not is_reserved(other_text):
            yield token.id, token.content, other_text, Cause.from_location(location, Component.ADDED_TOKENS)


def _get_normal_token(subject: Subject, token_id: int) -> str | None:
    """Return the vocabulary's text for `token_id`, unless it is a control token, which may be renamed."""
    vocabulary = subject.declared_spec.model.vocabulary
    if token_id >= len(vocabulary.tokens) or not subject.format.uses_config_files:
        return None
    is_normal = not vocabulary.token_types or vocabulary.token_types[token_id] == TokenType.NORMAL
    return vocabulary.tokens[token_id] if is_normal else None


def _find_duplicate_texts(vocabulary: Vocabulary) -> list[str]:
    if len(vocabulary.ids) >= len(vocabulary.tokens):
        return []
    return [text for text, count in Counter(vocabulary.tokens).items() if text and count > 1]


RULE = Rule(
    code="duplicate-tokens",
    documentation=_DOCUMENTATION,
    check_reference=check_reference,
    check_files=check_files,
)
