"""Time logits-processor calls and the latency of the first mask, against other libraries.

Every batch row of every run has a different text, so that no cache has seen it before.
transformers-CFG needs transformers 4, and fails on a model with more tokens than embedding rows.
"""

import copy
import gc
import json
import random
import shutil
import statistics
import string
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sametok
from benchmarks import inputs
from benchmarks.harness import measure_seconds, print_table
from sametok.cfg import GrammarConstrainedLogitsProcessor, IncrementalGrammarConstraint

MODELS = ("gemma-3", "llama-3.1")
RUN_COUNTS_BY_BATCH_SIZE = {1: 24, 16: 2}
# Each is a model, and a template of the zoo in place of its own.
CHAT_CASES = (
    ("qwen3", None),
    ("llama-3.1", "meta-llama-Llama-3.1-8B-Instruct.jinja"),
    ("gpt-oss", "openai-gpt-oss-120b.jinja"),
    ("qwen3", "Qwen3-Coder.jinja"),
)
CHAT_RUN_COUNT = 24
STEP_COUNT = 48
MAX_SECONDS_PER_CELL = 0.7  # a slow library is timed on fewer calls

type Processor = Callable[[Any, Any], Any]
type ProcessorFactory = Callable[[], Processor]
type Compiler = Callable[[Workload], ProcessorFactory | None]  # None if the workload is unsupported

PERSON_SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer"},
        "role": {"enum": ["admin", "editor", "reader"]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "about": {"type": "string"},
    },
    "required": ["name", "age", "role", "tags", "about"],
    "additionalProperties": False,
}


@dataclass(frozen=True)
class Workload:
    """A GBNF grammar or JSON Schema, and a generator of texts that match it."""

    name: str
    generate_text: Callable[[], str]  # returns a new text of at least STEP_COUNT tokens
    gbnf: str = ""
    schema: str = ""


def generate_workloads(zoo: Path) -> Iterator[Workload]:
    rng = random.Random(0)
    prose = " ".join(inputs.read_prose(zoo, "eng")).split()
    words = [word for word in prose if word.isascii() and word.isalpha()]

    def generate_phrase(word_count: int) -> str:
        start = rng.randrange(len(words) - word_count)
        return " ".join(words[start : start + word_count])

    def generate_person() -> str:
        role, tags = rng.choice(["admin", "editor", "reader"]), [generate_phrase(1), generate_phrase(2)]
        values = (generate_phrase(2), rng.randrange(100), role, tags, generate_phrase(STEP_COUNT))
        return json.dumps(dict(zip(PERSON_SCHEMA["required"], values, strict=True)))

    def generate_program() -> str:
        lines = (
            f"int {generate_phrase(1)} = {generate_phrase(1)}+{rng.randrange(99)}*{generate_phrase(1)}(x);"
            for _ in range(8)
        )
        return f"int {generate_phrase(1)}(int x){{{''.join(lines)}}}"

    def generate_molecule() -> str:
        groups = (
            "C CC N O Cl Br C(=O) C(C)(C) c1ccccc1 c2ccncc2 [C@@H](O) [NH3+] C#N C/C=C/C S(=O)(=O) C(N(C)C)"
        )
        return "C" + "".join(rng.choices(groups.split(), k=STEP_COUNT))

    def generate_list() -> str:
        return "".join(f"- {generate_phrase(8)}\n" for _ in range(8))

    yield Workload("JSON Schema", generate_person, schema=json.dumps(PERSON_SCHEMA))
    text_generators = {
        "json.gbnf": generate_person,
        "c.gbnf": generate_program,
        "list.gbnf": generate_list,
        "generic.ebnf": generate_molecule,
    }
    for name, generate_text in text_generators.items():
        if (path := zoo / "grammars" / name).is_file():
            # xgrammar requires an empty alternative to be written as "".
            text = path.read_text(encoding="utf-8").replace("::= |", '::= "" |')
            yield Workload("SMILES" if generate_text is generate_molecule else name, generate_text, text)
    for count in (10, 10_000):
        names = ["".join(rng.choices(string.ascii_lowercase, k=8)) for _ in range(count)]
        text = f'root ::= name ("," name)*\nname ::= {" | ".join(map(json.dumps, names))}\n'
        yield Workload(
            f"{count:,} alternatives", lambda names=names: ",".join(rng.choices(names, k=STEP_COUNT)), text
        )


