"""The rule `vocab-size`."""

from collections.abc import Iterator

from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.model_config import read_embedding
from sametok.checking.rules.protocol import Rule
from sametok.core.cause import Cause
from sametok.core.spec import Component
from sametok.formats.config_files import read_config_files

_DOCUMENTATION = """
`vocab_size` differs from the number of rows of the model's embedding.

The rows are read from the header of the safetensors file. In a GGUF, the number of tokens takes the place of
`vocab_size`. An embedding that is larger than the tokenizer is not reported if `vocab_size` says so, or if
another key, such as `padded_vocab_size`, explains it.

**Why is this bad?** transformers, vLLM and llama.cpp build the embedding from the declared size, and then
refuse to load the weights.

**Example.** A token was added and `vocab_size` was raised to 32,001, but the embedding still has 32,000 rows.

**Fix.** Set `vocab_size` to the number of rows, or resize the embedding. Convert a GGUF again afterwards.
"""


def check_files(context: RuleContext) -> Iterator[Finding]:
    subject, spec = context.subject, context.subject.declared_spec
    if spec.model_vocab_size is None:
        return
    if not subject.format.uses_config_files:
        size, row_count = len(spec.model.vocabulary.tokens), spec.model_vocab_size
        if size >= row_count:  # the rule missing-logits names the surplus tokens
            return
        message = f"the file has {size:,} tokens, and its embedding has {row_count:,} rows"
        cause = Cause.from_spec(spec, Component.VOCABULARY, f"has {size:,} entries")
        advice = (
            "set vocab_size in the original config.json to the number of rows, and convert the model again"
        )
    elif embedding := read_embedding(subject):
        size, (row_count, location) = spec.model_vocab_size, embedding
        if row_count == size or row_count in read_config_files(subject.source).list_embedding_sizes(size):
            return
        message = f"vocab_size is {size:,}, and the embedding has {row_count:,} rows"
        note = f"disagrees with {location.field} in {location.file}"
        cause = Cause.from_spec(spec, Component.MODEL_VOCAB_SIZE, note)
        advice = f"set {cause.field} to {row_count}, or resize the embedding"
    else:
        return
    yield context.create_finding(
        RULE.code,
        "error",
        message,
        expected=str(row_count),
        actual=str(size),
        cause=cause,
        affects="every use: the weights do not load",
        fixes=(),
        advice=advice,
    )


RULE = Rule(code="vocab-size", documentation=_DOCUMENTATION, check_files=check_files)
