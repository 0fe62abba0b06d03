"""A minimal model with the tokenizer of another GGUF, because llama-server rejects a file without weights."""

from math import prod
from pathlib import Path

from sametok.formats.gguf.header import Header, Tensor

_EMBEDDING_SIZE = 32
_FLOAT32_TENSOR_TYPE = 0
_FLOAT32_BYTES = 4
_ARCHITECTURE_FIELDS = {
    "general.architecture": "llama",
    "llama.context_length": 512,
    "llama.embedding_length": _EMBEDDING_SIZE,
    "llama.block_count": 1,
    "llama.feed_forward_length": _EMBEDDING_SIZE,
    "llama.attention.head_count": 1,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
}
_VECTOR_NAMES = ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")
_MATRIX_NAMES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_down", "ffn_up")


def write_stub_gguf(original: Header, path: Path) -> None:
    """Write to `path` a model with the tokenizer of `original` and one transformer block of zero weights.

    `general.name` is copied too, because llama.cpp reads it when it loads the vocabulary.
    """
    copied_fields = {
        key: field
        for key, field in original.fields.items()
        if key.startswith("tokenizer.") or key == "general.name"
    }
    tokens = original.get_value("tokenizer.ggml.tokens")
    shapes = {
        **dict.fromkeys(_VECTOR_NAMES, (_EMBEDDING_SIZE,)),
        **{f"blk.0.{name}": (_EMBEDDING_SIZE, _EMBEDDING_SIZE) for name in _MATRIX_NAMES},
        "token_embd": (_EMBEDDING_SIZE, len(tokens) if isinstance(tokens, list) else 1),
    }
    tensors, data_size = [], 0
    for name, shape in shapes.items():
        tensors.append(Tensor(f"{name}.weight", shape, _FLOAT32_TENSOR_TYPE, data_size))
        data_size += _FLOAT32_BYTES * prod(shape)
    with path.open("wb") as file:
        file.write(Header(copied_fields, tensors).replace_fields(_ARCHITECTURE_FIELDS).to_bytes())
        file.truncate(file.tell() + data_size)  # extends the file with zeros