def create_sametok_compiler(tokenizer: Any, vocab_size: int) -> Compiler:
    def compile_grammar(workload: Workload) -> ProcessorFactory:
        if workload.schema:
            return partial(sametok.Grammar.from_json_schema(workload.schema).logits_processor, tokenizer)
        constraint = IncrementalGrammarConstraint(workload.gbnf, "root", tokenizer)
        return partial(GrammarConstrainedLogitsProcessor, constraint)

    return compile_grammar


def create_xgrammar_compiler(tokenizer: Any, vocab_size: int) -> Compiler:
    import xgrammar
    from xgrammar.contrib.hf import LogitsProcessor

    compiler = xgrammar.GrammarCompiler(
        xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=vocab_size)
    )
    return lambda workload: partial(
        LogitsProcessor,
        compiler.compile_json_schema(workload.schema)
        if workload.schema
        else compiler.compile_grammar(workload.gbnf),
    )


def create_outlines_compiler(tokenizer: Any, vocab_size: int) -> Compiler:
    """Return a compiler that is configured like the llguidance backend of outlines."""
    import llguidance.hf
    import torch
    from outlines.backends.llguidance import LLGuidanceLogitsProcessor

    llg_tokenizer = llguidance.hf.from_tokenizer(tokenizer)
    warm_up_processor = LLGuidanceLogitsProcessor(
        llguidance.grammar_from("regex", "a"), llg_tokenizer, "torch"
    )
    warm_up_processor(torch.zeros(1, 1, dtype=torch.long), torch.zeros(1, vocab_size))  # compiles a kernel

    def compile_grammar(workload: Workload) -> ProcessorFactory:
        grammar = llguidance.grammar_from(
            "json_schema" if workload.schema else "gbnf", workload.schema or workload.gbnf
        )
        return partial(LLGuidanceLogitsProcessor, grammar, llg_tokenizer, "torch")

    return compile_grammar


def create_transformers_cfg_compiler(tokenizer: Any, vocab_size: int) -> Compiler:
    from transformers_cfg.generation.logits_process import GrammarConstrainedLogitsProcessor
    from transformers_cfg.token_grammar_recognizer import IncrementalTokenRecognizer

    with TemporaryDirectory() as directory:
        # transformers-CFG accepts a generic tokenizer class only if its path has this name, and reloads it.
        path = shutil.copytree(tokenizer.name_or_path, Path(directory, "Meta-Llama-3"))
        tokenizer = copy.copy(tokenizer)
        tokenizer.name_or_path = str(path)
        shared_recognizer = IncrementalTokenRecognizer('root ::= "a"', "root", tokenizer)

    def compile_grammar(workload: Workload) -> ProcessorFactory | None:
        # transformers-CFG does not support JSON Schema, and takes minutes to compile a very large grammar.
        if workload.schema or len(workload.gbnf) > 50_000:
            return None
        constraint = IncrementalTokenRecognizer(
            workload.gbnf, "root", tokenizer, shared_recognizer.byte_trie, shared_recognizer.homomorphism
        )

        def create_processor() -> Processor:
            constraint.reset()
            return GrammarConstrainedLogitsProcessor(constraint)

        return create_processor

    return compile_grammar


BASELINES = {
    "xgrammar": create_xgrammar_compiler,
    "outlines": create_outlines_compiler,
    "transformers_cfg": create_transformers_cfg_compiler,
}


