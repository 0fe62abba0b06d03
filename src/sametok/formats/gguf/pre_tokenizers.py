"""The pre-tokenizer that llama.cpp selects for each value of `tokenizer.ggml.pre`.

The patterns are written for `tokenizers`. They reproduce llama.cpp's actual behavior, which differs from the
regexes in its source:

- Every subcategory of letter matches any letter, and `\\d` matches only ASCII digits.
- `~` is not a symbol.
- A character range never matches the non-ASCII whitespace inside it.
- Some regexes are never run, and only select a pre-tokenizer that is written in C++.
"""

from dataclasses import dataclass, replace
from typing import Literal

from sametok.formats.patterns import ASCII_CONTRACTIONS, GPT2

# The llama.cpp build whose token ids sametok reproduces.
PINNED_BUILD = 9222


@dataclass(frozen=True)
class PreTokenizerConfig:
    """The behavior that one value of `tokenizer.ggml.pre` selects.

    Attributes:
        patterns: Regexes that apply in order. Each one splits the output of the previous one.
        ignore_merges: Whether a word that is in the vocabulary is encoded as that token, without merging.
        add_bos: The default of `tokenizer.ggml.add_bos_token`.
        spelling: How token strings represent text: in the byte-level alphabet, or as text in which a space
            is "▁" or " ".
        gemma4: Whether BOS is always added, and a run of newlines in the vocabulary is encoded as that token.
        pinned: Whether `PINNED_BUILD` supports the value.
    """

    patterns: tuple[str, ...]
    ignore_merges: bool = False
    add_bos: bool = False
    token_notation: Literal["bytes", "▁", " "] = "bytes"
    is_gemma4: bool = False
    is_in_pinned_build: bool = True


_WORD_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_WORD = _WORD_PREFIX + r"\p{L}+"
_NON_ALPHANUMERIC = r" ?[^\s\p{L}\p{N}]+"
_WHITESPACE = r"\s+(?!\S)|\s+"
_NEWLINES_OR_WHITESPACE = r"\s*[\r\n]+|" + _WHITESPACE
_PUNCTUATION_OR_SYMBOL = r"[^\p{L}\p{M}\p{N}\p{Z}\p{C}~]"
DIGIT = r"\p{N}"
_DIGITS = r"\p{N}+"
_THREE_DIGITS = r"\p{N}{1,3}"
# Groups of three digits, counted from the right. The leftmost group stays attached to the preceding text.
_DIGITS_FROM_THE_RIGHT = (r"\P{N}+\p{N}*|\p{N}+", r"\A\P{N}*\p{N}{1,3}(?=(?:\p{N}{3})*\z)|\p{N}{3}")
_LINE_SPLIT = r"[^\n]+|\n+"
_CJK = "[\u4e00-\u9fa5\u3040-\u30ff]+"
_WIDE_CJK = "[\u0800-\u9fa5\uac00-\ud7ff&&\\S]+"
_HAN = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ebef\U0002f800-\U0002fa1f"
)
_CASED_LETTERS = (
    "A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373"
    "\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481"
    "\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf"
    "\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d"
    "\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc"
    "\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115"
    "\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f\u2145-\u2149\u214e"
    "\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f"
    "\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a"
    "\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2"
    "\U000118a0-\U000118df\U0001e900-\U0001e943"
)
_ASIAN_SCRIPTS = (
    "\u4e00-\u9fff\u3400-\u4dbf\u8c48-\ufaff\u3040-\u309f\u30a0-\u30ff\uff65-\uff9f\u2f00-\u2fdf"
    "\u0e40-\u0e7f\u0e80-\u0eff\u1780-\u17ff\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff\uac00-\ud7af"
    "\u1100-\u11ff"
)


def _join_alternatives(*alternatives: str) -> str:
    return "|".join(alternatives)


def _build_llama3_pattern(
    digits: str,
    word: str = _WORD,
    punctuation: str = _NON_ALPHANUMERIC + r"[\r\n]*",
    whitespace: str = _NEWLINES_OR_WHITESPACE,
) -> str:
    return _join_alternatives(ASCII_CONTRACTIONS, word, digits, punctuation, whitespace)


