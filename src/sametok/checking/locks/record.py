"""Record a tokenizer's behaviour in a lock file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import groupby, islice
from pathlib import Path

from sametok import formats
from sametok.chat.jinja.render import find_date_formats
from sametok.checking.conversations import CONVERSATIONS
from sametok.checking.fuzzing.probes.generators import generate_lock_probes, get_sample_texts
from sametok.checking.locks.file import Lock, LockedChat, LockedProbe, is_lock, read_lock, serialize_lock
from sametok.checking.locks.fingerprints import FINGERPRINTS, compute_fingerprints
from sametok.checking.setting_values import list_setting_values
from sametok.checking.subject import Subject, open_reference
from sametok.checking.tokens import is_used_in_prompts
from sametok.core.atomic import translate_write_errors, write_file_atomically
from sametok.core.errors import SametokError
from sametok.core.spec import Spec
from sametok.formats.source import Source, resolve_source

_DEFAULT_PATH = Path("sametok.lock")
# These keep a lock at about 80 KB.
_LANGUAGE_SAMPLE_LENGTH = 100
_MAX_ADDED_TOKEN_COUNT = 128


def lock(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    trained_with: str | None = None,
) -> Path:
    """Write a lock file, against which later copies of `source` can be checked.

    Args:
        source: A directory, a tokenizer file or a Hub id.
        output: The path to write. An earlier lock there is replaced. By default it is sametok.lock, which
            is replaced only if it is a lock of the same source.
        trained_with: A runtime whose reading of `source` is recorded, in place of the files.

    Returns:
        The path of the lock.

    Raises:
        SametokError: If `source` cannot be read, or the path has another file or cannot be written.
    """
    path = _DEFAULT_PATH if output is None else Path(output)
    if path.is_file() and not is_lock(resolve_source(path)):
        raise SametokError(f"{path}: exists and is not a lock file; choose another path with -o")
    resolved = resolve_source(source)
    source_id = _get_source_id(resolved, path)
    if output is None and path.is_file():
        _validate_same_source(read_lock(path, str(path)), resolved, source_id)
    with open_reference(Subject.from_spec(resolved, formats.read_spec(resolved)), trained_with) as reference:
        text = serialize_lock(_build_lock(reference, source_id))
    with translate_write_errors(path):
        write_file_atomically(path, text.encode())
    return path


def format_current_dates(spec: Spec) -> dict[str, str]:
    """Return the current time in each format that the templates of `spec` pass to `strftime_now`."""
    now = datetime.now()
    return {date_format: now.strftime(date_format) for date_format in find_date_formats(spec)}


def _get_source_id(source: Source, lock_path: Path) -> str | None:
    """Return the Hub id of `source`, or its path relative to the lock, which is the same in every clone."""
    if source.repo:
        return source.label
    try:
        relative_path = os.path.relpath(source.file or source.directory or "", lock_path.absolute().parent)
    except ValueError:  # another drive on Windows
        return None
    return Path(relative_path).as_posix()


def _validate_same_source(earlier_lock: Lock, source: Source, source_id: str | None) -> None:
    if earlier_lock.source_id is not None:
        is_same_source = earlier_lock.source_id == source_id
    else:  # the reference is labelled "SOURCE", "SOURCE/FILE" or "SOURCE in RUNTIME"
        is_same_source = f"{earlier_lock.reference}/".startswith((f"{source.label}/", f"{source.label} in "))
    if not is_same_source:
        raise SametokError(
            f"{_DEFAULT_PATH}: is the lock of {earlier_lock.source_id or earlier_lock.reference}, not of "
            f"{source.name}; choose another path with -o, or pass -o {_DEFAULT_PATH} to replace it"
        )


def _build_lock(reference: Subject, source_id: str | None) -> Lock:
    spec = reference.effective_spec
    added_ids, vocabulary_size = {token.id for token in spec.added_tokens}, len(spec.model.vocabulary.tokens)
    fingerprints = compute_fingerprints(reference, vocabulary_size, added_ids)
    return Lock(
        reference=reference.label,
        source_id=source_id,
        engine=spec.engine,
        algorithm=spec.model.algorithm,
        fingerprints={FINGERPRINTS[component].key: digest for component, digest in fingerprints.items()},
        vocabulary_size=vocabulary_size,
        added_id_ranges=list(_group_id_ranges(added_ids)),
        prefix=list(spec.prefix),
        suffix=list(spec.suffix),
        stop_ids=sorted(reference.declared_spec.stop_ids),
        settings=list_setting_values(reference),
        dates=format_current_dates(reference.declared_spec),
        chats=list(_record_chats(reference)),
        probes=_record_probes(reference),
    )


def _group_id_ranges(ids: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Yield the first and last id of each run of consecutive `ids`."""
    for _, group in groupby(enumerate(sorted(ids)), lambda pair: pair[1] - pair[0]):
        run = [token_id for _, token_id in group]
        yield run[0], run[-1]


def _record_chats(reference: Subject) -> Iterator[LockedChat]:
    for name, conversation in CONVERSATIONS.items():
        with suppress(SametokError):  # many templates reject a system prompt or tools
            if prompt := reference.session.render_prompt(conversation):
                messages = list(map(dict, conversation.messages))
                tools = list(map(dict, conversation.tools or ())) or None
                yield LockedChat(
                    name, messages, tools, conversation.add_generation_prompt, prompt.text, prompt.ids
                )


def _record_probes(reference: Subject) -> list[LockedProbe]:
    sample_names = get_sample_texts(reference, _LANGUAGE_SAMPLE_LENGTH)
    added_texts = (
        token.content
        for token in reference.effective_spec.added_tokens
        if is_used_in_prompts(reference.declared_spec, token)
    )
    sample_names |= {text: f"the added token {text}" for text in islice(added_texts, _MAX_ADDED_TOKEN_COUNT)}
    texts = list(dict.fromkeys([*sample_names, *generate_lock_probes(reference)]))
    results = zip(texts, reference.session.encode(texts), strict=True)
    return [LockedProbe(text, ids, sample_names.get(text, "")) for text, ids in results]
