import copy
import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sametok
from sametok import Grammar, SametokError

PATTERN = r"(the|[0-9]{2})( é| 😀){1,2}\."
GRAMMAR = Grammar.from_regex(PATTERN)
EOS_ID = 2  # of the `metaspace` tokenizer
# Each test replaces `...` with a model.
DECODING_MODES = {
    "greedy": {},
    "sampling": {"do_sample": True, "top_k": 0, "num_return_sequences": 3},
    "beams": {"num_beams": 3, "num_return_sequences": 3},
    "sampled beams": {"num_beams": 3, "do_sample": True},
    "other processors": {"min_new_tokens": 25, "no_repeat_ngram_size": 1, "do_sample": True},
    "prompt lookup": {"prompt_lookup_num_tokens": 4},
    "assisted": {"assistant_model": ...},
    "assisted sampling": {"assistant_model": ..., "do_sample": True},
}


@pytest.fixture
def generate_texts(torch, build_random_model, metaspace):
    """A function that takes rows of prompt ids, and returns the generated texts and the raw output."""
    model = build_random_model(len(metaspace) + 50, EOS_ID)

    def run_generation(prompts, processor, pad_id=EOS_ID, **options):
        if "assistant_model" in options:
            options["assistant_model"] = build_random_model(len(metaspace) + 50, EOS_ID, seed=1)
        width = max(map(len, prompts))
        ids = torch.tensor([[pad_id] * (width - len(row)) + row for row in prompts])
        attention_mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in prompts])
        options = {"max_new_tokens": 30, "pad_token_id": pad_id, **options}
        output = model.generate(ids, attention_mask=attention_mask, logits_processor=[processor], **options)
        rows = getattr(output, "sequences", output)[:, width:].tolist()
        return [metaspace.decode(row[: row.index(EOS_ID)] if EOS_ID in row else row) for row in rows], output

    return run_generation


@pytest.mark.parametrize("mode", DECODING_MODES)
def test_reused_processor_constrains_every_decoding_mode(generate_texts, metaspace, mode):
    processor = GRAMMAR.logits_processor(metaspace)
    prompt = metaspace.encode("the é é. 12 😀 the")
    for _ in range(2):
        texts, output = generate_texts([prompt], processor, **DECODING_MODES[mode])
        assert all(re.fullmatch(PATTERN, text) for text in texts), texts
        assert all(processor.is_complete(output))
        # Prompt lookup in transformers 4 generates nothing after a prompt that ends in a stop id.
        prompt = output[0].tolist() + ([270] if mode == "prompt lookup" else [])


def test_prompt_that_extends_previous_generation_starts_new_text(generate_texts, metaspace):
    processor, prompt = GRAMMAR.logits_processor(metaspace), metaspace.encode("a")
    _, output = generate_texts([prompt], processor, max_new_tokens=2)
    assert processor.is_complete(output) == [False]
    (text,), _ = generate_texts(output.tolist(), processor)
    assert re.fullmatch(PATTERN, text)


