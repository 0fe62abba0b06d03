"""Compare the prompts of two subjects, each of which is a file or a runtime."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice

from sametok.chat.jinja.inputs import InputCopier
from sametok.checking.conversations import (
    CONVERSATIONS,
    FIRST_TURN,
    TOOLS_NAME,
    Outcome,
    is_same_text,
    render_outcome,
    try_render_text,
)
from sametok.checking.fuzzing.chat.search import (
    ChatDifference,
    classify_for_spec,
    compare_outcomes,
    list_covering_conversations,
    search_templates,
    select_most_severe,
    shrink_difference,
)
from sametok.checking.fuzzing.chat.typicality import Typicality
from sametok.checking.subject import Subject
from sametok.core.conversation import Conversation
from sametok.core.errors import CheckSkippedError, SametokError
from sametok.core.sequences import get_common_prefix_length
from sametok.core.spec import Spec
from sametok.engines.ids import find_affix_ids

# The number of generated conversations that a runtime is sent, and of attempts to shrink a difference.
_LIBRARY_CONVERSATION_COUNT = 48
_SERVER_CONVERSATION_COUNT = 16  # llama-server analyzes the template again for each request
_REMOTE_CONVERSATION_COUNT = 3
_LIBRARY_SHRINK_COUNT = 60
_SERVER_SHRINK_COUNT = 20

_ADDS_GENERATION_PROMPT = "adds the generation prompt where the chat template omits it"
_PREPARES_MESSAGES = "handles null content or the names of the reasoning field differently than the reference"


def find_chat_difference(reference: Subject, subject: Subject) -> ChatDifference | None:
    """Return the most severe difference between the prompts of `reference` and `subject`, if any is found."""

    def generate_differences() -> Iterator[ChatDifference | None]:
        has_runtime = reference.runtime or subject.runtime
        # A runtime is sent few conversations, so templates that no file comparison covers are searched here.
        is_only_comparison = subject.runtime is None or subject.format.is_defined_by_runtime
        has_other_templates = reference.declared_spec.chat_templates != subject.declared_spec.chat_templates
        if not has_runtime or (
            is_only_comparison and has_other_templates and not subject.capabilities.is_remote
        ):
            yield _search_files(reference, subject)
        if has_runtime:
            yield _search_runtimes(reference, subject)

    return select_most_severe(generate_differences())


def add_bos_eos(side: Subject, text: str) -> str:
    """Return `text` with the BOS and EOS tokens that the format's runtime adds to a rendered chat."""
    if not side.format.adds_bos_eos_to_chats:
        return text
    spec = side.declared_spec
    prefix, suffix = (side.decode_bytes(ids).decode(errors="replace") for ids in (spec.prefix, spec.suffix))
    return prefix + text.removeprefix(prefix).removesuffix(suffix) + suffix


def _render_file(side: Subject, conversation: Conversation) -> Outcome:
    outcome = render_outcome(side.declared_spec, conversation)
    return add_bos_eos(side, outcome) if isinstance(outcome, str) else outcome


def _is_relevant(reference: Subject, subject: Subject, conversation: Conversation) -> bool:
    is_served = reference.format.adds_bos_eos_to_chats or subject.format.adds_bos_eos_to_chats
    return conversation.add_generation_prompt or not is_served  # a server always adds the generation prompt


def _search_files(reference: Subject, subject: Subject) -> ChatDifference | None:
    def render_side(spec: Spec, conversation: Conversation) -> Outcome:
        return _render_file(reference if spec is reference.declared_spec else subject, conversation)

    is_relevant = partial(_is_relevant, reference, subject)
    return search_templates(reference.declared_spec, subject.declared_spec, render_side, is_relevant)


def _is_server(side: Subject) -> bool:
    return side.capabilities.is_remote or side.capabilities.list_chat_rewrites is not None


def _has_media(conversation: Conversation) -> bool:
    contents = (message.get("content") for message in conversation.messages)
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any(not isinstance(part, dict) or part.get("type") != "text" for part in parts)


