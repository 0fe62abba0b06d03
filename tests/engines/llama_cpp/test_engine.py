"""The llama.cpp emulation, compared with a real llama-server."""

import random
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import combinations

import pytest

from sametok import engines
from sametok.core.spec import AddedToken
from sametok.engines.byte_fallback import BYTE_TOKENS
from sametok.engines.llama_cpp.added_tokens import is_order_independent
from sametok.formats import gguf
from sametok.formats.byte_level import ALPHABET, encode_byte_level
from sametok.formats.source import resolve_source
from sametok.runtimes.llama_cpp.runtime import LlamaCppRuntime
from sametok.runtimes.protocol import RuntimeCallError
from tests.fixtures import gguf_models, models

MODEL_WRITERS = [
    models.write_byte_level,
    models.write_metaspace,
    models.write_unigram,
    models.write_wordpiece,
]
FRAGMENTS = [*"  \n\r\tasAZ119'.!/~`$(_▁éÉſİ\u0301²中あ한ก\0\xa0\u3000。😀", "'s", "'LL", "123", "   "]


def generate_texts(fragments, count, max_fragment_count=6):
    rng = random.Random(0)
    return ["".join(rng.choices(fragments, k=rng.randint(0, max_fragment_count))) for _ in range(count)]


def read_spec(path):
    return gguf.read_spec(path, path.name)


def load_engine(path):
    return engines.build_engine(read_spec(path))


def write_converted_model(write_model, directory, **keys):
    return gguf_models.convert_directory(write_model(directory / "model"), directory / "a.gguf", **keys)


@pytest.fixture(scope="module")
def pinned_runtime(llama_server):
    runtime = LlamaCppRuntime(llama_server)
    if runtime.id.label != f"llama.cpp b{gguf.PINNED_BUILD}":
        pytest.skip(f"needs llama.cpp b{gguf.PINNED_BUILD}, not {runtime.id.label}")
    return runtime


@contextmanager
def open_verified_session(runtime, path, texts):
    """Yield a llama.cpp session, after asserting that the engine agrees with it on `texts`."""
    spec = read_spec(path)
    engine = engines.build_engine(spec)
    with runtime.open_session(resolve_source(path)) as session:
        results = zip(texts, engine.encode_batch(texts), session.encode(texts), strict=True)
        mismatches = [
            (text[:80], actual[:20], expected[:20])
            for text, actual, expected in results
            if actual != expected
        ]
        assert mismatches == []
        ids_with_special_tokens = [*spec.prefix, *engine.encode("a"), *spec.suffix]
        assert session.encode(["a"], add_special_tokens=True) == [ids_with_special_tokens]
        assert session.get_stop_ids() == set(spec.stop_ids)
        yield session


def assert_matches_llama_cpp(runtime, path, texts):
    with open_verified_session(runtime, path, texts):
        pass


def encode_without_parsing_special(session, texts):
    bodies = ({"content": text, "parse_special": False} for text in texts)
    return [session.process.post_requests("/tokenize", [body])[0]["tokens"] for body in bodies]


@cache
def build_probe_vocabulary():
    """Return probes, tokens and merges. Every substring of a probe is a token, so ids reveal every split."""
    probes = generate_texts(FRAGMENTS, 700, max_fragment_count=4)
    probes += ["1234567", "²1234 1234²", "a" + " " * 13 + "a", "aA aa Aa", "IMGIMGABZ1", "<sentinel:1>", "zz"]
    substrings = {
        probe[start:end] for probe in probes[:-1] for start, end in combinations(range(len(probe) + 1), 2)
    }
    characters = [encode_byte_level(character.encode()) for character in sorted(set("".join(probes)))]
    merges = [(symbols[:index], symbols[index]) for symbols in characters for index in range(1, len(symbols))]
    for to_token in (lambda text: encode_byte_level(text.encode())), (lambda text: text.replace(" ", "▁")):
        merges += [
            (to_token(text[:index]), to_token(text[index:]))
            for text in sorted(substrings)
            for index in range(1, len(text))
        ]
    merges = [pair for pair in merges if "\0" not in "".join(pair) and "\n" not in "".join(pair)]
    # No merge produces "zz" or the newlines, so only a whole-word look-up finds them.
    tokens = [*ALPHABET, *BYTE_TOKENS, *map("".join, merges), "▁", "\n", "\n\n", "zz"]
    return probes, list(dict.fromkeys(tokens)), [" ".join(pair) for pair in merges]


