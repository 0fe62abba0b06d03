"""The rule `unreadable-file`."""

from sametok.checking.findings import Finding
from sametok.checking.fixes import ManualFix
from sametok.checking.rules.protocol import Rule
from sametok.core.cause import Cause
from sametok.formats import UnreadableFile

_DOCUMENTATION = """
A tokenizer file beside the reference cannot be read, so it was not compared.

**Why is this bad?** Programs that prefer that file fail. llama.cpp's converter, for example, fails on a
corrupt `tokenizer.model`.

**Example.** `tokenizer.model` is a Git LFS pointer, an HTML error page or an incomplete download.

**Fix.** Download the file again, with `git lfs pull` in a clone.
"""


def create_finding(file: UnreadableFile) -> Finding:
    cause, advice = Cause(file.name, "contents"), ManualFix("download the file again, or restore it")
    return Finding(RULE.code, "warning", file.name, file.reason, cause=cause, fixes=(advice,))


RULE = Rule(code="unreadable-file", documentation=_DOCUMENTATION)
