"""A session on the HTTP API of llama-server, local or remote."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain, repeat
from typing import Any, override

from sametok.core.conversation import Conversation
from sametok.runtimes.llama_cpp.chat_rewrites import list_chat_rewrites
from sametok.runtimes.protocol import Capabilities, Prompt, RuntimeCallError, Session

# Separates the texts of a batch in /tokenize. No token has this id.
_SEPARATOR_ID = -1
# Separates the sequences of a batch in /detokenize. It is unlikely to occur in an input.
_SEPARATOR_TEXT = "zq7jx"


class LlamaServerSession(Session):
    """Maps the `Session` methods to llama-server's endpoints.

    Args:
        post_json: Posts a body to a path such as "/tokenize", and returns the parsed response. It raises
            `RuntimeCallError` if the server rejects the request.
        not_checked: The value of `Capabilities.not_checked`.
    """

    def __init__(self, post_json: Callable[[str, Any], Any], not_checked: tuple[str, ...] = ()) -> None:
        self._post_json = post_json
        self._capabilities = Capabilities(
            decodes_to_bytes=True,
            can_skip_special_tokens=False,
            list_chat_rewrites=list_chat_rewrites,
            not_checked=not_checked,
        )

    @property
    @override
    def capabilities(self) -> Capabilities:
        return self._capabilities

    @override
    def encode(self, texts: Sequence[str], add_special_tokens: bool = False) -> list[list[int]]:
        if add_special_tokens:  # `add_special` applies only to the first text of a list
            return [self._tokenize_content(text, add_special=True) for text in texts]
        # In a list, the server encodes each text separately and copies each integer to the output.
        content = list(chain.from_iterable(zip(texts, repeat(_SEPARATOR_ID))))
        token_ids = self._tokenize_content(content, add_special=False)
        batch, start = [], 0
        try:
            for _ in texts:
                end = token_ids.index(_SEPARATOR_ID, start)
                batch.append(token_ids[start:end])
                start = end + 1
        except ValueError:
            raise RuntimeCallError(
                f"returns {len(batch)} results for {len(texts)} inputs to /tokenize"
            ) from None
        return batch

    @override
    def decode(self, batch: Sequence[Sequence[int]], skip_special_tokens: bool = False) -> list[str]:
        """Return the text of each sequence. /detokenize has no option for `skip_special_tokens`.

        It takes one sequence, so a batch is joined with a separator. If the separator also occurs in the
        output, each sequence is sent separately.
        """
        if len(batch) > 1:
            separator_ids, separator = self._decode_separator
            joined_text = self._detokenize_ids(
                chain.from_iterable(chain(token_ids, separator_ids) for token_ids in batch)
            )
            if separator and len(texts := joined_text.split(separator)) == len(batch) + 1:
                return texts[:-1]
        return [self._detokenize_ids(token_ids) for token_ids in batch]

    @override
    def render_prompt(self, conversation: Conversation) -> Prompt | None:
        # The server strips BOS and EOS from the rendered text, because it adds them again when it encodes.
        text = self._post_json("/apply-template", conversation.to_request())["prompt"]
        return Prompt(text, self._tokenize_content(text, add_special=True))

    @override
    def get_stop_ids(self) -> frozenset[int] | None:
        """Return the stop ids. `ignore_eos` adds a logit bias for each, and the response lists the biases."""
        body = {"prompt": [0], "n_predict": 1, "ignore_eos": True, "cache_prompt": False}
        biases = self._post_json("/completion", body).get("generation_settings", {}).get("logit_bias")
        return None if biases is None else frozenset(bias["token"] for bias in biases)

    @cached_property
    def _decode_separator(self) -> tuple[list[int], str]:
        """The ids and the decoded text of the separator.

        The text is empty if it could overlap itself, as a run of unknown tokens does.
        """
        token_ids = self._tokenize_content(_SEPARATOR_TEXT, add_special=False)
        text = self._detokenize_ids(token_ids)
        is_ambiguous = text[:1] in text[1:] or not text.isascii()
        return token_ids, "" if is_ambiguous else text

    def _tokenize_content(self, content: object, add_special: bool) -> list[int]:
        body = {"content": content, "add_special": add_special, "parse_special": True}
        token_ids: list[int] = self._post_json("/tokenize", body)["tokens"]
        return token_ids

    def _detokenize_ids(self, token_ids: Iterable[int]) -> str:
        return str(self._post_json("/detokenize", {"tokens": list(token_ids)})["content"])
