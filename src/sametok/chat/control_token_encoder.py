"""Encoding of a rendered conversation in which only control tokens of a trusted origin get their ids."""

import secrets
from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from sametok.chat.encoding import Encoding, Span
from sametok.chat.jinja.render import RenderResult
from sametok.chat.jinja.sandbox.taint import TextOrigin
from sametok.chat.token_pattern import compile_token_pattern
from sametok.core.errors import SametokError
from sametok.core.pipeline import flatten_steps
from sametok.core.spec import AddedToken, Model, Spec, TokenType, Vocabulary
from sametok.engines.protocol import Engine

# Pairs of an offset in the text with aliases and the corresponding offset in the original text.
type _OffsetMap = list[tuple[int, int]]


class ControlTokenSpan(NamedTuple):
    """A trusted occurrence of a control token, which is encoded as the id of that token."""

    start: int
    end: int
    token: AddedToken


class ControlTokenEncoder:
    """Encodes trusted occurrences of control tokens as their ids, and all other occurrences as text.

    Most texts have no untrusted occurrence, and are encoded directly. In the others, each trusted occurrence
    is replaced by a random alias, and the whole text is encoded by an engine that knows the control tokens
    only under those aliases.

    Attributes:
        tokens: The control tokens.
        pattern: Matches any control token.
        token_ids: The ids of the control tokens.
    """

    def __init__(
        self, spec: Spec, tokens: Sequence[AddedToken], engine: Engine, build_engine: Callable[[Spec], Engine]
    ) -> None:
        self.tokens = tokens
        self._spec = spec
        self._engine = engine
        self._build_engine = build_engine
        self._tokens_by_content = {token.content: token for token in tokens}
        self.pattern = compile_token_pattern(self._tokens_by_content)
        self.token_ids = frozenset(token.id for token in tokens)
        # Aliases are random so that no input contains one, and lowercase ASCII so that no normalizer
        # changes one.
        nonce = secrets.token_hex(12)
        self._aliases = {
            content: f"<{nonce}x{index}>" for index, content in enumerate(self._tokens_by_content)
        }

    def find_trusted_spans(
        self,
        rendered: RenderResult,
        allowed_tokens: Collection[str],
        get_assistant_tokens: Callable[[], Collection[str]],
    ) -> tuple[list[ControlTokenSpan], bool]:
        """Return the trusted control tokens in `rendered`, and whether all its control tokens are trusted.

        Args:
            rendered: The conversation.
            allowed_tokens: The control tokens that are trusted wherever they occur.
            get_assistant_tokens: Returns the control tokens that are trusted in assistant content. It is
                called only if needed, because it renders probes.

        Raises:
            SametokError: If the origin of a control token is unknown.
        """
        text, find_tokens = rendered.text, self.pattern.finditer
        template_spans = rendered.get_spans(TextOrigin.TEMPLATE)
        trusted_spans = [match.span() for match in find_tokens(text)]
        untrusted_spans: set[Span] = set()
        if not _are_spans_contained(trusted_spans, template_spans):
            untrusted_spans = set(trusted_spans)
            trusted_spans = [match.span() for span in template_spans for match in find_tokens(text, *span)]
            untrusted_spans.difference_update(trusted_spans)
            assistant_spans = rendered.get_spans(TextOrigin.TEMPLATE, TextOrigin.ASSISTANT)
            unknown_spans = rendered.get_spans(TextOrigin.TEMPLATE, TextOrigin.UNKNOWN)
            allowed_spans = set()
            for span in untrusted_spans:
                content = text[span[0] : span[1]]
                if content in allowed_tokens or (
                    _is_span_contained(span, assistant_spans) and content in get_assistant_tokens()
                ):
                    allowed_spans.add(span)
                elif _is_span_contained(span, unknown_spans):
                    raise SametokError(
                        f"{self._spec.name}: cannot determine whether {content} comes from the chat template "
                        "or from a message; add it to allowed_tokens if the messages are trusted"
                    )
            trusted_spans = _remove_overlaps([*trusted_spans, *allowed_spans])
            untrusted_spans -= allowed_spans
        token_spans = [
            ControlTokenSpan(start, end, self._tokens_by_content[text[start:end]])
            for start, end in trusted_spans
        ]
        return token_spans, not untrusted_spans

    def encode_text(self, text: str, trusted_spans: list[ControlTokenSpan], all_trusted: bool) -> Encoding:
        """Encode `text` with control token ids for `trusted_spans` only.

        `all_trusted` states that `text` contains no other control token. The ids are checked regardless,
        because a normalizer can create one.
        """
        if all_trusted:
            ids = self._engine.encode(text)
            if self._filter_control_ids(ids) == [span.token.id for span in trusted_spans]:
                return Encoding(text, ids, cache(lambda: self._engine.encode_with_offsets(text)[1]))
        if all_trusted or any(self._is_context_dependent(span.token) for span in trusted_spans):
            trusted_spans = self._filter_matching_spans(text, trusted_spans)
        expected_ids = [span.token.id for span in trusted_spans]
        aliased_text, offset_map = self._substitute_aliases(text, trusted_spans)
        engine = self._aliased_engine
        ids = engine.encode(aliased_text)
        if self._filter_control_ids(ids) != expected_ids:  # the model vocabulary contains a control token too
            engine = self._renamed_vocabulary_engine
            ids = engine.encode(aliased_text)
            if self._remove_unknown_ids(self._filter_control_ids(ids)) != self._remove_unknown_ids(
                expected_ids
            ):
                raise SametokError(
                    f"{self._spec.name}: a message contains a control token that cannot be encoded as text; "
                    "remove the token from the message"
                )
        return Encoding(
            text, ids, cache(partial(_compute_original_offsets, engine, aliased_text, offset_map))
        )

    def encode_trusted_suffix(self, text: str, start: int) -> list[int] | None:
        """Return the ids of `text[start:]`, in which every control token is trusted.

        Returns None unless a control token ends at `start`, and the engine matches exactly those tokens.
        """
        matches = [match for match in self.pattern.finditer(text) if match.end() >= start]
        if not matches or matches[0].end() != start:
            return None
        expected_ids = [self._tokens_by_content[match[0]].id for match in matches]
        ids = self._engine.encode(text[matches[0].start() :])
        return (
            ids[1:] if ids[:1] == expected_ids[:1] and self._filter_control_ids(ids) == expected_ids else None
        )

    def encode_untrusted_text(self, text: str) -> list[int]:
        """Return ids for `text` that include no control token."""
        return self.encode_text(text, [], not self.pattern.search(text)).ids

    def _filter_control_ids(self, ids: list[int]) -> list[int]:
        return list(filter(self.token_ids.__contains__, ids))

    def _remove_unknown_ids(self, ids: list[int]) -> list[int]:
        """Return `ids` without the unknown token, which any text may legitimately produce."""
        model = self._spec.model
        unknown_ids = {
            model.options.get("unk_id"),
            model.vocabulary.ids.get(model.options.get("unk_token") or ""),
        }
        token_types = model.vocabulary.token_types
        return [
            token_id
            for token_id in ids
            if token_id not in unknown_ids and TokenType.UNKNOWN not in token_types[token_id : token_id + 1]
        ]

    def _is_context_dependent(self, token: AddedToken) -> bool:
        return token.single_word or (token.normalized and any(flatten_steps(self._spec.normalizer)))

    def _filter_matching_spans(self, text: str, spans: list[ControlTokenSpan]) -> list[ControlTokenSpan]:
        """Return the `spans` that the unmodified tokenizer matches as their token within `text`."""
        ids, offsets = self._engine.encode_with_offsets(text)
        ends = [end for _, end in offsets]
        return [
            span
            for span in spans
            if span.token.id in ids[bisect_right(ends, span.start) : bisect_right(ends, span.end - 1) + 1]
        ]

    def _substitute_aliases(self, text: str, spans: list[ControlTokenSpan]) -> tuple[str, _OffsetMap]:
        parts: list[str] = []
        offset_map = [(0, 0)]
        for start, end, token in spans:
            aliased_offset, original_offset = offset_map[-1]
            alias = self._aliases[token.content]
            parts += text[original_offset:start], alias
            offset_map.append((aliased_offset + start - original_offset + len(alias), end))
        return "".join([*parts, text[offset_map[-1][1] :]]), offset_map

    @cached_property
    def _aliased_spec(self) -> Spec:
        added_tokens = tuple(
            replace(token, content=self._aliases.get(token.content, token.content))
            for token in self._spec.added_tokens
        )
        return replace(self._spec, added_tokens=added_tokens)

    @cached_property
    def _aliased_engine(self) -> Engine:
        """An engine whose added tokens have the aliases as their content."""
        # sentencepiece adds no prefix space after a user-defined piece, so its alias must be a piece too.
        if self._spec.engine == "sentencepiece":
            token_types = self._spec.model.vocabulary.token_types
            if any(
                TokenType.USER_DEFINED in token_types[token_id : token_id + 1] for token_id in self.token_ids
            ):
                return self._renamed_vocabulary_engine
        return self._build_engine(self._aliased_spec)

    @cached_property
    def _renamed_vocabulary_engine(self) -> Engine:
        """An engine in which the control tokens are also renamed in the model vocabulary."""
        aliases = {token.id: self._aliases[content] for content, token in self._tokens_by_content.items()}
        return self._build_engine(
            replace(self._aliased_spec, model=_rename_tokens(self._spec.model, aliases))
        )


