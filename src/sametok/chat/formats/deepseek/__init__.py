"""The DSML formats of DeepSeek-V3.2 and V4, whose publisher ships Python instead of a chat template."""

from importlib.resources import files

from sametok.chat.context import ChatContext
from sametok.chat.formats.jinja import JinjaChatFormat

_TURN_TOKENS = ("<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>")
_DSML_TOKEN = "｜DSML｜"
_V4_TOKEN = "<｜latest_reminder｜>"
_V4_1_TOKEN = "<｜System｜>"  # that version has other headers and tags, and no built-in template
_TEMPLATES_BY_MODEL_TYPE = {"deepseek_v32": "v3_2.jinja", "deepseek_v4": "v4.jinja"}


def create_deepseek_format(context: ChatContext) -> JinjaChatFormat | None:
    """Return the format that the `model_type` of `context` declares or its added tokens imply, or None."""
    tokens = context.added_token_ids
    if _V4_1_TOKEN in tokens or not all(token in tokens for token in _TURN_TOKENS):
        return None
    template_name = _TEMPLATES_BY_MODEL_TYPE.get(str(context.spec.settings.get("model_type")))
    if template_name is None:
        if _DSML_TOKEN not in tokens:
            return None
        template_name = "v4.jinja" if _V4_TOKEN in tokens else "v3_2.jinja"
    names = ("common.jinja", template_name)
    return JinjaChatFormat(context, "".join((files(__name__) / name).read_text("utf-8") for name in names))
