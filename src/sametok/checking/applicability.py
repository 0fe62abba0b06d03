"""Decide whether `sametok fix` would apply a finding's edits, so that `check` suggests it only then."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sametok.checking.ambiguous_texts import encode_ambiguous_texts, find_ambiguous_texts
from sametok.checking.commands import format_convert_command
from sametok.checking.customizations import (
    Customizations,
    find_contested_roles,
    find_customizations,
    has_newer_tokens,
)
from sametok.checking.evidence import Evidence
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
from sametok.checking.subject import Subject
from sametok.checking.tokens import is_plausible_stop_id
from sametok.core.cause import Cause, CauseKind
from sametok.core.spec import Component, Spec
from sametok.formats.files import read_file_header
from sametok.formats.huggingface.classes import get_tokenizer_class
from sametok.formats.huggingface.writer import GENERIC_CLASS
from sametok.runtimes import is_remote_argument

# A defective copy still has at least this fraction of its original's vocabulary.
_MIN_SHARED_VOCABULARY_FRACTION = 0.9
_TOKEN_COMPONENTS = (Component.ADDED_TOKENS, Component.VOCABULARY, Component.TOKEN_TYPES)
_ENCODING_COMPONENTS = (
    Component.NORMALIZER,
    Component.PRE_TOKENIZER,
    Component.VOCABULARY,
    Component.MERGES,
    Component.SCORES,
    Component.MODEL_OPTIONS,
)
_CONFIG_COMPONENTS = (Component.STOP_IDS, Component.SPECIAL_TOKENS, Component.CHAT_TEMPLATES)


def describe_model_mismatch(subject: Spec, reference: Spec) -> str | None:
    """Return why `reference` cannot be the original of `subject`, or None if it can.

    Another model's tokens would pass every check against that model, but not match these weights.
    """
    subject_texts, reference_texts = (set(spec.get_texts_by_id().values()) for spec in (subject, reference))
    shared_count = len(subject_texts & reference_texts)
    if shared_count >= _MIN_SHARED_VOCABULARY_FRACTION * len(reference.model.vocabulary.ids):
        return None
    return (
        f"is the tokenizer of another model: it has {len(reference_texts):,} tokens, "
        f"{shared_count:,} of them in {subject.name}"
    )


@dataclass(frozen=True)
class FixApplicability:
    """Knows which edits `fix` makes to the source of `subject`, given `reference`."""

    reference: Subject
    subject: Subject
    trained_with: str | None

    def restrict_fixes(
        self, fixes: Sequence[Fix], cause: Cause | None, evidence: Evidence
    ) -> tuple[Fix, ...]:
        """Return `fixes`, with advice in place of the command if that would not remove the finding."""
        recommended = get_recommended_fixes(fixes)
        if not recommended or recommended[0].needs_original or self._follows_sibling(evidence):
            return tuple(fixes)
        if self._needs_original(recommended[0]):
            return tuple(
                replace(fix, needs_original=True) if isinstance(fix, AutomaticFix) else fix for fix in fixes
            )
        expected, actual = evidence.get("expected"), evidence.get("actual")
        token_ids = {*expected} ^ {*actual} if isinstance(expected, list) and isinstance(actual, list) else ()
        advice = self._find_obstacle(recommended[0], token_ids) or self._explain_runtime_limit(
            recommended, cause
        )
        if advice is None:
            return tuple(fixes)
        edits = (replace(fix, is_speculative=True) for fix in fixes if isinstance(fix, AutomaticFix))
        return (*edits, ManualFix(advice))

    @property
    def _is_same_source(self) -> bool:
        return self.subject.source == self.reference.source

    @cached_property
    def _customizations(self) -> Customizations:
        if self._is_same_source:
            return Customizations()
        return find_customizations(self.subject.declared_spec, self.reference.declared_spec)

    @cached_property
    def _model_mismatch(self) -> str | None:
        if self._is_same_source:
            return None
        return describe_model_mismatch(self.subject.declared_spec, self.reference.declared_spec)

    def _follows_sibling(self, evidence: Evidence) -> bool:
        """Return whether the finding is a disagreement of the model's files, which has its own advice."""
        siblings, text = self.reference.siblings, evidence.get("input")
        if not self._is_same_source:
            return False
        if self.subject.runtime is None:
            return any(sibling.label == self.subject.label for sibling in siblings)
        if text is None or evidence.get("add_special_tokens") is not False:
            return False
        results = (CrashIsolator(sibling.session.encode).run_one(text) for sibling in siblings)
        return any(ids == evidence.get("actual") for ids in results)

    def _needs_original(self, fix: AutomaticFix) -> bool:
        """A component that is copied from its own file stays as it is."""
        is_own_file = (
            self.subject.declared_spec is self.reference.declared_spec and not self.reference.runtime
        )
        return (
            is_own_file
            and isinstance(fix, CopyComponent)
            and fix.component in (*_ENCODING_COMPONENTS, Component.DECODER)
            and (fix.cause is None or fix.cause.file == self.subject.declared_spec.name)
        )

    def _find_obstacle(self, fix: AutomaticFix, token_ids: Collection[int]) -> str | None:
        runtime = self.subject.runtime
        if (runtime and runtime.id.url) or is_remote_argument(self.trained_with or ""):
            return "a server cannot verify an edit: check the files in a local runtime"
        if self._model_mismatch:
            return f"{self.reference.label} {self._model_mismatch}; compare it with its own original"
        return (
            self._explain_customization(fix, token_ids)
            or self._explain_file_limit(fix)
            or self._explain_missing_rows(fix, token_ids)
            or self._explain_ambiguity(fix)
        )

    def _explain_runtime_limit(self, fixes: Sequence[AutomaticFix], cause: Cause | None) -> str | None:
        is_generic = self.subject.declared_spec.settings.get("tokenizer_class") == GENERIC_CLASS
        is_limitation = cause is not None and cause.kind is CauseKind.RUNTIME_LIMITATION
        if is_generic and is_limitation and all(isinstance(fix, UseGenericClass) for fix in fixes):
            return "no field changes this: use another release, or send ids from sametok.load"
        return None

    def _explain_customization(self, fix: AutomaticFix, token_ids: Collection[int]) -> str | None:
        if not isinstance(fix, CopyComponent):
            return None
        spec, cause = self.subject.declared_spec, fix.cause
        if fix.component is Component.CHAT_TEMPLATES and (copy := _find_shadowed_templates(spec, cause)):
            if not has_newer_tokens(spec, copy):
                return None
            return (
                "this copy uses newer tokens than the one that takes precedence: put the intended one in both"
            )
        if fix.component is Component.SPECIAL_TOKENS and cause is None:
            roles = find_contested_roles(spec, self.reference.declared_spec)
            return (
                f"the overridden {roles[0]} is newer: put the intended token in both files" if roles else None
            )
        if not self._is_kept(fix, token_ids):
            return None
        return (
            "this is kept, since a fine-tune may intend it: use the fine-tune as its own reference; "
            "if it is a defect, `fix` replaces it with --overwrite"
        )

    def _is_kept(self, fix: CopyComponent, token_ids: Collection[int]) -> bool:
        spec, kept = self.subject.declared_spec, self._customizations
        match fix.component:
            case Component.CHAT_TEMPLATES:
                templates = kept.merge_templates(spec, self.reference.declared_spec)
                return bool(kept.templates) and templates == spec.chat_templates
            case Component.STOP_IDS:
                has_only_plausible_ids = all(
                    is_plausible_stop_id(spec, token_id) for token_id in spec.stop_ids
                )
                return kept.has_own_stop_ids and has_only_plausible_ids
            case Component.SPECIAL_TOKENS:
                return find_role(self.subject, fix.cause) in kept.roles
            case Component.PREFIX | Component.SUFFIX:
                return fix.component in kept.affixes
        return fix.component in _TOKEN_COMPONENTS and not set(kept.tokens.values()).isdisjoint(token_ids)

    def _explain_file_limit(self, fix: AutomaticFix) -> str | None:
        subject, source, spec = self.subject, self.subject.source, self.subject.declared_spec
        cause = fix.cause if isinstance(fix, CopyComponent | CopySpecialFlags) else None
        if not subject.format.uses_config_files:
            is_config_edit = isinstance(fix, UseGenericClass | CopySetting | ClearSetting)
            if is_config_edit or (cause and cause.file != spec.name):
                return "no GGUF key can change this: send ids from sametok.load instead of text"
            return None
        convert_advice = f"convert it to a new directory: {format_convert_command(source)}"
        if _has_other_schema(subject):
            return f"only format 1.0 of tokenizer.json is edited, so {convert_advice}"
        if source.directory is None and (spec.format != "tokenizer.json" or _edits_config_files(fix)):
            return f"this standalone file cannot store the edit, so {convert_advice}"
        if isinstance(fix, UseGenericClass):
            return get_tokenizer_class(spec.settings).irreplaceable_reason
        is_secondary_file = (
            spec.format != "tokenizer.json"
            and source.directory
            and (source.directory / "tokenizer.json").is_file()
        )
        is_read_only = is_secondary_file or spec.format == "tekken"
        if is_read_only and cause and cause.file == spec.name and not _edits_config_files(fix):
            return f"{spec.name} is not edited: copy that file from the model's original"
        return None

    def _explain_missing_rows(self, fix: AutomaticFix, token_ids: Collection[int]) -> str | None:
        spec = self.subject.declared_spec
        if not (
            isinstance(fix, CopyComponent) and fix.component in _TOKEN_COMPONENTS and spec.model_vocab_size
        ):
            return None
        if any(
            token_id >= spec.model_vocab_size and not spec.get_token_text(token_id) for token_id in token_ids
        ):
            return "tokens that exceed the embedding size are not added: resize the embedding first"
        return None

    def _explain_ambiguity(self, fix: AutomaticFix) -> str | None:
        """The edit would select the primary file of the reference, where the subject follows another."""
        changes_encoding = isinstance(fix, UseGenericClass | CopyPipeline) or (
            isinstance(fix, CopyComponent) and fix.component in _ENCODING_COMPONENTS
        )
        return self._ambiguity_advice if changes_encoding else None

    @cached_property
    def _ambiguity_advice(self) -> str | None:
        texts = find_ambiguous_texts(self.reference)
        for entry, ids in zip(texts, encode_ambiguous_texts(self.subject, texts), strict=True):
            if ids == entry.other_ids:
                return (
                    f"the edit would change ids on which {self.reference.label} and {entry.other_file} "
                    "disagree: pass the file that the model was trained with to `fix` with --like"
                )
        return None


