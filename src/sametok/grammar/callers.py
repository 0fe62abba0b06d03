"""The state of the generation loop that is calling a logits processor, read from the loop's stack frame.

transformers and llama-cpp-python pass a processor only ids and logits, and do not tell it when a generation
starts. These documented behaviours need more, and no public interface provides it:

- Reuse of a processor, also across threads. If a prompt is the previous prompt plus the beginning of its
  output, the first call has the same arguments as another step of the previous generation. Only the prompt
  length distinguishes them.
- `eos_token_id` and `forced_bos_token_id`, which are arguments of `generate`.
- A text-generation pipeline, which decodes the output with its prompt and so keeps the prefix space.
- llama-cpp-python's `draft_model`, whose unverified tokens are appended to the ids.

If no known frame or variable is found, the processor infers the prompt length from the ids.
"""

import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any, NamedTuple

# Each is a module name and a function name.
_TRANSFORMERS_GENERATE = ("transformers.generation.utils", "generate")
_TRANSFORMERS_PIPELINE = ("transformers.pipelines.text_generation", "_forward")
_LLAMA_CPP_COMPLETION = ("llama_cpp.llama", "_create_completion")
_LLAMA_CPP_GENERATE = ("llama_cpp.llama", "generate")
_FUNCTION_NAMES = {
    name
    for _, name in (
        _TRANSFORMERS_GENERATE,
        _TRANSFORMERS_PIPELINE,
        _LLAMA_CPP_COMPLETION,
        _LLAMA_CPP_GENERATE,
    )
}


class CallerContext(NamedTuple):
    """What is known about the calling loop. The defaults describe an unknown loop."""

    prompt_length: int | None = None  # the number of ids in each row before the constrained text
    stop_ids: tuple[int, ...] = ()  # the ids at which the loop stops
    keeps_prefix_space: bool = False  # the output is decoded together with the prompt


def read_caller_context(decodes_with_prompt: bool) -> CallerContext:
    """Return the context of the generation loop on the current call stack.

    Pass `decodes_with_prompt` if a decoder-only model's output is known to be decoded with its prompt.
    """
    frames = _find_loop_frames()
    if _TRANSFORMERS_GENERATE in frames:
        variables = frames[_TRANSFORMERS_GENERATE].f_locals
        return _read_transformers_context(variables, decodes_with_prompt or _TRANSFORMERS_PIPELINE in frames)
    if _LLAMA_CPP_COMPLETION in frames:
        prompt_ids = frames[_LLAMA_CPP_COMPLETION].f_locals.get("prompt_tokens")
        if prompt_ids:
            return CallerContext(len(prompt_ids))
    return CallerContext()


def read_verified_length() -> int | None:
    """Return how many of llama-cpp-python's ids precede the draft tokens, or None outside its loop."""
    frame = _find_loop_frames().get(_LLAMA_CPP_GENERATE)
    return frame.f_locals["sample_idx"] + 1 if frame and "sample_idx" in frame.f_locals else None


def _find_loop_frames() -> dict[tuple[Any, str], FrameType]:
    """Return the outermost frame of each function: an assistant's `generate` runs inside the main model's."""
    frames = {}
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code.co_name in _FUNCTION_NAMES:
            frames[frame.f_globals.get("__name__"), frame.f_code.co_name] = frame
        frame = frame.f_back
    return frames


def _read_transformers_context(variables: Mapping[str, Any], decodes_with_prompt: bool) -> CallerContext:
    prompt_ids, config = variables.get("input_ids"), variables.get("generation_config")
    if prompt_ids is None or config is None:
        return CallerContext()
    prompt_length = prompt_ids.shape[-1]
    if prompt_length == 1 and config.forced_bos_token_id is not None:
        prompt_length = 2  # the forced token, such as a translation's target language, is not output text
    eos_ids = config.eos_token_id
    if hasattr(eos_ids, "tolist"):  # a torch or NumPy value
        eos_ids = eos_ids.tolist()
    stop_ids = (eos_ids,) if isinstance(eos_ids, int) else tuple(map(int, eos_ids or ()))
    keeps_prefix_space = decodes_with_prompt and not variables["self"].config.is_encoder_decoder
    return CallerContext(prompt_length, stop_ids, keeps_prefix_space)
