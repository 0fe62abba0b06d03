"""Tests of `sametok generate`. They run in-process, because importing transformers takes seconds."""

import json
import re

import pytest
from typer.testing import CliRunner

import sametok
from sametok.cli import build_app
from tests.fixtures import models


@pytest.fixture(scope="module")
def weights_directory(torch, tmp_path_factory):
    """Return a directory with a tokenizer and a tiny GPT-2 model with random weights."""
    transformers = pytest.importorskip("transformers", reason="needs transformers")
    weights_directory = models.write_byte_level(tmp_path_factory.mktemp("model"))
    torch.manual_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 64, "initializer_range": 0.5}
    config = transformers.GPT2Config(
        vocab_size=len(sametok.load(weights_directory)) + 40, eos_token_id=1, bos_token_id=0, **sizes
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(weights_directory)
    return weights_directory


def invoke_generate(*arguments):
    return CliRunner().invoke(build_app(), ["generate", *map(str, arguments)])


def test_generate_with_schema_is_reproducible_from_seed(weights_directory, tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "string", "pattern": "^[é😀a-z]{4}$"}', encoding="utf-8")
    options = [
        weights_directory,
        "hi",
        "--schema",
        tmp_path / "schema.json",
        "--temperature",
        1,
        "--device",
        "cpu",
    ]
    first, same_seed, other_seed = (invoke_generate(*options, "--seed", seed).stdout for seed in (1, 1, 2))
    assert re.fullmatch("[é😀a-z]{4}", json.loads(first))
    assert first == same_seed != other_seed


def test_generate_compare_prints_unconstrained_output_first(weights_directory, tmp_path):
    (tmp_path / "a.gbnf").write_text('answer ::= "yes" | "no"')
    result = invoke_generate(
        weights_directory, "hi", "--grammar", tmp_path / "a.gbnf", "--start", "answer", "--compare"
    )
    assert re.fullmatch("unconstrained:\n.+\n\nconstrained:\n(yes|no)\n", result.stdout, re.DOTALL)


def test_generate_exits_with_1_if_output_is_truncated(weights_directory):
    result = invoke_generate(weights_directory, "hi", "--regex", "(a😀){50}", "--max-new-tokens", 3)
    assert result.exit_code == 1
    assert "truncated at 3 tokens" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hi"], "exactly one of"),
        (["hi", "--regex", "a", "--device", "abacus"], "cannot run it on abacus"),
        (["hi", "--regex", "a", "--no-chat", "--system", "Be brief."], "needs a chat template"),
        (["hi there " * 99, "--regex", "a"], "the model takes 64"),
    ],
)
def test_generate_rejects_invalid_arguments(weights_directory, arguments, message):
    error = invoke_generate(weights_directory, *arguments).exception
    assert isinstance(error, sametok.SametokError)
    assert message in str(error)
