"""The state of one tokenizer that its chat formats share."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache

from sametok.chat.control_token_encoder import ControlTokenEncoder
from sametok.chat.jinja.attribution.delimiters import TurnDelimiters
from sametok.chat.jinja.control_tokens import find_control_tokens
from sametok.chat.jinja.prefix_space import adapt_prefix_space
from sametok.chat.jinja.render import RenderRequest
from sametok.chat.token_bytes import TokenBytesCache
from sametok.core.spec import Spec
from sametok.engines.protocol import Engine

# Callers may pass any number of templates and variable sets, so the caches keyed by them are bounded.
CACHE_SIZE = 16


class ChatContext:
    """The engines and token tables of one tokenizer, and what has been inferred about each template."""

    def __init__(self, spec: Spec, build_engine: Callable[[Spec], Engine]) -> None:
        self.spec = spec
        self.build_engine = build_engine
        self.stop_ids = frozenset(spec.stop_ids)
        self.get_control_token_encoder = lru_cache(CACHE_SIZE)(self._build_control_token_encoder)
        self._delimiters_cache: dict[tuple[str, str], TurnDelimiters] = {}

    @cached_property
    def engine(self) -> Engine:
        return self.build_engine(self.spec)

    @cached_property
    def token_bytes(self) -> TokenBytesCache:
        return TokenBytesCache(self.spec)

    @cached_property
    def added_token_ids(self) -> dict[str, int]:
        """The id of each added token, by its content."""
        return {token.content: token.id for token in self.spec.added_tokens}

    def _build_control_token_encoder(self, template: str) -> ControlTokenEncoder:
        control_tokens = find_control_tokens(self.spec, template)
        spec = adapt_prefix_space(self.spec, template, control_tokens)
        engine = self.engine if spec is self.spec else self.build_engine(spec)
        return ControlTokenEncoder(spec, control_tokens, engine, self.build_engine)

    def get_turn_delimiters(self, request: RenderRequest) -> TurnDelimiters:
        """Return the cached delimiters for the template and variables of `request`."""
        variables = dict(request.variables)
        if variables.get("documents"):  # only their presence can change the delimiters, not their content
            variables["documents"] = [{"title": "", "text": ""}]
        key = (request.template, repr(variables))
        if (delimiters := self._delimiters_cache.get(key)) is None:
            if len(self._delimiters_cache) >= CACHE_SIZE:
                self._delimiters_cache.clear()
            delimiters = self._delimiters_cache[key] = TurnDelimiters(replace(request, variables=variables))
        return delimiters
