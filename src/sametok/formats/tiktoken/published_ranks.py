"""The regex and special tokens of each published rank file, which its authors define only in code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sametok.formats.patterns import CL100K, LLAMA_3, O200K, QWEN_2, R50K


@dataclass(frozen=True)
class RankFileConfig:
    """The parts of a tokenizer that its rank file does not store."""

    name: str
    pattern: str
    special_token_runs: Mapping[int, Sequence[str]] = field(default_factory=dict)  # by each run's first id
    roles: Mapping[str, str] = field(default_factory=dict)  # a "bos_token" is prepended to each text
    stop_tokens: tuple[str, ...] = ()
    applies_nfc: bool = False

    def get_special_token_ids(self) -> dict[str, int]:
        """Return the id of each special token."""
        return {
            content: token_id
            for first_id, run in self.special_token_runs.items()
            for token_id, content in enumerate(run, first_id)
        }


def _format_tokens(names: str) -> list[str]:
    """Return "<|name|>" for each of the space-separated `names`."""
    return [f"<|{name}|>" for name in names.split()]


def _format_reserved_tokens(group: str, start: int, stop: int) -> list[str]:
    return [f"<|{group}reserved_special_token_{number}|>" for number in range(start, stop)]


_END_OF_TEXT = "<|endoftext|>"
_LLAMA_ROLES = {"bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>"}
_LLAMA_3_SPECIAL_TOKENS = [
    *_LLAMA_ROLES.values(),
    *_format_reserved_tokens("", 0, 2),
    *_format_tokens(
        "finetune_right_pad_id step_id start_header_id end_header_id eom_id eot_id python_tag image"
    ),
    *_format_reserved_tokens("", 2, 246),
]
_LLAMA_4_SPECIAL_TOKENS = [
    *_LLAMA_ROLES.values(),
    *_format_tokens("fim_prefix fim_middle fim_suffix header_start header_end eom eot step"),
    *_format_reserved_tokens("text_post_train_", 0, 6),
    *_format_tokens("python_start python_end finetune_right_pad"),
    *_format_reserved_tokens("text_post_train_", 8, 69),
    *_format_tokens("image_start image_end"),
    *_format_reserved_tokens("vision_", 0, 2),
    *_format_tokens("tile_x_separator tile_y_separator"),
    *_format_reserved_tokens("vision_", 2, 6),
    "<|image|>",
    *_format_reserved_tokens("vision_", 6, 7),
    "<|patch|>",
    *_format_reserved_tokens("vision_", 7, 1048),
    *_format_reserved_tokens("reasoning_", 0, 8),
    *_format_tokens("reasoning_thinking_start reasoning_thinking_end"),
    *_format_reserved_tokens("", 0, 904),
]


def _build_openai_config(
    name: str, pattern: str, special_token_runs: Mapping[int, Sequence[str]]
) -> RankFileConfig:
    return RankFileConfig(name, pattern, special_token_runs, {"eos_token": _END_OF_TEXT}, (_END_OF_TEXT,))


# By the SHA-256 digest of the file, with normalized line endings.
PUBLISHED_CONFIGS = {
    "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930": _build_openai_config(
        "r50k_base", R50K, {50256: [_END_OF_TEXT]}
    ),
    "94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069": _build_openai_config(
        "p50k_base", R50K, {50256: [_END_OF_TEXT]}
    ),
    "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7": _build_openai_config(
        "cl100k_base",
        CL100K,
        {100257: _format_tokens("endoftext fim_prefix fim_middle fim_suffix"), 100276: ["<|endofprompt|>"]},
    ),
    "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d": _build_openai_config(
        "o200k_base", O200K, {199999: [_END_OF_TEXT], 200018: ["<|endofprompt|>"]}
    ),
    "82e9d31979e92ab929cd544440f129d9ecd797b69e327f80f17e1c50d5551b55": RankFileConfig(
        "Llama 3",
        LLAMA_3,
        {128000: _LLAMA_3_SPECIAL_TOKENS},
        _LLAMA_ROLES | {"pad_token": "<|finetune_right_pad_id|>"},
        tuple(_format_tokens("end_of_text eom_id eot_id")),
    ),
    "d0bdbaf59b0762c8c807617e2d8ea51420eb1b1de266df2495be755c8e0ed6ed": RankFileConfig(
        "Llama 4",
        O200K,
        {200000: _LLAMA_4_SPECIAL_TOKENS},
        _LLAMA_ROLES | {"pad_token": "<|finetune_right_pad|>"},
        tuple(_format_tokens("end_of_text eom eot")),
    ),
    "b2b1b8dfb5cc5f024bafc373121c6aba3f66f9a5a0269e243470a1de16a33186": RankFileConfig(
        "Qwen",
        QWEN_2,
        {
            151643: [
                *_format_tokens("endoftext im_start im_end"),
                *(f"<|extra_{number}|>" for number in range(205)),
            ]
        },
        {"eos_token": _END_OF_TEXT},
        (_END_OF_TEXT, "<|im_end|>"),
        applies_nfc=True,
    ),
}
