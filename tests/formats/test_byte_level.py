"""The byte-level alphabet."""

import tokenizers

from sametok.formats import byte_level


def test_alphabet_matches_tokenizers():
    assert sorted(byte_level.ALPHABET) == sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    assert byte_level.encode_byte_level(b" \n\xad") == "ĠĊŃ"
    assert byte_level.decode_byte_level(byte_level.ALPHABET) == bytes(range(256))
