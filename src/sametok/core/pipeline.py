"""Building, flattening, normalizing and comparing pipeline components.

A *component* is a normalizer, pre-tokenizer, decoder or post-processor in the notation of tokenizer.json.
It is either one *step*, such as `{"type": "NFC"}`, or a `Sequence` of components.
"""

from collections.abc import Iterable

from sametok.core.spec import Component, Json

# Real files nest at most two Sequences. The limit keeps recursion over an untrusted file shallow.
MAX_SEQUENCE_DEPTH = 32

BYTE_LEVEL_STEP: Json = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": False,
    "use_regex": False,
}
DIGITS_STEP: Json = {"type": "Digits", "individual_digits": True}
PREPEND_STEP: Json = {"type": "Prepend", "prepend": "▁"}
ESCAPE_SPACE_STEP: Json = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
UNESCAPE_SPACE_STEP: Json = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
STRIP_STEP: Json = {"type": "Strip", "content": " ", "start": 1, "stop": 0}

# The key under which a Sequence lists its members.
_MEMBER_KEYS: dict[str, str] = {
    Component.NORMALIZER: "normalizers",
    Component.PRE_TOKENIZER: "pretokenizers",
    Component.DECODER: "decoders",
    "post_processor": "processors",
}
# The values that `tokenizers` assumes for omitted options, by step type.
_DEFAULT_OPTIONS: dict[str, Json] = {
    "ByteLevel": {"use_regex": True},
    "Metaspace": {"prepend_scheme": "always", "split": True},
}
# Options that do not affect token ids: one changes only offsets, and the other is obsolete.
_IGNORED_OPTIONS = ("trim_offsets", "str_rep")


def build_replace_step(pattern: str, content: str, pattern_type: str = "Regex") -> Json:
    """Return a step that replaces `pattern` with `content`. `pattern_type` is "Regex" or "String"."""
    return {"type": "Replace", "pattern": {pattern_type: pattern}, "content": content}


def build_split_step(pattern: str, behavior: str = "Isolated") -> Json:
    """Return a step that splits at the regex `pattern`. `behavior` specifies what happens to a match."""
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}


def build_sequence(member_key: str, *members: Json) -> Json:
    """Return a Sequence that lists `members` under `member_key`, or the member itself if there is one."""
    return members[0] if len(members) == 1 else {"type": "Sequence", member_key: list(members)}


def build_component(component: str, steps: Iterable[Json]) -> Json | None:
    """Return a `component` that `tokenizers` can load, from normalized `steps`. None if there are no steps.

    `tokenizers` requires the `trim_offsets` option of ByteLevel, which `normalize_steps` removes.
    """
    members = [{"trim_offsets": False, **step} if step.get("type") == "ByteLevel" else step for step in steps]
    return {"type": "Sequence", _MEMBER_KEYS[component]: members} if members else None


def is_well_formed(component: object, depth: int = 0) -> bool:
    """Return whether `flatten_steps` can process `component`, and every step has a type.

    The options of each step are left for the engine to validate.
    """
    if not isinstance(component, dict) or not isinstance(component.get("type"), str):
        return False
    member_lists = [component.get(key, []) for key in _MEMBER_KEYS.values()]
    return depth <= MAX_SEQUENCE_DEPTH and all(
        isinstance(members, list) and all(is_well_formed(member, depth + 1) for member in members)
        for members in member_lists
    )


def flatten_steps(component: Json | None) -> list[Json]:
    """Return the steps of `component` in order, with every Sequence expanded."""
    if component is None:
        return []
    if component.get("type") != "Sequence":
        return [component]
    members = (member for key in _MEMBER_KEYS.values() for member in component.get(key, ()))
    return [step for member in members for step in flatten_steps(member)]


def normalize_steps(component: Json | None) -> list[Json]:
    """Return the steps of `component` in a form that can be compared for equality.

    Default options are filled in, and options that do not affect token ids are removed.
    """
    return [_normalize_step(step) for step in flatten_steps(component)]


def normalize_decoder_steps(decoder: Json | None) -> list[Json]:
    """Return `normalize_steps(decoder)` without the options of ByteLevel, which decoding ignores."""
    steps = normalize_steps(decoder)
    return [{"type": "ByteLevel"} if step["type"] == "ByteLevel" else step for step in steps]


def find_changed_step_types(old: list[Json], new: list[Json]) -> frozenset[str]:
    """Return the types of the steps that `new` drops from, adds to or changes in `old`.

    Both arguments are lists of normalized steps. The result is empty if only the order differs.
    """
    return frozenset(_list_step_types([*_subtract_steps(old, new), *_subtract_steps(new, old)]))


def describe_step_changes(old: list[Json], new: list[Json]) -> str:
    """Return display text for how the normalized steps `new` differ from `old`, such as "drops Digits"."""
    dropped, added = _subtract_steps(old, new), _subtract_steps(new, old)
    dropped_types, added_types = _list_step_types(dropped), _list_step_types(added)
    if not dropped and not added:
        return "reorders the steps"
    if not added:
        return f"drops {' + '.join(dropped_types)}"
    if not dropped:
        return f"adds {' + '.join(added_types)}"
    if dropped_types != added_types:
        return f"has {' + '.join(added_types)} instead of {' + '.join(dropped_types)}"
    old_step, new_step = dropped[0], added[0]
    options = sorted(key for key in {*old_step, *new_step} if old_step.get(key) != new_step.get(key))
    return f"changes {' and '.join(options)} of {added_types[0]}"


def _normalize_step(step: Json) -> Json:
    options = {"type": "", **_DEFAULT_OPTIONS.get(step.get("type", ""), {}), **step}
    # Older files have `add_prefix_space` instead of `prepend_scheme`.
    if options["type"] == "Metaspace" and options.pop("add_prefix_space", True) is False:
        options["prepend_scheme"] = "never"
    return {key: value for key, value in options.items() if key not in _IGNORED_OPTIONS}


def _subtract_steps(steps: list[Json], excluded: list[Json]) -> list[Json]:
    return [step for step in steps if step not in excluded]


def _list_step_types(steps: list[Json]) -> list[str]:
    return [str(step.get("type")) for step in steps]
