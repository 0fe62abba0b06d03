"""A `Spec` in its native engine, behind the same interface as a runtime."""

from collections.abc import Sequence
from functools import cached_property
from typing import override

from sametok import engines
from sametok.core.conversation import Conversation
from sametok.core.spec import Spec
from sametok.engines.protocol import Engine
from sametok.runtimes.protocol import Capabilities, Prompt, Session


class NativeSession(Session):
    """A session that runs `spec` in this process. The engine is built on first use."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._capabilities = Capabilities(decodes_to_bytes=spec.engine == "llama.cpp")

    @property
    @override
    def capabilities(self) -> Capabilities:
        return self._capabilities

    @cached_property
    def _engine(self) -> Engine:
        return engines.build_engine(self._spec)

    @override
    def encode(self, texts: Sequence[str], add_special_tokens: bool = False) -> list[list[int]]:
        batch = self._engine.encode_batch(texts)
        if add_special_tokens:
            return [[*self._spec.prefix, *ids, *self._spec.suffix] for ids in batch]
        return batch

    @override
    def decode(self, batch: Sequence[Sequence[int]], skip_special_tokens: bool = False) -> list[str]:
        return self._engine.decode_batch(batch, skip_special_tokens)

    @override
    def render_prompt(self, conversation: Conversation) -> Prompt | None:
        from sametok.chat.jinja.render import render_chat

        if not self._spec.chat_templates:
            return None
        text = render_chat(
            self._spec,
            conversation.messages,
            tools=conversation.tools,
            add_generation_prompt=conversation.add_generation_prompt,
            **conversation.variables,
        )
        return Prompt(text, self._engine.encode(text))

    @override
    def get_stop_ids(self) -> frozenset[int] | None:
        return frozenset(self._spec.stop_ids)
