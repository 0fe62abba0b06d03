"""Recovery of a session from a misbehaving library."""

import os

import pytest

from sametok.core.errors import SametokError
from sametok.runtimes import RuntimeCallError
from sametok.runtimes.worker import client

FAKE_TOKENIZERS_SOURCE = """
import os, time
print("noise")

class Tokenizer:
    padding = None
    from_file = classmethod(lambda cls, path: cls())

    def encode_batch(self, texts, add_special_tokens):
        os.write(1, b"more noise\\n")
        if "crash" in texts:
            os._exit(9)
        time.sleep(600 if "hang" in texts else 0)
        return [type("Encoding", (), {"ids": [1 // len(text), 7]}) for text in texts]
"""
MESSAGES_BY_TEXT = {"": "ZeroDivisionError", "crash": "exit status 9", "hang": "timed out after"}


def test_session_ignores_stray_output_and_recovers_from_failures(
    open_session, model_directory, tmp_path, monkeypatch
):
    (tmp_path / "tokenizers.py").write_text(FAKE_TOKENIZERS_SOURCE, encoding="utf-8")
    (tmp_path / "sitecustomize.py").write_text("print('at start', flush=True)", encoding="utf-8")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with open_session("tokenizers", model_directory) as session:
        for text, message in MESSAGES_BY_TEXT.items():
            with monkeypatch.context() as patch:
                patch.setattr(client, "CALL_TIMEOUT_SECONDS", 0.2 if text == "hang" else 60)
                with pytest.raises(RuntimeCallError, match=message):
                    session.encode([text])
            assert session.encode(["a"]) == [[1, 7]]
    with pytest.raises(SametokError, match="closed"):
        session.encode(["a"])