@pytest.mark.parametrize("name", gguf.PRE)
def test_engine_with_each_pre_name_matches_llama_cpp(pinned_runtime, tmp_path, name):
    probes, tokens, merges = build_probe_vocabulary()
    path = gguf_models.write_gguf(tmp_path / "a.gguf", tokens, model="gpt2", pre=name, merges=merges)
    if gguf.PRE[name].is_in_pinned_build:
        assert_matches_llama_cpp(pinned_runtime, path, probes)
    else:
        assert load_engine(path).encode("a") == [tokens.index("a")]
        with (
            pytest.raises(RuntimeCallError, match="unknown pre-tokenizer"),
            pinned_runtime.open_session(resolve_source(path)),
        ):
            pass


@pytest.mark.parametrize(
    ("write_model", "keys"),
    [
        *((write_model, {}) for write_model in MODEL_WRITERS),
        (
            models.write_byte_level,
            {"pre": None, "add_bos_token": None, "add_eos_token": True, "eos_token_id": 9999},
        ),
        (models.write_byte_level, {"token_type": None}),
        (models.write_metaspace, {"add_space_prefix": None, "add_bos_token": None, "bos_token_id": None}),
        (models.write_metaspace, {"add_space_prefix": False, "scores": None}),
        (models.write_unigram, {"add_space_prefix": False}),
        (models.write_unigram, {"remove_extra_whitespaces": None}),
        (
            models.write_unigram,
            {"remove_extra_whitespaces": None, "add_space_prefix": None, "add_eos_token": False},
        ),
        (models.write_wordpiece, {"add_bos_token": False, "add_sep_token": False}),
    ],
)
def test_engine_with_each_algorithm_and_flag_matches_llama_cpp(pinned_runtime, tmp_path, write_model, keys):
    path = write_converted_model(write_model, tmp_path, **keys)
    fragments = [*FRAGMENTS, "the", "a" * 101, "</s>", "<unk>", "<|im_end|>", "<|begin|>", "[SEP]", "[PAD]"]
    assert_matches_llama_cpp(pinned_runtime, path, [*models.CORPUS, *generate_texts(fragments, 1000)])


@pytest.mark.parametrize("pre", ["gpt-2", "llama-bpe", "sarvam-moe"])
def test_bpe_with_missing_tokens_and_duplicate_merges_matches_llama_cpp(pinned_runtime, tmp_path, pre):
    # "d" is merged but is not a token. "ca", "Ã©" and "cad" exist only as merge results. "a b" is duplicated.
    tokens = [*"abcefghijklmÃ", "ab", "bc", "dd", "cab", "<0x63>", "<0x61>", "<0xC3>"]
    merges = ["a b", "b c", "a b", "d d", "c ad", "c a", "ca b", "Ã ©", "nospace"]
    path = gguf_models.write_gguf(tmp_path / "a.gguf", tokens, model="gpt2", pre=pre, merges=merges)
    texts = generate_texts([*"abcdé "], 1000)
    assert_matches_llama_cpp(pinned_runtime, path, texts)
    engine = load_engine(path)
    assert [engine.encode_with_offsets(text)[0] for text in texts] == engine.encode_batch(texts)


def test_unigram_with_unknown_characters_matches_llama_cpp(pinned_runtime, tmp_path):
    # "b" and "d" occur only inside longer tokens.
    scores = {
        "<pad>": 0.0,
        "</s>": 0.0,
        "<unk>": 0.0,
        "a": -1.0,
        "c": -9.0,
        "ab": -9.0,
        "bc": -0.1,
        "d▁": -9.0,
    }
    scores |= {"▁": -9.0, "▁cc": -0.3, "▁c": -2.7}
    keys = {"model": "t5", "scores": list(scores.values()), "token_type": [3, 3, 2] + [1] * 8}
    assert_matches_llama_cpp(
        pinned_runtime,
        gguf_models.write_gguf(tmp_path / "a.gguf", list(scores), **keys),
        generate_texts([*"abccd "], 1000),
    )


