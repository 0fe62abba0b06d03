"""llama.cpp's normalizer, pre-tokenizer and decoder for each algorithm, in the notation of tokenizer.json."""

import base64
from dataclasses import dataclass

from sametok.core.pipeline import (
    BYTE_LEVEL_STEP,
    DIGITS_STEP,
    ESCAPE_SPACE_STEP,
    PREPEND_STEP,
    STRIP_STEP,
    UNESCAPE_SPACE_STEP,
    build_replace_step,
    build_sequence,
    build_split_step,
)
from sametok.core.spec import Json
from sametok.formats.gguf.pre_tokenizers import DIGIT, PreTokenizerConfig
from sametok.formats.patterns import GPT2

_BYTE_FALLBACK_STEPS = {"type": "ByteFallback"}, {"type": "Fuse"}
# The characters that llama.cpp's WordPiece treats as Chinese, each of which is a separate word.
_IDEOGRAPHS = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002b81f"
    "\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f"
)


@dataclass(frozen=True)
class Pipeline:
    """The components that run before and after the model."""

    normalizer: Json | None
    pre_tokenizer: Json | None
    decoder: Json


def build_bpe_pipeline(config: PreTokenizerConfig) -> Pipeline:
    """Return the pipeline of a `gpt2` or `gemma4` model."""
    if config.patterns in ((GPT2,), (DIGIT, GPT2)):  # use the steps that tokenizer.json files usually have
        digit_steps = [DIGITS_STEP] if DIGIT in config.patterns else []
        pre_tokenizer = build_sequence("pretokenizers", *digit_steps, {**BYTE_LEVEL_STEP, "use_regex": True})
        return Pipeline(None, pre_tokenizer, BYTE_LEVEL_STEP)
    split_steps = [build_split_step(pattern) for pattern in config.patterns]
    if config.token_notation == "bytes":
        return Pipeline(None, build_sequence("pretokenizers", *split_steps, BYTE_LEVEL_STEP), BYTE_LEVEL_STEP)
    pre_tokenizer = build_sequence("pretokenizers", *split_steps)
    if config.token_notation == " ":
        return Pipeline(None, pre_tokenizer, build_sequence("decoders", *_BYTE_FALLBACK_STEPS))
    return Pipeline(ESCAPE_SPACE_STEP, pre_tokenizer, _build_metaspace_decoder(add_space_prefix=False))


def build_scored_bpe_pipeline(add_space_prefix: bool) -> Pipeline:
    """Return the pipeline of a `llama` model. The prefix space is also added after every added token."""
    prefix_steps = [PREPEND_STEP] if add_space_prefix else []
    normalizer = build_sequence("normalizers", *prefix_steps, ESCAPE_SPACE_STEP)
    return Pipeline(normalizer, None, _build_metaspace_decoder(add_space_prefix))


def build_unigram_pipeline(
    charsmap: bytes, add_space_prefix: bool, remove_extra_whitespaces: bool
) -> Pipeline:
    """Return the pipeline of a `t5` model. `charsmap` is its precompiled normalization rules, if any."""
    steps: list[Json] = []
    if charsmap:
        steps.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(charsmap).decode()})
    if remove_extra_whitespaces:  # every word then gets a prefix space, regardless of `add_space_prefix`
        steps += build_replace_step(" {2,}", " "), build_replace_step(r"\A | \z", ""), PREPEND_STEP
    elif add_space_prefix:  # a text that consists only of spaces gets no prefix
        steps += PREPEND_STEP, build_replace_step(r"\A▁ (?= *\z)", " ")
    normalizer = build_sequence("normalizers", *steps, ESCAPE_SPACE_STEP)
    return Pipeline(normalizer, None, _build_metaspace_decoder(add_space_prefix))


def build_wordpiece_pipeline() -> Pipeline:
    """Return the pipeline of a `bert` model.

    llama.cpp keeps only the first code point of each character's decomposition. It therefore removes the
    accent of a precomposed character, but keeps a separate combining mark.
    """
    normalizer = build_sequence(
        "normalizers",
        build_replace_step(r"(?<=[\s\S])(?=[^\x00-\x7f])", "\0"),  # marks the start of each decomposition
        {"type": "NFD"},
        build_replace_step("\U00011938", "\U00011935", "String"),  # newer than the NFD step's Unicode tables
        build_replace_step(r"(?<=[^\x00])[^\x00-\x7f]", ""),
        build_replace_step("[\\p{Cc}\\p{Cf}\\p{Co}\ufffd&&\\S]", ""),
        {"type": "Lowercase"},
    )
    pre_tokenizer = build_sequence(
        "pretokenizers", {"type": "WhitespaceSplit"}, build_split_step(rf"[\p{{P}}$+<=>^`|~{_IDEOGRAPHS}]")
    )
    return Pipeline(normalizer, pre_tokenizer, {"type": "WordPiece", "prefix": "##", "cleanup": False})


def _build_metaspace_decoder(add_space_prefix: bool) -> Json:
    strip_steps = [STRIP_STEP] if add_space_prefix else []
    return build_sequence("decoders", UNESCAPE_SPACE_STEP, *_BYTE_FALLBACK_STEPS, *strip_steps)
