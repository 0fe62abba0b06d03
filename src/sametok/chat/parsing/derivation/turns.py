"""Derivation of what surrounds a reply's text: the header, the reasoning and the end token."""

import re
from collections.abc import Callable, Collection

from sametok.chat.parsing.derivation.probes import (
    CONTENT,
    NEXT_TEXT,
    REASONING,
    DerivationError,
    Message,
    ProbeRenderer,
)
from sametok.chat.parsing.lexemes import (
    TAG_PATTERN,
    build_delimiter_regex,
    find_shared_start,
    get_common_prefix,
    get_leading_whitespace,
)

# The ways in which templates accept reasoning.
_REASONING_REPLIES: tuple[Message, ...] = (
    {"content": CONTENT, "reasoning_content": REASONING},
    {"content": [{"type": "thinking", "thinking": REASONING}, {"type": "text", "text": CONTENT}]},
    {"content": {"blocks": [{"type": "thoughts", "text": REASONING}, {"type": "response", "text": CONTENT}]}},
)
_CLOSING_TAG_PATTERN = re.compile(r"[<\[◁]\|?/[\w:]*(?:think|thought|reason)\w*\|?[>\]▷]", re.IGNORECASE)


class TurnLayout:
    """The text around a reply, as marked text.

    Args:
        renderer: Renders the probes.
        call_reply: A reply with a call, if the template renders one.
        stop_markers: The markers of the model's stop ids.
        template_text: The text in which to look for reasoning tags if the template omits reasoning.
        mark_token: Returns the marker of a text that is a control token, and otherwise the text.

    Attributes:
        header: The text between the user message and any reply.
        reasoning: The start and the end of the reasoning, or None.
        content: The start and the end of the content.
        end: The tag that ends a reply without calls, or "".
    """

    def __init__(
        self,
        renderer: ProbeRenderer,
        call_reply: Message | None,
        stop_markers: Collection[str],
        template_text: str,
        mark_token: Callable[[str], str],
    ) -> None:
        self._renderer = renderer
        self._stop_markers = set(stop_markers)
        reply = {"content": CONTENT}
        before_content, content, suffix = renderer.render_reply(reply).partition(CONTENT)
        if not content:
            raise DerivationError("omits assistant messages")
        earlier_reply = renderer.render_reply(reply, {"role": "user", "content": NEXT_TEXT})
        call_text = renderer.render_reply(call_reply) if call_reply else ""
        self.header = get_common_prefix(renderer.prompt, before_content, call_text or before_content)
        self._is_reasoning_start_omitted = False
        self.reasoning = self._derive_reasoning(call_reply) or self._find_reasoning_tags(
            before_content, template_text, mark_token
        )
        content_start = self.remove_header(before_content)
        if self.reasoning and content_start.strip():
            start, end = self.reasoning
            # `end` may include all of `content_start`, or the part that it shares with the calls.
            prefixes = (content_start[:length] for length in range(len(content_start), -1, -1))
            overlap = next(filter(end.endswith, prefixes))
            self.reasoning = start, end.removesuffix(overlap if overlap.strip() else "")

        self._has_own_end = bool(TAG_PATTERN.search(suffix))
        following = earlier_reply.partition(CONTENT)[2].partition(NEXT_TEXT)[0]
        if not self._has_own_end and (tag := TAG_PATTERN.search(following)):
            suffix = following[: tag.end()]  # the model ends its reply with the start of the next turn
        content_end, self.end = self._split_at_end_tag(suffix)
        # A token that ends the reply when it is not the last one ends it in any case.
        first_tag = TAG_PATTERN.search(content_end)
        if (
            first_tag
            and following.startswith(content_end)
            and not following.startswith(content_end + self.end)
        ):
            content_end, self.end = self._split_at_end_tag(content_end)
        self.content = content_start, content_end
        self._stop_markers.add(self.end)

    def _find_reasoning_context(self, call_reply: Message | None) -> tuple[str, str]:
        """Return the texts before and after the reasoning, which are empty if it is never rendered."""
        text = (
            self._renderer.render_reply(call_reply | {"reasoning_content": REASONING}) if call_reply else ""
        )
        before_call_reasoning, _, call = text.partition(REASONING)
        for reply in _REASONING_REPLIES:
            before, _, after = self._renderer.render_reply(reply).partition(REASONING)
            between, content, _ = after.partition(CONTENT)
            if content and not re.search(r"""['"]type['"]""", between):  # not the `repr` of the parts
                shared_end = between[: find_shared_start(between, call)[0]]
                # What only content follows is the start of the content.
                is_shared = TAG_PATTERN.search(shared_end) and between[len(shared_end) :].strip()
                return before, get_common_prefix(between, call) if is_shared else between
        if tag := TAG_PATTERN.search(call):  # some templates keep the reasoning only next to calls
            return before_call_reasoning, call[: tag.end()] + get_leading_whitespace(call[tag.end() :])
        return "", ""

    def _derive_reasoning(self, call_reply: Message | None) -> tuple[str, str] | None:
        before, end = self._find_reasoning_context(call_reply)
        if not end.strip():
            return None
        header = get_common_prefix(self.header, before)
        start = before[len(header) :]
        prompt_end = self._renderer.prompt[len(header) :]
        if not start.strip() and prompt_end.strip() and not TAG_PATTERN.search(prompt_end):
            start, self._is_reasoning_start_omitted = prompt_end, True
        elif not start.strip() and (tags := list(TAG_PATTERN.finditer(header))):  # every reply starts with it
            header, start = before[: tags[-1].start()], before[tags[-1].start() :]
        if not start.strip():
            return None
        self.header = header
        return start, end

    def _find_reasoning_tags(
        self, before_content: str, template_text: str, mark_token: Callable[[str], str]
    ) -> tuple[str, str] | None:
        """Return the tags of a template that removes reasoning, or only opens it in the generation prompt."""
        if not (match := _CLOSING_TAG_PATTERN.search(template_text)):
            return None
        start, end = mark_token(match[0].replace("/", "")), mark_token(match[0])
        for tag in (end, start):
            self.header = self.header.partition(tag)[0]
        if before_content.endswith(end):
            return start, end
        whitespace = get_leading_whitespace(before_content.partition(end)[2]) or "\n\n"
        return f"{start}\n", f"\n{end}{whitespace}"

    def get_sampled_text(self, text: str) -> str:
        """Return the rendered reply `text` as a parser would read it after the header of a prompt."""
        has_omitted_start = self._is_reasoning_start_omitted and REASONING in text
        start = self.reasoning[0] if self.reasoning and has_omitted_start else ""
        return start + text.removeprefix(self.header)

    def remove_header(self, text: str) -> str:
        """Return the rendered reply `text` without the header and the empty reasoning."""
        text = text[len(get_common_prefix(self.header, text)) :]
        if self.reasoning:
            start_regex, end_regex = map(build_delimiter_regex, self.reasoning)
            if match := re.match(rf"\s*(?:{start_regex})?\s*{end_regex}\s*", text):
                return text[match.end() :]
        return text

    def split_call_suffix(self, suffix: str, following: str) -> tuple[str, str]:
        """Return the text between the last call and the end tag, and that tag.

        Args:
            suffix: The text after the last slot of the last call.
            following: The text that a tool message adds to it.
        """
        has_stop_marker = any(marker and marker in suffix for marker in self._stop_markers)
        if not has_stop_marker and not self._has_own_end and (tag := TAG_PATTERN.match(following.lstrip())):
            return suffix + get_leading_whitespace(following), tag[0]
        closing, end = self._split_at_end_tag(suffix)
        return (suffix, self.end) if end.startswith("</") and not has_stop_marker else (closing, end)

    def _split_at_end_tag(self, text: str) -> tuple[str, str]:
        """Return the text before the first stop token, or else before the last tag, and that token or tag."""
        tags = list(TAG_PATTERN.finditer(text))
        tag = next((tag for tag in tags if tag[0] in self._stop_markers), tags[-1] if tags else None)
        return (text[: tag.start()], tag[0]) if tag else (text, "")
