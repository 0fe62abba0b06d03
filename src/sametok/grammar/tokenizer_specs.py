"""Resolution of a `tokenizer` argument to a `Spec`, with a cache for other libraries' tokenizer objects."""

import operator
import os
from typing import Any
from weakref import WeakKeyDictionary

from sametok.core.spec import Spec
from sametok.formats.huggingface.objects import read_tokenizer_object
from sametok.grammar.matcher.token_table import get_token_table
from sametok.tokenizer import Tokenizer, load

# For each object, its spec and the fingerprint that it had when it was read.
_SPEC_CACHE: WeakKeyDictionary[Any, tuple[Spec, object]] = WeakKeyDictionary()


def resolve_spec(tokenizer: Any) -> Spec:
    """Return the spec of a `Tokenizer`, a `llama_cpp.Llama`, or anything that `sametok.load` accepts."""
    if isinstance(tokenizer, Tokenizer | str | os.PathLike) or not type(tokenizer).__weakrefoffset__:
        return load(tokenizer).spec
    spec, fingerprint = _SPEC_CACHE.get(tokenizer, (None, None))
    if spec is None or fingerprint != _compute_fingerprint(tokenizer, spec):
        gguf_path = getattr(tokenizer, "model_path", None)  # an attribute of `llama_cpp.Llama`
        # `load(tokenizer)` would also build an engine, which masks do not need.
        spec = load(gguf_path).spec if gguf_path else read_tokenizer_object(tokenizer)
        _SPEC_CACHE[tokenizer] = (spec, _compute_fingerprint(tokenizer, spec))
    return spec


def _compute_fingerprint(tokenizer: Any, spec: Spec) -> object:
    """Return a value that changes when `tokenizer` gains a token or its EOS id changes."""
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if hasattr(backend, "id_to_token"):
        # `len` is slow on a `tokenizers` backend, so look up the first id after the known vocabulary.
        size_marker = backend.id_to_token(get_token_table(spec).size)
    else:
        size_marker = operator.length_hint(tokenizer)
    return size_marker, getattr(tokenizer, "eos_token_id", None)
