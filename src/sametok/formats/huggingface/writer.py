"""Export of a Spec as a tokenizer directory that every release of transformers loads with the same result."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from sametok.core.atomic import stage_directory, translate_write_errors
from sametok.core.errors import SametokError, TokenizerFileError
from sametok.core.pipeline import build_replace_step, build_sequence, flatten_steps
from sametok.core.spec import AddedToken, Model, Spec, Vocabulary
from sametok.formats.byte_level import decode_byte_level, encode_byte_level
from sametok.formats.convert import convert_to_tokenizers
from sametok.formats.huggingface.classes import CLASSES, TokenizerClass, get_tokenizer_class
from sametok.formats.huggingface.tokenizer_json import serialize_spec
from sametok.formats.vocabulary import invert_token_ids

# Each unused id gets a placeholder token, so their number must be bounded.
MAX_UNUSED_ID_COUNT = 1_000_000
# The only name of the generic class that both transformers 4 and 5 recognize.
GENERIC_CLASS = "PreTrainedTokenizerFast"

_STANDARD_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
# Every setting is copied, also an unknown one, except those that match this pattern.
_UNCOPIED_SETTING = re.compile(
    "|".join(
        [
            # Written separately.
            r"\w+_token|added_tokens_decoder|(additional|extra|model_specific)_special_tokens|chat_template",
            # Already implemented by the exported pipeline.
            r"add_prefix_space|legacy|do_lower_case|do_basic_tokenize|never_split|strip_accents|keep_accents",
            r"tokenize_chinese_chars|remove_space|trim_offsets|errors|extra_ids|fairseq_ids|sp_model_kwargs",
            r"vocab|vocab_size|merges|post_processor|unk_id|fix_mistral_regex|from_slow|from_tiktoken",
            # Left over from the last call before saving.
            r"(tokenizer_)?(truncation|padding)|max_length|stride|truncation_strategy|pad_to_multiple_of",
            r"pad_token_type_id",
            # These select code, files or servers, or describe the machine that saved the file.
            r"auto_map|model_type|tokenizer_(class|type|object)|tokenizer|backend|use_fast|trust_remote_code",
            r"_.*|\w+_(file|files|path|dir)|files_loaded|is_local|local_files_only|force_download|init_inputs",
            r"token|proxies|repo_id|revision|subfolder|self",
        ]
    )
)
_ADDED_TOKEN_FIELDS = ("content", "lstrip", "normalized", "rstrip", "single_word", "special")


def write_directory(spec: Spec, directory: Path, extra_files: Mapping[str, bytes] = {}) -> None:
    """Write the files of `spec`, and `extra_files` by name, to `directory`. On failure, nothing is written.

    Raises:
        SametokError: If `directory` exists and is not empty, or cannot be written.
    """
    require_empty_directory(directory)
    contents = {**_serialize_files(spec), **extra_files}
    with translate_write_errors(directory), stage_directory(directory.resolve()) as staged:
        staged.mkdir()
        for name, data in contents.items():
            (staged / name).write_bytes(data)


def require_empty_directory(directory: Path) -> None:
    """Raise `SametokError` unless `directory` is an empty directory or does not exist."""
    with translate_write_errors(directory):
        is_occupied = directory.exists() and (not directory.is_dir() or any(directory.iterdir()))
    if is_occupied:
        raise SametokError(f"{directory}: already exists; specify a new path or an empty directory")


def build_tokenizer_config(spec: Spec) -> dict[str, Any]:
    """Return the tokenizer_config.json that accompanies `serialize_spec(spec)`."""
    settings = spec.settings
    added_contents = {token.content for token in spec.added_tokens}
    # transformers turns every token with a role into an added token, and a GGUF may give a role to a comma.
    roles = {
        role: text for role, text in spec.special_tokens.items() if text in added_contents or text[:1] in "<["
    }
    config = {
        key: value
        for key, value in settings.items()
        if value is not None and not _UNCOPIED_SETTING.fullmatch(key)
    }
    if "max_len" in config:  # the legacy name, which transformers reads only without `model_max_length`
        config.setdefault("model_max_length", config.pop("max_len"))
    config |= build_class_settings(spec) | {role: roles[role] for role in _STANDARD_ROLES if role in roles}
    config["clean_up_tokenization_spaces"] = settings.get("clean_up_tokenization_spaces") is True
    if extra_roles := {role: text for role, text in roles.items() if role not in _STANDARD_ROLES}:
        config["extra_special_tokens"] = extra_roles
    additional_tokens = settings.get("additional_special_tokens") or settings.get("extra_special_tokens")
    if isinstance(additional_tokens, list):
        config["additional_special_tokens"] = [
            text for text in additional_tokens if isinstance(text, str) and text in added_contents
        ]
    if spec.chat_templates:
        config["chat_template"] = build_chat_template_setting(spec.chat_templates)
    tokens_by_id = {token.id: token for token in reversed(spec.added_tokens)}
    config["added_tokens_decoder"] = {
        str(token_id): {field: getattr(tokens_by_id[token_id], field) for field in _ADDED_TOKEN_FIELDS}
        for token_id in sorted(tokens_by_id)
    }
    return config


def build_chat_template_setting(templates: Mapping[str, str]) -> str | list[dict[str, str]]:
    """Return `templates` as the value of `chat_template` in a config file."""
    if list(templates) == ["default"]:
        return templates["default"]
    return [{"name": name, "template": template} for name, template in templates.items()]


def build_class_settings(spec: Spec) -> dict[str, Any]:
    """Return the settings that select the generic class, and keep the defaults of the model's class."""
    tokenizer_class = get_tokenizer_class(spec.settings)
    config = {
        "tokenizer_class": GENERIC_CLASS,
        "padding_side": _get_padding_side(spec, tokenizer_class),
        "model_input_names": _get_model_input_names(spec, tokenizer_class),
    }
    # transformers 4 overwrites `add_prefix_space` in the pre-tokenizer with this setting, by default false.
    for step in flatten_steps(spec.pre_tokenizer):
        if "add_prefix_space" in step:
            config["add_prefix_space"] = step["add_prefix_space"]
    return config | _build_bos_eos_flags(spec)


