"""Drop-in replacements for the interface of transformers-CFG. A program changes only its imports."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sametok.core.errors import SametokError
from sametok.grammar import Grammar
from sametok.grammar.compiler.gbnf import parse_gbnf
from sametok.grammar.processors import LogitsProcessor

__all__ = [
    "GrammarConstrainedLogitsProcessor",
    "IncrementalGrammarConstraint",
    "IncrementalTokenRecognizer",
    "NonIncrementalGrammarConstraint",
    "StringRecognizer",
    "parse_ebnf",
]

_PROCESSOR_FACTORIES_BY_ADAPTER: dict[str, Callable[[Grammar, Any], LogitsProcessor]] = {
    "transformers": Grammar.logits_processor,
    "llama-cpp-python": Grammar.llama_cpp_processor,
    "llama_cpp_python": Grammar.llama_cpp_processor,
}


@dataclass(frozen=True)
class ParseState:
    """The result of `parse_ebnf`.

    Attributes:
        symbol_table: The id of each rule, by name.
        grammar_encoding: The first argument of `StringRecognizer`. It is the source, not a list of integers.
    """

    symbol_table: dict[str, int]
    grammar_encoding: str


def parse_ebnf(grammar_text: str) -> ParseState:
    """Parse a GBNF grammar.

    Args:
        grammar_text: The source of the grammar.

    Returns:
        The arguments for a `StringRecognizer`.

    Raises:
        SametokError: `grammar_text` is invalid.
    """
    rule_names = parse_gbnf(grammar_text, None)
    return ParseState({name: rule_id for rule_id, name in enumerate(rule_names)}, grammar_text)


class StringRecognizer:
    """A matcher of strings against one rule of a grammar.

    Args:
        grammar_encoding: The attribute of that name of the result of `parse_ebnf`.
        start_rule_id: The id of the start rule in its `symbol_table`.

    Raises:
        SametokError: `start_rule_id` is no rule's id, or the rule matches nothing or exceeds a limit.
    """

    def __init__(self, grammar_encoding: str, start_rule_id: int) -> None:
        rule_names = list(parse_gbnf(grammar_encoding, None))
        if start_rule_id not in range(len(rule_names)):
            raise SametokError(f"start_rule_id must be a value of `symbol_table`, got {start_rule_id!r}")
        self.grammar = Grammar.from_gbnf(grammar_encoding, rule_names[start_rule_id])

    # transformers-CFG's examples call these two methods, despite their underscores.
    def _accept_string(self, string: str) -> bool:
        return self.grammar.matches(string)

    def _accept_prefix(self, string: str) -> bool:
        return self.grammar.matches_prefix(string)


class IncrementalGrammarConstraint:
    """A GBNF grammar and the tokenizer to use it with.

    Args:
        grammar_str: The source of the grammar.
        start_rule_name: The name of the start rule.
        tokenizer: A `sametok.Tokenizer`, or anything that `sametok.load` accepts.

    Raises:
        SametokError: The grammar is invalid, matches nothing or exceeds a limit.
    """

    def __init__(self, grammar_str: str, start_rule_name: str, tokenizer: Any) -> None:
        self.grammar = Grammar.from_gbnf(grammar_str, start_rule_name)
        self.tokenizer = tokenizer


# A processor follows any change of its ids, so no separate non-incremental implementation is needed.
IncrementalTokenRecognizer = NonIncrementalGrammarConstraint = IncrementalGrammarConstraint


class GrammarConstrainedLogitsProcessor:
    """A logits processor for transformers' `generate`, or for llama-cpp-python.

    Args:
        grammar_constraint: The grammar and the tokenizer.
        valid_token_start_idx: The index in each row at which the constrained text starts. The default is
            the end of the prompt.
        execution_mode: Ignored. In transformers-CFG it affects only speed.
        device: Ignored. Masks are applied on the device of the logits.
        adapter: The library that calls the processor: "transformers" or "llama-cpp-python".

    Raises:
        SametokError: The tokenizer cannot be loaded, or `adapter` is unknown.
    """

    def __init__(
        self,
        grammar_constraint: IncrementalGrammarConstraint,
        valid_token_start_idx: int | None = None,
        execution_mode: str = "full_mask",
        device: Any = None,
        adapter: str = "transformers",
    ) -> None:
        if adapter not in _PROCESSOR_FACTORIES_BY_ADAPTER:
            raise SametokError(f"adapter must be 'transformers' or 'llama-cpp-python', got {adapter!r}")
        create_processor = _PROCESSOR_FACTORIES_BY_ADAPTER[adapter]
        self._processor = create_processor(grammar_constraint.grammar, grammar_constraint.tokenizer)
        self._processor.text_start = valid_token_start_idx
        self._processor.decodes_with_prompt = True  # as transformers-CFG and its examples assume

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        """Return a copy of `scores` with -inf for every id that cannot follow `input_ids`."""
        return self._processor(input_ids, scores)

    def reset(self) -> None:
        """Treat the ids of the next call as a new prompt. Only a custom generation loop needs this."""
        self._processor.reset()
