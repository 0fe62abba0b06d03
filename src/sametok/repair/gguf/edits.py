"""Apply fixes to the keys of a GGUF."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import compress, product
from pathlib import Path
from typing import Any

from sametok import checking, engines
from sametok.checking import Finding, Fix
from sametok.core.cause import Cause
from sametok.core.pipeline import flatten_steps
from sametok.core.samples import load_samples
from sametok.core.spec import Component, Spec, TokenType
from sametok.engines.llama_cpp.pre_ranking import rank_pre_names
from sametok.formats import gguf
from sametok.formats.gguf.header import Field, Header, list_split_parts, read_header
from sametok.formats.gguf.keys import PRE_KEY, get_full_key
from sametok.formats.gguf.special_tokens import get_role_key
from sametok.formats.registry import has_embedded_tokenizer
from sametok.formats.source import TOKENIZER_FILE_PATTERNS, Source, resolve_source
from sametok.repair.gguf import vocabulary
from sametok.repair.plan import Edit, FileRewrite, summarize_list_change
from sametok.repair.target import RepairTarget
from sametok.repair.verifier import FixVerifier
from sametok.runtimes import RuntimeCallError

type _Operation = Callable[[GgufEdits], GgufEdits]

_TEMPLATE_KEY = "tokenizer.chat_template"
_SEND_IDS = "encode with sametok.load and send llama.cpp ids instead of text"
_STORED_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_WHITESPACE_TEXTS = ("a", " a", "a  b ", "  a", " ", "a\nb")
_WHITESPACE_FLAGS = {
    "ScoredBPE": ["add_space_prefix"],
    "Unigram": ["add_space_prefix", "remove_extra_whitespaces"],
}


def select_first_part(source: Source) -> Source:
    """Return the first part of a GGUF, given any part or a directory with only that model. Else `source`."""
    path, directory = source.file, source.directory
    if (
        directory
        and not path
        and not any(any(directory.glob(pattern)) for pattern in TOKENIZER_FILE_PATTERNS)
    ):
        models = list(filter(has_embedded_tokenizer, directory.glob("*.gguf")))
        path = models[0] if len(models) == 1 else None
    first = list_split_parts(path)[0] if path else None
    return replace(resolve_source(first), name=source.name) if first and first != source.file else source


@dataclass(frozen=True)
class GgufEdits:
    """The `PendingEdits` of a GGUF. All versions of one repair share the two lists."""

    verifier: FixVerifier
    target: RepairTarget
    path: Path  # of the part that has the tokenizer
    original_header: Header
    header: Header
    failing_texts: list[str] = field(default_factory=list)  # the inputs of the findings so far
    unsupported_pre_names: list[str] = field(default_factory=list)  # would agree, but llama.cpp lacks them

    @classmethod
    def from_verifier(cls, verifier: FixVerifier, target: RepairTarget) -> GgufEdits:
        path = verifier.source.file
        assert path is not None
        header = read_header(path, verifier.subjects[0].declared_spec.name)
        return cls(verifier, target, path, header, header)

    @property
    def original(self) -> Spec:
        return self.verifier.subjects[0].declared_spec

    @property
    def reference(self) -> Spec:
        return self.target.reference

    @cached_property
    def spec(self) -> Spec:
        """The tokenizer with the edits applied."""
        header = self.header
        if header is self.original_header:
            return self.original
        if header.get_value(PRE_KEY, "default") not in gguf.PRE:  # use the name that the check inferred
            header = header.replace_fields({PRE_KEY: self.original.engine_options.get("pre")})
        return gguf.parse_spec(header, self.original.name)

    def get_value(self, key: str, default: Any = None) -> Any:
        """Return the value of `key`. A key without a dot is under `tokenizer.ggml`."""
        return self.header.get_value(get_full_key(key), default)

    def get_target_id(self, text: str) -> int | None:
        """Return the id of the token `text`, which is the reference's or a fine-tune's."""
        return self.target.kept.tokens.get(text, self.reference.get_token_id(text))

    def set_values(self, values: Mapping[str, Any]) -> GgufEdits:
        """Return these edits with `values` set. None removes a key."""
        changed = {get_full_key(key): value for key, value in values.items() if self.get_value(key) != value}
        return replace(self, header=self.header.replace_fields(changed)) if changed else self

    def select_operations(self, finding: Finding) -> Sequence[_Operation]:
        if finding.add_special_tokens is False and finding.input:
            self.failing_texts.append(finding.input)
        return [operation for fix in finding.fixes for operation in self._select_fix_operations(fix)]

    def list_edits(self) -> list[Edit]:
        old, new = self.original_header.fields, self.header.fields
        return [
            Edit(self.original.name, key, *_format_change(old.get(key), new.get(key)))
            for key in {**old, **new}
            if old.get(key) != new.get(key)
        ]

    def list_rewrites(self) -> list[FileRewrite]:
        with self.path.open("rb") as file:
            return [
                FileRewrite(
                    self.path.name, file.read(self.original_header.data_offset), self.header.to_bytes()
                )
            ]

    def list_trial_files(self) -> list[FileRewrite]:
        other_parts = filter(Path.is_file, list_split_parts(self.path)[1:])
        headers = {self.path: self.header} | {part: read_header(part) for part in other_parts}
        return [FileRewrite(path.name, None, header.to_bytes()) for path, header in headers.items()]

    def explain_unfixable(self, cause: Cause) -> str:
        if cause.field != PRE_KEY:
            return f"no GGUF key can change this: {_SEND_IDS}"
        names = self.unsupported_pre_names
        upgrade = f'upgrade to a build that knows "{names[0]}", which does, or ' if names else ""
        return f"no `pre` that this llama.cpp knows agrees with the reference: {upgrade}{_SEND_IDS}"

    def is_pre_supported(self) -> bool:
        """Return whether each checked llama.cpp, or else the pinned build, knows the edited `pre`."""
        if not self.verifier.runtimes:
            return gguf.PRE[self.header.get_value(PRE_KEY)].is_in_pinned_build
        with self.verifier.open_trial_copy(self.list_trial_files()) as copy:
            try:
                for runtime in self.verifier.runtimes:
                    with runtime.open_session(copy):
                        pass
            except RuntimeCallError as error:
                return error.cause is None or error.cause.field != PRE_KEY
        return True

    def _select_fix_operations(self, fix: Fix) -> Sequence[_Operation]:
        match fix:
            case checking.CopyPipeline():
                return (_copy_tokens, _copy_ranking, _select_pre, _copy_whitespace_flags)
            case checking.CopySpecialFlags(cause) if cause.file == self.original.name:
                return (_copy_special_flags,)
            case checking.CopyComponent(component, cause) if (
                cause is None or cause.file == self.original.name
            ):
                if component is Component.MODEL_OPTIONS and (cause is None or cause.field != PRE_KEY):
                    return (_copy_tokens, _copy_ranking)  # the options follow from the token types
                role = checking.find_role(self.verifier.subjects[0], cause)
                if component is Component.SPECIAL_TOKENS and role in _STORED_ROLES:
                    return (_create_role_operation(role),)
                return (_COPY_OPERATIONS[component],) if component in _COPY_OPERATIONS else ()
        return ()


def _format_change(old: Field | None, new: Field | None) -> tuple[str | None, str | None]:
    if new is not None and isinstance(new.value, list):
        old_text, new_text = summarize_list_change(
            old.value if old and isinstance(old.value, list) else [], new.value
        )
        return old_text if old else None, new_text
    return (
        json.dumps(old.value, ensure_ascii=False) if old else None,
        json.dumps(new.value, ensure_ascii=False) if new else None,
    )


def _encode_texts(spec: Spec, texts: Sequence[str]) -> list[list[int]]:
    return engines.build_engine(spec).encode_batch(texts)


def _copy_tokens(edits: GgufEdits, copies_special: bool = False) -> GgufEdits:
    """Copy the tokens and their types. The vocabulary grows at most to the embedding size."""
    reference, stored_tokens = edits.reference, edits.get_value("tokens")
    if edits.header.tensors or edits.get_value("split.count", 1) > 1:
        size = edits.original.model_vocab_size or 0
    else:
        reference_size = max(reference.get_texts_by_id()) + 1
        size = min(reference_size, reference.model_vocab_size or reference_size)
    size = max(size, len(stored_tokens))
    tokens = vocabulary.build_tokens(reference, edits.spec, stored_tokens, size)
    stored_types = edits.get_value("token_type") or [TokenType.NORMAL.value] * len(stored_tokens)
    token_types = vocabulary.build_token_types(reference, stored_types, tokens, copies_special)
    if scores := edits.get_value("scores"):
        zero = type(scores[0])()  # scores may be stored as integers
        scores = scores + [zero] * (size - len(scores))
    return edits.set_values({"tokens": tokens, "token_type": token_types, "scores": scores})


def _copy_special_flags(edits: GgufEdits) -> GgufEdits:
    return _copy_tokens(edits, copies_special=True)


def _copy_ranking(edits: GgufEdits) -> GgufEdits:
    """Copy the merges or the scores, whichever the GGUF's algorithm uses."""
    algorithm, reference_algorithm = edits.original.model.algorithm, edits.reference.model.algorithm
    if algorithm == "BPE" and reference_algorithm.endswith("BPE"):
        return edits.set_values({"merges": vocabulary.build_merges(edits.reference, edits.original)})
    if (algorithm, reference_algorithm) in (
        ("Unigram", "Unigram"),
        ("ScoredBPE", "BPE"),
        ("ScoredBPE", "ScoredBPE"),
    ):
        scores = vocabulary.build_scores(
            edits.reference, edits.get_value("scores", []), len(edits.get_value("tokens"))
        )
        edited = edits.set_values({"scores": scores})
        texts = [*edits.failing_texts, *(sample.text for sample in load_samples())]
        # Different scores may give the same ranking, in which case they are left unchanged.
        if edited is not edits and _encode_texts(edited.spec, texts) != _encode_texts(edits.spec, texts):
            return edited
    return edits


