"""The programs under test, behind one interface. Other packages import only this module."""

from sametok.runtimes.native import NativeSession
from sametok.runtimes.protocol import (
    Capabilities,
    ChatRewrite,
    Prompt,
    Runtime,
    RuntimeCallError,
    RuntimeId,
    Session,
    SupportsPadding,
    SupportsPairs,
    SupportsSaving,
    SupportsSettings,
)
from sametok.runtimes.registry import find_missing_requirement, is_remote_argument, parse_runtime

__all__ = [
    "Capabilities",
    "ChatRewrite",
    "NativeSession",
    "Prompt",
    "Runtime",
    "RuntimeCallError",
    "RuntimeId",
    "Session",
    "SupportsPadding",
    "SupportsPairs",
    "SupportsSaving",
    "SupportsSettings",
    "find_missing_requirement",
    "is_remote_argument",
    "parse_runtime",
]
