"""Time one library on one model in this process: tokenizer_worker.py LIBRARY DIRECTORY TEXTS.json

Prints one line as soon as the first ids are ready, then the metrics as JSON. Each library is imported by
its loader, because the start-up time is measured and the interpreter may not have sametok installed.
"""

import gc
import json
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

WARM_UP_CHARACTER_COUNT = 7_000_000  # enough for sametok to switch engines


def load_sametok(directory):
    import sametok

    tokenizer = sametok.load(directory)
    return SimpleNamespace(
        encode=tokenizer.encode,
        encode_batch=tokenizer.encode_batch,
        decode=tokenizer.decode,
        create_stream=lambda: tokenizer.decode_stream().step,
        has_adaptive_engine=True,
    )


def load_auto_tokenizer(directory):
    sys.modules["torch"] = None  # transformers starts fastest when it cannot import torch
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(directory, model_max_length=10**9)
    return SimpleNamespace(
        encode=tokenizer.encode,
        encode_batch=lambda texts: tokenizer(texts, return_attention_mask=False)["input_ids"],
        decode=tokenizer.decode,
    )


def load_tokenizers_0(directory):
    from functools import partial

    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(f"{directory}/tokenizer.json")
    return SimpleNamespace(
        encode=lambda text: tokenizer.encode(text).ids,
        encode_batch=lambda texts: [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)],
        decode=tokenizer.decode,
        create_stream=lambda: partial(
            tokenizers.decoders.DecodeStream(skip_special_tokens=False).step, tokenizer
        ),
    )


def load_tokenizers_1(directory):
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(f"{directory}/tokenizer.json").compile()
    return SimpleNamespace(
        encode=lambda text: tokenizer.encode(text).ids,
        encode_batch=lambda texts: [encoding.ids for encoding in tokenizer.encode_batch(texts)],
        decode=tokenizer.decode,
        create_stream=lambda: tokenizer.decode_stream().step,
    )


def load_fastokens(directory):
    import fastokens

    tokenizer = fastokens.Tokenizer.from_file(f"{directory}/tokenizer.json")
    return SimpleNamespace(
        encode=lambda text: tokenizer.encode(text, True).ids,
        encode_batch=lambda texts: [encoding.ids for encoding in tokenizer.encode_batch(texts, True)],
        decode=tokenizer.decode,
    )


def load_gigatoken(directory):
    import gigatoken

    tokenizer = gigatoken.Tokenizer(f"{directory}/tokenizer.json")
    return SimpleNamespace(
        encode=lambda text: tokenizer.encode(text).tolist(), encode_batch=tokenizer.encode_batch_list
    )


def load_tiktoken(directory):
    import tiktoken

    from sametok.formats.byte_level import decode_byte_level

    document = json.loads(Path(directory, "tokenizer.json").read_bytes())
    pattern = document["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"]
    ranks = {decode_byte_level(token): rank for token, rank in document["model"]["vocab"].items()}
    encoding = tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return SimpleNamespace(
        encode=encoding.encode_ordinary, encode_batch=encoding.encode_ordinary_batch, decode=encoding.decode
    )


LOADERS = {
    "sametok": load_sametok,
    "AutoTokenizer": load_auto_tokenizer,
    "tokenizers 0.x": load_tokenizers_0,
    "tokenizers 1.0": load_tokenizers_1,
    "fastokens": load_fastokens,
    "gigatoken": load_gigatoken,
    "tiktoken": load_tiktoken,
}


def time_call(function, *arguments):
    """Return the wall time and the result of `function(*arguments)`."""
    gc.collect()  # otherwise this call pays for collecting the lists of the previous one
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def warm_up_engine(encode_batch, texts=("warm up " * 1000,) * 100):
    """Encode enough of `texts` that sametok builds its fastest engine, and wait for the build thread."""
    for _ in range(1 + WARM_UP_CHARACTER_COUNT // sum(map(len, texts))):
        encode_batch(texts)
    encode_batch(texts[:1])
    for thread in threading.enumerate():
        if thread.name.startswith("sametok"):
            thread.join()


def measure_library(library, texts):
    """Return the metrics of `library`. No timed text is encoded twice, so no cache of whole texts helps."""
    if hasattr(library, "has_adaptive_engine"):
        warm_up_engine(library.encode_batch, texts["warm-up"])
    warm_up_batch = library.encode_batch(texts["warm-up"])
    metrics, decode_batch = {}, []
    for kind in ("prose", "code"):
        seconds, batch = time_call(library.encode_batch, texts[kind])
        metrics[kind] = sum(len(text.encode()) for text in texts[kind]) / seconds / 1e6
        decode_batch += batch[::8]
    prompts = texts["prompts"]
    metrics["prompt"] = time_call(list, map(library.encode, prompts))[0] / len(prompts) * 1e6
    token_count = sum(map(len, decode_batch))

    def measure_ns_per_token(function, *arguments):
        return time_call(function, *arguments)[0] / token_count * 1e9

    def decode_streams():
        return [list(map(library.create_stream(), token_ids)) for token_ids in decode_batch]

    if hasattr(library, "decode"):
        list(map(library.decode, warm_up_batch))
        samples = [measure_ns_per_token(list, map(library.decode, decode_batch)) for _ in range(3)]
        metrics["first decode"], metrics["decode"] = samples[0], min(samples[1:])
    if hasattr(library, "create_stream"):
        metrics["stream"] = measure_ns_per_token(decode_streams)
    return metrics


if __name__ == "__main__":
    library_name, model_directory, texts_path = sys.argv[1:]
    loaded_library = LOADERS[library_name](model_directory)
    print(loaded_library.encode("Hello"), flush=True)
    print(json.dumps(measure_library(loaded_library, json.loads(Path(texts_path).read_bytes()))))
