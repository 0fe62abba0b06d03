"""Changes that transformers' tokenizer classes make to a SentencePiece model, and that no file records."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sametok.core.errors import TokenizerFileError
from sametok.core.spec import AddedToken, FieldLocation, Json, Spec, TemplatePiece


@dataclass(frozen=True)
class ModelFamily:
    """The behavior that a group of tokenizer classes shares.

    Attributes:
        single_template: The post-processing of one text, in the syntax of tokenizers' TemplateProcessing.
        pair_template: The post-processing of a text pair, in the same syntax.
        leading_tokens: Tokens that take the lowest ids, which shifts every other id.
        replaced_pieces: The first pieces of the file, which `leading_tokens` replace.
        trailing_tokens: Special tokens that follow the last piece.
        roles: Special tokens by role.
        preprocessing_defaults: The defaults of `do_lower_case` and `keep_accents`, if the class preprocesses
            the text.
    """

    single_template: str
    pair_template: str
    leading_tokens: tuple[str, ...] = ()
    replaced_pieces: tuple[str, ...] = ()
    trailing_tokens: tuple[str, ...] = ()
    roles: Mapping[str, str] = field(default_factory=dict)
    preprocessing_defaults: Json = field(default_factory=dict)


_FAIRSEQ = ModelFamily(
    "<s> $A </s>",
    "<s> $A </s> </s> $B </s>",
    leading_tokens=("<s>", "<pad>", "</s>", "<unk>"),
    replaced_pieces=("<unk>", "<s>", "</s>"),
    trailing_tokens=("<mask>",),
    roles={"cls_token": "<s>", "sep_token": "</s>", "mask_token": "<mask>"},
)
_BERT = ModelFamily(
    "[CLS] $A [SEP]",
    "[CLS] $A [SEP] $B:1 [SEP]:1",
    trailing_tokens=("[MASK]",),
    roles={"cls_token": "[CLS]", "sep_token": "[SEP]", "mask_token": "[MASK]"},
)
_MBART_25_LANGUAGES = (
    "ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM "
    "ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN"
)
_MBART_50_LANGUAGES = (
    f"{_MBART_25_LANGUAGES} af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN "
    "mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI"
)


def _build_translation_family(single_template: str, languages: str) -> ModelFamily:
    trailing_tokens = (*languages.split(), "<mask>")
    return replace(
        _FAIRSEQ,
        single_template=single_template,
        pair_template=single_template.replace("$A", "$A $B"),
        trailing_tokens=trailing_tokens,
    )


# By tokenizer class name or by model_type, in lower case and without punctuation.
_FAMILIES = {
    "xlmroberta": _FAIRSEQ,
    "xlmrobertaxl": _FAIRSEQ,
    "xmod": _FAIRSEQ,
    "camembert": replace(
        _FAIRSEQ,
        leading_tokens=("<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>", "<unk>NOTUSED"),
        replaced_pieces=("<unk>",),
    ),
    "xglm": replace(
        _FAIRSEQ,
        single_template="</s> $A",
        pair_template="</s> $A </s> </s> $B",
        trailing_tokens=tuple(f"<madeupword{number}>" for number in range(7)),
    ),
    "mbart": _build_translation_family("$A </s> en_XX", _MBART_25_LANGUAGES),
    "mbart50": _build_translation_family("en_XX $A </s>", _MBART_50_LANGUAGES),
    "nllb": _build_translation_family("eng_Latn $A </s>", ""),
    "pegasus": ModelFamily(
        "$A </s>",
        "$A $B </s>",
        leading_tokens=(
            "<pad>",
            "</s>",
            "<mask_1>",
            "<mask_2>",
            *(f"<unk_{number}>" for number in range(2, 103)),
        ),
        replaced_pieces=("<pad>", "</s>"),
        roles={"mask_token": "<mask_2>"},
    ),
    "debertav2": _BERT,
    "bigbird": _BERT,
    "albert": replace(_BERT, preprocessing_defaults={"do_lower_case": True, "keep_accents": False}),
    "xlnet": ModelFamily(
        "$A <sep> <cls>",
        "$A <sep> $B:1 <sep>:1 <cls>:2",
        roles={"cls_token": "<cls>", "sep_token": "<sep>", "mask_token": "<mask>"},
        preprocessing_defaults={"do_lower_case": False, "keep_accents": False},
    ),
}
# These classes take their ids from a separate vocab.json.
_UNSUPPORTED_FAMILIES = ("marian", "m2m100", "speech2text")
# The language tokens in the templates above, which `src_lang` replaces.
_DEFAULT_LANGUAGES = ("en_XX", "eng_Latn")

# The tokens with ids 0 to 3 in a model that was trained with fairseq.
FAIRSEQ_LEADING_TOKENS = _FAIRSEQ.leading_tokens


def find_model_family(spec: Spec, class_name: str, settings: Json) -> ModelFamily | None:
    """Return the family that `class_name` or `model_type` names, or that the ids in `settings` imply."""
    family_name = "".join(filter(str.isalnum, (class_name or str(settings.get("model_type"))).lower()))
    if family_name in _UNSUPPORTED_FAMILIES:
        raise TokenizerFileError(
            spec.name,
            "the model's tokenizer class takes its ids from a vocab.json, which is not supported; "
            "to use the ids of this file, copy it to another directory",
        )
    family = _FAMILIES.get(family_name)
    if family is None:
        if not (_has_fairseq_ids(settings) and _starts_with_pieces(spec, _FAIRSEQ.replaced_pieces)):
            return None
        family = replace(_FAIRSEQ, trailing_tokens=())
    elif not _starts_with_pieces(spec, family.replaced_pieces):
        family = replace(family, leading_tokens=())  # the file already has the shifted ids
    languages = settings.get("additional_special_tokens") or settings.get("extra_special_tokens")
    if family_name == "nllb" and isinstance(languages, list):  # its languages differ between releases
        family = replace(family, trailing_tokens=(*map(str, languages), "<mask>"))
    return _apply_source_language(family, settings.get("src_lang"))


def add_family_tokens(spec: Spec, family: ModelFamily, settings: Json, piece_count: int) -> Spec:
    """Return `spec` with the trailing tokens, the roles and the post-processing of `family`.

    Trailing tokens are numbered from `piece_count`, unless `settings` declares their ids.
    """
    ids = {token.content: token.id for token in spec.added_tokens}
    declared_ids = {
        content: int(key) for key, content in _get_declared_tokens(settings).items() if key.isdecimal()
    }
    location = FieldLocation(spec.name, "pieces", "are followed by tokens that the model's class adds")
    new_contents = [content for content in family.trailing_tokens if content not in ids]
    trailing_tokens = [
        AddedToken(
            declared_ids.get(content, token_id),
            content,
            special=True,
            lstrip=content == "<mask>",
            location=location,
        )
        for token_id, content in enumerate(new_contents, piece_count)
    ]
    ids |= {token.content: token.id for token in trailing_tokens}
    roles = {role: content for role, content in family.roles.items() if content in ids}
    added_tokens = [
        replace(token, special=True) if token.content in roles.values() else token
        for token in spec.added_tokens
    ]
    spec = replace(
        spec, added_tokens=(*added_tokens, *trailing_tokens), special_tokens={**spec.special_tokens, **roles}
    )
    prefix_tokens, _, suffix_tokens = (part.split() for part in family.single_template.partition("$A"))
    if not ids.keys() >= {*prefix_tokens, *suffix_tokens}:
        return spec
    return replace(
        spec,
        prefix=tuple(ids[content] for content in prefix_tokens),
        suffix=tuple(ids[content] for content in suffix_tokens),
        pair=tuple(_parse_template_piece(item, ids) for item in family.pair_template.split()),
    )


def _has_fairseq_ids(settings: Json) -> bool:
    declared_tokens = _get_declared_tokens(settings)
    first_tokens = tuple(declared_tokens.get(str(index)) for index in range(len(FAIRSEQ_LEADING_TOKENS)))
    return first_tokens == FAIRSEQ_LEADING_TOKENS or settings.get("fairseq_ids") is True


def _starts_with_pieces(spec: Spec, pieces: tuple[str, ...]) -> bool:
    first_tokens = [(token.id, token.content) for token in spec.added_tokens[: len(pieces)]]
    return first_tokens == list(enumerate(pieces))


def _apply_source_language(family: ModelFamily, language: object) -> ModelFamily:
    if not isinstance(language, str) or language not in family.trailing_tokens:
        return family
    for default_language in _DEFAULT_LANGUAGES:
        family = replace(
            family,
            single_template=family.single_template.replace(default_language, language),
            pair_template=family.pair_template.replace(default_language, language),
        )
    return family


def _get_declared_tokens(settings: Json) -> dict[str, str]:
    """Return the token contents in `added_tokens_decoder`, by its keys, which are ids as strings."""
    decoder = settings.get("added_tokens_decoder")
    entries = decoder.items() if isinstance(decoder, dict) else ()
    return {key: str(token.get("content")) for key, token in entries if isinstance(token, dict)}


def _parse_template_piece(item: str, ids: dict[str, int]) -> TemplatePiece:
    """Parse one item of a template, such as "$A" or "[SEP]:1"."""
    content, _, type_suffix = item.partition(":")
    type_id = int(type_suffix or 0)
    if content == "$A":
        return TemplatePiece("A", type_id)
    if content == "$B":
        return TemplatePiece("B", type_id)
    return TemplatePiece(ids[content], type_id)
