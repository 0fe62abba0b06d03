"""Repairs of GGUFs with injected defects, planned and verified by real checks."""

import pytest

from sametok import formats, load
from sametok.core.spec import TokenType
from sametok.engines.llama_cpp.pre_ranking import rank_pre_names
from sametok.formats import gguf
from sametok.formats.gguf.header import Header, Tensor, list_split_parts, read_header
from sametok.formats.source import resolve_source
from sametok.repair.fix import fix, undo
from tests.checking.rules.helpers import open_json_for_edit, replace_token_type
from tests.fixtures import gguf_models, models

TEMPLATE_KEY = "tokenizer.chat_template"


def read_tokenizer_key(path, key):
    return read_header(path).get_value(f"tokenizer.ggml.{key}")


def get_edited_keys(repair):
    return {edit.field.removeprefix("tokenizer.ggml.") for edit in repair.edits}


def write_directory_and_gguf(tmp_path, write_model):
    """Return the directory that `write_model` fills, and the path of its correct GGUF."""
    directory = write_model(tmp_path / "original")
    return directory, gguf_models.convert_directory(directory, tmp_path / "correct.gguf")


def test_defects_masked_by_load_failure_are_fixed_and_can_be_undone(tmp_path, llama_server):
    directory, correct_path = write_directory_and_gguf(tmp_path, models.write_byte_level)
    defects = {
        "pre": "nonsense",
        "merges": None,
        "add_bos_token": False,
        "eos_token_id": 5,
        "token_type": replace_token_type(correct_path, "<|im_start|>", TokenType.NORMAL),
        TEMPLATE_KEY: None,
    }
    path = gguf_models.copy_gguf(correct_path, tmp_path / "m.gguf", **defects)
    data_before = path.read_bytes()
    repair = fix(path, like=directory, in_place=True)
    assert (repair.before.ok, repair.exit_status()) == (False, 0)
    assert read_header(path).fields == read_header(correct_path).fields
    undo(path)
    assert path.read_bytes() == data_before


def test_sentencepiece_defects_are_fixed_and_second_run_writes_nothing(tmp_path):
    directory, correct_path = write_directory_and_gguf(tmp_path, models.write_metaspace)
    tokens = list(read_tokenizer_key(correct_path, "tokens"))
    tokens[500], tokens[501] = tokens[501], tokens[500]
    defects = {
        "tokens": tokens,
        "scores": [-1000.0] * len(tokens),
        "add_space_prefix": False,
        "bos_token_id": 2,
    }
    path = gguf_models.copy_gguf(correct_path, tmp_path / "m.gguf", **defects)
    assert get_edited_keys(fix(path, like=directory, runtimes=[], in_place=True)) == set(defects)
    assert load(path).encode_batch(models.CORPUS) == load(directory).encode_batch(models.CORPUS)

    second_repair = fix(path, like=directory, runtimes=[], output=tmp_path / "second.gguf")
    assert (second_repair.edits, second_repair.written, second_repair.exit_status()) == ((), None, 0)
    assert not (tmp_path / "second.gguf").exists()


def test_unigram_defects_are_planned_against_another_gguf(tmp_path):
    _, correct_path = write_directory_and_gguf(tmp_path, models.write_unigram)
    reversed_scores = read_tokenizer_key(correct_path, "scores")[::-1]
    defects = {"scores": reversed_scores, "remove_extra_whitespaces": False, "add_eos_token": False}
    path = gguf_models.copy_gguf(correct_path, tmp_path / "m.gguf", **defects)
    repair = fix(path, like=correct_path, runtimes=[])
    assert (get_edited_keys(repair), repair.after.findings) == (set(defects), ())
    assert (repair.written, repair.exit_status()) == (None, 1)


