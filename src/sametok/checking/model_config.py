"""Facts about the model behind a tokenizer, from its config files and the headers of its weights."""

from weakref import WeakKeyDictionary

from sametok.checking.subject import Subject
from sametok.core.spec import FieldLocation, Spec
from sametok.formats.config_files import read_config_files
from sametok.formats.huggingface.embedding import read_embedding_row_count

# For a model on the Hub, each read is a request.
_embeddings: WeakKeyDictionary[Spec, tuple[int, FieldLocation] | None] = WeakKeyDictionary()


def read_embedding(subject: Subject) -> tuple[int, FieldLocation] | None:
    """Return the row count and location of the embedding in the subject's safetensors weights, or None."""
    spec = subject.declared_spec
    if spec not in _embeddings:
        _embeddings[spec] = (
            read_embedding_row_count(subject.source) if subject.format.uses_config_files else None
        )
    return _embeddings[spec]


def generates_text(subject: Subject) -> bool:
    """Return whether the model may generate text. An encoder does not, so its stop ids have no effect."""
    if subject.declared_spec.chat_templates or not subject.format.uses_config_files:
        return True
    return not read_config_files(subject.source).is_encoder_only
