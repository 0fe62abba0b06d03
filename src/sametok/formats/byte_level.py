"""GPT-2's byte-level alphabet, which maps each byte to a printable character: a space is Ġ, a line feed Ċ."""

import codecs

# A byte that is printable in Latin-1 maps to itself. These bytes map to consecutive code points from U+0100.
_UNPRINTABLE_BYTES = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
ALPHABET = "".join(
    chr(0x100 + _UNPRINTABLE_BYTES.index(byte) if byte in _UNPRINTABLE_BYTES else byte) for byte in range(256)
)
_BYTE_BY_CODE_POINT = {ord(character): byte for byte, character in enumerate(ALPHABET)}


def encode_byte_level(data: bytes) -> str:
    """Return `data` in the byte-level alphabet."""
    return codecs.charmap_decode(data, "strict", ALPHABET)[0]


def decode_byte_level(token: str) -> bytes:
    """Return the bytes that `token` represents.

    As in `tokenizers`, a token with any character outside the alphabet represents its own UTF-8 encoding.
    """
    try:
        return codecs.charmap_encode(token, "strict", _BYTE_BY_CODE_POINT)[0]
    except UnicodeEncodeError:
        return token.encode(errors="replace")
