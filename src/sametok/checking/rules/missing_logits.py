"""The rule `missing-logits`."""

from collections.abc import Iterator
from dataclasses import replace

from sametok.checking.context import RuleContext
from sametok.checking.conversations import render_conversations
from sametok.checking.findings import Finding, Severity
from sametok.checking.model_config import generates_text, read_embedding
from sametok.checking.rules.protocol import Rule
from sametok.checking.subject import Subject
from sametok.checking.tokens import format_name_list, is_reserved
from sametok.core.cause import Cause
from sametok.core.spec import Component

_DOCUMENTATION = """
The tokenizer can produce an id that exceeds the model's embedding size.

The embedding size comes from the header of the safetensors or GGUF file, or without weights from
`vocab_size`. It is an error if normal text, the chat template, padding or a stop id uses such an id, and a
warning if a user must type the token. In a GGUF it is always an error, because llama.cpp rejects the
weights. Unused embedding rows are not reported.

**Why is this bad?** The id crashes the model with an index error, the model can never generate it, and code
that sizes a mask by the tokenizer fails on the logits.

**Example.** A tokenizer has 262,145 tokens, and the embedding has 262,144 rows. The text
`<image_soft_token>` gives the id 262144.

**Fix.** Resize the embedding and train the new rows, or remove the token. Encode untrusted text with
`split_special_tokens=True`. `Grammar.logits_processor` accepts logits of any size.
"""

_ADVICE = "resize the model's embedding and train the new rows, or remove the token from the tokenizer"


def check_files(context: RuleContext) -> Iterator[Finding]:
    subject, spec = context.subject, context.subject.declared_spec
    row_count, cause = _read_embedding_size(subject)
    if row_count is None:
        return
    vocabulary_texts = {
        token_id: text
        for token_id, text in enumerate(spec.model.vocabulary.tokens[row_count:], row_count)
        if text
    }
    added_texts = {token.id: token.content for token in spec.added_tokens if token.id >= row_count}
    stop_texts = {token_id: "no token" for token_id in spec.stop_ids if token_id >= row_count}
    if stop_texts and not generates_text(subject):
        stop_texts = {}
    texts = stop_texts | vocabulary_texts | added_texts
    if not texts:
        return
    uses = {token_id: use for token_id, use in _list_implicit_uses(subject) if token_id in texts}
    for token_id, text in vocabulary_texts.items():
        if token_id not in added_texts and not is_reserved(text):
            uses.setdefault(token_id, "normal text")
    if not subject.format.uses_config_files:
        uses = dict.fromkeys(
            [*uses, *texts], f"every use: {subject.format.default_runtime} rejects the weights"
        )
    ids = list(dict.fromkeys([*uses, *sorted(texts, key=lambda token_id: is_reserved(texts[token_id]))]))
    first_id = ids[0]
    if spec.get_token_text(first_id) is None:
        cause = Cause.from_spec(
            spec, Component.STOP_IDS, f"has {first_id}, and the embedding size is {row_count:,}"
        )
    severity: Severity = "error" if uses else "note" if is_reserved(texts[first_id]) else "warning"
    names = format_name_list([f"{token_id} ({texts[token_id]})" for token_id in ids])
    predicate = f"id {names} exceeds" if len(ids) == 1 else f"ids {names} exceed"
    text_input = subject.get_token_bytes(first_id).decode(errors="ignore") or None
    yield context.create_finding(
        RULE.code,
        severity,
        f"token {predicate} the embedding size {row_count:,}",
        input=text_input,
        add_special_tokens=False if text_input else None,
        actual=subject.encode_text(text_input) if text_input else [first_id],
        cause=cause,
        affects=uses.get(first_id, "only text that contains the token, which crashes the model"),
        fixes=(),
        advice=_ADVICE if uses else f"encode untrusted text with split_special_tokens=True, or {_ADVICE}",
    )


def _read_embedding_size(subject: Subject) -> tuple[int | None, Cause]:
    """Return the number of embedding rows, preferably from the weights, and the field that has it."""
    spec = subject.declared_spec
    if embedding := read_embedding(subject):
        row_count, location = embedding
        return row_count, Cause.from_location(
            location, Component.MODEL_VOCAB_SIZE, note=f"has {row_count:,} rows"
        )
    cause = Cause.from_spec(spec, Component.MODEL_VOCAB_SIZE)
    return spec.model_vocab_size, replace(cause, note=cause.note or f"is {spec.model_vocab_size}")


def _list_implicit_uses(subject: Subject) -> Iterator[tuple[int, str]]:
    """Yield the ids that are used without being typed, each with what it affects, the broadest last."""
    spec = subject.declared_spec
    if (pad_id := spec.get_token_id(spec.special_tokens.get("pad_token", ""))) is not None:
        yield pad_id, "every padded batch"
    for token_id in spec.stop_ids:
        yield token_id, "stopping: the model can never generate this stop id"
    for name, prompt in reversed(list(render_conversations(spec).items())):
        for token_id in subject.encode_text(prompt):
            yield token_id, name
    for token_id in (*spec.prefix, *spec.suffix):
        yield token_id, "every text"


RULE = Rule(code="missing-logits", documentation=_DOCUMENTATION, check_files=check_files)
