"""Tokenizers with no pipeline of their own: vocab.json with merges.txt, vocab.txt, and ByT5's raw bytes.

The files hold only the vocabulary. The other components come from the tokenizer class in the config files.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import override

from sametok.core.errors import SametokError, TokenizerFileError
from sametok.core.pipeline import BYTE_LEVEL_STEP, build_sequence, build_split_step
from sametok.core.spec import AddedToken, Component, FieldLocation, Json, Model, Spec, Vocabulary
from sametok.formats import byte_level, files
from sametok.formats.config_files import ConfigFiles, ConfigSection
from sametok.formats.huggingface.classes import get_tokenizer_class
from sametok.formats.patterns import QWEN_2
from sametok.formats.protocol import Format, ReadOptions, TokenizerFile
from sametok.formats.source_files import Source
from sametok.formats.vocabulary import TokenId, invert_token_ids

_FIRST_VALUE_IS_NUMBER = re.compile(rb'[^"]*"([^"\\]|\\.)*"\s*:\s*\d')
# A vocab.txt has a line with an unknown or padding token near its start, and at least a few other lines.
_WORDPIECE_SPECIAL_LINE = re.compile(rb"(?m)^(\xef\xbb\xbf)?(\[(UNK|PAD)\]|<unk>|<pad>)[ \t\r]*$")
_MIN_WORDPIECE_LINE_COUNT = 5
_MISSING_MERGES_REASON = (
    "no merges.txt. For BPE, add that file or use a tokenizer.json. "
    "A CTC character vocabulary, such as wav2vec2's, is not supported"
)

_BYT5_SPECIAL_TOKENS = ("<pad>", "</s>", "<unk>")
_BYT5_SENTINEL_COUNT = 125  # the default and the maximum of `extra_ids`


class VocabFormat(Format):
    """A byte-level BPE vocab.json with its merges.txt, or a WordPiece vocab.txt."""

    uses_class_post_processing = True

    @override
    def matches_header(self, header: bytes) -> bool:
        """Return whether `header` starts a vocab.txt. A vocab.json is recognized only by `matches_file`."""
        return header.count(b"\n") >= _MIN_WORDPIECE_LINE_COUNT and bool(
            _WORDPIECE_SPECIAL_LINE.search(header)
        )

    @override
    def matches_file(self, file: TokenizerFile) -> bool:
        if not files.is_json_object_header(file.header):
            return self.matches_header(file.header)
        if file.path.name == "vocab.json":
            return True
        return bool(_FIRST_VALUE_IS_NUMBER.match(file.header)) and file.path.with_name("merges.txt").exists()

    @override
    def read_spec(self, file: TokenizerFile, options: ReadOptions) -> Spec:
        if not files.is_json_object_header(file.header):
            return _read_wordpiece(file.path, file.name, options.config_files)
        if not file.path.with_name("merges.txt").exists():
            raise TokenizerFileError(file.name, f"has {_MISSING_MERGES_REASON}")
        return _read_bpe(file.path, file.name, options.config_files)

    @override
    def read_spec_without_file(self, source: Source, config_files: ConfigFiles) -> Spec | None:
        if source.directory and (source.directory / "vocab.json").is_file():
            raise SametokError(f"{source.name}: has vocab.json but {_MISSING_MERGES_REASON}")
        return None

    @override
    def complete_from_reference(self, spec: Spec, reference: Spec) -> Spec:
        """Return the vocabulary of `spec` in the pipeline of `reference`, if they have the same algorithm."""
        if spec.model.algorithm != reference.model.algorithm:
            return spec
        model = Model.from_vocabulary(spec.model.algorithm, reference.model.options, spec.model.vocabulary)
        locations = {
            **reference.locations,
            Component.VOCABULARY: spec.get_location(Component.VOCABULARY),
            Component.MERGES: spec.get_location(Component.MERGES),
        }
        return replace(reference, name=spec.name, format=spec.format, model=model, locations=locations)


class BytesFormat(Format):
    """ByT5's tokenizer, which has no file: three special tokens, the 256 bytes, and then the sentinels."""

    uses_class_post_processing = True

    @override
    def read_spec(self, file: TokenizerFile, options: ReadOptions) -> Spec:
        return _build_byt5_spec(options.config_files.tokenizer_config)

    @override
    def read_spec_without_file(self, source: Source, config_files: ConfigFiles) -> Spec | None:
        if get_tokenizer_class(config_files.settings).name != "ByT5":
            return None
        return _build_byt5_spec(config_files.tokenizer_config)


