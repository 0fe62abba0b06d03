"""Pre-tokenizer regexes that many models share, exactly as their authors published them."""

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
# `CONTRACTIONS` without the case-insensitive flag. It differs only in not matching "ſ" (U+017F) as "s".
ASCII_CONTRACTIONS = r"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"

_WORD_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WHITESPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _build_letter_run_pattern(letters: str, digits: str, marks: str = "") -> str:
    """Return a pattern in which a word is a run of `letters`. `marks` are excluded from punctuation."""
    punctuation = rf" ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*"
    return f"{CONTRACTIONS}|{_WORD_PREFIX}{letters}+|{digits}|{punctuation}|{_WHITESPACE}"


def _build_case_split_pattern(word_suffix: str, digits: str) -> str:
    """Return a pattern that also ends a word where lower case changes to upper case."""
    words = f"{_WORD_PREFIX}{_UPPER}*{_LOWER}+{word_suffix}|{_WORD_PREFIX}{_UPPER}+{_LOWER}*{word_suffix}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_WHITESPACE}"


GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
R50K = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
O200K = _build_case_split_pattern(f"{CONTRACTIONS}?", r"\p{N}{1,3}")
TEKKEN = _build_case_split_pattern("", r"\p{N}")
LLAMA_3 = _build_letter_run_pattern(r"\p{L}", r"\p{N}{1,3}")
QWEN_2 = _build_letter_run_pattern(r"\p{L}", r"\p{N}")
QWEN_3_5 = _build_letter_run_pattern(r"[\p{L}\p{M}]", r"\p{N}", r"\p{M}")
DEEPSEEK_3 = (  # applied in order: each pattern splits the output of the previous one
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)