@pytest.mark.parametrize("mode", ["greedy", "sampling", "beams"])
@pytest.mark.parametrize("pad_id", [0, 2, 300])
def test_batch_processor_applies_each_grammar_to_its_padded_row(generate_texts, metaspace, mode, pad_id):
    patterns = ["[a-c]", PATTERN]
    processor = Grammar.batch_processor([Grammar.from_regex(pattern) for pattern in patterns], metaspace)
    texts, output = generate_texts([[1, 270], [1, 271, 272, 273]], processor, pad_id, **DECODING_MODES[mode])
    assert all(re.fullmatch(patterns[2 * row // len(texts)], text) for row, text in enumerate(texts)), texts
    assert all(processor.is_complete(output))


@pytest.mark.parametrize("do_sample", [False, True])
def test_beam_search_returns_valid_texts_with_more_beams_than_texts(generate_texts, metaspace, do_sample):
    processor = Grammar.from_choices(["😀"]).logits_processor(metaspace, opening_space=False)
    texts, _ = generate_texts([[1]], processor, num_beams=4, num_return_sequences=4, do_sample=do_sample)
    assert texts == ["😀"] * 4


def test_batch_processor_raises_if_grammar_count_does_not_divide_rows(generate_texts, metaspace):
    with pytest.raises(SametokError, match="2 grammars for a batch of 3 rows"):
        generate_texts([[1]] * 3, Grammar.batch_processor([GRAMMAR, GRAMMAR], metaspace))


def test_output_logits_are_not_masked(generate_texts, metaspace):
    options = {"return_dict_in_generate": True, "output_logits": True, "output_scores": True}
    _, output = generate_texts([[1]], GRAMMAR.logits_processor(metaspace), **options)
    assert all(logits.isfinite().all() for logits in output.logits)
    assert all(scores.isneginf().any() for scores in output.scores)


def test_processor_can_be_shared_by_threads(generate_texts, metaspace):
    processor = GRAMMAR.logits_processor(metaspace)

    def generate_in_thread(prompt_length):
        (text,), output = generate_texts([[270] * prompt_length], processor, do_sample=True)
        return bool(re.fullmatch(PATTERN, text)), processor.is_complete(output)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(generate_in_thread, range(1, 13))) == [(True, [True])] * 12


def test_is_complete_uses_prompt_of_generation_in_other_thread(generate_texts, metaspace):
    processor = GRAMMAR.logits_processor(metaspace)
    _, first = generate_texts([[1]], processor)
    with ThreadPoolExecutor(1) as pool:
        _, second = pool.submit(generate_texts, first.tolist(), processor).result()
    assert processor.is_complete(second) == processor.is_complete(first) == [True]


def test_pickled_grammar_and_copied_processor_and_matcher_work(generate_texts, metaspace):
    grammar = pickle.loads(pickle.dumps(Grammar.from_gbnf('root ::= "a" "b"?')))
    (text,), _ = generate_texts([[1]], copy.deepcopy(grammar.logits_processor(metaspace)))
    assert text in ("a", "ab")
    matcher = grammar.matcher(metaspace)
    for clone in (copy.copy(matcher), copy.deepcopy(matcher)):
        clone.advance(metaspace.token_to_id("a"))
        assert (clone.is_complete, matcher.is_complete, matcher.ids) == (True, False, [])


@pytest.mark.parametrize("eos_token_id", [0, [0], np.int64(0), np.array([0])])
def test_eos_token_id_of_generate_ends_text(generate_texts, metaspace, eos_token_id):
    _, output = generate_texts([[1]], GRAMMAR.logits_processor(metaspace), eos_token_id=eos_token_id)
    assert output[0, -1] == 0
    assert re.fullmatch(PATTERN, metaspace.decode(output[0], skip_special_tokens=True))


def test_forced_bos_token_is_not_part_of_text(generate_texts, metaspace):
    _, output = generate_texts([[1]], GRAMMAR.logits_processor(metaspace), forced_bos_token_id=0)
    assert output[0, 1] == 0
    assert re.fullmatch(PATTERN, metaspace.decode(output[0, 2:-1]))


def test_pipeline_output_matches_when_decoded_with_prompt(transformers, build_random_model, metaspace):
    tokenizer = metaspace.to_transformers()
    pipeline = transformers.pipeline(
        "text-generation", build_random_model(len(metaspace), EOS_ID), tokenizer=tokenizer
    )
    options = {"max_new_tokens": 30, "do_sample": True, "num_return_sequences": 8, "return_full_text": False}
    results = pipeline(["a", "a the"], logits_processor=[GRAMMAR.logits_processor(tokenizer)], **options)
    assert all(re.fullmatch(PATTERN, row["generated_text"]) for rows in results for row in rows), results


def test_tokenizer_object_is_reread_after_tokens_are_added(transformers, metaspace):
    tokenizer, grammar = metaspace.to_transformers(), Grammar.from_choices(["<new>"])
    assert len(metaspace) not in grammar.matcher(tokenizer).allowed_ids()
    tokenizer.add_tokens([transformers.AddedToken("<new>", normalized=False)])
    assert len(metaspace) in grammar.matcher(tokenizer).allowed_ids()


def get_allowed_ids(processor, rows, width=1000):
    scores = processor(np.array(rows), np.zeros((len(rows), width), np.float32))
    return [np.flatnonzero(row == 0).tolist() for row in scores]


def test_processor_infers_prompt_in_custom_numpy_loop(byte_level):
    a, b, c, d, x = map(byte_level.token_to_id, "abcdx")
    processor = Grammar.from_choices(["ac", "bd"]).logits_processor(byte_level, stop_ids=[1])
    initial_ids = get_allowed_ids(processor, [[x], [x]])[0]
    assert {a, b} <= set(initial_ids)
    assert get_allowed_ids(processor, [[x, a], [x, b]]) == [[c], [d]]
    assert get_allowed_ids(processor, [[x, b, d], [x, a, x]]) == [
        [1],
        [1],
    ]  # beams are reordered, and one is invalid
    assert get_allowed_ids(processor, [[x, b], [x, a]]) == [[d], [c]]  # draft tokens are discarded
    assert get_allowed_ids(processor, [[x, x], [x, x]]) == [initial_ids, initial_ids]  # a longer prompt
    assert get_allowed_ids(processor, [[c, c, a], [c, c, a]]) == [initial_ids, initial_ids]  # another prompt
    processor.reset()
    assert get_allowed_ids(processor, [[c, c, a, a], [c, c, a, a]]) == [initial_ids, initial_ids]


def test_llama_cpp_processor_masks_strided_logits(metaspace):
    processor = GRAMMAR.llama_cpp_processor(metaspace)
    data = np.recarray(len(metaspace), np.dtype([("id", np.intc), ("logit", np.single), ("p", np.single)]))
    ids, rng = [1, 280], np.random.default_rng(0)
    while ids[-1] != EOS_ID:
        data.logit[:] = rng.normal(size=len(data))
        data.logit[:] = processor(np.array(ids, np.intc), data.logit)
        ids.append(int(data.logit.argmax()))
    assert re.fullmatch(PATTERN, b"".join(map(metaspace.token_bytes, ids[2:-1])).decode())


def test_llama_cpp_processor_ignores_unverified_draft_tokens(byte_level):
    a, b, c, x = map(byte_level.token_to_id, "abcx")
    processor = Grammar.from_choices(["abc"]).llama_cpp_processor(byte_level)
    # The function has the module, model_name and variable of the one in llama-cpp-python.
    module_globals = {"__name__": "llama_cpp.llama"}
    exec("def generate(processor, ids, sample_idx, logits): return processor(ids, logits)", module_globals)
    steps = [([x], 0), ([x, a, b, x], 1), ([x, a, b, x], 2)]
    results = [
        module_globals["generate"](processor, np.array(ids), sample_index, np.zeros(1000))
        for ids, sample_index in steps
    ]
    assert [np.isfinite(row[[a, b, c]]).tolist() for row in results] == np.eye(3, dtype=bool).tolist()


@pytest.mark.parametrize("device", ["cpu", "cuda", "meta"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_processor_preserves_device_and_dtype(torch, byte_level, device, dtype):
    """Half precision on the CPU uses the same code as other devices. "meta" fails on a copy to the host."""
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    logits = torch.randn(2, 2000).to(getattr(torch, dtype))
    logits[1] = -torch.inf
    result = GRAMMAR.logits_processor(byte_level)(torch.zeros(2, 1, dtype=torch.long), logits.to(device))
    assert (result.device.type, result.dtype, result.shape) == (device, logits.dtype, logits.shape)
    if device != "meta":
        ids = GRAMMAR.matcher(byte_level).allowed_ids().tolist()
        assert [row.isfinite().nonzero().flatten().tolist() for row in result] == [ids, ids]
        assert torch.equal(result[0, ids].cpu(), logits[0, ids])


@pytest.mark.parametrize("model_name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"])
def test_real_model_output_matches_in_every_decoding_mode(torch, transformers, zoo, model_name):
    tokenizer, config = sametok.load(model_name), transformers.AutoConfig.from_pretrained(model_name)
    model_class = (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
    model = model_class.from_pretrained(model_name).float()
    schema = {"enum": ["cat", "café", 12]}
    processor = Grammar.from_json_schema(schema).logits_processor(tokenizer)
    ids = torch.tensor([tokenizer.encode('Say "cat" or 12:')])
    for mode in DECODING_MODES.values():
        options = {key: model if value is ... else value for key, value in mode.items()}
        output = model.generate(ids, logits_processor=[processor], max_new_tokens=26, **options)
        for row in output[:, 1 if config.is_encoder_decoder else ids.shape[1] :]:
            assert json.loads(tokenizer.decode(row, skip_special_tokens=True)) in schema["enum"], mode
    choices = [["cat", "dog"], ["6", "8"]]
    batch_processor = Grammar.batch_processor(list(map(Grammar.from_choices, choices)), tokenizer)
    arrays = tokenizer.encode_arrays(["What meows?", "How many legs has a spider?"], padding_side="left")
    inputs = {key: torch.as_tensor(array).long() for key, array in arrays.items()}
    output = model.generate(**inputs, logits_processor=[batch_processor], max_new_tokens=6)
    prompt_length = 1 if config.is_encoder_decoder else inputs["input_ids"].shape[1]
    texts = tokenizer.decode_batch(output[:, prompt_length:].tolist(), skip_special_tokens=True)
    assert all(text in row for text, row in zip(texts, choices, strict=True)), texts
