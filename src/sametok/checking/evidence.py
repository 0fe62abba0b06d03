"""The evidence of a finding."""

from typing import TypedDict

from sametok.checking.impact import SampleImpact


class Evidence(TypedDict, total=False):
    """The attributes of a `Finding` that show the defect."""

    input: str | None
    add_special_tokens: bool | None
    expected: list[int] | str | None
    actual: list[int] | str | None
    actual_tokens: list[str] | None
    effects: tuple[SampleImpact, ...]
    conversation_name: str
