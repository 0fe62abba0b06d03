"""Compare how a model directory and its GGUF conversion encode the same text.

    python examples/compare_folder_and_gguf.py DIRECTORY FILE.gguf [TEXT]

`sametok.load` opens both formats. For a GGUF it returns llama.cpp's ids, without llama.cpp installed.
The default text is indented code. It gains a leading space if the model uses no prefix space and the
GGUF lacks tokenizer.ggml.add_space_prefix.
"""

import sys

import sametok
from sametok.visible import token_text


def print_encoding(source: str, text: str) -> list[int]:
    """Print the ids and tokens of `text` in the tokenizer `source`, and return the ids."""
    tokenizer = sametok.load(source)
    token_ids = tokenizer.encode(text, add_special_tokens=False)
    tokens = " ".join(token_text(tokenizer.token_bytes(token_id)) for token_id in token_ids)
    print(f"{tokenizer.spec.name}\n  {token_ids}\n  {tokens}")
    return token_ids


def main(model_directory: str, gguf_path: str, text: str = "\t\t\t\t\t\ttest") -> int:
    expected_ids = print_encoding(model_directory, text)
    actual_ids = print_encoding(gguf_path, text)
    if expected_ids == actual_ids:
        print("The ids are equal for this text. `sametok check` searches for a text on which they differ.")
        return 0
    print("The ids differ. `sametok check DIRECTORY FILE.gguf` finds the cause, and `sametok fix` fixes it.")
    return 1


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main(*sys.argv[1:]))
