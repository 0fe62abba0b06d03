"""Run the rules directly on small models, without the fuzzers, and edit those models."""

from contextlib import contextmanager
from pathlib import Path

from sametok import runtimes
from sametok.checking import Subject, open_subject, read_subjects, rules
from sametok.checking.context import RuleContext
from sametok.formats.gguf.header import read_header
from sametok.formats.source import resolve_source
from tests.fixtures import models

# Frequent causes, as the file name and the field that `assert_single_finding` takes.
ADDED_TOKENS_FIELD = ("tokenizer.json", "added_tokens")
ADDED_TOKENS_DECODER_FIELD = ("tokenizer_config.json", "added_tokens_decoder")
CHAT_TEMPLATE_FIELD = ("tokenizer_config.json", "chat_template")

# Differs from `models.CHAT_TEMPLATE` only in the name of the assistant's role.
MODIFIED_TEMPLATE = models.CHAT_TEMPLATE.replace("assistant\n", "model\n").replace(
    "message.role", "message.role | replace('assistant', 'model')"
)
TEMPLATE_WITHOUT_BOS = models.CHAT_TEMPLATE.removeprefix("{{ bos_token }}")
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 123456\n"


def get_gguf_field(key):
    """Return the file name and the field of `tokenizer.ggml.<key>` in the `convert_to_gguf` fixture."""
    return "model.gguf", f"tokenizer.ggml.{key}"


def read_subject(path):
    return read_subjects(resolve_source(path))[0]


def open_runtime_subject(path, runtime_argument):
    return open_subject(read_subject(path), runtimes.parse_runtime(runtime_argument)[0])


def exclude_notes(findings):
    return [finding for finding in findings if finding.severity != "note"]


def select_errors(findings):
    return [finding for finding in findings if finding.severity == "error"]


def run_file_rules(path, include_notes=False):
    """Return the findings on the source at `path`, as its own reference."""
    subject = read_subject(path)
    findings = list(rules.run_file_rules(RuleContext(subject, subject)))
    return findings if include_notes else exclude_notes(findings)


def run_subject_rules(reference, subject):
    """Return the findings from comparing `subject` with `reference`. Each is a path or a `Subject`."""
    sides = (side if isinstance(side, Subject) else read_subject(side) for side in (reference, subject))
    return list(rules.run_subject_rules(RuleContext(*sides)))


def assert_single_finding(findings, rule, severity, file_name, field):
    """Assert that `findings` has one element, with these attributes, and return it."""
    actual = [
        (
            finding.rule,
            finding.severity,
            finding.cause and (Path(finding.cause.file).name, finding.cause.field),
        )
        for finding in findings
    ]
    assert actual == [(rule, severity, (file_name, field))], findings
    return findings[0]


@contextmanager
def open_json_for_edit(path):
    document = models.read_json(path)
    yield document
    models.write_json(path, document)


def add_token(directory, content, token_id=None, **flags):
    """Append an added token to tokenizer.json, raise `vocab_size` to include it, and return its id."""
    with open_json_for_edit(directory / "tokenizer.json") as document:
        added_tokens = document["added_tokens"]
        ids = [*document["model"]["vocab"].values(), *(token["id"] for token in added_tokens)]
        token_id = max(ids) + 1 if token_id is None else token_id
        added_tokens.append({**added_tokens[0], "id": token_id, "content": content, **flags})
    models.edit_json(directory / "config.json", vocab_size=max(*ids, token_id) + 1)
    return token_id


def declare_token_in_config(directory, token_id, content, **flags):
    """Replace `added_tokens_decoder` in tokenizer_config.json with this one token."""
    entry = {"content": content, "special": True, **flags}
    models.edit_json(directory / "tokenizer_config.json", added_tokens_decoder={str(token_id): entry})


def set_token_flags(directory, content, **flags):
    with open_json_for_edit(directory / "tokenizer.json") as document:
        next(token for token in document["added_tokens"] if token["content"] == content).update(flags)


def set_template(directory, template):
    models.edit_json(directory / "tokenizer_config.json", chat_template=template)


def replace_token_type(gguf_path, token, token_type):
    """Return the `token_type` array of the GGUF at `gguf_path`, with `token_type` for `token`."""
    header = read_header(gguf_path)
    token_types = list(header.get_value("tokenizer.ggml.token_type"))
    token_types[header.get_value("tokenizer.ggml.tokens").index(token)] = token_type
    return list(map(int, token_types))
