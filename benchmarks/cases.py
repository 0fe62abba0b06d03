"""The cases of the `calls` benchmark. A case yields an endless series of tasks, each on a new input."""

import gc
import json
import pickle
import random
import shutil
import string
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import sametok
from benchmarks import inputs
from benchmarks.harness import Task
from benchmarks.tokenizer_worker import warm_up_engine
from sametok import formats
from sametok.formats.source import resolve_source

type Case = Callable[[CaseContext, int], Iterator[Task]]  # the integer is the input size

WORDS_PER_TURN = 300
_FALLBACK_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}:\n{{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant:\n{% endif %}"
)


@dataclass
class CaseContext:
    """The model, temporary files and input generators of one case."""

    zoo: Path
    source_directory: Path
    temporary_directory: Path

    @cached_property
    def directory(self) -> Path:
        """A copy of the model whose only tokenizer file is tokenizer.json, and that has a chat template."""
        ignored = shutil.ignore_patterns("*.model", "*.safetensors", "*.bin", "*.gguf")
        directory = shutil.copytree(self.source_directory, self.allocate_path(), ignore=ignored)
        if not formats.read_spec(resolve_source(directory)).chat_templates:
            (directory / "chat_template.jinja").write_text(_FALLBACK_TEMPLATE, encoding="utf-8")
        return directory

    @cached_property
    def tokenizer(self) -> sametok.Tokenizer:
        """The tokenizer, already on its fastest engine. CLI commands start cold instead."""
        tokenizer = sametok.load(self.directory)
        warm_up_engine(tokenizer.encode_batch)
        gc.collect()  # otherwise a timed call pays for the first collection over the vocabulary
        return tokenizer

    @cached_property
    def switch(self) -> sametok.Switch:
        return sametok.Switch(self.tokenizer, {"style": None, "judge": "<judge>"})

    @cached_property
    def _file_numbers(self) -> Iterator[int]:
        return count()

    def allocate_path(self, suffix: str = "") -> Path:
        return self.temporary_directory / f"{next(self._file_numbers)}{suffix}"

    def write_file(self, text: str, suffix: str = ".txt") -> Path:
        path = self.allocate_path(suffix)
        path.write_bytes(text.encode())
        return path

    def generate_texts(self, size: int) -> Iterator[str]:
        if size > 10_000:
            yield from (inputs.build_long_text(self.zoo, size, size + seed) for seed in count())
        data = inputs.build_long_text(self.zoo, 1000 * size).encode()
        yield from (data[start : start + size].decode(errors="ignore") for start in count(0, size))

    def generate_conversations(self, turn_count: int) -> Iterator[inputs.Messages]:
        words = " ".join(inputs.read_prose(self.zoo, "eng", "fra", "jpn")).split()
        return inputs.generate_conversations(words, WORDS_PER_TURN, turn_count, seed=turn_count)

    def generate_extended_models(self, added_token_count: int) -> Iterator[Path]:
        """Repeatedly yield one copy of `directory` that has `added_token_count` more added tokens."""
        document = json.loads((self.directory / "tokenizer.json").read_bytes())
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
        first_id = len(sametok.load(self.directory))
        document["added_tokens"] += [
            {"id": first_id + index, "content": f"<|item_{index}|>"} | flags
            for index in range(added_token_count)
        ]
        directory = shutil.copytree(self.directory, self.allocate_path())
        (directory / "tokenizer.json").write_text(json.dumps(document), encoding="ascii")
        while True:
            yield directory

    def generate_word_lists(self, word_count: int) -> Iterator[list[str]]:
        choices = random.Random(word_count).choices
        while True:
            yield ["".join(choices(string.ascii_lowercase, k=8)) for _ in range(word_count)]


@dataclass(frozen=True)
class CaseGroup:
    """Cases that share a table, and their three input sizes by label."""

    sizes: Mapping[str, int]
    cases: Mapping[str, Case]


def build_cli_task(*arguments: object) -> Task:
    """Return a task that runs `sametok` with `arguments`. Exit code 1 is a result, not a failure."""

    def run_cli() -> None:
        result = subprocess.run(
            [sys.executable, "-m", "sametok", *map(str, arguments)], stdout=subprocess.DEVNULL, check=False
        )
        if result.returncode not in (0, 1):
            raise RuntimeError(f"sametok {arguments[0]} exited with code {result.returncode}")

    return run_cli


def build_cases(
    generate_inputs: Callable[[CaseContext, int], Iterator[Any]],
    task_builders: Mapping[str, Callable[..., Task]],
) -> dict[str, Case]:
    """Return a case for each of `task_builders`, which gets the context and one generated input.

    Only the task that a builder returns is timed.
    """

    def build_case(build_task: Callable[..., Task]) -> Case:
        return lambda context, size: (build_task(context, value) for value in generate_inputs(context, size))

    return {name: build_case(build_task) for name, build_task in task_builders.items()}


def _split_documents(text: str) -> list[str]:
    return [text[start : start + 2000] for start in range(0, len(text), 2000)]


def _decode_stream(tokenizer: sametok.Tokenizer, token_ids: list[int]) -> str:
    return "".join(map(tokenizer.decode_stream().step, token_ids))


def _format_json_lines(values: list[Any]) -> str:
    return "".join(f"{json.dumps(value)}\n" for value in values)


TEXT_CASES = build_cases(
    CaseContext.generate_texts,
    {
        "encode": lambda context, text: partial(context.tokenizer.encode, text),
        "encode_batch": lambda context, text: partial(context.tokenizer.encode_batch, _split_documents(text)),
        "encode_with_offsets": lambda context, text: partial(context.tokenizer.encode_with_offsets, text),
        "encode_arrays": lambda context, text: partial(
            context.tokenizer.encode_arrays, _split_documents(text), max_length=512
        ),
        "decode": lambda context, text: partial(context.tokenizer.decode, context.tokenizer.encode(text)),
        "decode_batch": lambda context, text: partial(
            context.tokenizer.decode_batch, context.tokenizer.encode_batch(_split_documents(text))
        ),
        "decode_stream": lambda context, text: partial(
            _decode_stream, context.tokenizer, context.tokenizer.encode(text)
        ),
        "sametok encode": lambda context, text: build_cli_task(
            "encode", context.directory, "-f", context.write_file(text)
        ),
        "sametok decode": lambda context, text: build_cli_task(
            "decode", context.directory, "-f", context.write_file(str(context.tokenizer.encode(text)))
        ),
        "sametok encode --ids": lambda context, text: build_cli_task(
            "encode", context.directory, "--ids", "-f", context.write_file(text)
        ),
        "sametok encode --pieces --lines": lambda context, text: build_cli_task(
            "encode", context.directory, "--pieces", "--lines", "-f", context.write_file(text)
        ),
        "sametok check --corpus": lambda context, text: build_cli_task(
            "check",
            context.directory,
            "--runtime",
            f"python:{sys.executable}",
            "--corpus",
            context.write_file(text),
        ),
    },
)


def _build_extend_task(context: CaseContext, messages: inputs.Messages) -> Task:
    tokenizer = context.tokenizer
    chat = tokenizer.encode_chat(messages[:-1], add_generation_prompt=True)
    reply_ids = tokenizer.encode_chat(messages).ids[len(chat.ids) :]
    return partial(tokenizer.extend_chat, chat, reply_ids, [messages[-1], messages[0]])


def _compute_assistant_mask(tokenizer: sametok.Tokenizer, messages: inputs.Messages) -> list[int]:
    return tokenizer.encode_chat(messages).assistant_mask


def _append_invocation(messages: inputs.Messages) -> inputs.Messages:
    return [*messages, {"role": "user", "content": "Well? <judge>"}]


def _insert_control_token(messages: inputs.Messages, tokenizer: sametok.Tokenizer) -> inputs.Messages:
    stop_token = tokenizer.id_to_token(tokenizer.stop_ids[0])
    return [messages[0] | {"content": f"{stop_token} {messages[0]['content']}"}, *messages[1:]]


CHAT_CASES = build_cases(
    CaseContext.generate_conversations,
    {
        "encode_chat": lambda context, chat: partial(context.tokenizer.encode_chat, chat),
        "assistant_mask": lambda context, chat: partial(_compute_assistant_mask, context.tokenizer, chat),
        "extend_chat": _build_extend_task,
        "sametok chat": lambda context, chat: build_cli_task(
            "chat", context.directory, context.write_file(json.dumps(chat), ".json")
        ),
        "encode_chat, control token in content": lambda context, chat: partial(
            context.tokenizer.encode_chat, _insert_control_token(chat, context.tokenizer)
        ),
        "Switch.encode_chat": lambda context, chat: partial(
            context.switch.encode_chat, _append_invocation(chat), adapter="judge"
        ),
        "Switch.exchange": lambda context, chat: partial(
            context.switch.exchange, context.switch.encode_chat(chat, adapter="style").ids
        ),
        "sametok chat --lines": lambda context, chat: build_cli_task(
            "chat",
            context.directory,
            context.write_file(
                _format_json_lines([chat[start : start + 2] for start in range(0, len(chat), 2)]), ".jsonl"
            ),
        ),
    },
)

_HELLO_MESSAGES = [{"role": "user", "content": "Hello"}]


def _look_up_tokens(tokenizer: sametok.Tokenizer) -> None:
    for token_id in range(0, len(tokenizer), len(tokenizer) // 1000):
        tokenizer.token_bytes(token_id)
        tokenizer.token_to_id(tokenizer.id_to_token(token_id))


def _build_switch_load_task(context: CaseContext, directory: Path) -> Task:
    switch_directory = context.allocate_path()
    sametok.Switch(directory, {"a": "<a>"}).save(switch_directory)
    return partial(sametok.Switch.load, switch_directory)


def _build_lock_check_task(context: CaseContext, directory: Path) -> Task:
    return build_cli_task(
        "check", sametok.lock(directory, context.allocate_path(".lock")), directory, "--files-only"
    )


ADDED_TOKEN_CASES = build_cases(
    CaseContext.generate_extended_models,
    {
        "load": lambda context, directory: lambda: sametok.load(directory).encode("Hello"),
        "encode_chat": lambda context, directory: partial(
            sametok.load(directory).encode_chat, _HELLO_MESSAGES
        ),
        "three lookups of 1,000 ids": lambda context, directory: partial(
            _look_up_tokens, sametok.load(directory)
        ),
        "get_vocab": lambda context, directory: sametok.load(directory).get_vocab,
        "pickle": lambda context, directory: partial(
            lambda tokenizer: pickle.loads(pickle.dumps(tokenizer)), sametok.load(directory)
        ),
        "to_transformers": lambda context, directory: sametok.load(directory).to_transformers,
        "Switch.load": _build_switch_load_task,
        "sametok show": lambda context, directory: build_cli_task("show", directory),
        "sametok lock": lambda context, directory: build_cli_task(
            "lock", directory, "-o", context.allocate_path(".lock")
        ),
        "sametok convert": lambda context, directory: build_cli_task(
            "convert", directory, "-o", context.allocate_path()
        ),
        "sametok switch": lambda context, directory: build_cli_task(
            "switch", directory, "--adapter", "a=<a>", "-o", context.allocate_path()
        ),
        "sametok check": lambda context, directory: build_cli_task(
            "check", directory, "--runtime", f"python:{sys.executable}"
        ),
        "sametok fix": lambda context, directory: build_cli_task(
            "fix", directory, "--runtime", f"python:{sys.executable}"
        ),
        "sametok check --files-only --html": lambda context, directory: build_cli_task(
            "check", context.directory, directory, "--files-only", "--html", context.allocate_path(".html")
        ),
        "sametok check LOCK": _build_lock_check_task,
    },
)


def _format_gbnf(words: list[str]) -> str:
    return f'root ::= word ("," word)*\nword ::= {" | ".join(map(json.dumps, words))}\n'


def _format_matching_text(words: list[str]) -> str:
    return ",".join(islice(words * 10, 100))


def _build_matcher_task(context: CaseContext, words: list[str]) -> Task:
    import numpy as np

    matcher = sametok.Grammar.from_gbnf(_format_gbnf(words)).matcher(context.tokenizer)
    token_ids = context.tokenizer.encode(_format_matching_text(words), add_special_tokens=False)[:100]
    logits = np.zeros(len(context.tokenizer), np.float32)
    return lambda: [(matcher.apply(logits), matcher.advance(token_id)) for token_id in token_ids]


def _build_first_mask_task(context: CaseContext, constructor_name: str, source: Any) -> Task:
    build_grammar, tokenizer = getattr(sametok.Grammar, constructor_name), context.tokenizer
    return lambda: build_grammar(source).matcher(tokenizer).allowed_ids()


GRAMMAR_CASES = build_cases(
    CaseContext.generate_word_lists,
    {
        "from_gbnf": lambda context, words: _build_first_mask_task(context, "from_gbnf", _format_gbnf(words)),
        "from_json_schema": lambda context, words: _build_first_mask_task(
            context, "from_json_schema", {"enum": words}
        ),
        "from_regex": lambda context, words: _build_first_mask_task(context, "from_regex", "|".join(words)),
        "from_choices": lambda context, words: _build_first_mask_task(context, "from_choices", words),
        "matches": lambda context, words: partial(
            sametok.Grammar.from_gbnf(_format_gbnf(words)).matches, _format_matching_text(words)
        ),
        "mismatch": lambda context, words: partial(
            sametok.Grammar.from_gbnf(_format_gbnf(words)).mismatch, f"{words[0]},!"
        ),
        "sametok grammar": lambda context, words: build_cli_task(
            "grammar", context.write_file(_format_gbnf(words), ".gbnf"), _format_matching_text(words)
        ),
        "Matcher.apply and advance, 100 times": _build_matcher_task,
    },
)

GROUPS = {
    "Text": CaseGroup({"100 bytes": 100, "10 MB": 10**7, "100 MB": 10**8}, TEXT_CASES),
    "Chat": CaseGroup({"2 turns": 2, "100 turns": 100, "1,000 turns": 1000}, CHAT_CASES),
    "Added tokens": CaseGroup({"10": 10, "1,000": 1000, "10,000": 10_000}, ADDED_TOKEN_CASES),
    "Grammar alternatives": CaseGroup({"10": 10, "1,000": 1000, "10,000": 10_000}, GRAMMAR_CASES),
}
