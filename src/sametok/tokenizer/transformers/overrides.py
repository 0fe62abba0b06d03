"""The `to_transformers` overrides that change ids. `PreTrainedTokenizerFast` would ignore them."""

from dataclasses import replace

from sametok.core.errors import SametokError
from sametok.core.pipeline import flatten_steps
from sametok.core.spec import Component, Json, Spec

_PREPEND_SPACE_STEP: Json = {"type": "Prepend", "prepend": " "}
_COLLAPSE_PREFIX_SPACE_STEP: Json = {"type": "Replace", "pattern": {"Regex": r"\A  "}, "content": " "}


def apply_overrides(spec: Spec, overrides: Json) -> Spec:
    """Return `spec` with the BOS, EOS and prefix space options in `overrides` built into its pipeline."""
    spec = _override_affix(spec, Component.PREFIX, "bos_token", overrides)
    spec = _override_affix(spec, Component.SUFFIX, "eos_token", overrides)
    add_prefix_space = overrides.get("add_prefix_space")
    return spec if add_prefix_space is None else _override_prefix_space(spec, bool(add_prefix_space))


def _override_affix(spec: Spec, component: Component, role: str, overrides: Json) -> Spec:
    """Apply the overrides `role` and `add_{role}` to `component`, which is the prefix or the suffix."""
    old_token = spec.special_tokens.get(role)
    new_token = overrides.get(role, old_token)
    old_ids: tuple[int, ...] = getattr(spec, component)
    should_add = overrides.get(f"add_{role}")
    # Without `add_{role}`, a new token matters only if the old one is what the post-processor adds.
    if should_add is None and (new_token == old_token or old_ids != (spec.get_token_id(old_token or ""),)):
        return spec
    token_id = spec.get_token_id(str(new_token or ""))
    if token_id is None and should_add:
        raise SametokError(
            f"{spec.name}: add_{role}=True requires a {role} that is in the vocabulary, got {new_token!r}; "
            f"pass {role}="
        )
    new_ids: tuple[int, ...]
    if should_add is False or token_id is None:
        new_ids = ()
    elif old_ids and new_token == old_token:
        new_ids = old_ids
    else:
        new_ids = (token_id,)
    if new_ids != old_ids:
        spec = replace(spec, pair=(), **{component.value: new_ids})  # type: ignore[arg-type]
    if token_id is not None:
        spec = replace(spec, special_tokens={**spec.special_tokens, role: str(new_token)})
    return spec


def _override_prefix_space(spec: Spec, add_prefix_space: bool) -> Spec:
    normalizer_steps, pre_tokenizer_steps = flatten_steps(spec.normalizer), flatten_steps(spec.pre_tokenizer)
    step_types = {step["type"] for step in (*normalizer_steps, *pre_tokenizer_steps)}
    if not add_prefix_space:
        if "Prepend" in step_types:
            # These steps only remove the prepended space after an added token.
            pre_tokenizer_steps = [
                step
                for step in pre_tokenizer_steps
                if step["type"] != "Metaspace" and step.get("behavior") != "Removed"
            ]
        normalizer_steps = [step for step in normalizer_steps if step["type"] != "Prepend"]
        decoder_steps = [step for step in flatten_steps(spec.decoder) if step["type"] != "Strip"]
        spec = replace(spec, decoder=spec.decoder and {"type": "Sequence", "decoders": decoder_steps})
    elif "ByteLevel" in step_types and len(pre_tokenizer_steps) > 1:
        # After another split, the `add_prefix_space` of ByteLevel would add a space to every word.
        normalizer_steps += _PREPEND_SPACE_STEP, _COLLAPSE_PREFIX_SPACE_STEP
    elif step_types.isdisjoint({"ByteLevel", "Metaspace", "Prepend"}) and spec.model.options.get(
        "byte_fallback"
    ):
        normalizer_steps.insert(0, _PREPEND_SPACE_STEP)

    is_single_step = len(pre_tokenizer_steps) == 1
    updates_by_type: dict[str, Json] = {
        "ByteLevel": {"add_prefix_space": add_prefix_space and is_single_step}
    }
    if "Prepend" not in step_types:
        prepend_scheme = "always" if add_prefix_space else "never"
        updates_by_type["Metaspace"] = {
            "add_prefix_space": add_prefix_space,
            "prepend_scheme": prepend_scheme,
        }
    pre_tokenizer_steps = [{**step, **updates_by_type.get(step["type"], {})} for step in pre_tokenizer_steps]
    pre_tokenizer = (
        pre_tokenizer_steps[0]
        if is_single_step
        else {"type": "Sequence", "pretokenizers": pre_tokenizer_steps}
    )
    normalizer = {"type": "Sequence", "normalizers": normalizer_steps}
    return replace(spec, normalizer=normalizer, pre_tokenizer=pre_tokenizer)
