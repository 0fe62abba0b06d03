"""Tests of `sametok switch`."""

import pytest

import sametok


def test_switch_writes_loadable_directory(cli, model_directory, tmp_path):
    token_ids = sametok.load(model_directory).encode("Hello", False)
    adapters = ("--adapter", "style", "--adapter", "rag=<b>=th", "--adapter", f"old={token_ids}")
    result = cli("switch", model_directory, *adapters, "-o", tmp_path / "out")
    loaded_adapters = sametok.Switch.load(tmp_path / "out").adapters
    assert {name: adapter.invocation for name, adapter in loaded_adapters.items()} == {
        "style": None,
        "rag": "<b>=th",
        "old": "Hello",
    }
    assert f"<|style|> [{loaded_adapters['style'].id}] replaces <|begin|> [0]" in result.stdout


@pytest.mark.parametrize(("adapters", "message"), [(["a", "a=b"], "same name 'a'"), (["a="], "is empty")])
def test_switch_rejects_invalid_adapters_and_writes_nothing(
    cli, model_directory, tmp_path, adapters, message
):
    result = cli(
        "switch", model_directory, *(f"--adapter={adapter}" for adapter in adapters), "-o", tmp_path / "out"
    )
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert message in result.stderr
    assert not (tmp_path / "out").exists()
