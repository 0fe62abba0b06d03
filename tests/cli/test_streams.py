"""Tests of the commands' standard input and output."""

import os

import pytest

ASCII_ENVIRONMENT = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.mark.parametrize("options", [[], ["--lines"], ["--pieces"]])
def test_encode_then_decode_preserves_bytes_in_ascii_locale(cli, model_directory, options):
    data = "\ufeffé\r\n\n 中\r\0\n".encode()
    process_options = {"text": False, "env": ASCII_ENVIRONMENT}
    encode_options = options if "--pieces" in options else ["--ids", *options]
    encoded = cli(
        "encode", model_directory, "--no-add-special-tokens", *encode_options, input=data, **process_options
    )
    assert encoded.stdout.count(b"\n") == (3 if "--lines" in options else 1)
    assert cli("decode", model_directory, *options, input=encoded.stdout, **process_options).stdout == data


@pytest.mark.skipif(os.name != "posix", reason="closes a descriptor after fork")
@pytest.mark.parametrize(("descriptor", "stream_name"), [(0, "input"), (1, "output")])
def test_error_names_closed_standard_stream(cli, model_directory, descriptor, stream_name):
    result = cli("encode", model_directory, input="a", preexec_fn=lambda: os.close(descriptor))
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: standard {stream_name} is closed")