def _read_bpe(path: Path, name: str, config_files: ConfigFiles) -> Spec:
    merges_name = name.removesuffix(path.name) + "merges.txt"
    ids: dict[str, int] = ConfigSection(name).convert_value(
        files.read_json(path, name), dict[str, TokenId], "the vocabulary"
    )
    merges = _read_merges(path.with_name("merges.txt"), merges_name)
    if "Ġ" not in ids:
        raise TokenizerFileError(
            name, "is not byte-level, so its pre-tokenizer is unknown; use a tokenizer.json"
        )
    tokenizer_class = get_tokenizer_class(config_files.settings)
    normalizer: Json | None = None
    if tokenizer_class.name == "Qwen2":
        normalizer = {"type": "NFC"}
        pre_tokenizer = build_sequence("pretokenizers", build_split_step(QWEN_2), BYTE_LEVEL_STEP)
    else:
        add_prefix_space = bool(config_files.settings.get("add_prefix_space"))
        pre_tokenizer = {**BYTE_LEVEL_STEP, "use_regex": True, "add_prefix_space": add_prefix_space}
    trims_offsets = tokenizer_class.pair == "roberta"
    return Spec(
        name,
        "vocab",
        "tokenizers",
        Model.from_vocabulary("BPE", {}, Vocabulary(invert_token_ids(ids), ids, merges)),
        normalizer=normalizer,
        pre_tokenizer=pre_tokenizer,
        decoder=BYTE_LEVEL_STEP,
        settings={"offset_trimming": {**pre_tokenizer, "trim_offsets": True}} if trims_offsets else {},
        locations={
            **_get_locations(name, config_files.tokenizer_config),
            Component.MERGES: FieldLocation(merges_name, "merges"),
        },
    )


def _read_merges(path: Path, name: str) -> list[tuple[str, str]]:
    if not path.is_file():
        raise TokenizerFileError(name, "is missing, and the vocabulary in the same directory requires it")
    files.validate_file_header(files.read_file_header(path, name), name)
    merges = []
    for line_number, line in enumerate(files.read_text(path, name).splitlines(), 1):
        pair = line.split()
        if not pair or (line_number == 1 and line.startswith("#version")):
            continue
        if len(pair) != 2:
            raise TokenizerFileError(name, f"line {line_number} must be two tokens separated by a space")
        merges.append((pair[0], pair[1]))
    return merges


def _read_wordpiece(path: Path, name: str, config_files: ConfigFiles) -> Spec:
    tokens = [line.rstrip(" \t") for line in files.read_text(path, name).rstrip(" \t\n").split("\n")]
    ids = {token: token_id for token_id, token in enumerate(tokens)}
    config = config_files.tokenizer_config
    unknown_token = (
        config.get_section("unk_token").values.get("content") or config.values.get("unk_token") or "[UNK]"
    )
    if not isinstance(unknown_token, str) or unknown_token not in ids:
        raise TokenizerFileError(
            name, f"lacks the unknown token {unknown_token}, so it is not a complete WordPiece vocabulary"
        )
    options = {"unk_token": unknown_token, "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": config.get_value("tokenize_chinese_chars", bool) is not False,
        "strip_accents": config.get_value("strip_accents", bool),
        "lowercase": config.get_value("do_lower_case", bool) is not False,
    }
    has_class_defaults = bool(get_tokenizer_class(config_files.settings).special_tokens)
    return Spec(
        name,
        "vocab",
        "tokenizers",
        Model.from_vocabulary("WordPiece", options, Vocabulary(tokens, ids)),
        normalizer=normalizer,
        pre_tokenizer={"type": "BertPreTokenizer"},
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
        settings={} if has_class_defaults else {"tokenizer_class": "BertTokenizer"},
        locations={
            **_get_locations(name, config),
            Component.NORMALIZER: config.get_location("do_lower_case", default_file=name),
        },
    )


def _build_byt5_spec(config: ConfigSection) -> Spec:
    tokens = [*_BYT5_SPECIAL_TOKENS, *byte_level.ALPHABET]
    # If `added_tokens_decoder` exists, it lists the sentinels.
    extra_ids = (
        0 if "added_tokens_decoder" in config.values else config.values.get("extra_ids", _BYT5_SENTINEL_COUNT)
    )
    sentinel_count = min(config.convert_value(extra_ids, TokenId, "extra_ids"), _BYT5_SENTINEL_COUNT)
    special_tokens = [
        AddedToken(token_id, token, special=True, lstrip=True, rstrip=True)
        for token_id, token in enumerate(_BYT5_SPECIAL_TOKENS)
    ]
    sentinels = [
        AddedToken(len(tokens) + index, f"<extra_id_{index}>", special=True)
        for index in range(sentinel_count)
    ]
    ids = {token: token_id for token_id, token in enumerate(tokens)}
    return Spec(
        config.file,
        "bytes",
        "tokenizers",
        Model.from_vocabulary("BPE", {}, Vocabulary(tokens, ids)),
        pre_tokenizer=BYTE_LEVEL_STEP,
        decoder=BYTE_LEVEL_STEP,
        added_tokens=(*special_tokens, *sentinels),
        locations=_get_locations(config.file, config),
    )


def _get_locations(name: str, config: ConfigSection) -> dict[Component, FieldLocation]:
    class_location = config.get_location("tokenizer_class", default_file=name)
    return {
        Component.VOCABULARY: FieldLocation(name, "vocabulary"),
        Component.NORMALIZER: class_location,
        Component.PRE_TOKENIZER: class_location,
        Component.DECODER: class_location,
    }
