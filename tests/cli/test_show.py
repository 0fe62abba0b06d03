"""Tests of `sametok show`."""


def test_show_prints_each_component_with_its_location(cli, model_directory):
    output = " ".join(cli("show", model_directory).stdout.split())
    assert "prefix (BOS) <|begin|> [0] from tokenizer.json: post_processor" in output
    assert "stop tokens <|im_end|> [3], <|endoftext|> [1] from generation_config.json: eos_token_id" in output


def test_show_added_lists_ids_and_flags(cli, model_directory):
    lines = cli("show", model_directory, "--added").stdout.splitlines()
    assert lines[3].split() == ["3", "<|im_end|>", "special"]
