"""Time `encode_chat` against transformers' `apply_chat_template`."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import sametok
from benchmarks import inputs
from benchmarks.harness import measure_seconds, print_table
from benchmarks.inputs import Messages
from benchmarks.tokenizer_worker import warm_up_engine

TOKENS_PER_TURN = 480
CONVERSATION_COUNTS_BY_TURN_COUNT = {2: 200, 100: 15, 1000: 3}
LANGUAGE_SETS = (("eng",), ("eng", "rus", "hin", "vie"))
HEADER = ("Text", "Turns", "Tokens", "apply_chat_template", "ids", "Speedup", "ids and masks", "Speedup")


def run_benchmark(zoo: Path) -> None:
    try:
        from transformers import AutoTokenizer
    except ImportError:
        print("chat: skipped, because transformers is not installed")
        return
    for directory in inputs.find_models(zoo, "qwen3"):
        tokenizer = sametok.load(directory)
        if not tokenizer.spec.chat_templates:
            print(f"chat: {directory.name} is skipped, because it has no chat template")
            continue
        baseline = AutoTokenizer.from_pretrained(directory, model_max_length=10**9)
        warm_up_engine(tokenizer.encode_batch)
        rows = [
            row for languages in LANGUAGE_SETS for row in _measure_sizes(zoo, languages, tokenizer, baseline)
        ]
        print_table(f"Chat on {directory.name}, warm, on unseen conversations (median ms)", HEADER, rows)


def _measure_sizes(
    zoo: Path, languages: tuple[str, ...], tokenizer: sametok.Tokenizer, baseline: Any
) -> Iterator[tuple[object, ...]]:
    """Yield a table row for each conversation length, on text in `languages`."""
    words = " ".join(inputs.read_prose(zoo, *languages)).split()
    words_per_turn = round(TOKENS_PER_TURN * len(words) / len(tokenizer.encode(" ".join(words))))

    def build_conversations(turn_count: int, count: int, seed: int) -> list[Messages]:
        return list(islice(inputs.generate_conversations(words, words_per_turn, turn_count, seed), count))

    def encode_with_baseline(messages: Messages) -> list[int]:
        return baseline.apply_chat_template(messages, return_dict=False)

    for messages in build_conversations(100, 8, seed=0):  # also warms up both libraries
        chat = tokenizer.encode_chat(messages)
        if chat.ids != encode_with_baseline(messages) or not any(chat.assistant_mask):
            raise AssertionError("the ids differ from transformers', or the assistant mask is empty")
    for turn_count, count in CONVERSATION_COUNTS_BY_TURN_COUNT.items():
        conversations = build_conversations(turn_count, count, seed=turn_count)
        baseline_ms = _measure_median_ms(encode_with_baseline, conversations)
        ids_ms = _measure_median_ms(lambda messages: tokenizer.encode_chat(messages).ids, conversations)
        unseen = build_conversations(turn_count, count, seed=-turn_count - 1)
        masks_ms = _measure_median_ms(lambda messages: tokenizer.encode_chat(messages).assistant_mask, unseen)
        token_count = len(tokenizer.encode_chat(conversations[0]).ids)
        labels = ", ".join(languages), f"{turn_count:,}", f"{token_count:,}"
        yield *labels, baseline_ms, ids_ms, baseline_ms / ids_ms, masks_ms, baseline_ms / masks_ms


def _measure_median_ms(encode: Callable[[Messages], object], conversations: list[Messages]) -> float:
    return 1000 * median(measure_seconds(partial(encode, messages)) for messages in conversations)
