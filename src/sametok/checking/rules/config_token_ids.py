"""The rule `config-token-ids`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sametok.checking.context import RuleContext
from sametok.checking.conversations import FIRST_TURN_NAME, render_conversations
from sametok.checking.findings import Finding, Severity
from sametok.checking.model_config import generates_text
from sametok.checking.rules.protocol import Rule
from sametok.checking.subject import Subject
from sametok.checking.tokens import is_reserved, is_text_id
from sametok.core.cause import Cause
from sametok.core.spec import FieldLocation, Spec
from sametok.formats.token_references import TokenIdReference, list_processor_tokens, list_token_id_references

_DOCUMENTATION = """
A `*_token_id` or `*_token_index` is out of range or names the wrong token, or a processor's `image_token` is
not a token.

This covers `config.json` and its sub-configs, `generation_config.json`, the processor configs, and the keys
of a GGUF. It is an error if the model depends on the id, as it does on a placeholder for images. Null and
negative ids, sub-configs with their own vocabulary, and a `bos_token_id` that nothing uses are not reported.
Stop ids are reported as `stop-tokens`.

**Why is this bad?** The model puts image features at the wrong positions or finds none, starts or pads a
sequence with ordinary text, or crashes with an index error.

**Example.** `image_token_index` is 32000 from the original tokenizer, and in the new one that is `ertools`.