def prepare_for_export(spec: Spec) -> Spec:
    """Return `spec` converted for `tokenizers`, such that each added token gets its declared id when loaded.

    `tokenizers` ignores the ids of added tokens in the file. A token keeps its id in the model's vocabulary,
    or else takes the next free id. If that would change an id, the added tokens are inserted into the
    vocabulary, and unused ids get placeholders.
    """
    unreachable_tokens = _find_unreachable_tokens(spec)
    spec = convert_to_tokenizers(spec)
    spec = replace(spec, added_tokens=(*spec.added_tokens, *unreachable_tokens))
    options = {key: value for key, value in spec.model.options.items() if key != "dropout" or not value}
    if _preserves_added_token_ids(spec) and options == spec.model.options:
        return spec
    return replace(
        spec, model=Model.from_vocabulary(spec.model.algorithm, options, _insert_added_tokens(spec))
    )


def protect_added_tokens(spec: Spec) -> Spec:
    """Return `spec` with a decoder under which `tokenizers` decodes every added token to its own text.

    A ByteLevel decoder reads an added token such as "größe" as byte-level characters, and so corrupts it. A
    Replace step first rewrites exactly that token in the byte-level alphabet.
    """
    steps = flatten_steps(spec.decoder)
    if all(step["type"] != "ByteLevel" for step in steps):
        return spec
    candidates = (token.content for token in spec.added_tokens if not token.content.isascii())
    corrupted = [text for text in candidates if decode_byte_level(text) != text.encode(errors="replace")]
    # A single character, or a token that merges produce, is in the vocabulary and stands for those bytes.
    merged = set(map("".join, spec.model.vocabulary.merges)) if corrupted else set()
    replace_steps = [
        build_replace_step(rf"\A{re.escape(text)}\z", encode_byte_level(text.encode()))
        for text in dict.fromkeys(corrupted)
        if text not in merged and len(text) > 1
    ]
    new_steps = [step for step in replace_steps if step not in steps]
    return replace(spec, decoder=build_sequence("decoders", *new_steps, *steps)) if new_steps else spec


def _serialize_files(spec: Spec) -> dict[str, bytes]:
    """Return the directory's files by name. It has no config.json, whose `model_type` could force a class."""
    exported = protect_added_tokens(prepare_for_export(spec))
    documents = {"tokenizer_config.json": build_tokenizer_config(exported)}
    if spec.stop_ids:
        documents["generation_config.json"] = {"eos_token_id": list(spec.stop_ids)}
    contents = {"tokenizer.json": serialize_spec(exported)}
    for name, document in documents.items():
        text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
        # A lone surrogate can occur only inside a string, where "backslashreplace" gives its JSON escape.
        contents[name] = text.encode(errors="backslashreplace")
    return contents


def _get_padding_side(spec: Spec, tokenizer_class: TokenizerClass) -> Any:
    if padding_side := spec.settings.get("padding_side"):
        return padding_side
    padding = spec.settings.get("padding")
    if isinstance(padding, dict) and (direction := str(padding.get("direction", ""))):
        return direction.lower()
    # With no class, byte fallback and no suffix indicate a model like Llama or Gemma, which pad on the left.
    if not tokenizer_class.name and spec.model.options.get("byte_fallback") and not spec.suffix:
        return "left"
    return tokenizer_class.padding_side


