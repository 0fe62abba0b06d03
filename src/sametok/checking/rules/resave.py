"""The rule `resave`."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sametok.checking import conversations
from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding, Severity
from sametok.checking.rules.protocol import Rule
from sametok.checking.subject import Subject
from sametok.core.cause import Cause
from sametok.core.conversation import Conversation
from sametok.core.pipeline import normalize_steps
from sametok.core.samples import load_samples
from sametok.core.shrink import shrink_text
from sametok.core.spec import Component, Spec
from sametok.runtimes import RuntimeCallError, Session, SupportsPadding, SupportsSaving

_DOCUMENTATION = """
The tokenizer behaves differently after the runtime saves and reloads it.

The runtime saves the tokenizer to a temporary directory, beside the model's `config.json`, and loads it
again. Typical text, added tokens, BOS and EOS tokens, decoding, chats and padding are compared. A change
that appears only next to an added token is a warning.

**Why is this bad?** Every fine-tuning run and every checkpoint saves the tokenizer. The resulting model then
has a different tokenizer than the one that it was trained with.

**Example.** A release applies `add_bos_token` when it loads, and omits it when it saves. The saved copy adds
no BOS token.

**Fix.** Copy the original tokenizer files into each checkpoint, and protect them with `sametok lock`.
"""

_ADVICE = "copy the original tokenizer files into each checkpoint, instead of saving them with this release"
_MAX_ADDED_TOKEN_COUNT = 1_000
_PROMPT_COUNT = 3


@dataclass(frozen=True)
class _Behaviour:
    """Something that a session does, which saving and reloading must not change."""

    description: str  # completes "the runtime ... differently"
    components: tuple[Component, ...]  # the possible causes
    run: Callable[[Session, Sequence[str]], Sequence[Any]]  # returns the result for each text
    texts: Sequence[str]
    add_special_tokens: bool | None = None
    setting: str | None = None  # the key in tokenizer_config.json that is the cause if no component is
    severity: Severity = "error"


def check_subject(context: RuleContext) -> Iterator[Finding]:
    subject, session = context.subject, context.subject.session
    if not isinstance(session, SupportsSaving):
        return
    baselines = [
        (behaviour, results)
        for behaviour in _list_behaviours(subject)
        if (results := _try_run(behaviour, session))
    ]
    with tempfile.TemporaryDirectory(prefix="sametok-") as scratch_directory:
        directory = Path(scratch_directory, "saved")
        try:
            session.save_tokenizer(directory)
            if subject.source.directory and (config := subject.source.directory / "config.json").is_file():
                shutil.copyfile(config, directory / config.name)
            with session.open_saved_tokenizer(directory) as reloaded:
                findings = (_compare_behaviour(context, *baseline, reloaded) for baseline in baselines)
                finding = next(filter(None, findings), None)
        except RuntimeCallError as error:
            reason = str(error).replace(scratch_directory, "")
            finding = context.create_finding(
                RULE.code,
                "error",
                f"{context.subject_name} cannot save and reload the tokenizer: {reason}",
                cause=subject.capabilities.class_selector,
                affects="every saved copy",
                advice=_ADVICE,
            )
    if finding:
        yield finding


def _list_behaviours(subject: Subject) -> list[_Behaviour]:
    """Return the behaviours to compare, the most important first."""
    spec = subject.declared_spec
    samples = [" a", "a . b", *(sample.text for sample in load_samples())]
    samples += list(conversations.render_conversations(spec).values())[:_PROMPT_COUNT]
    added_tokens = subject.effective_spec.added_tokens[:_MAX_ADDED_TOKEN_COUNT]
    added_texts = [f"a{token.content}b {token.content}\nc" for token in added_tokens]
    messages = [] if conversations.exceeds_render_limit(spec) else ["Hello"]
    pipeline = (Component.NORMALIZER, Component.PRE_TOKENIZER, Component.ADDED_TOKENS, Component.VOCABULARY)
    affixes, chat = (Component.PREFIX, Component.SUFFIX), (Component.CHAT_TEMPLATES, Component.SPECIAL_TOKENS)
    return [
        _Behaviour("encodes text", pipeline, _encode_texts, samples, False),
        _Behaviour("adds special tokens", affixes, _encode_with_special_tokens, ["a"], True),
        _Behaviour(
            "decodes",
            (Component.DECODER,),
            _round_trip_texts,
            samples,
            setting="clean_up_tokenization_spaces",
        ),
        _Behaviour("renders a chat", chat, _render_prompts, messages),
        _Behaviour("pads a batch", (Component.SPECIAL_TOKENS,), _pad_texts, ["a"], True, "padding_side"),
        _Behaviour("encodes added tokens", pipeline, _encode_texts, added_texts, False, severity="warning"),
        _Behaviour(
            "decodes added tokens",
            (Component.ADDED_TOKENS,),
            _round_trip_texts,
            added_texts,
            severity="warning",
        ),
    ]


def _encode_texts(session: Session, texts: Sequence[str]) -> list[list[int]]:
    return session.encode(texts)


def _encode_with_special_tokens(session: Session, texts: Sequence[str]) -> list[list[int]]:
    return session.encode(texts, add_special_tokens=True)


def _round_trip_texts(session: Session, texts: Sequence[str]) -> list[str]:
    return session.decode(session.encode(texts), skip_special_tokens=True)


def _render_prompts(session: Session, texts: Sequence[str]) -> list[str]:
    prompts = (session.render_prompt(Conversation([{"role": "user", "content": text}])) for text in texts)
    return [prompt.text if prompt else "" for prompt in prompts]


def _pad_texts(session: Session, texts: Sequence[str]) -> list[list[int]]:
    if not isinstance(session, SupportsPadding):
        return []
    return session.encode_padded([*texts, "a a a"])["input_ids"][:-1]


def _try_run(behaviour: _Behaviour, session: Session) -> Sequence[Any] | None:
    with suppress(RuntimeCallError):  # for example, there is no padding token
        return behaviour.run(session, behaviour.texts)
    return None


def _compare_behaviour(
    context: RuleContext, behaviour: _Behaviour, expected_results: Sequence[Any], reloaded: Session
) -> Finding | None:
    session, spec = context.subject.session, context.subject.declared_spec
    results = zip(behaviour.texts, expected_results, behaviour.run(reloaded, behaviour.texts), strict=True)
    differing = (
        text
        for text, expected, actual in results
        if not conversations.is_same_text(spec, str(expected), str(actual))
    )
    if (text := next(differing, None)) is None:
        return None
    if len(behaviour.texts) > 1:
        text = shrink_text(
            text, lambda part: behaviour.run(session, [part]) != behaviour.run(reloaded, [part])
        )
    return context.create_finding(
        RULE.code,
        behaviour.severity,
        f"{context.subject_name} {behaviour.description} differently after saving and reloading",
        input=text,
        add_special_tokens=behaviour.add_special_tokens,
        expected=behaviour.run(session, [text])[0],
        actual=behaviour.run(reloaded, [text])[0],
        cause=_find_cause(context.subject, behaviour, reloaded),
        affects="every copy that this release saves, as fine-tuning does",
        advice=_ADVICE,
    )


def _find_cause(subject: Subject, behaviour: _Behaviour, reloaded: Session) -> Cause | None:
    before, after = subject.capabilities.effective_spec, reloaded.capabilities.effective_spec
    if before is None or after is None:
        return None
    note = "is not preserved by saving and reloading"
    for component in behaviour.components:
        if _get_comparable_value(before, component) != _get_comparable_value(after, component):
            return Cause.from_spec(subject.declared_spec, component, note)
    setting, directory = behaviour.setting, subject.source.directory
    if setting and directory and before.settings.get(setting) != after.settings.get(setting):
        return Cause(subject.source.get_display_name(directory / "tokenizer_config.json"), setting, note)
    return None


def _get_comparable_value(spec: Spec, component: Component) -> object:
    if component is Component.VOCABULARY:
        return spec.model.vocabulary.ids
    if component in (Component.NORMALIZER, Component.PRE_TOKENIZER, Component.DECODER):
        return normalize_steps(getattr(spec, component))
    return getattr(spec, component)


RULE = Rule(code="resave", documentation=_DOCUMENTATION, check_subject=check_subject)
