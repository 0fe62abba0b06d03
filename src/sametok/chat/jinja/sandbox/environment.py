"""The Jinja environment that transformers uses for chat templates, with taint tracking and limits."""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache, partial
from types import BuiltinMethodType
from typing import Any, NoReturn, override

from jinja2 import Template, TemplateRuntimeError, Undefined, UndefinedError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range
from jinja2.utils import missing

from sametok.chat.jinja.sandbox.budget import RenderLimitError
from sametok.chat.jinja.sandbox.builtins import Namespace, install_builtins
from sametok.chat.jinja.sandbox.coverage import BRANCH_COUNTS, COVERAGE_FILTERS, BranchInstrumenter
from sametok.chat.jinja.sandbox.opaque import call_opaque
from sametok.chat.jinja.sandbox.operations import call_string_method
from sametok.chat.jinja.sandbox.rewrite import HOOK_FILTERS, TemplateRewriter
from sametok.chat.jinja.sandbox.taint import RENDER_STATE, TaintedText, join_texts

MAX_SOURCE_LENGTH = 1_000_000  # compilation runs outside the render budget, so its input is bounded
_TEMPLATE_CACHE_SIZE = 64

_DICT_ATTRIBUTES = frozenset(dir(dict))
# Methods that create no text and mutate nothing, so they need neither taint tracking nor a budget check.
_SAFE_METHODS = frozenset({"count", "endswith", "find", "get", "index", "items", "rfind", "startswith"})


class UndefinedVariableError(UndefinedError):
    """A template used an undefined variable. A missing attribute or item raises plain `UndefinedError`."""


def _create_undefined(
    hint: str | None = None,
    obj: Any = missing,
    name: str | None = None,
    exc: type[TemplateRuntimeError] = UndefinedError,
) -> Undefined:
    """Return Jinja's `Undefined`, which raises `UndefinedVariableError` if it stands for a variable.

    A subclass would change what templates observe: undefined values are equal only if their types are,
    and an inline `if` without `else` always creates the base class.
    """
    return Undefined(hint, obj, name, UndefinedVariableError if obj is missing and not hint else exc)


class _GenerationExtension(Extension):
    """Accepts transformers' `{% generation %}` block, and renders its body unchanged."""

    tags = {"generation"}  # noqa: RUF012

    @override
    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _ChatEnvironment(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        extensions = [_GenerationExtension, loopcontrols]
        super().__init__(trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=extensions)
        self.undefined = _create_undefined  # type: ignore[assignment]
        install_builtins(self)
        self.filters.update(HOOK_FILTERS | COVERAGE_FILTERS)

    @staticmethod
    @override
    def concat(parts: Iterable[str]) -> str:
        return join_texts(list(parts))

    @override
    def handle_exception(self, source: str | None = None) -> NoReturn:
        # Jinja would rewrite the traceback, which takes longer than a render and is never shown.
        raise

    @override
    def getattr(self, obj: Any, attribute: str) -> Any:
        # The sandbox's general checks dominate the render time, and these common cases need none.
        object_type = type(obj)
        if object_type is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else Undefined(obj=obj, name=attribute)
        if (object_type is TaintedText and attribute in _SAFE_METHODS) or (
            (object_type is Namespace or object_type is LoopContext) and attribute[0] != "_"
        ):
            try:
                return getattr(obj, attribute)
            except AttributeError:
                pass
        return super().getattr(obj, attribute)

    @override
    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        RENDER_STATE.get().budget.check_deadline()
        keywords.pop("_loop_vars", None)
        keywords.pop("_block_vars", None)
        if type(function) is BuiltinMethodType and function.__name__ in _SAFE_METHODS:
            return function(*arguments, **keywords)
        if isinstance(function, Macro) or function is safe_range:
            return context.call(function, *arguments, **keywords)
        method = getattr(function, "__wrapped__", function)  # Jinja's sandbox wraps str.format
        receiver = getattr(method, "__self__", None)
        if not isinstance(receiver, str | bytes | int):
            return super().call(context, function, *arguments, **keywords)
        name = method.__name__
        arguments = tuple(list(value) if isinstance(value, Iterator) else value for value in arguments)
        if isinstance(receiver, str):
            result = call_string_method(receiver, name, arguments, keywords)
            if result is not None:
                return result
        return call_opaque(name, partial(self._call_method, name), receiver, *arguments, **keywords)

    def _call_method(self, name: str, receiver: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return self.getattr(receiver, name)(*arguments, **keywords)

    @override
    def call_test(self, *arguments: Any, **keywords: Any) -> Any:
        RENDER_STATE.get().budget.check_deadline()
        return super().call_test(*arguments, **keywords)


def parse_template(source: str) -> nodes.Template:
    """Return the syntax tree of the template `source`."""
    if len(source) > MAX_SOURCE_LENGTH:
        raise RenderLimitError(f"its source is longer than {MAX_SOURCE_LENGTH:,} characters")
    return _ChatEnvironment().parse(source)


def _compile_syntax_tree(syntax_tree: nodes.Template) -> tuple[Template, TemplateRewriter]:
    environment = _ChatEnvironment()
    rewriter = TemplateRewriter(environment)
    return environment.from_string(rewriter.visit(syntax_tree).set_environment(environment)), rewriter


class CompiledTemplate:
    """A chat template that is instrumented and compiled for the sandbox.

    Attributes:
        literals: The string literals and raw text of the template.
        searched_literals: The literals that the template searches for in other text.
    """

    def __init__(self, source: str) -> None:
        self._source = source
        self._template, rewriter = _compile_syntax_tree(parse_template(source))
        self.literals = tuple(rewriter.literal_attributes)
        self.searched_literals = tuple(rewriter.searched_literals)

    @cached_property
    def _template_with_coverage(self) -> Template:
        instrumenter = BranchInstrumenter(hash(self._source))
        return _compile_syntax_tree(instrumenter.visit(parse_template(self._source)))[0]

    def render_text(self, variables: dict[str, Any]) -> str:
        """Return the tainted output for `variables`. The caller must have set `RENDER_STATE`."""
        template = self._template if BRANCH_COUNTS.get() is None else self._template_with_coverage
        return template.render(variables)


@lru_cache(maxsize=_TEMPLATE_CACHE_SIZE)
def compile_template(source: str) -> CompiledTemplate:
    """Return the compiled form of the template `source`, from a cache if it was used recently."""
    return CompiledTemplate(source)
