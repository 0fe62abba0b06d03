"""Fixtures for the chat tests."""

import pytest

from tests.fixtures import chat_tokenizers


@pytest.fixture(scope="session")
def templates(zoo):
    return {path.stem: path.read_text("utf-8") for path in sorted((zoo / "templates").glob("*.jinja"))}


@pytest.fixture(scope="session", params=chat_tokenizers.LOSSLESS_KINDS)
def tokenizer(request):
    return chat_tokenizers.build_tokenizer(request.param)