def _select_pre(edits: GgufEdits) -> GgufEdits:
    """Set `pre` to the best-matching name that llama.cpp supports."""
    if edits.get_value("model") != "gpt2" or edits.reference is edits.original:
        return edits
    # With a defective vocabulary, every name would look wrong.
    names = rank_pre_names(edits.reference, _copy_ranking(_copy_tokens(edits)).spec, edits.failing_texts)
    names.setdefault(
        edits.spec.engine_options["pre"], False
    )  # the inferred name, if the stored one is unknown
    for name, agrees in names.items():
        if name == edits.get_value("pre", "default"):
            break
        edited = edits.set_values({"pre": name})
        if edited.is_pre_supported():
            # Some names also enable the BOS token.
            return edited if edited.spec.prefix == edits.spec.prefix else _copy_affixes(edited)
        if agrees:
            edits.unsupported_pre_names.append(name)
    return edits


def _copy_whitespace_flags(edits: GgufEdits) -> GgufEdits:
    """Set the flags that give the reference's ids most often. On a tie the stored values are kept."""
    algorithm = edits.original.model.algorithm
    if algorithm not in _WHITESPACE_FLAGS:
        return edits
    if algorithm == "Unigram":
        edits = _copy_charsmap(edits)
    texts, model = [*_WHITESPACE_TEXTS, *edits.failing_texts], edits.spec.model
    expected = _encode_texts(edits.reference, texts)
    expected_text = engines.build_engine(edits.reference).decode_batch(expected[:1])

    def count_mismatches(candidate: GgufEdits) -> tuple[int, bool]:
        engine = engines.build_engine(replace(candidate.spec, model=model))
        mismatch_count = sum(map(list.__ne__, engine.encode_batch(texts), expected))
        return mismatch_count, engine.decode_batch(expected[:1]) != expected_text

    default = algorithm == "ScoredBPE"
    inverted = {flag: not edits.get_value(flag, default) for flag in _WHITESPACE_FLAGS[algorithm]}
    candidates = (
        edits.set_values(dict(compress(inverted.items(), selection)))
        for selection in product((False, True), repeat=len(inverted))
    )
    return min(candidates, key=count_mismatches)


