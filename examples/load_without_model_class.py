"""Load the tokenizer of a model whose config.json makes AutoTokenizer fail.

    python examples/load_without_model_class.py SOURCE [TEXT]

sametok reads config.json as plain data, so it loads a model type that transformers does not know.
`to_transformers` then returns a transformers tokenizer with the settings that the model's files declare.
"""

import sys
from importlib.util import find_spec

import sametok


def main(source: str, text: str = "a") -> None:
    tokenizer = sametok.load(source)
    print("model type:", tokenizer.spec.settings.get("model_type"))
    print("sametok:", tokenizer.encode(text))
    if find_spec("transformers"):
        # Pass this object to `pipeline`, or save it and point a server's --tokenizer at its directory.
        transformers_tokenizer = tokenizer.to_transformers()
        print("transformers:", transformers_tokenizer.encode(text))
        print("model_max_length:", transformers_tokenizer.model_max_length)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
