"""The implementation of `sametok generate`: a transformers model that runs on sametok's token ids."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sametok.core.errors import SametokError
from sametok.grammar import Grammar
from sametok.tokenizer import Tokenizer, load


@dataclass(frozen=True)
class SamplingOptions:
    """The decoding options of `sametok generate`."""

    max_new_tokens: int
    temperature: float  # 0 is greedy decoding
    top_p: float
    top_k: int
    seed: int | None


class Generator:
    """A model and its tokenizer. With `device=None`, the model runs on a GPU if there is one."""

    def __init__(self, model_name: str, device: str | None) -> None:
        self._tokenizer = load(model_name)
        self._model = _load_model(model_name, device)

    def encode_prompt(self, prompt: str, system: str | None, chat: bool) -> list[int]:
        """Return the ids of `prompt`, in the chat template if `chat` is set and the model has one."""
        if chat and self._tokenizer.spec.chat_templates:
            messages = [{"role": "system", "content": system}] if system else []
            messages.append({"role": "user", "content": prompt})
            token_ids = list(self._tokenizer.encode_chat(messages, add_generation_prompt=True).ids)
        elif system:
            raise SametokError("--system needs a chat template; put the text in the prompt instead")
        else:
            token_ids = self._tokenizer.encode(prompt, split_special_tokens=True)
        if not token_ids:
            raise SametokError("the prompt is empty, and the tokenizer adds no BOS token; pass some text")
        max_id, embedding_size = max(token_ids), self._model.get_input_embeddings().num_embeddings
        if max_id >= embedding_size:
            raise SametokError(
                f"token id {max_id} ({self._tokenizer.id_to_token(max_id)!r}) exceeds the embedding size "
                f"{embedding_size:,}; remove it from the prompt"
            )
        return token_ids

    def stream_output(
        self,
        prompt_ids: list[int],
        grammar: Grammar | None,
        sampling: SamplingOptions,
        write_text: Callable[[str], None],
    ) -> bool:
        """Stream the output to `write_text`. Return False if the token limit left `grammar` incomplete."""
        import torch

        stop_ids = self._collect_stop_ids()
        processors = [grammar.logits_processor(self._tokenizer, stop_ids=stop_ids)] if grammar else []
        if sampling.seed is not None:
            torch.manual_seed(sampling.seed)
        self._model.generation_config = self._build_generation_config(len(prompt_ids), sampling, stop_ids)
        input_ids = torch.tensor([prompt_ids], device=self._model.device)
        output = self._model.generate(
            input_ids,
            attention_mask=torch.ones_like(input_ids),
            logits_processor=processors,
            streamer=_TextStreamer(self._tokenizer, stop_ids, write_text),
        )
        return all(processor.is_complete(output)[0] for processor in processors)

    def _collect_stop_ids(self) -> list[int]:
        eos_ids = self._model.generation_config.eos_token_id
        stop_ids = [*self._tokenizer.stop_ids, *(eos_ids if isinstance(eos_ids, list) else [eos_ids])]
        return [stop_id for stop_id in dict.fromkeys(stop_ids) if stop_id is not None]

    def _build_generation_config(
        self, prompt_length: int, sampling: SamplingOptions, stop_ids: list[int]
    ) -> Any:
        """Return a config without the model's decoding defaults, such as beams or a repetition penalty."""
        from transformers import GenerationConfig

        model_defaults = self._model.generation_config
        options = {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": sampling.top_k}
        return GenerationConfig(
            max_new_tokens=self._clamp_new_token_count(prompt_length, sampling.max_new_tokens),
            do_sample=sampling.temperature > 0,
            **(options if sampling.temperature else {}),
            eos_token_id=stop_ids or None,
            pad_token_id=stop_ids[0] if stop_ids else 0,
            bos_token_id=model_defaults.bos_token_id,
            decoder_start_token_id=model_defaults.decoder_start_token_id,
            forced_bos_token_id=model_defaults.forced_bos_token_id,
        )

    def _clamp_new_token_count(self, prompt_length: int, requested_count: int) -> int:
        """Return `requested_count`, reduced to what fits in the model's context."""
        config = self._model.config
        context_length = getattr(config, "max_position_embeddings", None)
        if context_length is None:
            return requested_count
        if prompt_length >= context_length:
            raise SametokError(
                f"the prompt has {prompt_length:,} tokens, and the model takes {context_length:,} "
                "including the output; shorten the prompt"
            )
        decoder_prompt_length = 1 if config.is_encoder_decoder else prompt_length
        return min(requested_count, int(context_length) - decoder_prompt_length)


class _TextStreamer:
    """Decode generated ids as they arrive. `put` and `end` are transformers' streamer interface."""

    def __init__(self, tokenizer: Tokenizer, stop_ids: list[int], write_text: Callable[[str], None]) -> None:
        self._tokenizer = tokenizer
        self._stream = tokenizer.decode_stream(skip_special_tokens=True)
        self._stop_ids = stop_ids
        self._write_text = write_text
        self._has_received_prompt = False

    def put(self, token_ids: Any) -> None:
        if self._has_received_prompt:
            text_ids = filter(self._is_text, token_ids.flatten().tolist())
            self._write_text("".join(map(self._stream.step, text_ids)))
        self._has_received_prompt = True

    def end(self) -> None:
        self._write_text(self._stream.flush())

    def _is_text(self, token_id: int) -> bool:
        return token_id < len(self._tokenizer) and token_id not in self._stop_ids


def _load_model(model_name: str, device: str | None) -> Any:
    try:
        import torch
        import transformers
    except ImportError:
        raise SametokError("generation requires torch and transformers; install sametok[torch]") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source, revision = model_name, ""
    if not Path(model_name).exists():
        source, _, revision = model_name.partition("@")
    options = {"revision": revision or None, "trust_remote_code": False}
    device = device or _select_device()
    try:
        if transformers.AutoConfig.from_pretrained(source, **options).is_encoder_decoder:
            model_class = transformers.AutoModelForSeq2SeqLM
        else:
            model_class = transformers.AutoModelForCausalLM
        dtype = torch.float32 if device == "cpu" else "auto"  # half precision is slow on most CPUs
        return model_class.from_pretrained(source, torch_dtype=dtype, **options).to(device)
    except Exception as error:  # noqa: BLE001 (transformers, safetensors and torch share no error type)
        reason = str(error).strip().partition("\n")[0]
        raise SametokError(f"{model_name}: transformers cannot run it on {device}: {reason}") from None


def _select_device() -> str:
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"
