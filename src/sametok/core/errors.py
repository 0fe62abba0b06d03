"""The errors that sametok raises on purpose. Code branches on their types and fields, never on a message."""

from enum import StrEnum, auto


class SametokError(Exception):
    """The operation failed. The message is one line that names the input, the problem and the remedy."""


class TokenizerFileError(SametokError):
    """A failure that is attributed to one tokenizer file.

    Attributes:
        name: The display name of the file.
        reason: The message without `name`.
    """

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


class UnknownPreTokenizerError(TokenizerFileError):
    """The file selects its pre-tokenizer by a name that sametok does not know."""


class TemplateErrorKind(StrEnum):
    """Why a chat template produced no text."""

    SYNTAX = auto()
    UNDEFINED_VARIABLE = auto()
    LIMIT_EXCEEDED = auto()  # a time or memory limit of the sandbox
    RENDERING = auto()  # any other error, including the template's own `raise_exception`


class TemplateRenderError(TokenizerFileError):
    """The chat template does not compile, rejects the conversation, or exceeds a limit."""

    def __init__(self, name: str, reason: str, kind: TemplateErrorKind = TemplateErrorKind.RENDERING) -> None:
        super().__init__(name, reason)
        self.kind = kind


class CheckSkippedError(SametokError):
    """A runtime cannot be checked, for a reason that is not a defect of the model, such as remote code."""


class RequestLimitError(CheckSkippedError):
    """A request to a remote server would exceed the limit on the number or size of requests."""
