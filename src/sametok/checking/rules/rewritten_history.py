"""The rule `rewritten-history`."""

from collections.abc import Iterator

from sametok.checking import conversations
from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.rules.protocol import Rule
from sametok.core.cause import Cause
from sametok.core.conversation import Conversation
from sametok.core.spec import Component

_DOCUMENTATION = """
The chat template renders an earlier turn differently once another turn follows. This is a note.

**Why is this bad?** The next prompt does not begin with the previous one, so a prefix cache is reused only
up to the change. In multi-turn training, the model sees a different history than when it is served.

**Example.** A reasoning model's template drops the `<think>` block of every assistant message but the last.

**Fix.** Usually none, because it is intended. `extend_chat` keeps the sampled ids where it can, and raises
an error where it cannot.
"""


def check_reference(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    for name, prompt in conversations.render_conversations(spec).items():
        conversation = conversations.CONVERSATIONS[name]
        if len(conversation.messages) < 3 or conversation.tools:
            continue
        earlier_turns = Conversation(conversation.messages[:-1], add_generation_prompt=False)
        earlier_prompt = conversations.try_render_text(spec, earlier_turns) or ""
        # Text after the last assistant message, such as an EOS token, is not part of the history.
        history = "".join(earlier_prompt.rpartition(conversations.ASSISTANT_CONTENT)[:2])
        if not conversations.is_same_text(spec, history, prompt[: len(history)]):
            yield context.create_finding(
                RULE.code,
                "note",
                "the chat template rewrites an earlier turn when another follows",
                cause=Cause.from_spec(spec, Component.CHAT_TEMPLATES),
                affects=f"only the reuse of a prefix cache, in {name}",
                fixes=(),
                **conversations.build_evidence(conversation, history, prompt),
            )
            return


RULE = Rule(code="rewritten-history", documentation=_DOCUMENTATION, check_reference=check_reference)
