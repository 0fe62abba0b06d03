"""Time response parsing and a tool-calling rollout against the `renderers` library."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import sametok
from benchmarks import inputs
from benchmarks.harness import Task, measure_min_seconds, print_table
from benchmarks.tokenizer_worker import warm_up_engine

TURN_COUNT = 200
REASONING_WORD_COUNTS = (20, 200, 2000)
ROLLOUT_WORD_COUNT = 60  # in the reasoning and in the tool result of each turn
HEADER = ("Task", "Tokens", "renderers", "sametok", "Speedup")
MESSAGES = [{"role": "user", "content": "Summarize every article."}]
_PROPERTIES = {"query": {"type": "string"}, "limit": {"type": "integer"}}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "search",
            "description": "Search the articles.",
            "parameters": {"type": "object", "properties": _PROPERTIES, "required": ["query"]},
        },
    }
]

type Summary = tuple[str, str, list[tuple[str, dict[str, Any]]]]  # reasoning, content and calls


@dataclass(frozen=True)
class Turn:
    """The ids of a reply with one call, and the result of that call."""

    sampled_ids: list[int]
    result: dict[str, str]


def run_benchmark(zoo: Path) -> None:
    words = " ".join(inputs.read_prose(zoo, "eng")).split()
    for directory in inputs.find_models(zoo, "qwen3"):
        tokenizer = sametok.load(directory)
        if not tokenizer.spec.chat_templates:
            print(f"agents: {directory.name} is skipped, because it has no chat template")
            continue
        warm_up_engine(tokenizer.encode_batch)
        rows = _measure_tasks(tokenizer, _load_renderer(directory), words)
        print_table(f"Agent loops on {directory.name}, warm (ms for {TURN_COUNT} turns)", HEADER, rows)


def _load_renderer(directory: Path) -> Any:
    try:
        from renderers.qwen3 import Qwen3Renderer
        from renderers.tokenizer import load_tokenizer
    except ImportError:
        print("agents: renderers is skipped, because it is not installed")
        return None
    return Qwen3Renderer(load_tokenizer(str(directory)))


def _measure_tasks(
    tokenizer: sametok.Tokenizer, renderer: Any, words: list[str]
) -> Iterator[tuple[object, ...]]:
    for word_count in REASONING_WORD_COUNTS:
        turns = _build_turns(tokenizer, words, word_count)
        token_count = sum(len(turn.sampled_ids) for turn in turns)
        peer_task = partial(_parse_with_renderer, renderer, turns) if renderer else None
        timings = _compare_tasks(partial(_parse_with_sametok, tokenizer, turns), peer_task)
        yield f"Parse replies with {word_count:,} words of reasoning", f"{token_count:,}", *timings
    turns = _build_turns(tokenizer, words, ROLLOUT_WORD_COUNT)
    task = partial(_run_rollout_with_sametok, tokenizer, turns)
    peer_task = partial(_run_rollout_with_renderer, renderer, turns) if renderer else None
    yield "Rollout: parse and append", f"{len(task()):,}", *_compare_tasks(task, peer_task)


def _compare_tasks(task: Task, peer_task: Task | None) -> tuple[float | None, float, float | None]:
    """Return the milliseconds of `peer_task` and of `task`, and their ratio."""
    result = task()
    if peer_task and peer_task() != result:
        raise AssertionError("the result differs from that of renderers")
    milliseconds = 1000 * measure_min_seconds(task)
    if peer_task is None:
        return None, milliseconds, None
    peer_milliseconds = 1000 * measure_min_seconds(peer_task)
    return peer_milliseconds, milliseconds, peer_milliseconds / milliseconds


def _build_turns(tokenizer: sametok.Tokenizer, words: list[str], word_count: int) -> list[Turn]:
    def build_text(start: int, count: int) -> str:
        return " ".join(words[index % len(words)] for index in range(start, start + count))

    turns = []
    for index in range(TURN_COUNT):
        call = {"name": "search", "arguments": {"query": build_text(index, 6), "limit": index}}
        reply = (
            f"<think>\n{build_text(7 * index, word_count)}\n</think>\n\n{build_text(3 * index, 10)}\n"
            f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call><|im_end|>"
        )
        result = {"role": "tool", "content": build_text(11 * index, ROLLOUT_WORD_COUNT)}
        turns.append(Turn(tokenizer.encode(reply, add_special_tokens=False), result))
    return turns


def _parse_with_sametok(tokenizer: sametok.Tokenizer, turns: Sequence[Turn]) -> list[Summary]:
    prompt = tokenizer.encode_chat(MESSAGES, TOOLS, add_generation_prompt=True)
    messages = (tokenizer.parse_response(turn.sampled_ids, prompt).message for turn in turns)
    return [
        (
            message["reasoning_content"],
            message["content"],
            [(call["function"]["name"], call["function"]["arguments"]) for call in message["tool_calls"]],
        )
        for message in messages
    ]


def _parse_with_renderer(renderer: Any, turns: Sequence[Turn]) -> list[Summary]:
    prompt_ids = renderer.render_ids(MESSAGES, tools=TOOLS, add_generation_prompt=True)
    responses = (
        renderer.parse_response(turn.sampled_ids, tools=TOOLS, prompt_ids=prompt_ids) for turn in turns
    )
    return [
        (
            response.reasoning_content,
            response.content,
            [(call.name, call.arguments) for call in response.tool_calls],
        )
        for response in responses
    ]


def _run_rollout_with_sametok(tokenizer: sametok.Tokenizer, turns: Sequence[Turn]) -> list[int]:
    prompt = tokenizer.encode_chat(MESSAGES, TOOLS, add_generation_prompt=True)
    for turn in turns:
        message = tokenizer.parse_response(turn.sampled_ids, prompt).message
        prompt = tokenizer.extend_chat(prompt, turn.sampled_ids, [message, turn.result])
    return prompt.ids


def _run_rollout_with_renderer(renderer: Any, turns: Sequence[Turn]) -> list[int]:
    ids = renderer.render_ids(MESSAGES, tools=TOOLS, add_generation_prompt=True)
    for turn in turns:
        renderer.parse_response(turn.sampled_ids, tools=TOOLS, prompt_ids=ids)
        ids = renderer.bridge_to_next_turn(ids, turn.sampled_ids, [turn.result], tools=TOOLS).token_ids
    return ids