def _get_model_input_names(spec: Spec, tokenizer_class: TokenizerClass) -> Any:
    if input_names := spec.settings.get("model_input_names"):
        return input_names
    if tokenizer_class.name in CLASSES:
        uses_type_ids = tokenizer_class.type_ids
    else:
        uses_type_ids = bool(spec.suffix) and any(piece.type_id for piece in spec.pair)
    return (
        ["input_ids", "token_type_ids", "attention_mask"]
        if uses_type_ids
        else ["input_ids", "attention_mask"]
    )


def _build_bos_eos_flags(spec: Spec) -> dict[str, bool]:
    """Return `add_bos_token` and `add_eos_token`, or nothing if they cannot describe the post-processing.

    Some releases of transformers rebuild the post-processor from these flags.
    """
    ids = {token.content: token.id for token in spec.added_tokens}
    bos_id, eos_id = (ids.get(spec.special_tokens.get(role, "")) for role in ("bos_token", "eos_token"))
    if spec.pair or spec.prefix not in ((), (bos_id,)) or spec.suffix not in ((), (eos_id,)):
        return {}
    return {"add_bos_token": bool(spec.prefix), "add_eos_token": bool(spec.suffix)}


def _preserves_added_token_ids(spec: Spec) -> bool:
    """Return whether `tokenizers` would give every added token of `spec` its declared id."""
    vocabulary = spec.model.vocabulary
    size = len(vocabulary.tokens)
    if len(vocabulary.ids) != size:
        return False
    if any(vocabulary.ids.get(token.content, token.id) != token.id for token in spec.added_tokens):
        return False
    new_ids = sorted(token.id for token in spec.added_tokens if token.content not in vocabulary.ids)
    return new_ids == list(range(size, size + len(new_ids)))


def _find_unreachable_tokens(spec: Spec) -> list[AddedToken]:
    """Return as added tokens the runs of a character that is not itself a token, such as Gemma 2's tabs.

    ScoredBPE can merge such characters. `tokenizers` first converts them to bytes, so it can produce these
    runs only as added tokens. That is correct only if no prefix space is inserted after an added token.
    """
    steps = [*flatten_steps(spec.normalizer), *flatten_steps(spec.pre_tokenizer)]
    if spec.model.algorithm != "ScoredBPE" or any(step["type"] in ("Prepend", "Metaspace") for step in steps):
        return []
    ids = spec.model.vocabulary.ids
    added_contents = {token.content for token in spec.added_tokens}
    runs = (token for token in ids if token[0] not in ids and token[0] != " " and len(set(token)) == 1)
    return [AddedToken(ids[run], run) for run in runs if run not in added_contents and run[0] * 2 in ids]


def _insert_added_tokens(spec: Spec) -> Vocabulary:
    """Return the vocabulary of `spec` with its added tokens, and with a placeholder for each unused id."""
    vocabulary = spec.model.vocabulary
    added_ids = {token.content: token.id for token in reversed(spec.added_tokens)}
    reserved_ids, ids = set(added_ids.values()), dict(vocabulary.ids)
    displaced = {
        token for token, token_id in ids.items() if token_id in reserved_ids and token not in added_ids
    }
    if displaced:  # a token whose id an added token takes is kept only if a merge refers to it
        merges = vocabulary.merges
        for token in displaced.difference(chain.from_iterable(merges), map("".join, merges)):
            del ids[token]
    ids |= added_ids
    tokens = invert_token_ids(ids)
    unused_ids = [token_id for token_id, token in enumerate(tokens) if token is None]
    if len(unused_ids) > MAX_UNUSED_ID_COUNT:
        raise TokenizerFileError(
            spec.name,
            f"more than {MAX_UNUSED_ID_COUNT:,} ids have no token; correct the ids of its added tokens",
        )
    for token_id in unused_ids:  # otherwise a token that the user adds later would get an id that is in use
        tokens[token_id] = placeholder = f"<|no token {token_id}|>"
        ids[placeholder] = token_id
    ids = dict(sorted(ids.items(), key=lambda item: item[1]))
    if not vocabulary.scores:
        return Vocabulary(tokens, ids, vocabulary.merges)
    # Each new token scores lower than any segmentation of its characters, so Unigram never selects it.
    min_score, old_tokens = min(*vocabulary.scores, -1.0), vocabulary.tokens
    scores = [
        vocabulary.scores[token_id]
        if token_id < len(old_tokens) and old_tokens[token_id] == token
        else min_score * (len(token or "") + 1)
        for token_id, token in enumerate(tokens)
    ]
    return Vocabulary(tokens, ids, scores=scores)
