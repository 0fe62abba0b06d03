"""The rule `double-bos`."""

from collections.abc import Iterator

from sametok.checking import conversations
from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.rules.protocol import Rule
from sametok.core.cause import Cause
from sametok.core.spec import Component

_DOCUMENTATION = """
The chat template writes the BOS token, and the tokenizer adds another.

This is a note, because `apply_chat_template` and chat endpoints add nothing to the rendered text. It is an
error if the template itself writes the token twice.

**Why is this bad?** Code that renders a chat to text and then encodes it with default options starts every
prompt with two BOS tokens, which the model never saw in training.

**Example.** The template begins with `{{ bos_token }}`. `tokenizer(text)` on its output gives
`[2, 2, 106, ...]`.

**Fix.** Encode rendered chats with `add_special_tokens=False`, or use `encode_chat`.
"""


def check_reference(context: RuleContext) -> Iterator[Finding]:
    subject, spec = context.subject, context.subject.declared_spec
    bos_token = spec.special_tokens.get("bos_token")
    prompt = next(iter(conversations.render_conversations(spec).values()), "")
    if not bos_token or not prompt.startswith(bos_token):
        return
    bos_ids = [token.id for token in spec.added_tokens if token.content == bos_token]
    if prompt.startswith(bos_token * 2):
        yield context.create_finding(
            RULE.code,
            "error",
            f"the chat template writes {bos_token} twice",
            cause=Cause.from_spec(spec, Component.CHAT_TEMPLATES),
            affects="every chat",
            advice="remove one from the template",
            **conversations.build_evidence(conversations.FIRST_TURN, prompt.removeprefix(bos_token), prompt),
        )
    elif bos_ids and list(spec.prefix) == bos_ids and not subject.format.adds_bos_eos_to_chats:
        note = f"writes {bos_token}, and {spec.get_location(Component.PREFIX).field} adds another"
        yield context.create_finding(
            RULE.code,
            "note",
            f"a chat that is rendered and then encoded starts with {bos_token} twice",
            input=bos_token,
            add_special_tokens=True,
            expected=[*bos_ids, *spec.suffix],
            actual=subject.encode_text(bos_token, add_special_tokens=True),
            cause=Cause.from_spec(spec, Component.CHAT_TEMPLATES, note),
            affects="only code that renders a chat to text and then encodes it",
            advice="encode rendered chats with add_special_tokens=False",
        )


RULE = Rule(code="double-bos", documentation=_DOCUMENTATION, check_reference=check_reference)
