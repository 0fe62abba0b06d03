"""The repair of a GGUF with real weights, compared byte for byte and by generation."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from sametok.core.spec import TokenType
from sametok.formats.gguf.header import read_header
from sametok.formats.source import resolve_source
from tests.checking.rules.helpers import replace_token_type
from tests.fixtures import gguf_models
from tests.fixtures.models import read_json

REPO_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "<|im_start|>user\nCount on:\n\n1. one\n\n2. two<|im_end|>\n<|im_start|>assistant\n"
GENERATION_OPTIONS = "-n 16 --temp 0 -t 1 -c 256 -no-cnv --no-display-prompt --no-warmup"


def read_bfloat16_tensors(path):
    """Yield the name of each tensor in a safetensors file, and its values as float32."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = np.memmap(path, "<u2", "r", file.tell())
    for name in sorted(header.keys() - {"__metadata__"}):
        start, end = header[name]["data_offsets"]
        bits = data[start // 2 : end // 2].astype("<u4") << 16  # a bfloat16 is the upper half of a float32
        yield name, bits.view("<f4").reshape(header[name]["shape"])


def write_llama_gguf(gguf_package, directory, path):
    """Convert the byte-level Llama model in `directory` with the `gguf` package, and return `path`."""
    config, document = read_json(directory / "config.json"), read_json(directory / "tokenizer.json")
    head_count, kv_head_count = config["num_attention_heads"], config["num_key_value_heads"]
    vocabulary, added_ids = document["model"]["vocab"], {token["id"] for token in document["added_tokens"]}
    token_types = [
        TokenType.CONTROL.value if token_id in added_ids else TokenType.NORMAL.value
        for token_id in range(config["vocab_size"])
    ]
    writer = gguf_package.GGUFWriter(path, "llama")
    writer.add_custom_alignment(64)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(head_count)
    writer.add_head_count_kv(kv_head_count)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(token_types)
    writer.add_token_merges(document["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(directory / "tokenizer_config.json")["chat_template"])
    name_map = gguf_package.get_tensor_name_map(gguf_package.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in read_bfloat16_tensors(directory / "model.safetensors"):
        # llama.cpp applies RoPE to adjacent rows, and transformers to the two halves of a head.
        if count := {"q_proj": head_count, "k_proj": kv_head_count}.get(name.split(".")[-2]):
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        data = tensor.astype(np.float16) if tensor.ndim == 2 else tensor
        writer.add_tensor(name_map.get_name(name, try_suffixes=[".weight"]), data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def generate_text(gguf_path):
    command = [shutil.which("llama-completion"), "-m", gguf_path, "-p", PROMPT, *GENERATION_OPTIONS.split()]
    return subprocess.run(command, capture_output=True, check=True, stdin=subprocess.DEVNULL).stdout


def compute_digest(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@pytest.mark.usefixtures("llama_server")
@pytest.mark.skipif(not shutil.which("llama-completion"), reason="needs llama-completion on PATH")
def test_fixed_gguf_equals_correct_conversion(tmp_path, cli):
    from huggingface_hub import hf_hub_download

    gguf_package = pytest.importorskip("gguf")
    resolve_source(REPO_ID)  # downloads the tokenizer files to the same directory as the weights
    directory = Path(hf_hub_download(REPO_ID, "model.safetensors")).parent
    correct_path = write_llama_gguf(gguf_package, directory, tmp_path / "good.gguf")
    token_types = replace_token_type(correct_path, "<|im_start|>", TokenType.NORMAL)
    defects = {"pre": "gpt-2", "add_bos_token": True, "token_type": token_types}
    defective_path = gguf_models.copy_gguf(correct_path, tmp_path / "bad.gguf", **defects)
    fixed_path = tmp_path / "fixed.gguf"

    result = cli("fix", defective_path, "--like", REPO_ID, "-o", fixed_path)

    assert (result.returncode, result.stderr) == (0, "")
    assert compute_digest(fixed_path) == compute_digest(correct_path)
    assert len(gguf_package.GGUFReader(fixed_path).tensors) == len(read_header(correct_path).tensors)
    assert generate_text(fixed_path) == generate_text(correct_path) != generate_text(defective_path)
    for path in (correct_path, defective_path, fixed_path):
        path.unlink()  # pytest keeps recent temporary directories, and each file has 270 MB
