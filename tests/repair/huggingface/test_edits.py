"""Repairs of directories with injected defects, planned and verified by real checks."""

import codecs
import shlex
import shutil

import pytest
from tokenizers import Tokenizer

from sametok import check, convert, load
from sametok.formats.source import resolve_source
from sametok.repair.fix import fix
from sametok.runtimes import parse_runtime
from tests.checking.rules.helpers import add_token, open_json_for_edit, set_template
from tests.fixtures import gguf_models, models
from tests.fixtures.models import edit_json, read_json, write_json
from tests.fixtures.native_models import write_tekken

TRANSFORMERS_4 = "transformers==4.57.6"


@pytest.fixture
def original(tmp_path):
    """Return the directory that is passed as `like`."""
    return models.write_byte_level(tmp_path / "original")


@pytest.fixture
def directory(tmp_path):
    """Return the directory to repair, which starts with the same files as `original`."""
    return models.write_byte_level(tmp_path / "m")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def get_edited_fields(repair):
    return {edit.field for edit in repair.edits}


def open_session(runtime_argument, directory):
    return parse_runtime(runtime_argument)[0].open_session(resolve_source(directory))


def encode_with_tokenizers(directory, text):
    return Tokenizer.from_file(str(directory / "tokenizer.json")).encode(text, add_special_tokens=False).ids


def test_suggested_command_replaces_class_preserves_padding_and_can_be_undone(tmp_path, cli):
    directory = models.write_metaspace(tmp_path / "my modèl")
    edit_json(directory / "tokenizer_config.json", pad_token="<unk>")
    files_before, texts = read_files(directory), [" a", "Hello world, how are you?"]
    with open_session(TRANSFORMERS_4, directory) as session:
        expected_batch = session.encode_padded(texts)
    assert expected_batch["attention_mask"][0][0] == 0

    fix_command = shlex.split(check(directory, runtimes=["transformers@latest"]).findings[0].fix)
    result = cli(*fix_command[1:])
    assert (result.returncode, result.stderr) == (0, "")
    assert '- "LlamaTokenizer"\n    + "PreTrainedTokenizerFast"' in result.stdout
    changed_names = {name for name, data in read_files(directory).items() if data != files_before[name]}
    assert changed_names == {"tokenizer_config.json"}
    for runtime_argument in ("transformers==4.51.3", "transformers==5.6.2"):
        with open_session(runtime_argument, directory) as session:
            assert session.encode_padded(texts) == expected_batch

    undo_command = shlex.split(result.stdout.rpartition("To undo: ")[2])
    assert cli(*undo_command[1:]).returncode == 0
    assert read_files(directory) == files_before


def test_conflicting_files_are_fixed_in_output_directory(directory, tmp_path):
    truncation = {"direction": "Left", "max_length": 16, "strategy": "LongestFirst", "stride": 0}
    edit_json(directory / "tokenizer.json", truncation=truncation)
    edit_json(
        directory / "tokenizer_config.json",
        tokenizer_class="TokenizersBackend",
        extra_special_tokens=["<|im_start|>"],
        clean_up_tokenization_spaces=True,
        add_bos_token=False,
        chat_template="{{ messages[0].content }}",
    )
    (directory / "chat_template.jinja").write_text(models.CHAT_TEMPLATE)
    (directory / "generation_config.json").unlink()
    edit_json(directory / "config.json", eos_token_id=1, temperature=0.5)
    write_json(directory / "added_tokens.json", {"<|im_end|>": 2})
    files_before = read_files(directory)

    repair = fix(directory, runtimes=[TRANSFORMERS_4], output=tmp_path / "out")

    rules = {"load-failure", "stop-tokens", "conflicting-files", "template-copies", "saved-truncation"}
    assert rules <= {finding.rule for finding in repair.mended}
    assert repair.exit_status(strict=True) == 0
    assert read_files(directory) == files_before
    assert read_files(repair.written)["config.json"] == files_before["config.json"]
    assert read_json(tmp_path / "out/generation_config.json") == {"temperature": 0.5, "eos_token_id": [1, 3]}
    assert read_json(tmp_path / "out/tokenizer_config.json")["truncation_side"] == "left"