**Fix.** Set the field to the id of the intended token, or to null if the model has no such token.
"""

# For each modality, the words by which the names of its tokens refer to it.
_MODALITY_WORDS = {"image": "image|img|patch", "video": "vid", "audio": "audio|speech|sound"}
_MEDIA_ROLE = re.compile(r"image|img|video|audio|vision|^[be]o[ia]$")
# A processor may replace its `image_token` by these tokens, and then the model's id is that of one of them.
_PATCH_ROLE = re.compile(r"patch|context|soft")
_WHITESPACE_ROLE = re.compile(r"line|space|\bnl\b|_nl\b")
_STOP_ROLES = ("eos", "eot", "eom")
# The ids that `generate` inserts into every output of a model that declares them.
_FORCED_ROLES = ("decoder_start", "forced_bos", "forced_eos")


@dataclass(frozen=True)
class _Problem:
    severity: Severity
    description: str  # completes "image_token_id is 5, "


def check_files(context: RuleContext) -> Iterator[Finding]:
    subject, spec = context.subject, context.subject.declared_spec
    references = list_token_id_references(subject.source, spec)
    processor_tokens = list_processor_tokens(subject.source) if subject.format.uses_config_files else {}
    role_texts = {role.removesuffix("_token"): text for role, text in spec.special_tokens.items()}
    role_texts |= {role: text for role, (text, _) in processor_tokens.items()}
    role_ids = {
        role: token_id
        for role, text in role_texts.items()
        if (token_id := spec.get_token_id(text)) is not None
    }
    yield from _check_processor_tokens(context, processor_tokens, role_ids, references)
    reported = set()
    for reference in references:
        key = reference.role, reference.token_id  # generation_config.json repeats config.json
        if key not in reported and (problem := _find_problem(subject, reference, role_ids)):
            reported.add(key)
            locations = [other.location for other in references if (other.role, other.token_id) == key]
            yield _report_reference(context, reference, problem, role_ids, locations)


def _check_processor_tokens(
    context: RuleContext,
    processor_tokens: Mapping[str, tuple[str, FieldLocation]],
    role_ids: Mapping[str, int],
    references: list[TokenIdReference],
) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    for role in _MODALITY_WORDS:
        if role not in processor_tokens or role in role_ids:
            continue
        model_ids = [reference.token_id for reference in references if reference.role == role]
        # A processor may expand the text into other tokens: patches, or the images of a video.
        if _list_patch_ids(role_ids) & set(model_ids) or (role == "video" and not model_ids):
            continue
        text, location = processor_tokens[role]
        control_ids = [token_id for token_id in model_ids if not is_text_id(spec, token_id)]
        intended = next(filter(None, map(spec.get_token_text, control_ids)), None)
        yield context.create_finding(
            RULE.code,
            "error",
            f"the processor's {role}_token, {text}, is not a token",
            input=text,
            add_special_tokens=False,
            expected=control_ids[:1] if intended else None,
            actual=context.subject.encode_text(text),
            cause=Cause.from_location(location, note=f"is {text}"),
            affects=f"every {role} input: the model finds no placeholder for it",
            fixes=(),
            advice=f"set {location.field} to {intended or 'the placeholder token'}, or add the token",
        )


def _find_problem(
    subject: Subject, reference: TokenIdReference, role_ids: Mapping[str, int]
) -> _Problem | None:
    spec, role, token_id = subject.declared_spec, reference.role, reference.token_id
    text = spec.get_token_text(token_id)
    is_config = subject.format.uses_config_files
    if role in _STOP_ROLES and (is_config or text is not None):
        return None  # the rules stop-tokens and missing-logits report these
    if text is None:
        problem = _check_missing_token(subject, reference, role_ids)
    elif not is_config:
        problem = _check_gguf_token(spec, reference)
    elif _MEDIA_ROLE.search(role):
        problem = _check_media_token(spec, reference, role_ids, text)
    else:
        problem = _check_control_token(spec, reference, role_ids, text)
    # Config classes have defaults for these keys, which an encoder saves and never reads.
    is_default = role in ("bos", "sep", "cls", "mask") or "." in reference.location.field
    if problem and is_default and not _MEDIA_ROLE.search(role) and not generates_text(subject):
        return _Problem("note", problem.description)
    return problem


def _check_missing_token(
    subject: Subject, reference: TokenIdReference, role_ids: Mapping[str, int]
) -> _Problem | None:
    spec, role = subject.declared_spec, reference.role
    has_row = spec.model_vocab_size is not None and reference.token_id < spec.model_vocab_size
    description = "which is not a token" if has_row else "which is out of range"
    if not subject.format.uses_config_files:  # llama.cpp uses a default id instead
        is_added = (role == "bos" and spec.prefix) or (role == "eos" and (spec.suffix or not spec.stop_ids))
        return _Problem("error" if is_added else "warning", description)
    if _MEDIA_ROLE.search(role):
        is_used = role == "image" or _find_intended_id(spec, role, role_ids) is not None
        return _Problem("error" if is_used else "warning", description)
    if has_row:  # the model can use a spare row for its own purposes, such as padding
        return _Problem("warning", description) if role in role_ids and role != "pad" else None
    is_used = role in ("pad", *_FORCED_ROLES) or role_ids.get(role) in (*spec.prefix, *spec.suffix)
    return _Problem("error" if is_used else "warning", description)


def _check_gguf_token(spec: Spec, reference: TokenIdReference) -> _Problem | None:
    """Check a GGUF's key, which itself defines the role, so only its effect shows that it is wrong."""
    token_id = reference.token_id
    if not is_text_id(spec, token_id):
        return None
    text = spec.get_token_text(token_id) or ""
    description = f"which is the ordinary token {text}"
    if reference.role == "bos":
        writes_bos = render_conversations(spec).get(FIRST_TURN_NAME, "").startswith(text)
        return _Problem("error", description) if token_id in spec.prefix or writes_bos else None
    if token_id in spec.suffix or reference.role.startswith("fim"):
        return _Problem("error", description)
    return _Problem("note", description)  # llama.cpp pads nothing, and masks nothing