def _rename_tokens(model: Model, aliases_by_id: dict[int, str]) -> Model:
    """Return `model` with these tokens renamed, and without the merges that produce or consume them."""
    original = model.vocabulary
    aliases = {
        token: aliases_by_id[token_id]
        for token, token_id in original.ids.items()
        if token_id in aliases_by_id
    }
    vocabulary = Vocabulary(
        tokens=[
            aliases_by_id.get(token_id, token) if token else token
            for token_id, token in enumerate(original.tokens)
        ],
        ids={aliases.get(token, token): token_id for token, token_id in original.ids.items()},
        merges=[
            (left, right)
            for left, right in original.merges
            if left not in aliases and right not in aliases and left + right not in aliases
        ],
        scores=original.scores,
        token_types=original.token_types,
    )
    options = dict(model.options)
    if options.get("unk_token") in aliases:
        options["unk_token"] = aliases[options["unk_token"]]
    return Model.from_vocabulary(model.algorithm, options, vocabulary)


def _compute_original_offsets(engine: Engine, aliased_text: str, offset_map: _OffsetMap) -> list[Span]:
    """Return the span of each token of `aliased_text`, as offsets in the original text."""
    aliased_offsets = [aliased_offset for aliased_offset, _ in offset_map]

    def map_offset(offset: int) -> int:
        aliased_offset, original_offset = offset_map[bisect_right(aliased_offsets, offset) - 1]
        return original_offset + offset - aliased_offset

    return [
        (map_offset(start), map_offset(end)) for start, end in engine.encode_with_offsets(aliased_text)[1]
    ]


def _is_span_contained(span: Span, sorted_spans: list[Span]) -> bool:
    index = bisect_right(sorted_spans, (span[0], float("inf"))) - 1
    return index >= 0 and span[1] <= sorted_spans[index][1]


def _are_spans_contained(sorted_spans: list[Span], containers: list[Span]) -> bool:
    """Return whether each span is inside one of the sorted `containers`, of which the last ends the text."""
    remaining_containers = iter(containers)
    container_start = container_end = 0
    for start, end in sorted_spans:
        while container_end < end:
            container_start, container_end = next(remaining_containers)
        if start < container_start:
            return False
    return True


def _remove_overlaps(spans: list[Span]) -> list[Span]:
    """Return `spans` in order. Of overlapping spans, the leftmost and then the longest is kept."""
    result: list[Span] = []
    for span in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not result or span[0] >= result[-1][1]:
            result.append(span)
    return result