def test_scored_bpe_merges_into_tokens_of_any_type(pinned_runtime, tmp_path):
    tokens = ["<unk>", "<s>", "</s>", *"abc▁", "ab", "bc", "▁▁", "abc", "<0x64>"]
    keys = {
        "scores": [0.0] * 7 + [-2.0, -1.0, -3.0, -4.0, 0.0],
        "token_type": [2, 3, 3, 1, 1, 1, 1, 1, 5, 3, 0, 6],
    }
    assert_matches_llama_cpp(
        pinned_runtime,
        gguf_models.write_gguf(tmp_path / "a.gguf", tokens, model="llama", **keys),
        generate_texts([*"abcd "], 500),
    )


@pytest.mark.parametrize(
    "keys", [{}, {"general.name": "Phi-3 mini"}, {"general.name": "modern-bert"}, {"pre": "jina-v2-de"}]
)
def test_added_tokens_match_longest_first_and_strip_by_model_name(pinned_runtime, tmp_path, keys):
    added_tokens = [
        "ab",
        "bcd",
        "cdab",
        "éab a",
        " " * 7,
        "<unk>",
        "<s>",
        "</s>",
        "<|endoftext|>",
        "<mask>",
        "[MASK]",
    ]
    token_types = [1] * 256 + [4, 3, 4, 3, 4] + [3] * 6
    keys = {"model": "gpt2", "pre": "gpt-2", "merges": ["a b"], "token_type": token_types, **keys}
    path = gguf_models.write_gguf(tmp_path / "a.gguf", [*ALPHABET, *added_tokens], **keys)
    texts = generate_texts([*added_tokens, *"abcd \n\xa0"], 2000)
    with open_verified_session(pinned_runtime, path, texts) as session:
        expected = encode_without_parsing_special(session, texts[:200])
    assert load_engine(path).encode_batch(texts[:200], split_special_tokens=True) == expected


@pytest.mark.parametrize("model", ["gpt2", "llama"])
@pytest.mark.parametrize("seed", range(6))
def test_added_tokens_delegated_to_inner_engine_match_llama_cpp(pinned_runtime, tmp_path, model, seed):
    rng = random.Random(seed)
    added_tokens = ["<a>", "<a>b", "  ", "   ", " " * 7, "\n\n", "\n\n\n", "<é", "[c]"]
    added_tokens += [["b<", "c]ccc", " <", "a>"][seed - 2]] if seed > 1 else []  # an overlapping token
    model_tokens = [*ALPHABET, "ab"] if model == "gpt2" else [*BYTE_TOKENS, *"abc▁", "ab", "▁▁", "▁a"]
    token_types = [1] * len(model_tokens) + [
        4 if token.isspace() or "<a" in token else rng.choice([3, 4]) for token in added_tokens
    ]
    keys = {"pre": "gpt-2", "merges": ["a b"]} if model == "gpt2" else {}
    path = gguf_models.write_gguf(
        tmp_path / "a.gguf", [*model_tokens, *added_tokens], model=model, token_type=token_types, **keys
    )
    texts = generate_texts([*added_tokens, *"abc \n<>"], 1500)
    assert seed > 1 or is_order_independent(read_spec(path).added_tokens)
    with open_verified_session(pinned_runtime, path, texts) as session:
        expected = encode_without_parsing_special(session, texts[:200])
    assert load_engine(path).encode_batch(texts[:200], split_special_tokens=True) == expected


@pytest.mark.parametrize(
    "token_names",
    [
        "<|eot_id|> <|im_end|> <|end|> <end_of_turn> <|endoftext|> </s> <|eom_id|> <EOT> _<EOT>",
        "[EOT] [EOS] <eos> [e~[",
        "<|end_of_text|> <end_of_utterance> <turn|> <｜end▁of▁sentence｜> <PRE> <SUF> <MID> [PAD] <REPO>",
        "<|fim_prefix|> <|fim_suffix|> <|fim_middle|> <|fim_pad|> <|repo_name|> <|file_sep|>",
        "<|end|> <|return|> <|call|> <|channel|> <|message|> <|start|> <|constrain|>",
        "<|end|> <|flush|> <|calls|>",
        "<|tool_response> </s>",
    ],
)
def test_tokens_with_reserved_names_are_special_as_in_llama_cpp(pinned_runtime, tmp_path, token_names):
    path = gguf_models.write_gguf(
        tmp_path / "a.gguf", [*ALPHABET, *token_names.split()], model="gpt2", merges=["a b"]
    )
    with open_verified_session(pinned_runtime, path, token_names.split()) as session:
        [expected] = encode_without_parsing_special(session, [token_names])
    assert load_engine(path).encode(token_names, split_special_tokens=True) == expected


