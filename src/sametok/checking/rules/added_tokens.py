"""The rule `added-tokens`."""

from collections.abc import Iterator

from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.fuzzing.difference import Difference
from sametok.checking.library import load_in_tokenizers
from sametok.checking.rules.protocol import Rule
from sametok.checking.tokens import format_name_list, is_reserved
from sametok.core.cause import Cause
from sametok.core.spec import AddedToken, Component, Spec

_DOCUMENTATION = """
An added token is missing, has a different id, or is matched differently.

Added tokens are compared between the two sides. A single file is also reported if its added tokens leave a
gap, repeat an id or are out of order, because `tokenizers` ignores the ids in the file and numbers the
tokens consecutively. That is a note if only reserved tokens move.

**Why is this bad?** The model reads the embedding of another token, often an untrained one, or receives a
control token as several text tokens.

**Example.** The vocabulary ends at 799 and `<tool>` is declared at 805. `tokenizers` gives it 800, and a
GGUF of the same directory gives it 805.

**Fix.** Fill each gap with placeholder tokens. `sametok fix` restores the tokens that a copy has lost.
"""


def check_files(context: RuleContext) -> Iterator[Finding]:
    """Report added tokens that `tokenizers` renumbers."""
    spec = context.subject.declared_spec
    if spec.format != "tokenizer.json" or _has_consecutive_ids(spec):
        return
    tokenizer = load_in_tokenizers(context.subject)
    tokenizer.no_padding()
    moved = [token for token in _list_file_tokens(spec) if tokenizer.token_to_id(token.content) != token.id]
    if not moved:
        return
    moved.sort(key=lambda token: is_reserved(token.content))
    first, names = moved[0], format_name_list([token.content for token in moved])
    actual = tokenizer.encode(first.content, add_special_tokens=False).ids
    yield context.create_finding(
        RULE.code,
        "note" if is_reserved(first.content) else "error",
        f"tokenizers gives {names} a different id than the file declares",
        input=first.content,
        add_special_tokens=False,
        expected=[first.id],
        actual=actual,
        actual_tokens=list(map(tokenizer.id_to_token, actual)),
        cause=Cause.from_spec(spec, Component.ADDED_TOKENS, _explain_renumbering(spec, first)),
        affects="every text that contains such a token, in tokenizers and transformers",
        advice="give each added token a unique id, in order, with placeholder tokens in any gap",
    )


def describe_difference(context: RuleContext, difference: Difference) -> str | None:
    return f"{context.subject_name} {difference.description}" if difference.concerns_added_tokens else None


def _list_file_tokens(spec: Spec) -> list[AddedToken]:
    """Return the added tokens as tokenizer.json lists them, before config files override them."""
    values = (declared.value for declared in spec.declared_values if declared.location.file == spec.name)
    return [value for value in values if isinstance(value, AddedToken)]


def _has_consecutive_ids(spec: Spec) -> bool:
    ids, tokens = spec.model.vocabulary.ids, _list_file_tokens(spec)
    new_ids = [token.id for token in tokens if token.content not in ids]
    matches_vocabulary = all(ids.get(token.content, token.id) == token.id for token in tokens)
    return matches_vocabulary and new_ids == list(range(len(ids), len(ids) + len(new_ids)))


def _explain_renumbering(spec: Spec, token: AddedToken) -> str:
    added = ((other.content, other.id) for other in _list_file_tokens(spec))
    for content, token_id in [*added, *spec.model.vocabulary.ids.items()]:
        if content == token.content and token_id != token.id:
            return f"has {token.content} at {token.id}, and the file also has it at {token_id}"
        if content != token.content and token_id == token.id:
            return f"has {token.content} at {token.id}, which is also the id of {content}"
    return f"has a gap, or is out of order, before {token.id}"


RULE = Rule(
    code="added-tokens",
    documentation=_DOCUMENTATION,
    check_files=check_files,
    describe_difference=describe_difference,
)
