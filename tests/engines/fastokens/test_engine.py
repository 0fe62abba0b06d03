"""`FastokensEncoder` on real models and after a fork."""

import multiprocessing

import pytest

import sametok
from tests.engines.fastokens.helpers import assert_matches_native_engine
from tests.fixtures import models


@pytest.mark.parametrize(
    "name",
    [
        "models/llama-2",
        "models/tiktoken/p50k_base.tiktoken",
        "models/qwen-tiktoken/qwen.tiktoken",
        "gguf/granite-4.1-standin.gguf",
        "gguf/llama-2.gguf",
        "models/mistral-v1/tokenizer.model",
    ],
)
def test_fastokens_on_real_model_matches_native_engine(requires_fastokens, zoo, name):
    texts = [
        path.read_text(encoding="utf-8")[:1000] + "I'ſ"[: path.stat().st_size % 4]
        for path in sorted((zoo / "text").iterdir())
    ]
    texts += [
        f"{prefix}{' ' * count}{suffix}"
        for count in range(70)
        for prefix in "a\n"
        for suffix in ("", "x", "1")
    ]
    assert_matches_native_engine(sametok.load(zoo / name).spec, texts)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_worker_encodes_long_text(requires_fastokens, tmp_path):
    tokenizer = sametok.load(models.write_metaspace(tmp_path), engine="fastokens")
    text = "Hello world. " * 20_000
    expected = tokenizer.encode(text)

    def assert_same_ids():
        assert tokenizer.encode(text) == expected

    worker = multiprocessing.get_context("fork").Process(target=assert_same_ids, daemon=True)
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0