def test_copy_is_restored_from_original_and_keeps_fine_tuned_token(original, directory):
    token_id = add_token(directory, "<tool>")
    with open_json_for_edit(directory / "tokenizer.json") as document:
        del document["model"]["merges"][-30:]
        del document["added_tokens"][2]
        document.update(normalizer={"type": "NFKC"}, decoder=None, post_processor=None)
    set_template(directory, None)

    fix(directory, like=original, runtimes=[], in_place=True)

    repaired, reference = load(directory), load(original)
    texts = [*models.CORPUS, "²<|im_start|> a"]
    assert repaired.encode_batch(texts) == reference.encode_batch(texts)
    assert repaired.decode(repaired.encode("é b")) == "<|begin|>é b"
    assert repaired.spec.chat_templates == reference.spec.chat_templates
    assert repaired.encode("<tool>", add_special_tokens=False) == [token_id]


@pytest.mark.parametrize("content", ["runtime", "runtimx"])
def test_missing_added_token_is_restored_whatever_its_text(original, directory, cli, content):
    token_id = add_token(original, content)
    edit_json(directory / "config.json", vocab_size=token_id + 1)
    result = cli("fix", directory, "--like", original, "--in-place")
    assert (result.returncode, result.stderr) == (0, "")
    assert encode_with_tokenizers(directory, content) == [token_id]


@pytest.mark.parametrize("token", ["runtime", "runtimx"])
def test_missing_vocabulary_token_is_restored_whatever_its_text(tmp_path, token):
    """The note of the cause quotes the token, and its words must not select the fix."""
    original, directory = (models.write_wordpiece(tmp_path / name) for name in ("original", "m"))
    with open_json_for_edit(original / "tokenizer.json") as document:
        token_id = document["model"]["vocab"][token] = len(document["model"]["vocab"])
    for model_directory in (original, directory):
        edit_json(model_directory / "config.json", vocab_size=token_id + 1)
    repair = fix(directory, like=original, runtimes=[], in_place=True)
    assert [token in finding.cause.note for finding in repair.mended] == [True]
    assert encode_with_tokenizers(directory, token) == [token_id]


def test_special_token_of_tekken_file_is_not_overridden_in_config(tmp_path):
    original, directory = tmp_path / "original", tmp_path / "m"
    directory.mkdir()
    convert(write_tekken(directory / "tekken.json"), original)
    for path in original.glob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"[INST]", b"[TURN]"))
    repair = fix(directory, like=original, runtimes=[])
    assert [finding.rule for finding in repair.after.findings] == ["added-tokens"]
    assert repair.edits == ()


def test_trained_with_writes_behaviour_of_that_release_into_files(tmp_path):
    directory, training_runtime = models.write_metaspace(tmp_path / "m"), "transformers==5.6.2"
    texts = [" a", "</s>a", *models.CORPUS]
    with open_session(training_runtime, directory) as session:
        expected = session.encode(texts, add_special_tokens=True)
    assert load(directory).encode_batch(texts) != expected
    assert fix(directory, trained_with=training_runtime, runtimes=[], in_place=True).exit_status() == 0
    assert load(directory).encode_batch(texts) == expected
    with open_session(TRANSFORMERS_4, directory) as session:
        assert session.encode(texts, add_special_tokens=True) == expected


def test_class_forced_by_model_type_gives_advice_and_no_edit(directory):
    edit_json(directory / "config.json", model_type="qwen2")
    edit_json(directory / "tokenizer_config.json", tokenizer_class="Qwen2Tokenizer")
    files_before = read_files(directory)
    repair = fix(directory, runtimes=["transformers==5.27.1"], in_place=True)
    assert (repair.edits, repair.exit_status(), read_files(directory)) == ((), 1, files_before)
    assert "sametok convert" in repair.after.findings[0].fix


