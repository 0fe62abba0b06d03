"""Detection of templates that emit SentencePiece's prefix space themselves."""

from collections.abc import Sequence
from dataclasses import replace

from sametok.chat.jinja.probes import ProbeStyle, try_render_probe
from sametok.chat.jinja.render import RenderRequest
from sametok.chat.token_pattern import compile_token_pattern
from sametok.core.spec import AddedToken, Spec


def adapt_prefix_space(spec: Spec, template: str, control_tokens: Sequence[AddedToken]) -> Spec:
    """Return `spec`, without the prefix space after control tokens if `template` emits that space.

    A SentencePiece file is natively used by encoding each text separately, which gives it one prefix space.
    A template that starts every text with a space reproduces that, so a second space would be wrong. A
    `legacy` value in tokenizer_config.json takes priority.
    """
    if spec.engine != "sentencepiece" or "legacy" in spec.settings:
        return spec
    from sametok.formats.sentencepiece.pipeline import Spacing, apply_spacing, get_charsmap

    spacing = Spacing(**spec.engine_options)
    if not (spacing.legacy and spacing.adds_prefix_space):
        return spec
    messages = ProbeStyle(False, False, None).build_messages("user", "assistant", "user")
    text = try_render_probe(RenderRequest(spec, template), messages, None)
    if not isinstance(text, str):
        return spec
    pattern = compile_token_pattern(token.content for token in control_tokens)
    segments = list(filter(None, pattern.split(text)[1:]))
    if not segments or not all(segment.startswith(" ") for segment in segments):
        return spec
    return apply_spacing(spec, replace(spacing, legacy=False), get_charsmap(spec))
