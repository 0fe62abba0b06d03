"""`AddedTokenMatcher`, compared with `tokenizers`."""

import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from sametok.core.spec import AddedToken
from sametok.engines.added_tokens import AddedTokenMatcher

FLAGS = st.fixed_dictionaries(dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized"], st.booleans()))


@settings(max_examples=400)
@given(
    st.dictionaries(st.text("ab<]^", min_size=1, max_size=3), FLAGS, max_size=5),
    st.text("aab<]^  \n_1\u0301\u00a0\x1c²", max_size=14),
)
def test_matcher_with_random_flags_agrees_with_tokenizers(flags_by_content, text):
    oracle = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
    oracle.add_tokens(
        [tokenizers.AddedToken(content, **flags) for content, flags in flags_by_content.items()]
    )
    tokens = [
        AddedToken(oracle.token_to_id(content), content, **flags)
        for content, flags in flags_by_content.items()
    ]
    expected = oracle.encode(text)
    segments = AddedTokenMatcher(tokens).split_text(text)
    assert [token_id or 0 for _, _, token_id in segments] == expected.ids
    assert [(start, end) for start, end, _ in segments] == expected.offsets


def test_matcher_with_ten_thousand_tokens_finds_token_and_alias():
    tokens = [AddedToken(token_id, f"<t{token_id}>") for token_id in range(10_000)] + [AddedToken(7, "seven")]
    segments = AddedTokenMatcher(tokens).split_text("<t9999><t10000>seven")
    assert segments == [(0, 7, 9999), (7, 15, None), (15, 20, 7)]
