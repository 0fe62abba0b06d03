"""Defaults that the tokenizer classes of transformers 4 supply, and that a model's files do not record."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from sametok.core.spec import Json

UNLIMITED_LENGTH = 10**9  # a `model_max_length` from here up means no limit; transformers saves 1e30
CLEAN_UP_KEY = "clean_up_tokenization_spaces"

# Classes with logic that no file can express, such as switching languages, accepting bounding boxes or
# tables, or decoding timestamps.
_CLASSES_WITH_CUSTOM_LOGIC = (
    "Whisper Nllb MBart MBart50 M2M100 Marian SeamlessM4T PLBart LayoutLMv2 LayoutLMv3 LayoutXLM MarkupLM "
    "Udop Tapas Luke MLuke Wav2Vec2CTC Speech2Text SpeechT5 Nougat DPRReader"
)


@dataclass(frozen=True)
class TokenizerClass:
    """The defaults of one tokenizer class.

    Attributes:
        name: The class name without "Tokenizer" and "Fast". Empty if no class is declared or implied.
        special_tokens: The default token of each role.
        prefix: The tokens before a text, each a role or a token string, for a format with no post-processor.
        suffix: The tokens after a text, likewise.
        pair: The style of the template for a text pair.
        honours_flags: Whether `add_bos_token` and `add_eos_token` override a tokenizer.json's post-processor.
        extra_ids: The number of `<extra_id_N>` sentinel tokens that follow the vocabulary.
        padding_side: The default of `padding_side`.
        type_ids: Whether the model takes `token_type_ids`.
    """

    name: str = ""
    special_tokens: Mapping[str, str] = field(default_factory=dict)
    prefix: tuple[str, ...] = ()
    suffix: tuple[str, ...] = ()
    pair: Literal["plain", "bert", "roberta", "t5", "whisper"] = "plain"
    applies_bos_eos_flags: bool = False
    extra_ids: int = 0
    padding_side: Literal["left", "right"] = "right"
    type_ids: bool = False

    @property
    def irreplaceable_reason(self) -> str | None:
        """The reason that the generic class cannot replace this class, or None if it can."""
        if self.name not in _CLASSES_WITH_CUSTOM_LOGIC.split():
            return None
        return (
            f"{self.name}Tokenizer has logic that no file can express, so it cannot be replaced: "
            "use another release"
        )


def _build_roles(**tokens: str) -> dict[str, str]:
    return {f"{role}_token": token for role, token in tokens.items()}


_END_OF_TEXT = "<|endoftext|>"
_GPT2 = TokenizerClass(special_tokens=_build_roles(bos=_END_OF_TEXT, eos=_END_OF_TEXT, unk=_END_OF_TEXT))
_LLAMA = TokenizerClass(
    special_tokens=_build_roles(bos="<s>", eos="</s>", unk="<unk>"),
    prefix=("bos_token",),
    applies_bos_eos_flags=True,
    padding_side="left",
)
_BERT = TokenizerClass(
    special_tokens=_build_roles(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]"),
    prefix=("cls_token",),
    suffix=("sep_token",),
    pair="bert",
    type_ids=True,
)
_ROBERTA = TokenizerClass(
    special_tokens=_build_roles(
        bos="<s>", eos="</s>", sep="</s>", cls="<s>", unk="<unk>", pad="<pad>", mask="<mask>"
    ),
    prefix=("cls_token",),
    suffix=("sep_token",),
    pair="roberta",
)
_T5 = TokenizerClass(
    special_tokens=_build_roles(eos="</s>", unk="<unk>", pad="<pad>"), suffix=("eos_token",), pair="t5"
)

# By class name, without "Tokenizer" and "Fast".
CLASSES: Mapping[str, TokenizerClass] = {
    "Llama": _LLAMA,
    "CodeLlama": _LLAMA,
    "Gemma": replace(_LLAMA, special_tokens=_build_roles(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>")),
    "Cohere": replace(
        _LLAMA, special_tokens=_build_roles(bos="<BOS_TOKEN>", eos="<|END_OF_TURN_TOKEN|>", unk="<UNK>")
    ),
    "GPTNeoX": replace(_GPT2, applies_bos_eos_flags=True),
    "GPT2": _GPT2,
    "CodeGen": _GPT2,
    "Whisper": replace(
        _GPT2, prefix=("<|startoftranscript|>", "<|notimestamps|>"), suffix=("eos_token",), pair="whisper"
    ),
    "Qwen2": TokenizerClass(
        special_tokens=_build_roles(eos=_END_OF_TEXT, unk=_END_OF_TEXT, pad=_END_OF_TEXT)
    ),
    "Bloom": TokenizerClass(special_tokens=_build_roles(bos="<s>", eos="</s>", unk="<unk>", pad="<pad>")),
    "Bert": _BERT,
    "Electra": _BERT,
    "MobileBert": _BERT,
    "Deberta": _BERT,
    "DebertaV2": _BERT,
    "DistilBert": replace(_BERT, type_ids=False),
    "Albert": replace(
        _BERT, special_tokens={**_BERT.special_tokens, **_build_roles(unk="<unk>", pad="<pad>")}
    ),
    "MPNet": replace(_ROBERTA, special_tokens={**_ROBERTA.special_tokens, **_build_roles(unk="[UNK]")}),
    "Roberta": _ROBERTA,
    "Bart": _ROBERTA,
    "Longformer": _ROBERTA,
    "XLMRoberta": _ROBERTA,
    "Camembert": _ROBERTA,
    "XLNet": TokenizerClass(padding_side="left", type_ids=True),
    "T5": replace(_T5, extra_ids=100),
    "MT5": _T5,
    "ByT5": _T5,
}

# The class that AutoTokenizer selects if none is declared, by `model_type` without punctuation.
_CLASS_NAMES_BY_MODEL_TYPE = {
    "mistral": "Llama",
    "mixtral": "Llama",
    "phi3": "Llama",
    "gemma2": "Gemma",
    "gemma3": "Gemma",
    "gemma3text": "Gemma",
    "qwen2moe": "Qwen2",
    "qwen3": "Qwen2",
    "qwen3moe": "Qwen2",
    "gptneo": "GPT2",
    "gptj": "GPT2",
    "gptbigcode": "GPT2",
    "opt": "GPT2",
    "longt5": "T5",
} | {name.lower(): name for name in CLASSES}

# The names of the class that loads tokenizer.json unchanged, in transformers 4 and in transformers 5.
GENERIC_CLASS_NAMES = ("PreTrained", "TokenizersBackend")

_BYTE_LEVEL_OPTIONS = {"errors": "replace", "trim_offsets": True}
_LLAMA_OPTIONS = {"legacy": True, "use_default_system_prompt": False, "spaces_between_special_tokens": False}
_WORDPIECE_OPTIONS = {"do_lower_case": True, "do_basic_tokenize": True, "tokenize_chinese_chars": True}
# The defaults of the keys in tokenizer_config.json that only some classes read, by class name.
OPTION_DEFAULTS: Mapping[str, Json] = {
    **dict.fromkeys(("GPT2", "CodeGen", "Qwen2", "Roberta", "Bart", "Longformer"), _BYTE_LEVEL_OPTIONS),
    **dict.fromkeys(("Llama", "Gemma"), _LLAMA_OPTIONS),
    **dict.fromkeys(("Bert", "Electra", "MobileBert", "DistilBert", "MPNet"), _WORDPIECE_OPTIONS),
    "Albert": {"do_lower_case": True, "remove_space": True, "keep_accents": False},
    "DebertaV2": {"do_lower_case": False, "split_by_punct": False},
    "T5": {"extra_ids": CLASSES["T5"].extra_ids, "legacy": True},
}


def get_tokenizer_class(settings: Json) -> TokenizerClass:
    """Return the class that `tokenizer_class` in `settings` names, or else the class of `model_type`.

    A class that is not in `CLASSES` supplies no defaults.
    """
    if declared_name := settings.get("tokenizer_class"):
        name = str(declared_name).removesuffix("Fast").removesuffix("Tokenizer")
    else:
        model_type = str(settings.get("model_type")).replace("-", "").replace("_", "")
        name = _CLASS_NAMES_BY_MODEL_TYPE.get(model_type, "")
    return replace(CLASSES.get(name, TokenizerClass()), name=name)
