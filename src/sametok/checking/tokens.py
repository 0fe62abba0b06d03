"""Questions about tokens that several rules ask."""

import re
from collections.abc import Sequence
from contextlib import suppress

from sametok import formats
from sametok.chat.jinja.attribution.delimiters import find_turn_end_ids
from sametok.chat.jinja.render import select_template
from sametok.checking.conversations import exceeds_render_limit, get_text_after_reply, render_conversations
from sametok.core.errors import SametokError
from sametok.core.spec import AddedToken, Component, Spec
from sametok.formats.byte_level import decode_byte_level

_RESERVED_NAME = re.compile(
    r"reserved|unused|place.?holder|dummy|special_\d|control_\d|extra_\d|\[PAD\d|\[EMPTY_\d", re.IGNORECASE
)
# A name in brackets, such as </s>, [SEP] or <|end of text|>. A byte token such as <0x0A> is text.
_CONTROL_TOKEN_NAME = re.compile(r"▁?(<(?!0x[0-9A-F]{2}>).*\w.*>|\[.*\w.*\])")
# A language code such as en_XX or eng_Latn is a control token, so a word has underscores only in lower case.
_WORD = re.compile(
    r"[ ▁]?([^\W\d_](?:[^\W_]|[\u0300-\u036f\u0900-\u0dff])*([-'. ][^\W_]+)*|[a-z]+(_[a-z]+)+)"
)
_PLACEHOLDER_WORD = re.compile(r"(madeupword|unused|reserved|dummy)\d+")


def is_reserved(content: str) -> bool:
    """Return whether `content` is the name of a placeholder that is kept for later use."""
    return _RESERVED_NAME.search(content) is not None


def is_reserved_id(spec: Spec, token_id: int) -> bool:
    """Return whether `token_id` is a placeholder in `spec`, or has no token."""
    text = spec.get_token_text(token_id)
    return not text or is_reserved(text)


def is_text_id(spec: Spec, token_id: int) -> bool:
    """Return whether `token_id` is a token of ordinary text, such as a word, punctuation or whitespace."""
    text = spec.get_token_text(token_id)
    if not text or _CONTROL_TOKEN_NAME.fullmatch(text):
        return False
    added_token = next((token for token in spec.added_tokens if token.id == token_id), None)
    return added_token is None or not (added_token.special or text.strip("▁ \t\r\n"))


def is_word(spec: Spec, text: str) -> bool:
    """Return whether the token `text` is a natural-language word or phrase, with one id and no role."""
    if not _WORD.fullmatch(text) or _PLACEHOLDER_WORD.fullmatch(text) or text in spec.special_tokens.values():
        return False
    token_id = spec.get_token_id(text)
    if spec.model.vocabulary.ids.get(text, token_id) != token_id:
        return False  # the text has two ids, which the rule added-tokens reports
    is_inserted = token_id in (*spec.prefix, *spec.suffix, *spec.stop_ids)
    # A template may use a word as a delimiter, but then it does not write it within a sentence.
    delimiter = re.compile(rf"(?<![\w ]){re.escape(text)}(?![\w ])")
    return not is_inserted and not any(map(delimiter.search, render_conversations(spec).values()))


def is_plausible_stop_id(spec: Spec, token_id: int) -> bool:
    """Return whether generation can be meant to stop at `token_id`.

    That excludes an id without a token, and ordinary text unless the chat template ends a turn with it.
    """
    text = spec.get_token_text(token_id)
    if text is None or not is_text_id(spec, token_id):
        return text is not None
    spellings = (text.replace("▁", " "), decode_byte_level(text).decode(errors="replace"))
    turn_end = get_text_after_reply(spec)
    return turn_end in spellings or turn_end.strip() in spellings


def find_template_turn_end_ids(spec: Spec) -> tuple[int, ...]:
    """Return the ids with which the default template ends an assistant turn. They are empty if it fails."""
    with suppress(SametokError):  # there is no template, or it fails, which chat-template reports
        return () if exceeds_render_limit(spec) else find_turn_end_ids(spec, select_template(spec))
    return ()


def is_used_in_prompts(spec: Spec, token: AddedToken) -> bool:
    """Return whether real prompts contain `token`.

    That excludes placeholders, whitespace, tokens without an embedding row, and vocabulary entries that
    the format only happens to match whole.
    """
    # A rank file lists no added tokens, so its special tokens are only the usual ones of its family.
    is_vocabulary_entry = token.location == spec.get_location(Component.VOCABULARY) and (
        not token.special or spec.format == "ranks"
    )
    has_embedding = spec.model_vocab_size is None or token.id < spec.model_vocab_size
    is_whitespace = not token.content.strip("▁ \t\n")
    return has_embedding and not (is_whitespace or is_reserved(token.content) or is_vocabulary_entry)


def find_fine_tuned_tokens(spec: Spec, reference: Spec) -> dict[str, int]:
    """Return the tokens of `spec` that a fine-tune added: new texts, at ids that `reference` does not use."""
    reference_texts = reference.get_texts_by_id()
    known_texts, file_format = set(reference_texts.values()), formats.get_format(spec)
    return {
        text: token_id
        for token_id, text in spec.get_texts_by_id().items()
        if token_id not in reference_texts
        and text not in known_texts
        and (spec.model_vocab_size is None or token_id < spec.model_vocab_size)
        and not file_format.is_padding_token(token_id, text)
    }


def format_name_list(names: Sequence[str]) -> str:
    """Return `names` as "a", "a and b", or "a and 2 more"."""
    return " and ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1:,} more"