def measure_calls(create_processor: ProcessorFactory, batches: list[Any], logits: Any) -> list[float]:
    """Return the seconds of each processor call. A row of a batch is a one-token prompt and then a text."""
    samples: list[float] = []
    for token_ids in batches:
        processor = create_processor()
        for length in range(1, token_ids.shape[1]):
            scores, input_ids = logits.clone(), token_ids[:, :length].contiguous()
            start = time.perf_counter()
            scores = processor(input_ids, scores)
            samples.append(time.perf_counter() - start)
            if scores.gather(1, token_ids[:, length, None]).isinf().any():
                raise ValueError("the processor masks a token of a text that matches the grammar")
            if sum(samples) > MAX_SECONDS_PER_CELL:
                return samples
    return samples


def measure_workload(
    workload: Workload, compilers: dict[str, Compiler], tokenizer: Any, vocab_size: int
) -> Iterator[list[Any]]:
    """Yield the table rows of `workload`, with a column for each of `compilers`. The first is sametok's."""
    import torch

    def build_batch(batch_size: int) -> Any:
        texts = (workload.generate_text() for _ in range(batch_size))
        rows = [tokenizer.encode(text, add_special_tokens=False)[:STEP_COUNT] for text in texts]
        return torch.tensor([[tokenizer.bos_token_id or 0, *row] for row in rows])

    # The first batch of each size is for warm-up.
    batches_by_size = {
        batch_size: [build_batch(batch_size) for _ in range(run_count + 1)]
        for batch_size, run_count in RUN_COUNTS_BY_BATCH_SIZE.items()
    }
    metrics = ["ms from grammar to first mask", *(f"µs per call at batch {size}" for size in batches_by_size)]

    def measure_compiler(compile_grammar: Compiler) -> list[Any]:
        start = time.perf_counter()
        create_processor = compile_grammar(workload)
        if create_processor is None:
            return [None] * len(metrics)
        measure_calls(create_processor, [batches_by_size[1][0][:, :2]], torch.zeros(1, vocab_size))
        cells = [1e3 * (time.perf_counter() - start)]
        for batch_size, (warm_up_batch, *batches) in batches_by_size.items():
            logits = torch.randn(batch_size, vocab_size)
            measure_calls(create_processor, [warm_up_batch[:, :3]], logits)
            cells.append(1e6 * statistics.mean(measure_calls(create_processor, batches, logits)))
        return cells

    columns = []
    for compiler in compilers.values():
        try:
            columns.append(measure_compiler(compiler))
        except (AssertionError, ValueError):
            columns.append(["fails"] * len(metrics))
    for metric, sametok_cell, *baseline_cells in zip(metrics, *columns, strict=True):
        baseline_times = [cell for cell in baseline_cells if isinstance(cell, float)]
        speedup = min(baseline_times) / sametok_cell if baseline_times else None
        yield [f"{workload.name}: {metric}", sametok_cell, *baseline_cells, speedup]


def measure_first_mask(directory: Path, transformers_tokenizer: Any) -> list[Any]:
    """Return a table row with the seconds from a loaded tokenizer to the first mask."""
    import llguidance.hf

    def measure_tokenizer(tokenizer: Any) -> float:
        return measure_seconds(
            lambda: sametok.Grammar.from_json_schema(PERSON_SCHEMA).matcher(tokenizer).allowed_ids()
        )

    durations = [measure_tokenizer(sametok.load(directory)), measure_tokenizer(transformers_tokenizer)]
    baseline_seconds = measure_seconds(lambda: llguidance.hf.from_tokenizer(transformers_tokenizer))
    return [
        directory.name,
        *durations,
        baseline_seconds,
        *(baseline_seconds / seconds for seconds in durations),
    ]


