"""Engines encode and decode with a `Spec`. Each native engine is a thin adapter over one library.

To add an engine, write a module with a `build_engine(spec)` function and list it in `_ENGINE_MODULES`.
"""

from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from sametok.core.spec import EngineName, Spec
from sametok.engines.protocol import Engine, EngineFactory


class _EngineModule(NamedTuple):
    name: str  # imported on first use, because the libraries are slow to import
    # The engine does its own preprocessing and delegates to an inner engine. Its module also defines
    # `build_wrapper_engine(spec, build_inner_engine)`.
    is_wrapper: bool = False


_ENGINE_MODULES: dict[EngineName, _EngineModule] = {
    "tokenizers": _EngineModule("huggingface"),
    "sentencepiece": _EngineModule("sentencepiece"),
    "tiktoken": _EngineModule("tiktoken"),
    "llama.cpp": _EngineModule("llama_cpp", is_wrapper=True),
}


def build_engine(spec: Spec) -> Engine:
    """Return the native engine for `spec`.

    Compiled models are cached by `spec.model`, so building a variant of `spec` with the same model is cheap.
    """
    engine: Engine = _import_engine_module(spec).build_engine(spec)
    return engine


def uses_wrapper_engine(spec: Spec) -> bool:
    """Return whether the native engine of `spec` delegates to an inner engine."""
    return _ENGINE_MODULES[spec.engine].is_wrapper


def build_wrapper_engine(spec: Spec, build_inner_engine: EngineFactory) -> Engine:
    """Return the native engine for `spec`, with an inner engine that `build_inner_engine` creates.

    `uses_wrapper_engine(spec)` must be true. Unlike `build_engine`, which `check` also runs on defective
    files, this rejects a file that the emulated runtime would not load.
    """
    engine: Engine = _import_engine_module(spec).build_wrapper_engine(spec, build_inner_engine)
    return engine


def _import_engine_module(spec: Spec) -> ModuleType:
    return import_module(f"{__name__}.{_ENGINE_MODULES[spec.engine].name}")