@pytest.mark.parametrize(
    "name", ["deepseek-v3", "gemma-2-stale", "gemma-3", "gpt-oss", "llama-2", "qwen3", "t5-small"]
)
def test_engine_on_real_model_matches_llama_cpp(pinned_runtime, zoo, name):
    path = zoo / "gguf" / f"{name}.gguf"
    spec = read_spec(path)
    engine = engines.build_engine(spec)
    texts = [file.read_text(encoding="utf-8")[:400] for file in sorted((zoo / "text").iterdir())]
    texts += [character * count for character in "-.=0a" for count in range(30)]  # tied scores
    texts += generate_texts([*FRAGMENTS, *(token.content for token in spec.added_tokens[:12])], 1000)
    with open_verified_session(pinned_runtime, path, texts) as session:
        batch = [
            [*engine.encode("a"), token_id]
            for token_id in range(spec.model_vocab_size)
            if token_id % 97 == 0 or token_id < 600
        ]
        assert [text.lstrip(" ") for text in session.decode(batch)] == engine.decode_batch(batch)


@pytest.mark.parametrize("name", ["bert-bge", "deepseek-coder", "falcon", "gpt-2", "llama-spm", "starcoder"])
def test_engine_on_llama_cpp_test_vectors_gives_expected_ids(zoo, name):
    path = zoo / "vectors" / f"{name}.gguf"
    texts = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [
        list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()
    ]
    assert load_engine(path).encode_batch(texts, split_special_tokens=True) == expected


@pytest.mark.parametrize("write_model", MODEL_WRITERS)
def test_offsets_cover_text_of_each_token(tmp_path, write_model):
    spec = read_spec(write_converted_model(write_model, tmp_path))
    engine = engines.build_engine(spec)
    text = f"the мир{spec.added_tokens[1].content}, lazy 世界 dog"
    ids, offsets = engine.encode_with_offsets(text)
    assert ids == engine.encode(text)
    for token_text, (start, end) in zip(
        engine.decode_batch([[token_id] for token_id in ids]), offsets, strict=True
    ):
        assert "\ufffd" in token_text or token_text.strip() in ("", text[start:end].strip())


def test_offsets_with_charsmap_refer_to_original_text(zoo):
    engine = load_engine(zoo / "gguf/t5-small.gguf")
    text = "ﬁne  cafe\u0301 世界 ｗorld"
    offsets = engine.encode_with_offsets(text)[1]
    assert [text[start:end].strip() for start, end in offsets] == ["ﬁne", "cafe\u0301", "", "世界", "ｗorld"]


@pytest.mark.parametrize("write_model", MODEL_WRITERS)
def test_engine_with_replaced_added_tokens_matches_only_new_tokens(tmp_path, write_model):
    spec = read_spec(write_converted_model(write_model, tmp_path))
    engine = engines.build_engine(spec)
    token = spec.added_tokens[2]
    aliased_engine = engines.build_engine(replace(spec, added_tokens=(AddedToken(token.id, "\ue000"),)))
    assert aliased_engine.encode("a\ue000b") == engine.encode(f"a{token.content}b")
    assert aliased_engine.encode(token.content) == engine.encode(token.content, split_special_tokens=True)
    assert engine.decode_batch([engine.encode(f"the{token.content}")], skip_special_tokens=True) == ["the"]


@pytest.mark.parametrize("write_model", MODEL_WRITERS)
def test_long_character_runs_round_trip(tmp_path, write_model):
    engine = load_engine(write_converted_model(write_model, tmp_path))
    letters, spaces = engine.decode_batch(engine.encode_batch(["a" * 200_000, " " * 200_000 + "a"]))
    assert (letters, spaces.strip()) == ("a" * 200_000, "a")