def measure_chat_steps(zoo: Path, directory: Path, template_name: str | None) -> list[Any]:
    """Return a row with the cost of a step in a tool call, and in its arguments under a plain schema."""
    import torch

    tok = sametok.load(directory)
    template = (zoo / "templates" / template_name).read_text(encoding="utf-8") if template_name else None
    tools = [
        {
            "type": "function",
            "function": {"name": "add_person", "description": "Add a person.", "parameters": PERSON_SCHEMA},
        }
    ]
    options = {"tools": tools, "chat_template": template}
    question = {"role": "user", "content": "Add a person."}
    prompt = tok.encode_chat([question], add_generation_prompt=True, **options)

    def encode_reply(arguments: str) -> list[int]:
        call = {"type": "function", "function": {"name": "add_person", "arguments": json.loads(arguments)}}
        chat = tok.encode_chat(
            [question, {"role": "assistant", "content": "", "tool_calls": [call]}], **options
        )
        return list(compress(chat.ids, chat.assistant_mask))

    cases = [
        (sametok.Grammar.from_json_schema(PERSON_SCHEMA), partial(tok.encode, add_special_tokens=False)),
        (sametok.Grammar.from_chat(tok, prompt), encode_reply),
    ]
    generate_text, logits = next(generate_workloads(zoo)).generate_text, torch.randn(1, len(tok))
    samples: list[list[float]] = [[] for _ in cases]
    for run_index in range(CHAT_RUN_COUNT + 1):
        text = generate_text()
        for case_samples, (grammar, encode_text) in zip(samples, cases, strict=True):
            batch = torch.tensor([[0, *encode_text(text)]])
            durations = measure_calls(partial(grammar.logits_processor, tok), [batch], logits)
            case_samples.extend(durations if run_index else [])  # the first run is for warm-up
    schema_cost, chat_cost = (1e6 * statistics.mean(case_samples) for case_samples in samples)
    return [
        " with ".join(filter(None, (directory.name, template_name))),
        schema_cost,
        chat_cost,
        chat_cost / schema_cost,
    ]


def run_benchmark(zoo: Path) -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        print("grammar: skipped, because torch or transformers is not installed")
        return
    import torch
    from transformers import AutoTokenizer

    torch.set_num_threads(1)
    first_mask_rows = []
    for directory in inputs.find_models(zoo, *MODELS):
        tokenizer = AutoTokenizer.from_pretrained(directory)
        vocab_size = sametok.load(directory).spec.model_vocab_size or len(tokenizer)
        first_mask_rows.append(measure_first_mask(directory, tokenizer))
        compilers = {"sametok": create_sametok_compiler(tokenizer, vocab_size)}
        for name, create_compiler in BASELINES.items():
            try:
                compilers[name] = create_compiler(tokenizer, vocab_size)
            except (ImportError, NotImplementedError, OSError) as error:
                print(f"grammar: {name} is skipped on {directory.name}: {error}")
        gc.collect()
        gc.freeze()  # otherwise a timed call pays for a collection that traverses the vocabularies
        rows = (
            row
            for workload in generate_workloads(zoo)
            for row in measure_workload(workload, compilers, tokenizer, vocab_size)
        )
        print_table(f"Grammars on {directory.name}", ["Workload", *compilers, "Best other / sametok"], rows)
    header = ["Model", "From sametok.load", "From transformers", "llguidance.hf.from_tokenizer"]
    header += ["Speedup, sametok.load", "Speedup, transformers"]
    print_table("Seconds from a loaded tokenizer to the first mask", header, first_mask_rows)
    chat_rows = (
        measure_chat_steps(zoo, zoo / "models" / model_name, template_name)
        for model_name, template_name in CHAT_CASES
        if (zoo / "models" / model_name).is_dir() and (zoo / "templates" / (template_name or "")).exists()
    )
    header = ["Model", "Plain schema", "from_chat", "from_chat / plain schema (goal: at most 1.2)"]
    print_table("µs per call under Grammar.from_chat", header, chat_rows)