def test_split_gguf_is_fixed_in_first_part_without_reference(tmp_path):
    _, correct_path = write_directory_and_gguf(tmp_path, models.write_byte_level)
    tokens = list(read_tokenizer_key(correct_path, "tokens"))
    tokens[3] = "<|done|>"  # llama.cpp does not recognize this name as a stop token
    template = models.CHAT_TEMPLATE.replace("<|im_end|>", "<|done|>")
    first_part, second_part = list_split_parts(tmp_path / "m-00001-of-00002.gguf")
    keys = {TEMPLATE_KEY: template, "split.count": 2, "split.no": 0}
    gguf_models.copy_gguf(correct_path, first_part, tokens=tokens, eos_token_id=1, **keys)
    embedding = Tensor("token_embd.weight", (1, len(tokens)), 0, 0)
    second_header = Header({}, [embedding]).replace_fields({"split.count": 2, "split.no": 1})
    second_part.write_bytes(second_header.to_bytes() + bytes(4 * len(tokens)))

    assert get_edited_keys(fix(second_part, runtimes=[], in_place=True)) == {"eot_token_id"}
    assert 3 in load(first_part).stop_ids


def test_difference_that_no_key_represents_gives_advice_and_no_edit(tmp_path):
    directory, path = write_directory_and_gguf(tmp_path, models.write_byte_level)
    with open_json_for_edit(directory / "tokenizer.json") as document:
        split_step = document["pre_tokenizer"]["pretokenizers"][0]
        split_step["pattern"]["Regex"] = models.PATTERN.replace("{1,3}", "{1,2}")
        document["normalizer"] = {"type": "NFC"}
    repair = fix(path, like=directory, runtimes=[], in_place=True)
    advice = {finding.rule: finding.fix for finding in repair.after.findings}
    assert (repair.edits, repair.written) == ((), None)
    assert "NFC" in advice["normalizer"]
    assert "send" in advice["splitter"]
    assert not any("sametok fix" in text for text in advice.values())


def test_template_that_only_llama_cpp_rejects_is_replaced_from_reference(tmp_path, llama_server):
    directory, correct_path = write_directory_and_gguf(tmp_path, models.write_byte_level)
    # In Jinja this adds no text. llama.cpp's template engine does not have the `center` filter.
    template = models.CHAT_TEMPLATE + "{{ '' | center(0) }}"
    path = gguf_models.copy_gguf(correct_path, tmp_path / "m.gguf", **{TEMPLATE_KEY: template})
    repair = fix(path, like=directory, in_place=True)
    assert (repair.before.ok, repair.exit_status()) == (False, 0)
    assert read_header(path).get_value(TEMPLATE_KEY) == models.CHAT_TEMPLATE


def test_converter_padding_token_is_not_kept_as_fine_tuned_token(tmp_path):
    directory, correct_path = write_directory_and_gguf(tmp_path, models.write_byte_level)
    tokens, token_types = (read_tokenizer_key(correct_path, key) for key in ("tokens", "token_type"))
    padding_token = f"[PAD{len(tokens)}]"
    keys = {"tokens": [*tokens, padding_token], "token_type": [*token_types, TokenType.USER_DEFINED.value]}
    path = gguf_models.copy_gguf(correct_path, tmp_path / "m.gguf", **keys)
    fix(path, like=directory, runtimes=[], in_place=True)
    assert read_tokenizer_key(path, "token_type") == [*token_types, TokenType.UNUSED]
    assert load(path).encode(padding_token) == load(directory).encode(padding_token)


@pytest.mark.parametrize(
    ("model_name", "gguf_name", "expected"),
    [("granite-4.1-standin", "granite-4.1-standin-wrong-pre", ["dbrx"]), ("gpt-oss", "gpt-oss", [])],
)
def test_best_pre_name_in_pinned_build_is_ranked_first(zoo, model_name, gguf_name, expected):
    paths = (zoo / "models" / model_name, zoo / "gguf" / f"{gguf_name}.gguf")
    reference, subject = (formats.read_spec(resolve_source(path)) for path in paths)
    assert [name for name in rank_pre_names(reference, subject) if gguf.PRE[name].is_in_pinned_build][
        :1
    ] == expected


def test_pre_names_that_tie_on_probes_are_ranked_on_the_vocabulary(zoo):
    """The name "dbrx" differs from "qwen2" on digits, and this vocabulary merges only full-width ones."""
    reference, subject = (
        formats.read_spec(resolve_source(zoo / path)) for path in ("models/qwen3", "gguf/qwen3.gguf")
    )
    assert next(iter(rank_pre_names(reference, gguf.replace_pre_tokenizer(subject, "smollm")))) == "qwen2"
