"""The models and texts that the benchmarks run on."""

import random
import sysconfig
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from sametok.core.samples import load_samples

type Messages = list[dict[str, str]]

_STDLIB_DIRECTORY = Path(sysconfig.get_path("stdlib"))


def find_models(zoo: Path, *preferred_names: str) -> list[Path]:
    """Return the directories in `zoo` that have a tokenizer.json and one of `preferred_names`.

    If none has such a name, all are returned.
    """
    directories = [path.parent for path in _find_files(zoo, "models", "*/tokenizer.json")]
    return _select_preferred(directories, preferred_names)


def find_ggufs(zoo: Path, *preferred_names: str) -> list[Path]:
    """Return the GGUF files in `zoo` whose stems are in `preferred_names`, or all if there are none."""
    file_names = [f"{name}.gguf" for name in preferred_names]
    return _select_preferred(_find_files(zoo, "gguf", "*.gguf"), file_names)


def _find_files(zoo: Path, subdirectory: str, pattern: str) -> list[Path]:
    return sorted([*zoo.glob(f"{subdirectory}/{pattern}"), *zoo.glob(pattern)])


def _select_preferred(paths: list[Path], names: Sequence[str]) -> list[Path]:
    return [path for name in names for path in paths if path.name == name] or paths


def read_prose(zoo: Path, *languages: str) -> list[str]:
    """Return the documents in `zoo/text` for `languages` (default: all), or else sametok's own samples."""
    patterns = [f"{language}.txt" for language in languages] or ["*.txt"]
    return _read_files(zoo / "text", *patterns) or [sample.text for sample in load_samples()]


def read_code(*patterns: str) -> list[str]:
    """Return the files of Python's standard library that match `patterns` (default: top-level modules)."""
    return _read_files(_STDLIB_DIRECTORY, *patterns or ["*.py"])


def build_long_text(zoo: Path, byte_count: int, seed: int = 0) -> str:
    """Return about `byte_count` bytes of randomly sampled lines, since no single document is long enough."""
    lines, mean_line_bytes = _read_lines(zoo)
    return "".join(random.Random(seed).choices(lines, k=max(1, round(byte_count / mean_line_bytes))))


@cache
def _read_lines(zoo: Path) -> tuple[list[str], float]:
    """Return all lines of the prose and the code, and their mean length in bytes."""
    lines = [line for text in read_prose(zoo) + read_code() for line in text.splitlines(keepends=True)]
    return lines, sum(len(line.encode()) for line in lines) / len(lines)


def generate_conversations(
    words: list[str], words_per_turn: int, turn_count: int, seed: int
) -> Iterator[Messages]:
    """Yield conversations of randomly sampled `words`, so that no cache of whole texts gets a hit."""
    choices = random.Random(seed).choices
    while True:
        yield [
            {"role": ("user", "assistant")[turn % 2], "content": " ".join(choices(words, k=words_per_turn))}
            for turn in range(turn_count)
        ]


def _read_files(directory: Path, *patterns: str) -> list[str]:
    paths = sorted(path for pattern in patterns for path in directory.glob(pattern))
    return [path.read_text(encoding="utf-8") for path in paths]
