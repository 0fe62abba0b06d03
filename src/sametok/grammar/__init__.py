"""Grammar-constrained generation.

`compiler` and `schema` translate GBNF, regular expressions and JSON Schema for llguidance, and `chat` a
model's response format. `matcher` computes the token masks, and `processors` applies them in the generation
loops of other libraries.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Self, override
from weakref import WeakKeyDictionary

from sametok.chat.encoder import Chat
from sametok.core.errors import SametokError
from sametok.core.gc import pause_gc
from sametok.core.spec import Spec
from sametok.grammar.batch import BatchOptions
from sametok.grammar.chat.reply import ToolChoice, build_reply_language
from sametok.grammar.compiler.gbnf import parse_gbnf
from sametok.grammar.compiler.lowering import quote_literal
from sametok.grammar.compiler.regex import PYTHON_SHORTHANDS, translate_regex
from sametok.grammar.matcher import Matcher
from sametok.grammar.matcher.compiled import CompiledGrammar
from sametok.grammar.matcher.language import Language, Mismatch
from sametok.grammar.matcher.terminals import TokenTerminals
from sametok.grammar.matcher.token_table import get_token_table
from sametok.grammar.processors import LlamaCppProcessor, LogitsProcessor
from sametok.grammar.schema import DEFAULT_WHITESPACE_PATTERN, convert_schema_to_lark, load_schema
from sametok.grammar.tokenizer_specs import resolve_spec
from sametok.tokenizer import load


class Grammar:
    """A set of texts that can validate strings and constrain a model's output.

    Create one with a `from_*` method. It is compiled once for each tokenizer that it is used with.

    Attributes:
        json_schema: The schema of `from_json_schema` as JSON values, without any wrapper. Otherwise None.
    """

    def __init__(self, language: Language, json_schema: Any = None) -> None:
        self.json_schema = json_schema
        self._language = language
        self._compiled_by_spec: WeakKeyDictionary[Spec, CompiledGrammar] = WeakKeyDictionary()

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._language, self.json_schema)

    @classmethod
    def from_gbnf(cls, text: str, start: str = "root") -> Self:
        """Create a grammar from GBNF.

        Args:
            text: The source of the grammar, not a path.
            start: The name of the start rule.

        Returns:
            The grammar of the rule `start`.

        Raises:
            SametokError: `text` is invalid, matches nothing or exceeds a limit.
        """
        try:
            with pause_gc():
                return cls(Language.from_rules(parse_gbnf(text, start), start))
        except RecursionError:
            raise SametokError(
                "the grammar is nested too deeply; move a subexpression into its own rule"
            ) from None

    @classmethod
    def from_json_schema(cls, schema: Any, *, whitespace: str = DEFAULT_WHITESPACE_PATTERN) -> Self:
        """Create a grammar from a JSON Schema.

        Args:
            schema: A dict, JSON text, a Pydantic model or a `TypeAdapter`. A response format or a tool
                definition, such as `{"name": ..., "schema": ...}`, is unwrapped.
            whitespace: A regular expression for the optional whitespace between JSON tokens. Pass "" for
                compact JSON.

        Returns:
            A grammar whose texts are all valid under `schema`.

        Raises:
            SametokError: `schema` is invalid, matches nothing or has a keyword that cannot be enforced.
        """
        json_schema = load_schema(schema)
        return cls(Language(convert_schema_to_lark(json_schema, whitespace)), json_schema)

    @classmethod
    def from_regex(cls, pattern: str) -> Self:
        """Create a grammar from a regular expression.

        Args:
            pattern: A pattern in the syntax of `re`, with any flags inline.

        Returns:
            The grammar of the texts that `pattern` matches in full.

        Raises:
            SametokError: `pattern` is invalid, matches nothing or uses a feature such as look-around.
        """
        if not isinstance(pattern, str):
            raise SametokError(
                f"pattern must be a str, got {type(pattern).__name__}; write flags inline, as in (?i)yes"
            )
        return cls(Language(f"start: /{translate_regex(pattern, PYTHON_SHORTHANDS)}/"))

    @classmethod
    def from_choices(cls, choices: Iterable[str]) -> Self:
        """Create a grammar from a list of literal strings.

        Args:
            choices: The allowed texts.

        Returns:
            The grammar that matches exactly `choices`.

        Raises:
            SametokError: `choices` is empty, is a single string or contains something other than strings.
        """
        texts = list(choices)
        if isinstance(choices, str) or not texts or not all(isinstance(text, str) for text in texts):
            value = choices if isinstance(choices, str) else texts
            raise SametokError(f"choices must be a list of one or more strings, got {value!r:.80}")
        return cls(Language(f"start: CHOICE\nCHOICE: {' | '.join(map(quote_literal, texts))}"))

    @classmethod
    def from_chat(
        cls, tok: Any, prompt: Chat, content: "Grammar | None" = None, tool_choice: ToolChoice = "auto"
    ) -> Self:
        """Create the grammar of the replies to a prompt, in the syntax of its chat template.

        A reply is free reasoning, if the template has any, and then content or tool calls.

        Args:
            tok: The tokenizer that encoded `prompt`.
            prompt: The result of `encode_chat` with `add_generation_prompt=True`, or of `extend_chat`.
            content: The grammar of the content. The default allows any text.
            tool_choice: "auto" for content or calls, "required" for calls, "none" for content, or the name
                of a tool for one call of it.

        Returns:
            A grammar for `tok`. `parse_response` parses each of its replies, and the arguments of each call
            are valid under the schema of its tool.

        Raises:
            SametokError: An argument is invalid, the template's syntax cannot be derived, or the schema of a
                tool cannot be enforced.
        """
        if content is not None and not isinstance(content, Grammar):
            raise SametokError(
                f"content must be a Grammar or None, got {type(content).__name__}; "
                "create one with a method such as Grammar.from_json_schema"
            )
        prompt = load(tok).chat_encoder.attach_chat(prompt, "prompt")
        return cls(build_reply_language(prompt, content._language if content else None, tool_choice))

    def matches(self, text: str) -> bool:
        """Return whether the grammar matches all of `text`.

        Args:
            text: The text to test.

        Raises:
            SametokError: `text` is not a valid Unicode string, or matching it exceeds a limit.
        """
        return self._language.matches_text(text)

    def matches_prefix(self, text: str) -> bool:
        """Return whether `text` is a prefix of some text that the grammar matches.

        Args:
            text: The text to test.

        Raises:
            SametokError: `text` is not a valid Unicode string, or matching it exceeds a limit.
        """
        return self._language.matches_prefix(text)

    def mismatch(self, text: str) -> Mismatch | None:
        """Find the first point at which `text` does not match the grammar.

        Args:
            text: The text to test.

        Returns:
            The offset and the characters that are allowed there, or None if `text` matches.

        Raises:
            SametokError: `text` is not a valid Unicode string, or matching it exceeds a limit.
        """
        return self._language.find_mismatch(text)

    def matcher(
        self, tokenizer: Any, *, stop_ids: Iterable[int] | None = None, opening_space: bool = True
    ) -> Matcher:
        """Create a matcher for one sequence in a custom generation loop.

        Args:
            tokenizer: A `sametok.Tokenizer`, or anything that `sametok.load` accepts.
            stop_ids: The ids that end the text. The default is the tokenizer's stop ids.
            opening_space: Whether the first token may have a prefix space that decoding removes. Pass
                False if you decode the output together with its prompt.

        Returns:
            A matcher at the start of the text.

        Raises:
            SametokError: `tokenizer` cannot be loaded, or a stop id is negative.
        """
        spec = resolve_spec(tokenizer)
        return Matcher(self._compile_for_spec(spec), _resolve_stop_ids(spec, stop_ids), opening_space)

    def logits_processor(
        self, tokenizer: Any, *, stop_ids: Iterable[int] | None = None, opening_space: bool = True
    ) -> LogitsProcessor:
        """Create a logits processor for transformers' `generate` and `pipeline`.

        Args:
            tokenizer: A `sametok.Tokenizer`, or anything that `sametok.load` accepts.
            stop_ids: The ids that end the text. The default is the tokenizer's stop ids.
            opening_space: As in `matcher`.

        Returns:
            A reusable processor that applies this grammar to every row.

        Raises:
            SametokError: `tokenizer` cannot be loaded, or a stop id is negative.
        """
        return self.batch_processor([self], tokenizer, stop_ids=stop_ids, opening_space=opening_space)

    @staticmethod
    def batch_processor(
        grammars: Sequence["Grammar"],
        tokenizer: Any,
        *,
        stop_ids: Iterable[int] | None = None,
        opening_space: bool = True,
    ) -> LogitsProcessor:
        """Create a logits processor with a separate grammar for each prompt of a batch.

        Args:
            grammars: One grammar for each prompt, in order.
            tokenizer: A `sametok.Tokenizer`, or anything that `sametok.load` accepts.
            stop_ids: The ids that end a text. The default is the tokenizer's stop ids.
            opening_space: As in `matcher`.

        Returns:
            A reusable processor. All beams and samples of a prompt use that prompt's grammar.

        Raises:
            SametokError: `grammars` is empty, `tokenizer` cannot be loaded, or a stop id is negative.
        """
        if not grammars:
            raise SametokError("grammars is empty; pass one grammar for each prompt")
        spec = resolve_spec(tokenizer)
        compiled = [grammar._compile_for_spec(spec) for grammar in grammars]
        return LogitsProcessor(BatchOptions(compiled, _resolve_stop_ids(spec, stop_ids), opening_space))

    def llama_cpp_processor(self, model: Any, *, stop_ids: Iterable[int] | None = None) -> LlamaCppProcessor:
        """Create a logits processor for llama-cpp-python.

        Args:
            model: The `llama_cpp.Llama`, or its tokenizer as for `matcher`.
            stop_ids: The ids that end the text. The default is the tokenizer's stop ids.

        Returns:
            A reusable processor. It counts a prefix space as text, because llama-cpp-python keeps it.

        Raises:
            SametokError: The tokenizer of `model` cannot be loaded, or a stop id is negative.
        """
        spec = resolve_spec(model)
        compiled = [self._compile_for_spec(spec)]
        options = BatchOptions(compiled, _resolve_stop_ids(spec, stop_ids), allow_prefix_space=False)
        return LlamaCppProcessor(options)

    def _compile_for_spec(self, spec: Spec) -> CompiledGrammar:
        if spec not in self._compiled_by_spec:
            language, options = self._language, self._language.options
            table, terminals = get_token_table(spec, options.has_text_tags), None
            if language.has_token_terminals or options.reserved_ids:
                terminals = TokenTerminals(language.lark, options.reserved_ids, spec, table)
            self._compiled_by_spec[spec] = CompiledGrammar(language, table, terminals)
        return self._compiled_by_spec[spec]


def _resolve_stop_ids(spec: Spec, requested_ids: Iterable[int] | None) -> tuple[int, ...]:
    stop_ids = spec.stop_ids if requested_ids is None else tuple(map(operator.index, requested_ids))
    if stop_ids and min(stop_ids) < 0:
        raise SametokError(f"stop_ids must be non-negative token ids, got {min(stop_ids)}")
    return stop_ids