def _build_case_split_pattern(
    upper: str, lower: str, digits: str, word_suffix: str = ASCII_CONTRACTIONS + "?"
) -> str:
    words = f"{_WORD_PREFIX}{upper}*{lower}+{word_suffix}", f"{_WORD_PREFIX}{upper}+{lower}*{word_suffix}"
    return _join_alternatives(*words, digits, _NON_ALPHANUMERIC + r"[\r\n/]*", _NEWLINES_OR_WHITESPACE)


def _build_deepseek3_pattern(whitespace: str = r"[\r\n]*|" + _NEWLINES_OR_WHITESPACE) -> str:
    word = r"(?:[^\r\n\p{L}\p{P}\p{S}]|~)?[\p{L}\p{M}]+"
    return _join_alternatives(r"[!-/:-@\[-`{-~][A-Za-z]+", word, f" ?{_PUNCTUATION_OR_SYMBOL}+{whitespace}")


_LLAMA3 = _build_llama3_pattern(_THREE_DIGITS)
_QWEN2 = _build_llama3_pattern(DIGIT)
_BLOOM = " ?[^(\\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+"
# The (upper, lower) character classes for `_build_case_split_pattern`.
_ASCII_CASE = r"[^\P{L}a-z]", r"[^\P{L}A-Z]"
_ASCII_CASE_AND_MARKS = r"[\p{L}\p{M}&&[^a-z]]", r"[\p{L}\p{M}&&[^A-Z]]"
_NO_CASE = r"[\p{L}\p{M}]", r"[\p{L}\p{M}]"
_POWER_OF_TWO_WHITESPACE = _join_alternatives(
    *(rf"\s{{{2**power}}}(?!\S)" for power in range(9, 1, -1)), r"\s{1,2}(?!\S)|\s"
)

