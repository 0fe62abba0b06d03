"""Compare a model's tokenizer files, its copies and the real runtimes.

Other packages use only the names that this module exports.
"""

# Python 3.15 imports these on first use, so that `sametok rule` does not load the fuzzers or the runner.
__lazy_modules__ = [
    "sametok.checking.ambiguous_texts",
    "sametok.checking.applicability",
    "sametok.checking.comparison",
    "sametok.checking.customizations",
    "sametok.checking.ignore",
    "sametok.checking.locks.file",
    "sametok.checking.locks.record",
    "sametok.checking.rules.documentation",
    "sametok.checking.runner",
]

from sametok.checking.ambiguous_texts import AmbiguousText, encode_ambiguous_texts, find_ambiguous_texts
from sametok.checking.applicability import describe_model_mismatch, find_role
from sametok.checking.commands import format_convert_command, format_path_argument, is_in_hub_cache
from sametok.checking.comparison import compare_subjects
from sametok.checking.customizations import (
    Customizations,
    find_contested_roles,
    find_customizations,
    get_declared_stop_ids,
    has_newer_tokens,
)
from sametok.checking.file_disagreements import ChooseFile
from sametok.checking.findings import Comparison, Finding, Report, VersionRange
from sametok.checking.fixes import (
    AutomaticFix,
    ClearSetting,
    CopyComponent,
    CopyPipeline,
    CopySetting,
    CopySpecialFlags,
    Fix,
    ManualFix,
    RemoveByteOrderMark,
    Setting,
    UseGenericClass,
    get_recommended_fixes,
)
from sametok.checking.fuzzing.crash_isolation import CrashIsolator
from sametok.checking.ignore import IgnoreEntry, parse_ignores, read_configured_ignores
from sametok.checking.impact import SampleImpact
from sametok.checking.locks.file import is_lock
from sametok.checking.locks.record import lock
from sametok.checking.rules.documentation import (
    get_rule_documentation,
    get_rule_summaries,
    render_rule_manual,
)
from sametok.checking.runner import check, check_source, list_runtimes, read_subjects
from sametok.checking.subject import Subject, collapses_whitespace, open_reference, open_subject
from sametok.checking.tokens import find_fine_tuned_tokens, is_plausible_stop_id

__all__ = [
    "AmbiguousText",
    "AutomaticFix",
    "ChooseFile",
    "ClearSetting",
    "Comparison",
    "CopyComponent",
    "CopyPipeline",
    "CopySetting",
    "CopySpecialFlags",
    "CrashIsolator",
    "Customizations",
    "Finding",
    "Fix",
    "IgnoreEntry",
    "ManualFix",
    "RemoveByteOrderMark",
    "Report",
    "SampleImpact",
    "Setting",
    "Subject",
    "UseGenericClass",
    "VersionRange",
    "check",
    "check_source",
    "collapses_whitespace",
    "compare_subjects",
    "describe_model_mismatch",
    "encode_ambiguous_texts",
    "find_ambiguous_texts",
    "find_contested_roles",
    "find_customizations",
    "find_fine_tuned_tokens",
    "find_role",
    "format_convert_command",
    "format_path_argument",
    "get_declared_stop_ids",
    "get_recommended_fixes",
    "get_rule_documentation",
    "get_rule_summaries",
    "has_newer_tokens",
    "is_in_hub_cache",
    "is_lock",
    "is_plausible_stop_id",
    "list_runtimes",
    "lock",
    "open_reference",
    "open_subject",
    "parse_ignores",
    "read_configured_ignores",
    "read_subjects",
    "render_rule_manual",
]