def _check_media_token(
    spec: Spec, reference: TokenIdReference, role_ids: Mapping[str, int], text: str
) -> _Problem | None:
    role, token_id = reference.role, reference.token_id
    if role_ids.get(role) == token_id or (role in _MODALITY_WORDS and token_id in _list_patch_ids(role_ids)):
        return None
    if is_text_id(spec, token_id):
        return (
            None
            if _WHITESPACE_ROLE.search(role)
            else _Problem("error", f"which is the ordinary token {text}")
        )
    if role in role_ids:
        return _Problem(
            "error", f"which is {text}, and {role}_token is {spec.get_token_text(role_ids[role])}"
        )
    if role in _MODALITY_WORDS and token_id in (*spec.stop_ids, *spec.prefix, *spec.suffix):
        return _Problem("error", f"which is {text}, a token of every text")
    if role in _MODALITY_WORDS and text in render_conversations(spec).get(FIRST_TURN_NAME, ""):
        return _Problem("error", f"which is {text}, a token of every chat")
    # Models may use the image placeholder for video too, and reserved tokens for anything.
    accepted_roles = (role, "image") if role == "video" else (role,)
    is_named_so = is_reserved(text) or any(_matches_role(text, accepted) for accepted in accepted_roles)
    if not is_named_so and _find_intended_id(spec, role, role_ids) is not None:
        return _Problem("warning", f"which is {text}, although another token is named for that role")
    return None


def _check_control_token(
    spec: Spec, reference: TokenIdReference, role_ids: Mapping[str, int], text: str
) -> _Problem | None:
    role, token_id = reference.role, reference.token_id
    if role_ids.get(role) == token_id or (
        role == "bos" and (role not in role_ids or token_id in spec.prefix)
    ):
        return None
    if is_text_id(spec, token_id):
        # A role such as user_token_id names a word.
        if text.strip("Ġ▁").lower() in role.split("_") or _WHITESPACE_ROLE.search(role):
            return None
        return _Problem(
            "error" if role in _FORCED_ROLES else "warning", f"which is the ordinary token {text}"
        )
    # Any control token can pad, and `bos_token_id` is a convention unless the tokenizer adds its BOS token.
    if role in role_ids and role != "pad" and (role != "bos" or role_ids[role] in spec.prefix):
        return _Problem(
            "warning", f"which is {text}, and {role}_token is {spec.get_token_text(role_ids[role])}"
        )
    return None


def _list_patch_ids(role_ids: Mapping[str, int]) -> set[int]:
    return {token_id for role, token_id in role_ids.items() if _PATCH_ROLE.search(role)}


def _matches_role(text: str, role: str) -> bool:
    """Return whether the token `text` is named for `role`, as <|vision_start|> is for "vision_start"."""
    return all(re.search(_MODALITY_WORDS.get(word, word), text, re.IGNORECASE) for word in role.split("_"))


def _find_intended_id(spec: Spec, role: str, role_ids: Mapping[str, int]) -> int | None:
    """Return the id of the token that has `role`, or else of the only special token that is named for it."""
    if role in role_ids or not _MEDIA_ROLE.search(role):
        return role_ids.get(role)
    named_ids = [
        token.id
        for token in spec.added_tokens
        if token.special and _matches_role(token.content, role) and not is_reserved(token.content)
    ]
    return named_ids[0] if len(named_ids) == 1 else None


def _report_reference(
    context: RuleContext,
    reference: TokenIdReference,
    problem: _Problem,
    role_ids: Mapping[str, int],
    locations: list[FieldLocation],
) -> Finding:
    subject, spec, role = context.subject, context.subject.declared_spec, reference.role
    intended_id = _find_intended_id(spec, role, role_ids) if subject.format.uses_config_files else None
    value = f"the id of the model's {role} token, or remove it" if intended_id is None else intended_id
    fields = " and ".join(dict.fromkeys(f"{location.field} in {location.file}" for location in locations))
    return context.create_finding(
        RULE.code,
        problem.severity,
        f"{reference.location.field} is {reference.token_id}, {problem.description}",
        expected=None if intended_id is None else [intended_id],
        actual=[reference.token_id],
        cause=Cause.from_location(reference.location, note=f"is {reference.token_id}"),
        affects="inputs with images, audio or video"
        if _MEDIA_ROLE.search(role)
        else "code that reads the field",
        fixes=(),
        advice=f"set {fields} to {value}",
    )


RULE = Rule(code="config-token-ids", documentation=_DOCUMENTATION, check_files=check_files)