# Each key lists the names that behave identically, the most widely used first.
_CONFIGS_BY_NAMES = {
    "default": PreTokenizerConfig((r"[\p{P}$+<=>^~|]+", GPT2, _DIGITS, "[0-9]{3}")),
    "gpt-2 phi-2 mpt olmo jais trillion granite-docling exaone4 gigachat a.x-4.0 mellum modern-bert "
    "roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code": PreTokenizerConfig((GPT2,)),
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 pixtral midm-2.0 lfm2 jina-v5-nano": PreTokenizerConfig(
        (_LLAMA3,), ignore_merges=True, add_bos=True
    ),
    "dbrx smaug-bpe chatglm-bpe glm4": PreTokenizerConfig((_LLAMA3,)),
    "glm5": PreTokenizerConfig((_LLAMA3,), ignore_merges=True),
    "qwen2 deepseek-r1-qwen kormo f2llmv2 megrez stablelm2 hunyuan solar-open grok-2": PreTokenizerConfig(
        (_QWEN2,)
    ),
    "qwen35": PreTokenizerConfig(
        (_build_llama3_pattern(DIGIT, _WORD_PREFIX + r"[\p{L}\p{M}]+", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"),)
    ),
    "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2": PreTokenizerConfig(
        (DIGIT, GPT2)
    ),
    "gpt-4o llama4 kanana2 minimax-m2 talkie": PreTokenizerConfig(
        (_build_case_split_pattern(*_ASCII_CASE, _THREE_DIGITS),)
    ),
    "tekken": PreTokenizerConfig(
        (_build_case_split_pattern(*_ASCII_CASE, DIGIT, word_suffix=""),), ignore_merges=True, add_bos=True
    ),
    "deepseek-v3 hunyuan-dense joyai-llm hy_v4": PreTokenizerConfig(
        (_THREE_DIGITS, _CJK, _build_deepseek3_pattern())
    ),
    "deepseek-coder": PreTokenizerConfig((r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _WIDE_CJK, DIGIT)),
    "deepseek-llm": PreTokenizerConfig(
        (
            r"[\r\n]",
            rf"\s?[{_CASED_LETTERS}]+",
            "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3001\u3002]+",
            r"(?<!\s)\s+\z",
            _WIDE_CJK,
            _DIGITS,
        )
    ),
    "falcon": PreTokenizerConfig((r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}")),
    "bloom poro-chat gpt3-finnish": PreTokenizerConfig((_BLOOM,)),
    "viking": PreTokenizerConfig((_BLOOM, DIGIT)),
    "chameleon": PreTokenizerConfig(
        ("<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", r"[\t\n]|    |  ", DIGIT, r"[\p{P}!-/:-@\[-`{-~]", GPT2),
        add_bos=True,
    ),
    "jais-2": PreTokenizerConfig(
        (_build_llama3_pattern(_THREE_DIGITS, whitespace=r"\s*[\r\n]+|" + _POWER_OF_TWO_WHITESPACE),)
    ),
    "bailingmoe bailingmoe2 llada-moe": PreTokenizerConfig(
        (_build_llama3_pattern(DIGIT, whitespace=r"\s*[\r\n]|" + _WHITESPACE),)
    ),
    "seed-coder": PreTokenizerConfig((_build_llama3_pattern(DIGIT, punctuation=_NON_ALPHANUMERIC),)),
    "exaone-moe": PreTokenizerConfig(
        (
            _build_llama3_pattern(
                DIGIT,
                _WORD_PREFIX + r"\p{L}(?:\p{M}| ?\p{L})*",
                _NON_ALPHANUMERIC + r"[\r\n/]?",
                r"\s*[\r\n]|" + _WHITESPACE,
            ),
        )
    ),
    "kimi-k2": PreTokenizerConfig(
        (
            _join_alternatives(
                f"[{_HAN}]+",
                rf"{_WORD_PREFIX}[^\P{{L}}{_HAN}]+{ASCII_CONTRACTIONS}?",
                _THREE_DIGITS,
                _NON_ALPHANUMERIC + r"[\r\n]*",
                _NEWLINES_OR_WHITESPACE,
            ),
        )
    ),
    "youtu": PreTokenizerConfig(
        (
            "[\uac00-\ud7a3\u3131-\u318e]+|[\uff01\u2026\u201c\u201d\u2018\u2019\u2014\uff1a\uff1b\uff0c"
            f"\u3001-\u303f\ufe30-\ufe4f]+|[\u3105-\u312f]+|{_CJK}",
            _build_case_split_pattern(*_NO_CASE, DIGIT),
        ),
        ignore_merges=True,
    ),
    "tiny_aya cohere2moe": PreTokenizerConfig(
        (*_DIGITS_FROM_THE_RIGHT, _build_case_split_pattern(*_NO_CASE, _THREE_DIGITS))
    ),
    "afmoe": PreTokenizerConfig(
        (*_DIGITS_FROM_THE_RIGHT, f"[{_ASIAN_SCRIPTS}]+", _build_deepseek3_pattern())
    ),
    "superbpe": PreTokenizerConfig((_DIGITS, "(?<![0-9]{3})(?=(?:[0-9]{3})+(?![0-9]))", "[0-9]{3}(?=[0-9])")),
    "gemma4 granite-embed-multi-311m": PreTokenizerConfig((_LINE_SPLIT,), token_notation="▁", is_gemma4=True),
    "sarvam-moe": PreTokenizerConfig((_LINE_SPLIT,), token_notation="▁"),
    "whitespace": PreTokenizerConfig((r"\S+",), token_notation=" "),
    "minicpm5": PreTokenizerConfig((_THREE_DIGITS, _build_llama3_pattern(_DIGITS)), ignore_merges=True),
    "spark2_5": PreTokenizerConfig(
        (_THREE_DIGITS, _CJK, _build_deepseek3_pattern(r"|[\r\n]|" + _WHITESPACE), DIGIT)
    ),
    "granite-embed-multi-97m": PreTokenizerConfig(
        (_build_case_split_pattern(*_ASCII_CASE_AND_MARKS, _THREE_DIGITS),), ignore_merges=True
    ),
    "ufakzeka": PreTokenizerConfig(
        (_join_alternatives(_WORD, DIGIT, _NON_ALPHANUMERIC + r"[\r\n]*", _NEWLINES_OR_WHITESPACE),)
    ),
    "laguna": PreTokenizerConfig((_LINE_SPLIT, _QWEN2)),
}

# Names from llama.cpp source that is newer than `PINNED_BUILD`. They are not verified against a build.
_UNPINNED_NAMES = (
    "cohere2moe glm5 granite-embed-multi-97m granite-embed-multi-311m hy_v4 laguna mellum2 minicpm5 "
    "spark2_5 talkie ufakzeka whitespace"
)

# By the value of `tokenizer.ggml.pre`.
PRE = {
    name: replace(config, is_in_pinned_build=False) if name in _UNPINNED_NAMES.split() else config
    for names, config in _CONFIGS_BY_NAMES.items()
    for name in names.split()
}
