"""A Jinja comment that makes TRL accept a chat template without `{% generation %}` tags.

`SFTTrainer` searches the template's source for that tag before it requests masks. The comment is added only
to templates that TRL would reject, because TRL recognizes the others by their exact source.
"""

import re
import sys
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from sametok.chat.context import CACHE_SIZE

# The "+" disables `lstrip_blocks`, so the comment does not change the rendered text.
_MARKER = "{#+ sametok computes the {% generation %} masks #}"
# Jinja removes one line break from the end of a template, so that line break must remain last.
_TEMPLATE_END_PATTERN = re.compile(r"(?=(\r\n|\r|\n)?\Z)")


def add_marker(template: Any) -> Any:
    """Return `template`, or a dict of named templates, with the marker if TRL is imported and requires it."""
    if isinstance(template, dict) and "default" in template:
        default_template = add_marker(template["default"])
        return (
            template if default_template is template["default"] else template | {"default": default_template}
        )
    # Importing TRL takes seconds, and a trainer has already imported this module.
    get_training_template = getattr(
        sys.modules.get("trl.chat_template_utils"), "get_training_chat_template", None
    )
    if get_training_template and isinstance(template, str) and _is_rejected(get_training_template, template):
        return _TEMPLATE_END_PATTERN.sub(_MARKER, template, count=1)
    return template


def remove_marker(template: Any) -> Any:
    """Return `template`, or a dict of named templates, without the marker."""
    if isinstance(template, dict):
        return {name: remove_marker(source) for name, source in template.items()}
    return template.replace(_MARKER, "") if isinstance(template, str) else template


@lru_cache(CACHE_SIZE)
def _is_rejected(get_training_template: Any, template: str) -> bool:
    try:
        get_training_template(SimpleNamespace(chat_template=template), require_prefix_preservation=False)
    except ValueError:
        return True
    except (TypeError, AttributeError):
        # This release of TRL has another signature, or needs a whole tokenizer. Reading `chat_template`
        # must not fail, and the unmarked template gives TRL's default behavior.
        return False
    return False
