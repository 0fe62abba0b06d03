"""Load a tokenizer.json as the `tokenizers` library does, without sametok's corrections."""

from typing import Any

import tokenizers

from sametok.checking.subject import Subject
from sametok.engines.backtracking import validate_regex_complexity
from sametok.engines.huggingface import translate_panics
from sametok.formats import files


def load_in_tokenizers(subject: Subject) -> Any:
    """Return the `tokenizers.Tokenizer` of the subject's tokenizer.json, or raise `TokenizerFileError`."""
    source, name = subject.source, subject.declared_spec.name
    validate_regex_complexity(subject.declared_spec)
    path = source.file or (source.directory and source.directory / "tokenizer.json")
    assert path is not None
    text = files.read_text(path, name)
    with translate_panics(name, "load it"):
        return tokenizers.Tokenizer.from_str(text)