def find_role(subject: Subject, cause: Cause | None) -> str | None:
    """Return the special-token role, such as "pad_token", that the field of `cause` assigns."""
    if cause is None:
        return None
    if cause.field.endswith("_token"):
        return cause.field.rpartition(".")[2]
    roles = (f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "mask"))
    locate = subject.format.locate_special_token
    return next((role for role in roles if locate(subject.declared_spec, role).field == cause.field), None)


def _find_shadowed_templates(spec: Spec, cause: Cause | None) -> Mapping[str, str] | None:
    """Return the templates in the file of `cause`, if another file takes precedence over it."""
    for declared in spec.get_declared_values(Component.CHAT_TEMPLATES)[1:]:
        if cause and declared.location.file == cause.file and isinstance(declared.value, Mapping):
            return declared.value
    return None


def _edits_config_files(fix: AutomaticFix) -> bool:
    match fix:
        case CopyComponent(component):
            return component in _CONFIG_COMPONENTS
        case ClearSetting(setting):
            return setting is Setting.CLEAN_UP_TOKENIZATION_SPACES
    return not isinstance(fix, RemoveByteOrderMark | CopySpecialFlags | CopyPipeline)


def _has_other_schema(subject: Subject) -> bool:
    source = subject.source
    path = source.file or (source.directory and source.directory / "tokenizer.json")
    if subject.declared_spec.format != "tokenizer.json" or not (path and path.is_file()):
        return False
    return b'"version":"2.0"' in b"".join(read_file_header(path, subject.label).split())
