"""The rule `token-flags`."""

from collections.abc import Iterator
from dataclasses import replace

from sametok import engines
from sametok.checking.context import RuleContext
from sametok.checking.conversations import render_conversations
from sametok.checking.findings import Finding
from sametok.checking.rules.protocol import Rule
from sametok.core.cause import Cause
from sametok.core.pipeline import flatten_steps
from sametok.core.spec import AddedToken, Component, Spec

_DOCUMENTATION = """
A flag of a control token removes an adjacent newline, or prevents the token from being matched.

`lstrip` and `rstrip` remove the whitespace around a token. With `normalized` or `single_word`, a token is
matched only after a space. Only the chat template's tokens and the stop tokens are tested, because a mask
token strips whitespace by design.

**Why is this bad?** The model receives a different prompt than the template wrote, and runtimes without
these flags keep the newline. An EOS token that is not matched is encoded as text, so a model that is
fine-tuned on it never learns to stop.

**Example.** `</s>` has `normalized: true` under a normalizer that prepends `▁`. `Hi</s>` ends in the tokens
`</`, `s` and `>`.

**Fix.** Clear the flag in `tokenizer.json` and `tokenizer_config.json`, unless the model was trained with it.
"""

# For each flag: a format string for a text that shows it, and its effect there.
_PROBES = {
    "normalized": ("a{}", "is not matched directly after a word"),
    "single_word": ("a{}", "is not matched directly after a word"),
    "rstrip": ("{}\n", "removes the newline after it"),
    "lstrip": ("\n{}", "removes the newline before it"),
}
_MAX_TESTED_TOKEN_COUNT = 20  # for each flag; each test builds an engine


def check_reference(context: RuleContext) -> Iterator[Finding]:
    subject, spec = context.subject, context.subject.declared_spec
    if not subject.format.stores_token_flags:
        return
    prompts = "\0".join(render_conversations(spec).values())
    for flag, (text_format, effect) in _PROBES.items():
        candidates = [token for token in spec.added_tokens if _is_candidate(spec, token, flag, prompts)]
        for token in candidates[:_MAX_TESTED_TOKEN_COUNT]:
            text = text_format.format(token.content)
            expected, actual = _encode_without_flag(spec, token, flag, text), subject.encode_text(text)
            if expected == actual or (flag == "normalized" and token.id in actual):
                continue
            affects_chats = text in prompts or (token.content in prompts and "\n" not in text)
            location = token.location or spec.get_location(Component.ADDED_TOKENS)
            note = f"has {flag}: true for {token.content}"
            yield context.create_finding(
                RULE.code,
                "error" if affects_chats or token.id not in actual else "warning",
                f"{token.content} {effect}",
                input=text,
                add_special_tokens=False,
                expected=expected,
                actual=actual,
                cause=Cause.from_location(location, Component.ADDED_TOKENS, note=note),
                affects="chats" if affects_chats else "text that contains the token, such as training text",
                advice=f"set {flag} to false for the token, unless the model was trained with it",
            )
            return


def _is_candidate(spec: Spec, token: AddedToken, flag: str, prompts: str) -> bool:
    if not getattr(token, flag):
        return False
    if flag == "normalized" and all(step.get("type") == "NFC" for step in flatten_steps(spec.normalizer)):
        return False
    if flag in ("lstrip", "rstrip") and prompts:
        return _PROBES[flag][0].format(token.content) in prompts
    return token.id in spec.stop_ids or (
        token.special and token.content in prompts and not token.content.isspace()
    )


def _encode_without_flag(spec: Spec, token: AddedToken, flag: str, text: str) -> list[int]:
    tokens = {other.content: other for other in spec.added_tokens}
    tokens[token.content] = replace(token, **{flag: False})  # type: ignore[arg-type]
    return engines.build_engine(replace(spec, added_tokens=tuple(tokens.values()))).encode(text)


RULE = Rule(code="token-flags", documentation=_DOCUMENTATION, check_reference=check_reference)
