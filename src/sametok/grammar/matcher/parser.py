"""Calls into llguidance's parser, with its error state translated into exceptions."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

from llguidance import LLMatcher, LLParserLimits

from sametok.core.errors import SametokError
from sametok.grammar.matcher.token_table import TokenTable

# llguidance compiles recursively, and a few hundred rules can overflow a stack of the default size.
_COMPILER_STACK_BYTES = 192 * 2**20
_STACK_SIZE_LOCK = threading.Lock()  # `threading.stack_size` is a process-wide setting

# llguidance may quote a whole pattern in an error.
_MAX_ERROR_LENGTH = 300
_LIMIT_ERROR = re.compile(r"too (many|big|large)|limit|fuel|exceed|max is", re.IGNORECASE)


class EmptyLanguageError(SametokError):
    """The grammar matches no text."""


class DuplicateAlternativesError(SametokError):
    """llguidance's lexer panicked on two alternatives that are written differently and match one text."""


def compile_parser(lark: str, token_table: TokenTable) -> LLMatcher:
    """Return a parser for the grammar `lark` over the tokens of `token_table`."""
    with ThreadPoolExecutor(1) as executor, _STACK_SIZE_LOCK:
        previous_stack_size = threading.stack_size(_COMPILER_STACK_BYTES)
        try:
            future = executor.submit(
                LLMatcher, token_table.llguidance_tokenizer, lark, log_level=0, limits=_build_limits(lark)
            )
        finally:
            threading.stack_size(previous_stack_size)
    parser = future.result()
    raise_on_error(parser)
    return parser


def compute_bitmask(parser: LLMatcher) -> bytes:
    """Return one bit for each id, set if `parser` allows the id next."""
    bitmask = parser.compute_bitmask()
    raise_on_error(parser)
    return bitmask


def roll_back_tokens(parser: LLMatcher, token_count: int) -> None:
    """Undo the last `token_count` tokens of `parser`."""
    parser.rollback(token_count)
    # llguidance keeps its cached mask across a rollback, and would return it on another branch of the same
    # shape. Computing a mask here replaces it.
    compute_bitmask(parser)


def raise_on_error(parser: LLMatcher) -> None:
    """Raise the error of `parser`, if any. llguidance never raises: after an error it allows only the end."""
    if parser.is_error():
        raise _translate_error(parser.get_error())


def _build_limits(lark: str) -> LLParserLimits:
    """Return limits that grow with the size of `lark`. llguidance's defaults are too low for SMILES."""
    return LLParserLimits(
        max_items_in_row=10_000 + len(lark) // 4,
        step_max_items=2_000_000,
        initial_lexer_fuel=2_000_000 + 20 * len(lark),
        step_lexer_fuel=4_000_000,
        max_lexer_states=250_000,
        max_grammar_size=2_000_000,
        precompute_large_lexemes=False,
        verbose_errors=False,
    )


def _translate_error(error_text: str) -> SametokError:
    """Return the exception for `error_text`. llguidance has no error codes, so its text is parsed here."""
    error_text = re.sub(r"^at \d+\(\d+\): ", "", error_text)  # a location in the generated Lark
    if "NoExtension" in error_text or "Unsatisfiable schema" in error_text:
        return EmptyLanguageError("the grammar matches nothing: no text satisfies all of its constraints")
    if "circular references" in error_text:
        return SametokError("`patternProperties` cannot be enforced on a named property that is recursive")
    if error_text.startswith("panic: called `Option::unwrap()`"):
        return DuplicateAlternativesError(
            "llguidance cannot compile a pattern that has two equal alternatives; remove one"
        )
    if "symbols.len()" in error_text:
        return SametokError("the grammar exceeds llguidance's limit of 65,000 symbols; simplify it")
    if "lookarounds not supported yet; " in error_text:
        return SametokError(r"invalid pattern: \b, and ^ or $ in the middle of a pattern, are not supported")
    # The report of a regex error has several lines, one of which gives the reason.
    regex_error = re.search(r"^error: (.*)", error_text, re.MULTILINE)
    reason = regex_error[1] if regex_error else error_text.partition("\n")[0]
    if len(reason) >= _MAX_ERROR_LENGTH:
        reason = f"{reason[: _MAX_ERROR_LENGTH // 2]} ... {reason[-_MAX_ERROR_LENGTH // 2 :]}"
    message = f"invalid pattern: {reason}" if regex_error else reason
    if _LIMIT_ERROR.search(reason):
        return SametokError(f"the grammar is too large or too ambiguous; simplify it ({message})")
    return SametokError(message)
