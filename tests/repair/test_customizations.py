"""A repair against the base model preserves what a fine-tune intends."""

import pytest

from sametok import check, load
from sametok.repair.fix import fix
from tests.checking.rules.helpers import add_token, set_template
from tests.fixtures import gguf_models, models
from tests.fixtures.models import edit_json, read_json

pytestmark = pytest.mark.usefixtures("short_search")

PLAIN_TEXT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}### {{ message.role }}\n{{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}### assistant\n{% endif %}"
)


def write_base(directory):
    models.write_byte_level(directory)
    for content in ("<|spare|>", "<|reserved_7|>"):
        edit_json(directory / "config.json", vocab_size=add_token(directory, content) + 1)
    return directory


def end_turns_with(directory, content):
    set_template(directory, models.CHAT_TEMPLATE.replace("<|im_end|>", content))
    edit_json(directory / "tokenizer_config.json", eos_token=content)
    edit_json(directory / "generation_config.json", eos_token_id=load(directory).spec.get_token_id(content))


def use_new_token(directory):
    edit_json(directory / "config.json", vocab_size=add_token(directory, "<|done|>") + 1)
    end_turns_with(directory, "<|done|>")


def use_unused_token(directory):
    end_turns_with(directory, "<|spare|>")


def rename_reserved_token(directory):
    path = directory / "tokenizer.json"
    path.write_bytes(path.read_bytes().replace(b"<|reserved_7|>", b"<|done|>"))
    end_turns_with(directory, "<|done|>")


def use_plain_text_format(directory):
    set_template(directory, PLAIN_TEXT_TEMPLATE)


def use_own_pad_token(directory):
    edit_json(directory / "config.json", vocab_size=add_token(directory, "<|pad|>") + 1)
    edit_json(directory / "tokenizer_config.json", pad_token="<|pad|>")


def read_intent(source):
    spec = load(source).spec
    return spec.chat_templates, spec.special_tokens, spec.stop_ids, spec.added_tokens


@pytest.mark.parametrize("is_gguf", [False, True], ids=["directory", "gguf"])
@pytest.mark.parametrize(
    "customize",
    [use_new_token, use_unused_token, rename_reserved_token, use_plain_text_format, use_own_pad_token],
)
def test_customization_is_kept_while_defect_is_fixed(tmp_path, customize, is_gguf):
    base, source = write_base(tmp_path / "base"), write_base(tmp_path / "tuned")
    customize(source)
    if is_gguf:
        source = gguf_models.convert_directory(source, tmp_path / "tuned.gguf", add_bos_token=False)
    else:
        edit_json(source / "tokenizer.json", post_processor=None)
    expected = read_intent(source)

    fix(source, like=base, runtimes=[], in_place=True)

    assert read_intent(source) == expected
    assert load(source).encode("a") == load(base).encode("a")
    findings = check(base, source, files_only=True).findings
    assert [finding.fix for finding in findings if "sametok fix" in (finding.fix or "")] == []


def test_eos_token_that_ends_turns_of_shared_template_is_kept(tmp_path):
    base, source = write_base(tmp_path / "base"), write_base(tmp_path / "tuned")
    edit_json(base / "tokenizer_config.json", eos_token="<|endoftext|>")
    edit_json(base / "generation_config.json", eos_token_id=1)
    assert fix(source, like=base, runtimes=[]).edits == ()


def test_overwrite_replaces_template_and_stop_id(tmp_path):
    base, source = write_base(tmp_path / "base"), write_base(tmp_path / "tuned")
    use_unused_token(source)
    assert fix(source, like=base, runtimes=[], overwrite=True, in_place=True).exit_status() == 0
    assert load(source).spec.chat_templates == {"default": models.CHAT_TEMPLATE}
    assert read_json(source / "generation_config.json")["eos_token_id"] == [3, 1]


def test_own_template_is_not_overwritten_by_stale_file_that_takes_precedence(tmp_path):
    source = write_base(tmp_path / "tuned")
    use_new_token(source)
    (source / "chat_template.jinja").write_text(models.CHAT_TEMPLATE)
    expected = read_json(source / "tokenizer_config.json")["chat_template"]
    repair = fix(source, runtimes=[], only=["template-copies"], in_place=True)
    assert read_json(source / "tokenizer_config.json")["chat_template"] == expected
    assert repair.exit_status() == 1


def test_own_eos_token_is_not_overwritten_by_stale_file_that_takes_precedence(tmp_path):
    source = write_base(tmp_path / "tuned")
    use_new_token(source)
    edit_json(source / "special_tokens_map.json", eos_token="<|im_end|>")
    repair = fix(source, runtimes=[], in_place=True)
    assert read_json(source / "tokenizer_config.json")["eos_token"] == "<|done|>"
    assert "conflicting-files" in {finding.rule for finding in repair.after.findings}
