"""Measure the share of chat template mutants that the conversation search finds.

A mutant has one changed condition, loop or literal. Whether it changes any prompt is decided by plain Jinja
on the conversations of `mutation_oracle`, which share no code or data with the search.
"""

import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from statistics import median

import jinja2

from benchmarks.harness import print_table
from benchmarks.mutation_oracle import SPECIAL_TOKENS, Oracle
from sametok import formats
from sametok.checking.fuzzing.chat.search import search_templates
from sametok.core.spec import Spec
from sametok.formats.source import resolve_source

SEED = 3
MUTANTS_PER_KIND = 3  # of each template
KINDS = ("condition", "loop", "literal")
HEADER = ("Mutated", "Mutants", "Change a prompt", "Found", "Share", "Found by the search alone")

_REPLACEMENTS = {
    "condition": {
        "==": ["!="],
        "!=": ["=="],
        ">": [">=", "<"],
        ">=": [">"],
        "<": ["<=", ">"],
        "<=": ["<"],
        "and": ["or"],
        "or": ["and"],
        "not": [""],
        "defined": ["undefined"],
        "none": ["defined"],
        "string": ["mapping"],
        "mapping": ["string"],
        "iterable": ["mapping"],
        "if": ["if not", "if false and", "if true or"],
        "elif": ["elif not", "elif false and", "elif true or"],
    },
    "loop": {"first": ["last"], "last": ["first"], "index0": ["index"], "index": ["index0"]},
    "literal": {"true": ["false"], "false": ["true"], "True": ["False"], "False": ["True"]},
}
_LOOP_SLICES = ("[:1]", "[:2]", "[1:]", "[:-1]", "[::-1]")


@dataclass(frozen=True)
class Mutation:
    """A replacement of `source[start:end]` by `text`."""

    kind: str
    start: int
    end: int
    text: str

    def apply_to(self, source: str) -> str:
        return source[: self.start] + self.text + source[self.end :]


def run_benchmark(zoo: Path, seed: int = SEED) -> None:
    spec = formats.read_spec(resolve_source(zoo / "models" / "llama-2"))
    spec = replace(spec, special_tokens=SPECIAL_TOKENS)
    counts: dict[str, Counter[tuple[bool, bool]]] = {kind: Counter() for kind in KINDS}
    search_seconds = []
    for path in sorted((zoo / "templates").glob("*.jinja")):
        source = path.read_text(encoding="utf-8")
        oracle, reference = Oracle(source, seed), _replace_template(spec, source)
        for mutation in sample_mutations(source, Random(f"{seed} {path.name}")):
            mutant = mutation.apply_to(source)
            start_time = time.process_time()
            is_found = search_templates(reference, _replace_template(spec, mutant)) is not None
            search_seconds.append(time.process_time() - start_time)
            changes_prompt = oracle.changes_prompt(mutant)
            counts[mutation.kind][changes_prompt, is_found] += 1
            if changes_prompt and not is_found:
                line = source.count("\n", 0, mutation.start) + 1
                original = source[mutation.start : mutation.end]
                print(f"missed: {path.name}:{line}: {original!r} to {mutation.text!r}")
    counts["all"] = sum(counts.values(), Counter())
    title = f"Template mutants, seed {seed}"
    title += f" (search: median {median(search_seconds):.2f} s, maximum {max(search_seconds):.2f} s)"
    print_table(title, HEADER, (_format_row(kind, outcomes) for kind, outcomes in counts.items()))


def _replace_template(spec: Spec, source: str) -> Spec:
    return replace(spec, chat_templates={"default": source})


def _format_row(kind: str, outcomes: Counter[tuple[bool, bool]]) -> tuple[object, ...]:
    found_count = outcomes[True, True]
    changed_count = found_count + outcomes[True, False]
    share = f"{found_count / changed_count:.1%}" if changed_count else None
    return kind, outcomes.total(), changed_count, found_count, share, outcomes[False, True]


def sample_mutations(source: str, random: Random) -> Iterator[Mutation]:
    """Yield `MUTANTS_PER_KIND` mutations of each kind that leave `source` a valid template."""
    mutations = list(_generate_mutations(source))
    random.shuffle(mutations)
    counts: Counter[str] = Counter()
    for mutation in mutations:
        if counts[mutation.kind] < MUTANTS_PER_KIND and Oracle.is_valid(mutation.apply_to(source)):
            counts[mutation.kind] += 1
            yield mutation


def _generate_mutations(source: str) -> Iterator[Mutation]:
    end, statement, iterable_start = 0, "", None
    previous_type = ""
    for _, token_type, text in jinja2.Environment().lex(source):
        start = source.index(text, end)
        end = start + len(text)
        if token_type == "whitespace":
            continue
        if previous_type in ("block_begin", "variable_begin"):
            statement = text
        previous_type = token_type
        if iterable_start is not None and (token_type == "block_end" or text == "if"):
            iterable = source[iterable_start:start]
            for suffix in _LOOP_SLICES:
                yield Mutation("loop", iterable_start, start, f" (({iterable}) | list){suffix} ")
            iterable_start = None
        elif statement == "for" and text == "in":
            iterable_start, statement = end, ""
        if token_type in ("name", "operator"):
            for kind, replacements in _REPLACEMENTS.items():
                yield from (Mutation(kind, start, end, new_text) for new_text in replacements.get(text, ()))
        elif token_type == "integer":
            yield Mutation("literal", start, end, str(int(text) + 1))
        elif token_type == "string":
            yield Mutation("literal", end - 1, end - 1, "X")
        elif token_type == "data" and (match := re.search(r"\S", text)):
            yield Mutation("literal", start + match.start(), start + match.end(), "")