@pytest.mark.parametrize(
    ("repo_id", "file_name"),
    [("google/flan-t5-small", "spiece.model"), ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")],
)
def test_sentencepiece_model_keeps_its_ids_under_generic_class(tmp_path, repo_id, file_name):
    source = resolve_source(f"{repo_id}/{file_name}")
    for name in (file_name, "config.json", "tokenizer_config.json"):
        shutil.copyfile(source.directory / name, tmp_path / name)
    edit_json(tmp_path / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    text = "Hello <extra_id_0> <mask>"
    assert load(tmp_path).encode(text) == load(source.file).encode(text)


def test_byte_order_mark_is_removed(directory):
    files_before = read_files(directory)
    (directory / "tokenizer_config.json").write_bytes(codecs.BOM_UTF8 + files_before["tokenizer_config.json"])
    assert get_edited_fields(fix(directory, runtimes=[TRANSFORMERS_4], in_place=True)) == {"byte-order mark"}
    assert read_files(directory) == files_before


def test_standalone_file_gets_no_config_file(directory, tmp_path):
    document = read_json(directory / "tokenizer.json")
    padding = {"strategy": {"Fixed": 9}, "direction": "Left", "pad_id": 1, "pad_type_id": 0, "pad_token": "x"}
    write_json(tmp_path / "alone.json", document | {"padding": padding})
    repair = fix(tmp_path / "alone.json", runtimes=[], output=tmp_path / "out.json")
    assert get_edited_fields(repair) == {"padding"}
    assert read_json(tmp_path / "out.json") == document


def test_fine_tuned_token_does_not_mask_fixable_token(original, directory):
    add_token(original, "<tool>", special=False)
    add_token(directory, "<tool>", special=False, lstrip=True)
    edit_json(original / "config.json", vocab_size=add_token(directory, "<x>", special=False) + 1)
    fine_tuned_token = read_json(directory / "tokenizer.json")["added_tokens"][-1]

    repair = fix(directory, like=original, runtimes=[], in_place=True)

    expected = [*read_json(original / "tokenizer.json")["added_tokens"], fine_tuned_token]
    assert read_json(directory / "tokenizer.json")["added_tokens"] == expected
    assert len(repair.mended) == 1
    assert not fix(directory, like=original, runtimes=[]).edits


@pytest.mark.parametrize("is_gguf", [False, True])
def test_default_and_tool_use_templates_are_replaced_and_others_kept(original, directory, tmp_path, is_gguf):
    stale = {name: name + "{{ messages[0].content }}" for name in ("default", "tool_use", "rag")}
    source = directory
    set_template(directory, [{"name": name, "template": template} for name, template in stale.items()])
    if is_gguf:
        keys = {f"tokenizer.chat_template.{name}".removesuffix(".default"): stale[name] for name in stale}
        source = gguf_models.convert_directory(original, tmp_path / "m.gguf", **keys)
    assert fix(source, like=original, runtimes=[], in_place=True).after.ok
    replaced = dict.fromkeys(("default", "tool_use"), models.CHAT_TEMPLATE)
    assert load(source).spec.chat_templates == stale | replaced


def test_class_with_custom_logic_is_kept(directory):
    edit_json(directory / "tokenizer_config.json", tokenizer_class="WhisperTokenizer")
    repair = fix(directory, runtimes=["transformers==5.6.2"], in_place=True)
    assert read_json(directory / "tokenizer_config.json")["tokenizer_class"] == "WhisperTokenizer"
    assert any(
        "WhisperTokenizer has logic that no file can express" in (finding.fix or "")
        for finding in repair.after.findings
    )


def test_check_does_not_suggest_replacing_class_with_custom_logic(directory):
    edit_json(directory / "tokenizer.json", normalizer={"type": "Lowercase"})
    edit_json(directory / "tokenizer_config.json", tokenizer_class="WhisperTokenizer")
    findings = check(directory, runtimes=["transformers@latest"]).findings
    advice = next(finding.fix for finding in findings if finding.rule == "normalizer")
    assert advice.endswith("use another release")


def test_vocabulary_extended_by_fine_tune_is_kept(original, directory, tmp_path):
    with open_json_for_edit(directory / "tokenizer.json") as document:
        model, base_size = document["model"], len(document["model"]["vocab"])
        model["vocab"] |= {"zz": base_size, "zzq": base_size + 1}
        model["merges"] = [*model["merges"][:-40], ["z", "z"], ["zz", "q"]]
    add_token(directory, "<own>")
    expected = [base_size + 1, base_size + 2]
    for source in (gguf_models.convert_directory(directory, tmp_path / "m.gguf"), directory):
        fix(source, like=original, runtimes=[], in_place=True)
        assert load(source).encode("zzq<own>", add_special_tokens=False) == expected
        assert load(source).encode_batch(models.CORPUS) == load(original).encode_batch(models.CORPUS)
    assert encode_with_tokenizers(directory, "zzq<own>") == expected


def test_fine_tuned_token_gives_advice_and_no_edit(original, directory):
    add_token(directory, "<own>")
    findings = check(original, directory, files_only=True).findings
    (finding,) = (finding for finding in findings if finding.rule == "added-tokens")
    assert finding.fix.startswith("if a fine-tune added this token")
    assert fix(directory, like=original, runtimes=[]).edits == ()


def test_token_without_embedding_row_is_not_added(original, directory):
    row_count = add_token(original, "<new>")
    repair = fix(directory, like=original, runtimes=[], in_place=True)
    assert len(load(directory)) == row_count
    assert "exceed the embedding size" in repair.after.findings[0].fix


def test_renamed_added_token_is_restored_in_vocabulary(original, directory):
    for path in (directory / "tokenizer.json", directory / "tokenizer_config.json"):
        path.write_bytes(path.read_bytes().replace(b"<|im_start|>", b"<|turn|>"))
    repair = fix(directory, like=original, runtimes=[], in_place=True)
    assert repair.after.ok
    assert [edit.new for edit in repair.edits if edit.field == "model"] == ["vocab: 712 entries, 1 changed"]
    assert encode_with_tokenizers(directory, "<|im_start|>") == [2]


def test_token_after_gap_keeps_its_id(directory):
    token_id = len(load(directory)) + 5
    edit_json(directory / "tokenizer_config.json", added_tokens_decoder={token_id: {"content": "<far>"}})
    edit_json(directory / "config.json", vocab_size=token_id + 1)
    assert fix(directory, runtimes=["transformers==5.6.2"], in_place=True).after.ok
    assert encode_with_tokenizers(directory, "<far>") == [token_id]


def test_stop_id_of_ordinary_text_is_replaced_and_not_kept(directory):
    set_template(directory, None)
    edit_json(directory / "generation_config.json", eos_token_id=40)
    edit_json(directory / "config.json", eos_token_id=40)
    assert fix(directory, runtimes=[], in_place=True).exit_status(strict=True) == 0
    assert read_json(directory / "generation_config.json")["eos_token_id"] == [3]
    assert read_json(directory / "config.json")["eos_token_id"] == 3


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [(None, None), ("spiece.model", [11801, 10, 1]), ("tokenizer.json", [11801, 10, 3, 1])],
)
@pytest.mark.usefixtures("short_search")
def test_ids_on_which_own_files_disagree_change_only_with_like_file(tmp_path, file_name, expected):
    repo_id, runtime_argument, text = "google/flan-t5-small", "transformers==5.6.2", "Answer:\n"
    like = file_name and f"{repo_id}/{file_name}"
    repair = fix(repo_id, like=like, runtimes=[runtime_argument], output=tmp_path / "out")
    if expected:
        assert load(repair.written).encode(text) == expected
    with open_session(runtime_argument, repair.written or repo_id) as session:
        assert session.encode([text], add_special_tokens=True) == [expected or [11801, 10, 1]]
