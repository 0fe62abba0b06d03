"""The partition of characters into equivalence classes."""

from dataclasses import replace

from sametok.checking.fuzzing.probes.character_classes import build_alphabet
from sametok.core.pipeline import build_split_step


def test_alphabet_follows_pattern_and_normalizer(reference):
    split_step = build_split_step(r"[α-γ]{2}x|\x{2603}")
    spec = replace(reference.declared_spec, pre_tokenizer=split_step, normalizer={"type": "NFKC"})
    alphabet = build_alphabet([spec], "αβδεﬁ")
    classes = {character: members for members in alphabet.classes for character in members}
    assert classes["α"] == classes["β"] != classes["δ"] == classes["ε"] != classes["ﬁ"]
    assert classes["\u2603"] == "\u2603"
    assert "ααx" in alphabet.literals