def _search_runtimes(reference: Subject, subject: Subject) -> ChatDifference | None:
    spec = reference.declared_spec
    if _render_side(reference, FIRST_TURN) is None or _render_side(subject, FIRST_TURN) is None:
        return None  # a runtime without a template engine renders nothing
    is_remote = reference.capabilities.is_remote or subject.capabilities.is_remote
    is_server = _is_server(reference) or _is_server(subject)

    def is_sendable(conversation: Conversation) -> bool:
        if not _is_relevant(reference, subject, conversation):
            return False
        # A request cannot select a template by name, and a server needs real media and a model for them.
        if is_server and ("chat_template" in conversation.variables or _has_media(conversation)):
            return False
        return classify_for_spec(spec, conversation) >= (Typicality.TYPICAL if is_remote else Typicality.RARE)

    def generate_conversations() -> Iterator[Conversation]:
        yield from (FIRST_TURN, CONVERSATIONS[TOOLS_NAME]) if is_remote else CONVERSATIONS.values()
        generated = list(filter(is_sendable, list_covering_conversations(spec)))
        if is_remote:
            generated.sort(key=lambda conversation: False not in conversation.variables.values())
            yield from generated[:_REMOTE_CONVERSATION_COUNT]
        else:
            yield from islice(
                generated, _SERVER_CONVERSATION_COUNT if is_server else _LIBRARY_CONVERSATION_COUNT
            )

    def compare(conversation: Conversation) -> ChatDifference | None:
        return _compare_runtimes(reference, subject, conversation) if is_sendable(conversation) else None

    difference = select_most_severe(map(compare, generate_conversations()))
    attempt_count = 0 if is_remote else _SERVER_SHRINK_COUNT if is_server else _LIBRARY_SHRINK_COUNT
    return difference and shrink_difference(spec, difference, compare, Typicality.TYPICAL, attempt_count)


def _compare_runtimes(
    reference: Subject, subject: Subject, conversation: Conversation
) -> ChatDifference | None:
    expected = _render_side(reference, conversation)
    actual = _render_side(subject, conversation, expected if isinstance(expected, str) else None)
    if expected is None or actual is None:
        return None
    difference = compare_outcomes(reference.declared_spec, conversation, expected, actual, Typicality.TYPICAL)
    if difference is None:
        return None
    if isinstance(actual, str):
        for description, text in _render_rewrites(reference, subject, conversation):
            if is_same_text(reference.declared_spec, text, actual):
                return replace(difference, expected=expected, severity="note", explanation=description)
            # A deliberate change that comes first in the prompt must not hide the one that is reported.
            if isinstance(difference.expected, str) and (
                get_common_prefix_length(text, actual) > get_common_prefix_length(difference.expected, actual)
            ):
                difference = replace(difference, expected=text)
    if subject.capabilities.is_remote and not isinstance(actual, str):
        return replace(difference, severity="warning")  # the server may have tools disabled
    if not _is_server(subject):
        # Releases of transformers differ in what they do to the messages before they render them.
        messages = json.loads(json.dumps(InputCopier().copy_messages(conversation.messages)))
        prepared = replace(conversation, messages=messages)
        if messages != conversation.messages and not _compare_runtimes(reference, subject, prepared):
            return replace(difference, severity="note", explanation=_PREPARES_MESSAGES)
    return difference


def _render_side(side: Subject, conversation: Conversation, expected: str | None = None) -> Outcome | None:
    """Return everything that the model receives, as text, or None if the runtime renders no chats.

    The text fuzzer compares how that text is encoded.
    """
    if side.runtime is None:
        return _render_file(side, conversation)
    try:
        prompt = side.session.render_prompt(conversation)
        if prompt is None:
            return None
        texts = dict.fromkeys(filter(None, [expected])) | {prompt.text: None}
        ids_by_text = dict(zip(texts, side.session.encode(list(texts)), strict=True))
    except CheckSkippedError:
        raise
    except SametokError as error:
        return error
    if expected and ids_by_text[expected] == prompt.ids:
        return expected
    if affixes := find_affix_ids(ids_by_text[prompt.text], prompt.ids):
        prefix, suffix = (side.decode_bytes(ids).decode(errors="replace") for ids in affixes)
        return prefix + prompt.text + suffix
    return side.decode_bytes(prompt.ids).decode(errors="replace")


def _render_rewrites(
    reference: Subject, subject: Subject, conversation: Conversation
) -> Iterator[tuple[str, str]]:
    """Yield a description of each rewrite that `subject` may apply, and the reference's prompt after it."""
    spec = reference.declared_spec
    if list_rewrites := subject.capabilities.list_chat_rewrites:
        for rewrite in list_rewrites(conversation, try_render_text(spec, conversation) or ""):
            if text := try_render_text(spec, rewrite.conversation, **rewrite.variables):
                yield rewrite.description, add_bos_eos(reference, text)
                generation_prompt = _get_generation_prompt(spec, rewrite.variables)
                if not text.endswith(generation_prompt):
                    yield _ADDS_GENERATION_PROMPT, add_bos_eos(reference, text + generation_prompt)


def _get_generation_prompt(spec: Spec, variables: Mapping[str, object]) -> str:
    opened, closed = (
        try_render_text(spec, replace(FIRST_TURN, add_generation_prompt=is_added), **variables) or ""
        for is_added in (True, False)
    )
    return opened.removeprefix(closed) if closed and opened.startswith(closed) else ""
