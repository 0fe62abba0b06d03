"""The model input that a tokenizer's files specify for a pair of texts."""

from collections.abc import Sequence

from sametok.checking.subject import Subject
from sametok.core.spec import Spec
from sametok.formats.config_files import read_config_files
from sametok.formats.huggingface.classes import CLASSES, get_tokenizer_class
from sametok.formats.huggingface.effective_settings import get_effective_settings
from sametok.formats.huggingface.post_processor import get_pair_template

PAIR_TEXTS = ("a", "b")
PAIR_INPUT = ", ".join(PAIR_TEXTS)  # as `Finding.input`
PAIR_IMPACT = "every pair of texts, such as the input of a reranker"
TYPE_IDS = "token_type_ids"
INPUT_NAMES_KEY = "model_input_names"


def fill_pair_template(
    spec: Spec, first_ids: Sequence[int], second_ids: Sequence[int]
) -> tuple[list[int], list[int]]:
    """Return the ids and the type ids that `spec` gives to the pair `first_ids`, `second_ids`."""
    ids: list[int] = []
    type_ids: list[int] = []
    for piece in get_pair_template(spec):
        content = piece.content
        piece_ids = [content] if isinstance(content, int) else first_ids if content == "A" else second_ids
        ids += piece_ids
        type_ids += [piece.type_id] * len(piece_ids)
    return ids, type_ids


def is_setting_specified(spec: Spec, key: str) -> bool:
    """Return whether a file of `spec` declares the setting `key`, or the class table has its default."""
    return bool(spec.settings.get(key)) or get_tokenizer_class(spec.settings).name in CLASSES


def needs_type_ids(subject: Subject) -> bool:
    """Return whether the files of `subject` show that its model reads the type ids of a pair."""
    spec = subject.declared_spec
    names = get_effective_settings(spec)[INPUT_NAMES_KEY]
    has_segments = any(piece.type_id for piece in get_pair_template(spec))
    if not (has_segments and isinstance(names, list) and TYPE_IDS in names):
        return False
    type_count = read_config_files(subject.source).config.values.get("type_vocab_size")
    return type_count > 1 if isinstance(type_count, int) else is_setting_specified(spec, INPUT_NAMES_KEY)
