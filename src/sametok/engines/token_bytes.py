"""The bytes that each token id represents, derived from the decoder and the vocabulary."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import methodcaller

from sametok.core.errors import SametokError
from sametok.core.pipeline import flatten_steps
from sametok.core.spec import Json, Spec, TokenType
from sametok.formats import byte_level

# A decoder step applied to one token. Bytes of incomplete characters are represented as by "surrogateescape".
type _TokenTransform = Callable[[str], str]

_MAX_STRIP_COUNT = 1000  # decoding loops once for each stripped character
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
# WordPiece tokens contain no spaces. The decoder inserts one before each word, but with `cleanup` not these.
_WORDPIECE_ATTACHED_PREFIXES = (".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re")
# Without a decoder, `tokenizers` joins the tokens with spaces.
_DEFAULT_DECODER: Json = {"type": "WordPiece", "prefix": "", "cleanup": False}


def list_token_bytes(spec: Spec) -> list[bytes | None]:
    """Return the bytes of every token of `spec` by id, including added tokens. An unused id has None."""
    table = TokenBytesTable(spec)
    return table.list_bytes(range(table.size), table.get_bytes)


class TokenBytesTable:
    """A decoder decomposed into per-token transforms and the spaces that it strips from the whole text.

    Attributes:
        size: The highest token id plus one.
        leading: The number of spaces that encoding prepends to a text, and that decoding strips.
        trailing: The same for the end of the text.
    """

    def __init__(self, spec: Spec) -> None:
        vocabulary = spec.model.vocabulary
        self._tokens, self._token_types = vocabulary.tokens, vocabulary.token_types
        self._added_tokens = {
            token.id: token for token in reversed(spec.added_tokens)
        }  # the first alias wins
        self.size = max(len(self._tokens), max(self._added_tokens, default=-1) + 1)
        self.leading_space_count = self.trailing_space_count = 0
        self._joins_with_spaces = False
        # `tokenizers` normalizes the added tokens flagged `normalized`, so they match with the prefix space.
        self._prefixes_normalized_tokens = spec.engine == "tokenizers" and any(
            step["type"] == "Prepend" for step in flatten_steps(spec.normalizer)
        )
        self._transforms: list[_TokenTransform] = []
        try:
            is_fused = False
            for step in flatten_steps(spec.decoder or _DEFAULT_DECODER):
                self._add_decoder_step(step, is_fused)
                is_fused |= step["type"] in ("Fuse", "ByteLevel")
            if (suffix := spec.model.options.get("end_of_word_suffix")) and not self.trailing_space_count:
                self._add_decoder_step({"type": "BPEDecoder", "suffix": suffix}, is_fused)
        except (LookupError, TypeError) as error:
            raise SametokError(f"{spec.name}: decoder is malformed or unsupported, at {error}") from None

    def get_token(self, token_id: int) -> str | None:
        """Return the vocabulary string of `token_id`, such as "Ġthe", or None if the id is unused."""
        if token_id in self._added_tokens:
            return self._added_tokens[token_id].content
        return self._tokens[token_id] if 0 <= token_id < len(self._tokens) else None

    def get_bytes(self, token_id: int) -> bytes | None:
        """Return the bytes of `token_id` in the middle of a text, or None if the id is unused."""
        text = self.get_token(token_id)
        if text is None:
            return None
        if token_id not in self._added_tokens or not self._is_literal_token(token_id):
            for transform in self._transforms:
                text = transform(text)
        return text.encode(errors="surrogateescape")

    def get_text_bytes(self, token_id: int) -> bytes | None:
        """Return `get_bytes`, with the space that an added token consumes or that the decoder inserts."""
        data = self.get_bytes(token_id)
        added_token = self._added_tokens.get(token_id)
        if (
            data
            and added_token
            and self._is_literal_token(token_id)
            and (self._joins_with_spaces or (self._prefixes_normalized_tokens and added_token.normalized))
        ):
            return b" " + data
        return data

    def list_bytes(self, ids: Sequence[int], get_bytes: Callable[[int], bytes | None]) -> list[bytes | None]:
        """Return `get_bytes(id)` for each of `ids`, several times faster than calling it for each.

        `get_bytes` is `self.get_bytes` or `self.get_text_bytes`. The two agree on non-added tokens, so it is
        called only for added, empty and unused ones.
        """
        tokens, added_tokens, token_count = self._tokens, self._added_tokens, len(self._tokens)
        model_tokens = [
            (tokens[token_id] or "") if token_id < token_count and token_id not in added_tokens else ""
            for token_id in ids
        ]
        texts: Iterable[str] = model_tokens
        for transform in self._transforms:
            texts = map(transform, texts)
        return [
            text.encode("utf-8", "surrogateescape") if token else get_bytes(token_id)
            for token_id, token, text in zip(ids, model_tokens, texts, strict=True)
        ]

    def find_control_ids(self) -> set[int]:
        """Return the ids of the control tokens that are not added tokens. No text encodes to them."""
        return {
            token_id
            for token_id, token_type in enumerate(self._token_types)
            if token_type == TokenType.CONTROL and token_id not in self._added_tokens
        }

    def _is_literal_token(self, token_id: int) -> bool:
        """Return whether an added token bypasses the decoder. It does unless merges can produce it too."""
        token = self._added_tokens[token_id]
        if token.special or token_id >= len(self._tokens) or self._tokens[token_id] != token.content:
            return True
        is_user_defined = bool(self._token_types) and self._token_types[token_id] == TokenType.USER_DEFINED
        return is_user_defined and _decode_byte_level in self._transforms

    def _add_decoder_step(self, step: Json, is_fused: bool) -> None:
        """Record the effect of `step`. `is_fused` means that an earlier step has concatenated the tokens."""
        add_transform = self._transforms.append
        match step["type"]:
            case "ByteLevel":
                add_transform(_decode_byte_level)
            case "ByteFallback":
                add_transform(_decode_byte_token)
            case "Replace" if "String" in step["pattern"]:
                add_transform(methodcaller("replace", step["pattern"]["String"], step["content"]))
            case "Replace" if is_fused:
                # On the whole text, a regex either strips the prefix space or is a clean-up, which we skip.
                if _build_regex_transform(step)(" a b") == "a b":
                    self.leading_space_count += 1
            case "Replace":
                add_transform(_build_regex_transform(step))
            case "Metaspace":
                add_transform(methodcaller("replace", step["replacement"], " "))
                self.leading_space_count += step.get("prepend_scheme") != "never" and step.get(
                    "add_prefix_space", True
                )
            case "Strip" if max(step["start"], step["stop"]) > _MAX_STRIP_COUNT:
                raise KeyError(f"a Strip of more than {_MAX_STRIP_COUNT} characters")
            case "Strip" if is_fused:
                self.leading_space_count += step["start"]
                self.trailing_space_count += step["stop"]
            case "Strip":
                content = re.escape(step["content"])
                pattern = re.compile(rf"\A{content}{{,{step['start']}}}|{content}{{,{step['stop']}}}\Z")
                add_transform(partial(pattern.sub, ""))
            case "WordPiece":
                attached_prefixes = _WORDPIECE_ATTACHED_PREFIXES if step["cleanup"] else ()
                add_transform(partial(_decode_wordpiece, step["prefix"], attached_prefixes))
                self.leading_space_count, self._joins_with_spaces = 1, True
            case "BPEDecoder":
                add_transform(methodcaller("replace", step["suffix"], " "))
                self.trailing_space_count = 1
            case "CTC":
                add_transform(methodcaller("replace", step["word_delimiter_token"], " "))
            case "Fuse":
                pass
            case unknown_type:
                raise KeyError(unknown_type)


def _decode_byte_level(token: str) -> str:
    return byte_level.decode_byte_level(token).decode("utf-8", "surrogateescape")


def _decode_byte_token(token: str) -> str:
    match = "<" in token and _BYTE_TOKEN.fullmatch(token)
    return bytes.fromhex(match[1]).decode(errors="surrogateescape") if match else token


def _decode_wordpiece(continuation_prefix: str, attached_prefixes: tuple[str, ...], token: str) -> str:
    if continuation_prefix and token.startswith(continuation_prefix):
        return token.removeprefix(continuation_prefix)
    return token if token.startswith(attached_prefixes) else f" {token}"


def _build_regex_transform(step: Json) -> _TokenTransform:
    from tokenizers import Regex, decoders

    decoder = decoders.Replace(Regex(step["pattern"]["Regex"]), step["content"])
    # `tokenizers` rejects strings with surrogates.
    return lambda token: token if _ESCAPED_BYTE.search(token) else str(decoder.decode([token]))
