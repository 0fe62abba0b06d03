"""The rule `pad-is-eos`."""

from collections.abc import Iterator

from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.rules.protocol import Rule
from sametok.core.cause import Cause
from sametok.core.spec import Component

_DOCUMENTATION = """
The padding token is also the EOS token. This is a note, because it matters only in training.

**Why is this bad?** Collators that mask padding by its id also mask every real EOS token, so the fine-tuned
model never learns to stop.

**Example.** `pad_token` and `eos_token` are both `<|im_end|>`.

**Fix.** Before fine-tuning, set `pad_token` to an unused token, or mask by the attention mask.
"""


def check_reference(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    pad_token = spec.special_tokens.get("pad_token")
    if pad_token is None or pad_token != spec.special_tokens.get("eos_token"):
        return
    if not context.subject.format.uses_config_files:  # only transformers' formats are used for training
        return
    files = (
        declared.location.file
        for declared in spec.declared_values
        if declared.value == {"pad_token": pad_token}
    )
    file = next(files, spec.get_location(Component.SPECIAL_TOKENS).file)
    yield context.create_finding(
        RULE.code,
        "note",
        f"{pad_token} is both the padding token and the EOS token",
        input=pad_token,
        cause=Cause(file, "pad_token", "is the same as eos_token", component=Component.SPECIAL_TOKENS),
        affects="only training that masks padding by its id, which also excludes the EOS token from the loss",
        fixes=(),
        advice="before fine-tuning, set pad_token to an unused token",
    )


RULE = Rule(code="pad-is-eos", documentation=_DOCUMENTATION, check_reference=check_reference)
