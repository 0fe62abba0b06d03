"""Translation of the errors that Jinja and the sandbox raise into `TemplateRenderError`."""

from jinja2 import TemplateSyntaxError

from sametok.chat.jinja.sandbox.budget import RenderLimitError
from sametok.chat.jinja.sandbox.environment import UndefinedVariableError
from sametok.core.errors import TemplateErrorKind, TemplateRenderError

_MAX_REASON_LENGTH = 400  # a template chooses the message of `raise_exception`, which may be very long


class translate_template_errors:
    """Raise `TemplateRenderError` for any error in the block, since a template can cause one of any type.

    This is a class like `contextlib.suppress`, because a generator would slow down every render.
    """

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Exception):
            return
        location = f" at line {error.lineno}" if isinstance(error, TemplateSyntaxError) else ""
        reason = "it nests too deeply" if isinstance(error, RecursionError) else str(error) or repr(error)
        if isinstance(error, TemplateSyntaxError) and error.message:  # `str` may repeat the location
            reason = error.message
        reason = " ".join(reason[:_MAX_REASON_LENGTH].split())
        raise TemplateRenderError(
            self._model_name, f"the chat template failed{location}: {reason}", _classify_error(error)
        ) from error


def _classify_error(error: Exception) -> TemplateErrorKind:
    match error:
        case RenderLimitError():
            return TemplateErrorKind.LIMIT_EXCEEDED
        case TemplateSyntaxError():
            return TemplateErrorKind.SYNTAX
        case UndefinedVariableError():
            return TemplateErrorKind.UNDEFINED_VARIABLE
        case _:
            return TemplateErrorKind.RENDERING