def _copy_charsmap(edits: GgufEdits) -> GgufEdits:
    encoded_maps = (step.get("precompiled_charsmap") for step in flatten_steps(edits.reference.normalizer))
    if encoded := next(filter(None, encoded_maps), None):
        charsmap = base64.b64decode(encoded)
        if charsmap != bytes(
            byte & 0xFF for byte in edits.get_value("precompiled_charsmap", [])
        ):  # may be int8
            return edits.set_values({"precompiled_charsmap": charsmap})
    return edits


def _copy_affixes(edits: GgufEdits) -> GgufEdits:
    """Copy the BOS and EOS tokens, and whether they are added to a text."""
    reference, spec = edits.reference, edits.spec
    suffix_role = "sep" if spec.model.algorithm == "WordPiece" else "eos"
    template_source = "".join(reference.chat_templates.values())
    values: dict[str, object] = {}
    for role, actual, expected in (
        ("bos", spec.prefix, reference.prefix),
        (suffix_role, spec.suffix, reference.suffix),
    ):
        variable = f"{role}_token"
        text = reference.special_tokens.get(variable)
        if text and variable in template_source and text != spec.special_tokens.get(variable):
            values[get_role_key(role)] = edits.get_target_id(text)
        if actual != expected and len(expected) <= 1:
            if bool(actual) != bool(expected):
                values[f"add_{role}_token"] = bool(expected)
            if expected:
                values[get_role_key(role)] = expected[0]
    return edits.set_values(values)


