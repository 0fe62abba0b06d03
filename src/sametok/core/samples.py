"""Samples of typical text, used to measure how much text a finding affects."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal


@dataclass(frozen=True)
class Sample:
    """A short text in one natural language, or of one text type such as source code."""

    name: str  # "Hindi", "Python code"
    text: str
    kind: Literal["language", "text"]


@cache
def load_samples() -> tuple[Sample, ...]:
    """Return the samples in samples.toml, languages first."""
    tables = tomllib.loads((files("sametok.core") / "samples.toml").read_text(encoding="utf-8"))
    return (
        *(Sample(name, text, "language") for name, text in tables["language"].items()),
        *(Sample(name, text, "text") for name, text in tables["text"].items()),
    )
