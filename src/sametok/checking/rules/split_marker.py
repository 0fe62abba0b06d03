"""The rule `split-marker`."""

import re
from collections.abc import Iterator

from sametok.checking import conversations
from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.rules.protocol import Rule
from sametok.checking.template_probes import TAG
from sametok.checking.tokens import format_name_list
from sametok.core.cause import Cause
from sametok.core.spec import Component, Spec

_DOCUMENTATION = """
The chat template writes a delimiter that is not a single token.

It is an error if the delimiter ends the assistant's turn, is in the vocabulary, or is named like other
delimiters that are tokens. Otherwise a delimiter of the form `<|name|>` is a warning, because some models
are trained on such text. Plain tags such as `<tools>` and `[INST]` are not reported.

**Why is this bad?** The model receives several text tokens in place of the control token that it was trained
on, and a turn that ends in text tokens has no stop id.

**Example.** The template writes `<|im_start|>` and `<|im_end|>`, and only the second is an added token.

**Fix.** Add the token with the id that it had in training, or use the model's own template.
"""

_PIPE_DELIMITER = re.compile(r"<[|｜][^<>\s]{1,40}[|｜]>")
_DELIMITER = re.compile(rf"{_PIPE_DELIMITER.pattern}|</?\w{{1,40}}>|\[/?[A-Z_]{{3,40}}\]")
_MAX_DELIMITER_COUNT = 200


def check_reference(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    is_certain = dict(_find_candidates(spec))
    if not is_certain:
        return
    results = zip(is_certain, context.subject.session.encode(list(is_certain)), strict=True)
    split = {
        delimiter: ids for delimiter, ids in results if spec.model.vocabulary.ids.get(delimiter) not in ids
    }
    if delimiters := sorted(split, key=lambda delimiter: not is_certain[delimiter]):
        yield _create_finding(context, delimiters, split[delimiters[0]], is_certain[delimiters[0]])


def _find_candidates(spec: Spec) -> Iterator[tuple[str, bool]]:
    """Yield each delimiter that is not an added token, and whether it is certainly meant to be one."""
    prompts = conversations.render_conversations(spec)
    all_text = " ".join(prompts.values())
    plain_text = " ".join(text for name, text in prompts.items() if name in conversations.PLAIN_CONVERSATIONS)
    used_tokens = [
        token.content for token in spec.added_tokens if token.content.strip() and token.content in all_text
    ]
    token_words = {
        word
        for token in used_tokens
        if token in plain_text and _DELIMITER.match(token)
        for word in _split_name(token)
    }
    turn_end = conversations.get_text_after_reply(spec).strip()
    delimiters = [*_DELIMITER.findall(all_text), *TAG.findall(turn_end)[:1]]
    for delimiter in list(dict.fromkeys(delimiters))[:_MAX_DELIMITER_COUNT]:
        if any(delimiter in token for token in used_tokens):
            continue
        has_pipes = _PIPE_DELIMITER.fullmatch(delimiter) is not None
        ends_turn = turn_end.startswith(delimiter) and not any(token in turn_end for token in used_tokens)
        # Plain tags are common in prompts, so they must share two words: <start_of_turn> and <end_of_turn>.
        is_related = len(token_words & _split_name(delimiter)) >= (1 if has_pipes else 2)
        is_certain = ends_turn or (
            delimiter in plain_text and (is_related or delimiter in spec.model.vocabulary.ids)
        )
        if is_certain or has_pipes:
            yield delimiter, is_certain


def _split_name(delimiter: str) -> set[str]:
    return set(re.findall(r"[a-z]+", delimiter.lower())) - {"start", "begin", "end"}


def _create_finding(
    context: RuleContext, delimiters: list[str], actual: list[int], is_certain: bool
) -> Finding:
    spec, delimiter = context.subject.declared_spec, delimiters[0]
    token_id = spec.model.vocabulary.ids.get(delimiter)
    if token_id is None:
        cause = Cause.from_spec(spec, Component.CHAT_TEMPLATES, f"writes {delimiter}, which is not a token")
        advice = "add the token with the id that it had in training, or use the model's own template"
    else:
        cause = Cause.from_spec(spec, Component.ADDED_TOKENS, f"does not make {delimiter} an added token")
        advice = f"make id {token_id} a special token"
    return context.create_finding(
        RULE.code,
        "error" if is_certain else "warning",
        f"the chat template writes {format_name_list(delimiters)}, which is split into several tokens",
        input=delimiter,
        add_special_tokens=False,
        expected=None if token_id is None else [token_id],
        actual=actual,
        cause=cause,
        affects=next(
            name for name, text in conversations.render_conversations(spec).items() if delimiter in text
        ),
        advice=advice if is_certain else f"unless the model was trained on it as text, {advice}",
    )


RULE = Rule(code="split-marker", documentation=_DOCUMENTATION, check_reference=check_reference)
