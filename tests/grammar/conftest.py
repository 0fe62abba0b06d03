import pytest

import sametok
from tests.fixtures import models


@pytest.fixture(scope="session")
def byte_level(tmp_path_factory):
    return sametok.load(models.write_byte_level(tmp_path_factory.mktemp("byte-level")))


@pytest.fixture(scope="session")
def metaspace(tmp_path_factory):
    return sametok.load(models.write_metaspace(tmp_path_factory.mktemp("metaspace")))


@pytest.fixture(scope="session")
def transformers(torch):
    torch.set_num_threads(1)
    return pytest.importorskip("transformers", reason="needs transformers")


@pytest.fixture(scope="session")
def build_random_model(torch, transformers):
    def build_model(vocab_size, eos_token_id, seed=0):
        torch.manual_seed(seed)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        config = transformers.LlamaConfig(
            vocab_size=vocab_size, eos_token_id=eos_token_id, initializer_range=0.5, **sizes
        )
        return transformers.LlamaForCausalLM(config).eval()

    return build_model
