"""Fault injection: `check` must find each seeded fault. The native engines are the only oracle."""

import copy
import json
import random
from functools import cache

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import sametok
from sametok.core.spec import TokenType
from sametok.formats.gguf.header import read_header
from sametok.formats.source import resolve_source
from sametok.runtimes.llama_cpp.runtime import LlamaCppRuntime
from tests.fixtures import fault_injection, gguf_models, models

# Model -> the number of faults to inject.
SMALL_MODELS = {"byte_level": 70, "metaspace": 35, "unigram": 30, "wordpiece": 25}
HUB_MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": 10,
    "google-bert/bert-base-uncased": 6,
    "google-t5/t5-small": 6,
}
CONTEXTS = ["", " ", "a", "e", "t", "s", "\n", "1", "q "]
FUZZER_RULES = {"prefix-space", "lost-text", "normalizer", "splitter", "added-tokens", "vocabulary", "merges"}
FUZZER_RULES |= {"encoding", "decoding", "runtime-failure"}


@pytest.fixture(scope="module")
def load_original(tmp_path_factory):
    """A function that returns the parsed tokenizer.json of a small or a real model."""

    @cache
    def read_document(name):
        if name in SMALL_MODELS:
            return models.read_json(
                getattr(models, f"write_{name}")(tmp_path_factory.mktemp(name)) / "tokenizer.json"
            )
        return models.read_json(hf_hub_download(name, "tokenizer.json"))

    return read_document


def run_fuzzers(tmp_path, original, altered):
    """Return the fuzzers' findings, without those of the rules that inspect a single file."""
    paths = [tmp_path / "original.json", tmp_path / "altered.json"]
    for path, document in zip(paths, (original, altered), strict=True):
        models.write_json(path, document)
    report = sametok.check(*paths, files_only=True)
    return [finding for finding in report.findings if finding.rule in FUZZER_RULES]


def build_oracle(document):
    tokenizer = Tokenizer.from_str(json.dumps(document))
    return lambda texts: [
        encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    ]


def generate_oracle_texts(hints, rng):
    """Return texts that are independent of the probes of `check`."""
    words = " ".join(models.CORPUS).split(" ")
    characters = [*"".join(models.CORPUS), *"\u0301\u200b\ufb01²½ \r\t/", "'S", "'ll", "\n\n", "  "]
    texts = [
        *models.CORPUS,
        *(left + hint + right for hint in hints for left in CONTEXTS for right in CONTEXTS),
    ]
    texts += ("".join(rng.choices(words, k=3)) for _ in range(500))
    return texts + ["".join(rng.choices(characters, k=8)) for _ in range(1500)]


@pytest.mark.parametrize(
    ("name", "seed"),
    [(name, seed) for name, count in (SMALL_MODELS | HUB_MODELS).items() for seed in range(count)],
)
def test_injected_fault_is_reported_with_its_field(load_original, tmp_path, name, seed):
    rng = random.Random(f"{name} {seed}")
    original = load_original(name)
    altered = json.loads(json.dumps(original))
    while (fault := rng.choice(fault_injection.FAULTS)(altered, rng)) is None:
        pass
    field, hints = fault
    encode_original, encode_altered = build_oracle(original), build_oracle(altered)
    texts = generate_oracle_texts(hints, rng)

    findings = run_fuzzers(tmp_path, original, altered)

    if encode_original(texts) != encode_altered(texts):
        assert findings, f"missed a change to {field}"
    assert len(findings) <= 1
    for finding in findings:
        assert [[finding.expected], [finding.actual]] == [
            encode_original([finding.input]),
            encode_altered([finding.input]),
        ]
        assert finding.expected != finding.actual
        assert (finding.cause.file, finding.cause.field) == ("altered.json", field)


@pytest.mark.parametrize("rewrite_document", fault_injection.EQUIVALENT_REWRITES)
@pytest.mark.parametrize("name", SMALL_MODELS)
def test_equivalent_rewrite_reports_no_findings(load_original, tmp_path, name, rewrite_document):
    altered = copy.deepcopy(load_original(name))
    rewrite_document(altered)
    assert run_fuzzers(tmp_path, load_original(name), altered) == []


def test_simultaneous_faults_are_each_reported(load_original, tmp_path):
    altered = copy.deepcopy(load_original("byte_level"))
    altered["pre_tokenizer"]["pretokenizers"][1]["add_prefix_space"] = True
    altered["normalizer"] = {"type": "NFKC"}
    altered["added_tokens"][3]["rstrip"] = True
    del altered["model"]["merges"][-1]
    fields = {finding.cause.field for finding in run_fuzzers(tmp_path, load_original("byte_level"), altered)}
    assert fields == {"pre_tokenizer", "normalizer", "added_tokens", "model.merges"}


def drop_last_merges(arrays):
    return arrays["merges"][:-40]


def mark_control_token(arrays):
    token_types = list(arrays["token_type"])
    token_types[arrays["tokens"].index("he")] = TokenType.CONTROL
    return token_types


def swap_last_tokens(arrays):
    return [*arrays["tokens"][:-2], *arrays["tokens"][:-3:-1]]


GGUF_FAULTS = [
    *(("byte_level", "pre", name) for name in ("gpt-2", "qwen2", "starcoder", "falcon", "default", "gpt-4o")),
    ("byte_level", "merges", drop_last_merges),
    ("byte_level", "merges", lambda arrays: arrays["merges"][::-1]),
    ("byte_level", "token_type", mark_control_token),
    ("byte_level", "tokens", swap_last_tokens),
    ("byte_level", "tokens", lambda arrays: [*arrays["tokens"][:-1], "zqzq"]),
    ("byte_level", "add_bos_token", False),
    ("byte_level", "add_eos_token", True),
    ("metaspace", "add_space_prefix", False),
    ("metaspace", "add_bos_token", False),
    ("metaspace", "scores", lambda arrays: [0.0] * len(arrays["scores"])),
    ("metaspace", "scores", lambda arrays: list(arrays["scores"])[::-1]),
    ("metaspace", "tokens", swap_last_tokens),
    ("metaspace", "token_type", mark_control_token),
    ("unigram", "remove_extra_whitespaces", False),
    ("unigram", "scores", lambda arrays: list(arrays["scores"])[::-1]),
    ("wordpiece", "tokens", swap_last_tokens),
]


@pytest.mark.parametrize(("name", "key", "value"), GGUF_FAULTS)
def test_changed_gguf_key_is_reported_with_its_field(tmp_path, llama_server, name, key, value):
    original = gguf_models.convert_directory(
        getattr(models, f"write_{name}")(tmp_path / name), tmp_path / "original.gguf"
    )
    if callable(value):
        header = read_header(original)
        array_names = ("tokens", "merges", "scores", "token_type")
        value = value({array: header.get_value(f"tokenizer.ggml.{array}") for array in array_names})
    altered = gguf_models.copy_gguf(original, tmp_path / "altered.gguf", **{key: value})

    report = sametok.check(original, altered, files_only=True)

    rules = FUZZER_RULES | {"start-end-tokens"}
    (finding,) = (finding for finding in report.findings if finding.rule in rules)
    assert (finding.cause.file, finding.cause.field) == ("altered.gguf", f"tokenizer.ggml.{key}")
    for path, ids in ((original, finding.expected), (altered, finding.actual)):
        with LlamaCppRuntime(llama_server).open_session(resolve_source(path)) as session:
            assert session.encode([finding.input], finding.add_special_tokens) == [ids]
