"""Location of the generation prompt in rendered text, and its comparison with assistant headers."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from sametok.chat.jinja.attribution.delimiters import TurnDelimiters
from sametok.chat.jinja.attribution.segments import Segment, attribute_segments
from sametok.chat.jinja.inputs import TOOL_ROLES
from sametok.chat.jinja.render import RenderResult
from sametok.chat.jinja.sandbox.taint import NO_MESSAGE
from sametok.core.errors import SametokError

_default_prompt_cache: WeakKeyDictionary[TurnDelimiters, tuple[str, int]] = WeakKeyDictionary()


@dataclass(frozen=True)
class GenerationPrompt:
    """What a template emits after the last message if `add_generation_prompt` is true.

    Attributes:
        messages_end: The offset at which the last message ends.
        tool_results_suffix: The end of that message, if it is a tool result that is closed only here.
        text: The start of the model's turn. The template may insert turns of its own before it.
    """

    messages_end: int
    tool_results_suffix: str
    text: str


def find_generation_prompt(prompted: RenderResult, delimiters: TurnDelimiters) -> GenerationPrompt:
    """Return the generation prompt of `prompted`, which was rendered with one.

    Some templates emit it inside the last loop iteration, so the text is compared with a render without it.
    """
    unprompted = prompted.request.replace_generation_prompt(False).render_messages(prompted.messages)
    unprompted_segments = attribute_segments(unprompted, delimiters.terminator_pattern)
    messages_end = find_messages_end(unprompted_segments)
    suffix = find_tool_results_suffix(unprompted, unprompted_segments, delimiters)
    if not prompted.text.startswith(unprompted.text[:messages_end] + suffix):
        suffix = ""
    segments = attribute_segments(prompted, delimiters.terminator_pattern)
    if not prompted.text.startswith(unprompted.text[:messages_end]):
        messages_end = find_messages_end(segments)
    # An unterminated last turn extends to the terminator that is emitted with the generation prompt.
    for segment in segments:
        if segment.start < messages_end < segment.end and segment.is_terminated:
            messages_end = segment.end
            break
    messages_end += len(suffix)
    prompt_start = max([messages_end, *(segment.end for segment in segments if segment.is_terminated)])
    return GenerationPrompt(messages_end, suffix, prompted.text[prompt_start:])


def _find_last_message_segment(segments: list[Segment]) -> Segment | None:
    return next((segment for segment in reversed(segments) if segment.message_index != NO_MESSAGE), None)


def find_messages_end(segments: list[Segment]) -> int:
    """Return the end of the last segment that belongs to a message, or 0 if there is none."""
    last_segment = _find_last_message_segment(segments)
    return last_segment.end if last_segment else 0


def find_tool_results_suffix(
    unprompted: RenderResult, segments: list[Segment], delimiters: TurnDelimiters
) -> str:
    """Return the text that closes a final list of tool results in a render without a generation prompt."""
    last_segment = _find_last_message_segment(segments)
    if last_segment is None or last_segment.is_terminated:
        return ""
    if unprompted.messages[last_segment.message_index].get("role") not in TOOL_ROLES:
        return ""
    return unprompted.text[last_segment.end :].removesuffix(delimiters.unconditional_generation_prompt)


def match_prompt_prefix(delimiters: TurnDelimiters, prompt: str, text: str, start: int, end: int) -> int:
    """Return the offset at which `text[start:end]` diverges from `prompt`, never inside a word or a tag."""
    for lexeme in delimiters.lexeme_pattern.findall(prompt):
        match = delimiters.lexeme_pattern.match(text, start, end)
        if not match or match[0] != lexeme:
            break
        start = match.end()
    return start


def find_default_prompt(delimiters: TurnDelimiters) -> tuple[str, int]:
    """Return the generation prompt after a user message, and the length of the assistant header.

    The header is the prefix of that prompt with which an earlier assistant turn starts too.

    Raises:
        SametokError: If the assistant turns of the template cannot be related to its generation prompt.
    """
    if delimiters in _default_prompt_cache:
        return _default_prompt_cache[delimiters]
    prompt = find_generation_prompt(delimiters.render_probe("user", add_generation_prompt=True), delimiters)
    rendered = delimiters.render_probe("user", "assistant", "user")
    assistant_index = len(rendered.messages) - 2
    segments = [
        segment
        for segment in attribute_segments(rendered, delimiters.terminator_pattern)
        if segment.message_index == assistant_index
    ]
    content_spans = [span for segment in segments for span in segment.content_spans]
    if not content_spans:
        raise SametokError("the template does not emit assistant messages in a loop over the messages")
    turn_prefix = rendered.text[segments[0].start : content_spans[0].start].lstrip()
    header_length = match_prompt_prefix(delimiters, prompt.text.lstrip(), turn_prefix, 0, len(turn_prefix))
    if prompt.text.strip() and turn_prefix and not header_length:
        raise SametokError("the template's assistant turns do not start with its generation prompt")
    return _default_prompt_cache.setdefault(delimiters, (prompt.text, header_length))
