"""What a check covers: every source on its own, every named runtime, and the files inside a directory."""

import shutil
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sametok
from sametok.checking.nested_files import find_nested_files
from sametok.formats.source import HubSource, resolve_source
from tests.checking.rules.helpers import LFS_POINTER, select_errors
from tests.fixtures import gguf_models, models

# By the name of the copy: the file to edit, and its new keys.
EDITS = {
    "good": ("config.json", {}),
    "stale": ("generation_config.json", {"eos_token_id": [1]}),
    "also-stale": ("generation_config.json", {"eos_token_id": [1]}),
    "left": ("tokenizer_config.json", {"padding_side": "left"}),
    "flag": ("tokenizer_config.json", {"add_bos_token": False}),
    "small": ("config.json", {"vocab_size": 300}),
}


@pytest.fixture
def model(tmp_path):
    return models.write_byte_level(tmp_path / "model")


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """Return a directory with each copy of `EDITS`, the unedited `original`, and its `original.lock`."""
    directory = tmp_path_factory.mktemp("copies")
    for name, (file_name, changes) in EDITS.items():
        models.edit_json(models.write_byte_level(directory / name) / file_name, **changes)
    sametok.lock(models.write_byte_level(directory / "original"), directory / "original.lock")
    return directory


@cache
def list_findings_by_source(directory, *names):
    report = sametok.check(*(directory / name for name in names), files_only=True)
    return {
        name: sorted(
            (finding.rule, finding.severity, str(finding.input), str(finding.expected), str(finding.actual))
            for finding in report.findings
            if f"{name}/tokenizer.json" in finding.subjects
        )
        for name in names
    }


def get_verdicts(report):
    return {comparison.subject: comparison.verdict for comparison in report.comparisons}


@pytest.mark.parametrize("reference", ["original", "original.lock", "stale"])
@settings(max_examples=5)
@given(names=st.permutations(list(EDITS)), count=st.integers(2, len(EDITS)))
def test_findings_of_a_source_do_not_depend_on_the_others(copies, reference, names, count):
    names = [name for name in names[:count] if name != reference]
    together = list_findings_by_source(copies, reference, *names)
    for name in names:
        alone = list_findings_by_source(copies, reference, name)
        assert (together[name], together[reference]) == (alone[name], alone[reference])


def test_later_source_is_checked_against_a_lock_like_the_first(copies):
    report = sametok.check(copies / "original.lock", copies / "good", copies / "stale", files_only=True)
    errors = [(finding.rule, finding.subject) for finding in select_errors(report.findings)]
    assert errors == [("stop-tokens", "stale/tokenizer.json")]


def test_named_runtime_that_skips_every_source_is_a_failure(model, cli):
    auto_map = {"AutoTokenizer": ["tokenization_custom.CustomTokenizer", None]}
    models.edit_json(model / "tokenizer_config.json", tokenizer_class="CustomTokenizer", auto_map=auto_map)
    models.write_json(model / "config.json", {})
    result = cli("check", model, "--runtime", "transformers")
    assert result.returncode == 2
    assert "checked nothing" in result.stderr
    assert "trust_remote_code" in result.stderr


def test_each_named_runtime_must_read_a_source(model):
    (model / "config.json").unlink()
    (model / "tokenizer_config.json").unlink()
    with pytest.raises(sametok.SametokError, match=r"--runtime transformers .* reads none of these sources"):
        sametok.check(model, runtimes=["tokenizers", "transformers"])


def test_ggufs_in_the_directory_are_compared_once_for_each_tokenizer(model, tmp_path):
    (model / "Q8").mkdir()
    faulty = gguf_models.convert_directory(model, model / "model-Q4.gguf", add_bos_token=False)
    shutil.copy(faulty, model / "model-Q5.gguf")
    gguf_models.convert_directory(model, model / "Q8/model-00001-of-00002.gguf")
    for name in ("Q8/model-00002-of-00002.gguf", "mmproj-model.gguf"):
        (model / name).write_bytes(b"GGUF")
    report = sametok.check(sametok.lock(model, tmp_path / "model.lock"), model, files_only=True)
    assert get_verdicts(report) == {
        "model/tokenizer.json": "proved",
        "model/Q8/model-00001-of-00002.gguf": "agrees",
        "model/model-Q4.gguf": "differs",
        "model/model-Q5.gguf": "differs",
    }
    assert report.comparisons[-1].notes == ("has the same tokenizer as model/model-Q4.gguf",)
    (finding,) = select_errors(report.findings)
    assert finding.subjects == ("model/model-Q4.gguf", "model/model-Q5.gguf")


def test_nested_files_that_are_not_compared_are_listed(model, cli):
    adapter = models.write_byte_level(model / "checkpoints/step-1")
    gguf_models.convert_directory(adapter, adapter / "other.gguf")
    models.write_byte_level(model / ".cache")
    (model / "loop").symlink_to(model)
    (model / "pointer.gguf").write_text(LFS_POINTER)
    (model / "split-00002-of-00002.gguf").write_bytes(b"GGUF")
    names = (
        "checkpoints/step-1",
        "checkpoints/step-1/other.gguf",
        "pointer.gguf",
        "split-00002-of-00002.gguf",
    )
    assert get_verdicts(sametok.check(model, files_only=True)) == {
        f"model/{name}": "skipped" for name in names
    }
    assert cli("check", model, "--files-only").stdout.endswith("Did not check 4 skipped files.\n")
    outer, inner = find_nested_files([resolve_source(model), resolve_source(adapter)], [])
    assert [file.source.label for file in outer] == [f"model/{name}" for name in names[2:]]
    assert [(file.source.label, file.skip_reason) for file in inner] == [("step-1/other.gguf", None)]


def test_nested_files_of_a_hub_repository_are_listed(model):
    files = ("tokenizer.json", "model.gguf", "mmproj.gguf", "onnx/tokenizer.json", "data/vocab.json")
    source = HubSource("org/name@v1", "org/name", model, repo="org/name", repository_files=files)
    nested = find_nested_files([source], ["org/name/tokenizer.json"])[0]
    assert [file.source.name for file in nested] == ["org/name/onnx@v1", "org/name/model.gguf@v1"]
    assert all(file.skip_reason for file in nested)


@pytest.mark.usefixtures("llama_server")
def test_only_gguf_of_a_directory_runs_in_llama_cpp(model, tmp_path):
    (tmp_path / "served").mkdir()
    gguf_models.convert_directory(model, tmp_path / "served/model.gguf")
    lock_path = sametok.lock(model, tmp_path / "model.lock")
    _, comparison = sametok.check(lock_path, tmp_path / "served", runtimes=["llama.cpp"]).comparisons
    assert (comparison.source, comparison.verdict) == ("served/model.gguf", "agrees")


def test_corpus_that_no_subject_encodes_is_listed(model, tmp_path):
    (tmp_path / "corpus.txt").write_text("Hello")
    report = sametok.check(model, files_only=True, corpus=tmp_path / "corpus.txt")
    assert "the corpus (no subject encoded it)" in report.not_run
