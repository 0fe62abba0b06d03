"""`TokenBytesTable` on invalid decoders."""

from dataclasses import replace

import pytest

from sametok import SametokError
from sametok.engines.token_bytes import list_token_bytes


def test_strip_decoder_with_huge_count_is_rejected(byte_level_spec):
    strip_step = {"type": "Strip", "content": " ", "start": 10**12, "stop": 0}
    decoder = {"type": "Sequence", "decoders": [{"type": "Fuse"}, strip_step]}
    with pytest.raises(SametokError, match="Strip of more than"):
        list_token_bytes(replace(byte_level_spec, decoder=decoder))
