"""Sessions on real releases of transformers."""

import select
import socket
import sys

import pytest
from tokenizers import Tokenizer

from sametok.core.cause import CauseKind
from sametok.core.conversation import Conversation
from sametok.core.errors import CheckSkippedError
from sametok.runtimes import RuntimeCallError, SupportsPadding, SupportsSaving
from tests.fixtures import models

TEXTS = [*models.CORPUS, "", " ", "a<|im_end|>b</s>", "\0"]
CURRENT_INTERPRETER = f"python:{sys.executable}"


@pytest.mark.parametrize("argument", [CURRENT_INTERPRETER, "transformers==4.51.3"], ids=["current", "4.51"])
def test_session_matches_files_and_saves_tokenizer(argument, open_session, model_directory, tmp_path):
    tokenizer = Tokenizer.from_file(str(model_directory / "tokenizer.json"))
    with open_session(argument, model_directory) as session:
        for add_special_tokens in (False, True):
            expected = [tokenizer.encode(text, add_special_tokens=add_special_tokens).ids for text in TEXTS]
            assert session.encode(TEXTS, add_special_tokens) == expected
        assert session.encode(["a", "b"] * 6000) == session.encode(["a", "b"]) * 6000
        assert session.decode(session.encode(TEXTS)) == TEXTS
        assert session.decode([[0, 3]], skip_special_tokens=True) == [""]

        conversation = Conversation([{"role": "user", "content": "Hi"}], add_generation_prompt=False)
        prompt = session.render_prompt(conversation)
        assert prompt.text == "<|begin|><|im_start|>user\nHi<|im_end|>\n"
        assert prompt.ids == session.encode([prompt.text])[0]
        assert session.get_stop_ids() == {1, 3}

        spec, selector = session.capabilities.effective_spec, session.capabilities.class_selector
        assert (spec.prefix, spec.suffix, spec.special_tokens["eos_token"]) == ((0,), (), "<|im_end|>")
        assert spec.model.vocabulary.ids == tokenizer.get_vocab()
        assert (selector.file, selector.field) == ("the modèl/tokenizer_config.json", "tokenizer_class")
        assert selector.kind is CauseKind.CLASS_OVERRIDE

        assert isinstance(session, SupportsPadding)
        assert session.encode_padded(["a", "a,"])["attention_mask"] == [[1, 1, 0], [1, 1, 1]]
        assert isinstance(session, SupportsSaving)
        session.save_tokenizer(tmp_path / "saved")
        models.edit_json(tmp_path / "saved" / "tokenizer.json", normalizer={"type": "Lowercase"})
        with session.open_saved_tokenizer(tmp_path / "saved") as saved_session:
            assert saved_session.encode(["A"]) == session.encode(["a"])
        assert session.encode(["A"]) != session.encode(["a"])
    assert (
        Tokenizer.from_file(str(tmp_path / "saved" / "tokenizer.json")).get_vocab() == tokenizer.get_vocab()
    )


def test_unknown_tokenizer_class_has_unknown_class_kind(open_session, model_directory):
    models.edit_json(model_directory / "tokenizer_config.json", tokenizer_class="MissingTokenizer")
    models.edit_json(model_directory / "config.json", model_type="missing")
    with open_session(CURRENT_INTERPRETER, model_directory) as session:
        selector = session.capabilities.class_selector
    assert (selector.field, selector.kind) == ("tokenizer_class", CauseKind.UNKNOWN_CLASS)


def test_encoding_override_of_tokenizer_class_is_not_bypassed(open_session, tmp_path):
    directory = models.write_metaspace(tmp_path)
    models.edit_json(directory / "tokenizer_config.json", tokenizer_class="CodeLlamaTokenizer")
    with open_session("transformers==4.51.3", directory) as session:
        added_tokens = session.capabilities.effective_spec.added_tokens
        infill_prefix_id = next(token.id for token in added_tokens if token.content == "▁<PRE>")
        assert infill_prefix_id in session.encode(["a<FILL_ME>b"], add_special_tokens=True)[0]


def test_class_override_in_real_model_is_reported(open_session, zoo):
    with open_session("transformers==5.6.2", zoo / "models/granite-4.1-standin") as session:
        assert session.encode(["<context>"]) == [[27, 2196, 29]]
        assert session.capabilities.class_selector.note == "makes it build GPT2Tokenizer"
        assert session.capabilities.effective_spec.pre_tokenizer["type"] == "ByteLevel"


def test_code_in_model_or_current_directory_never_runs(open_session, model_directory, monkeypatch):
    marker_path = model_directory / "ran"
    for module in ("custom", "json", "runpy", "transformers"):
        (model_directory / f"{module}.py").write_text(f"open({str(marker_path)!r}, 'w')", encoding="utf-8")
    auto_map = {"AutoTokenizer": ["custom.Custom", None]}
    models.edit_json(model_directory / "tokenizer_config.json", tokenizer_class="Custom", auto_map=auto_map)
    models.edit_json(model_directory / "config.json", model_type="custom")
    monkeypatch.chdir(model_directory)
    with (
        pytest.raises(CheckSkippedError, match="its own code"),
        open_session(CURRENT_INTERPRETER, model_directory),
    ):
        pass
    assert not marker_path.exists()


def test_url_in_model_config_is_not_fetched(open_session, tmp_path):
    directory = models.write_sentencepiece(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/x.model"
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "vocab_file": url}
        models.write_json(directory / "tokenizer_config.json", config)
        with pytest.raises(RuntimeCallError), open_session("transformers==4.57.6", directory):
            pass
        assert select.select([listener], [], [], 0)[0] == []
