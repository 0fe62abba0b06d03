"""Same text, same tokens, in every runtime.

`check` finds tokenizer disagreements between a model's files and its runtimes, `fix` repairs them, and
`load` opens a tokenizer of any supported format.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from sametok.core.errors import SametokError as SametokError

if TYPE_CHECKING:
    from sametok.chat.encoder import Chat as Chat
    from sametok.chat.extend import HistoryRewritten as HistoryRewritten
    from sametok.chat.parsing import Response as Response
    from sametok.chat.parsing import ResponseParser as ResponseParser
    from sametok.checking import Finding as Finding
    from sametok.checking import Report as Report
    from sametok.checking import check as check
    from sametok.checking import lock as lock
    from sametok.grammar import Grammar as Grammar
    from sametok.repair.convert import convert as convert
    from sametok.repair.fix import fix as fix
    from sametok.repair.plan import Repair as Repair
    from sametok.switch import Switch as Switch
    from sametok.tokenizer import Tokenizer as Tokenizer
    from sametok.tokenizer import load as load

# Each public name is imported on first access, so `import sametok` loads no third-party library.
_MODULE_BY_NAME = {
    "load": "sametok.tokenizer",
    "Tokenizer": "sametok.tokenizer",
    "Switch": "sametok.switch",
    "Grammar": "sametok.grammar",
    "Chat": "sametok.chat.encoder",
    "HistoryRewritten": "sametok.chat.extend",
    "Response": "sametok.chat.parsing",
    "ResponseParser": "sametok.chat.parsing",
    "lock": "sametok.checking",
    "check": "sametok.checking",
    "Report": "sametok.checking",
    "Finding": "sametok.checking",
    "convert": "sametok.repair.convert",
    "fix": "sametok.repair.fix",
    "Repair": "sametok.repair.plan",
}

__all__ = [
    "Chat",
    "Finding",
    "Grammar",
    "HistoryRewritten",
    "Repair",
    "Report",
    "Response",
    "ResponseParser",
    "SametokError",
    "Switch",
    "Tokenizer",
    "check",
    "convert",
    "fix",
    "load",
    "lock",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'sametok' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_MODULE_BY_NAME[name]), name)
        return value