# The planner identifies an operation by its hash, so each role must give the same function every time.
@cache
def _create_role_operation(role: str) -> _Operation:
    """Return the operation that copies the token of `role`, such as "pad_token"."""

    def copy_role(edits: GgufEdits) -> GgufEdits:
        text, name = edits.reference.special_tokens.get(role), role.removesuffix("_token")
        key = get_role_key("bos" if name == "cls" else name)
        return edits.set_values({key: None if text is None else edits.get_target_id(text)})

    return copy_role


def _copy_stop_ids(edits: GgufEdits) -> GgufEdits:
    """A GGUF has three keys for stop ids. A key whose value is not a target id is reused."""
    target, target_ids = edits.target, edits.target.stop_ids
    if not target_ids:
        return edits
    if not target.allows_stop_id(edits.get_value("eos_token_id")):
        eos_id = edits.get_target_id(edits.reference.special_tokens.get("eos_token", ""))
        edits = edits.set_values({"eos_token_id": eos_id if target.allows_stop_id(eos_id) else target_ids[0]})
    free_keys = [key for key in ("eot_token_id", "eom_token_id") if edits.get_value(key) not in target_ids]
    edits = edits.set_values(dict.fromkeys(free_keys))
    missing_ids = (token_id for token_id in target_ids if token_id not in edits.spec.stop_ids)
    return edits.set_values(dict(zip(free_keys, missing_ids, strict=False)))


def _copy_chat_templates(edits: GgufEdits) -> GgufEdits:
    templates = edits.target.chat_templates
    values: dict[str, object] = {
        _TEMPLATE_KEY if name == "default" else f"{_TEMPLATE_KEY}.{name}": template
        for name, template in templates.items()
    }
    if other_names := [name for name in templates if name != "default"]:
        values["tokenizer.chat_templates"] = other_names
    return edits.set_values(values)


_COPY_OPERATIONS: Mapping[Component, _Operation] = {
    Component.VOCABULARY: _copy_tokens,
    Component.TOKEN_TYPES: _copy_tokens,
    Component.ADDED_TOKENS: _copy_tokens,
    Component.MERGES: _copy_ranking,
    Component.SCORES: _copy_ranking,
    Component.PRE_TOKENIZER: _select_pre,
    Component.MODEL_OPTIONS: _select_pre,
    Component.NORMALIZER: _copy_whitespace_flags,
    Component.DECODER: _copy_whitespace_flags,
    Component.PREFIX: _copy_affixes,
    Component.SUFFIX: _copy_affixes,
    Component.SPECIAL_TOKENS: _copy_affixes,
    Component.STOP_IDS: _copy_stop_ids,
    Component.CHAT_TEMPLATES: _copy_chat_templates,
}
