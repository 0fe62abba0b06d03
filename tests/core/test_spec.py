"""Lookups on a Spec."""

import pickle

from hypothesis import given
from hypothesis import strategies as st

from sametok.core.spec import AddedToken, Component, DeclaredValue, FieldLocation, Model, Spec, Vocabulary


def build_spec(**fields):
    model = Model.from_vocabulary("BPE", {}, Vocabulary(["a", None, "c"], {"a": 0, "c": 2}))
    return Spec("m/tokenizer.json", "tokenizer.json", "tokenizers", model, **fields)


def test_added_tokens_take_priority_in_lookups():
    spec = build_spec(added_tokens=(AddedToken(2, "<x>"), AddedToken(2, "<y>"), AddedToken(5, "a")))
    assert [spec.get_token_id(text) for text in ("a", "c", "<y>", "z")] == [5, 2, 2, None]
    assert [spec.get_token_text(token_id) for token_id in (-1, 0, 1, 2, 4)] == [None, "a", None, "<x>", None]


@given(st.lists(st.builds(AddedToken, st.integers(0, 5), st.sampled_from("axy")), max_size=4))
def test_texts_by_id_match_single_lookups(added_tokens):
    spec = build_spec(added_tokens=tuple(added_tokens))
    expected = {token_id: text for token_id in range(6) if (text := spec.get_token_text(token_id))}
    assert spec.get_texts_by_id() == expected


def test_declared_values_are_filtered_by_component_in_order():
    location = FieldLocation("m/config.json", "eos_token_id")
    components = (Component.STOP_IDS, Component.PREFIX, Component.STOP_IDS)
    values = tuple(DeclaredValue(component, (index,), location) for index, component in enumerate(components))
    assert build_spec(declared_values=values).get_declared_values(Component.STOP_IDS) == [
        values[0],
        values[2],
    ]


def test_location_defaults_to_component_name():
    location = FieldLocation("m/config.json", "eos_token_id")
    spec = build_spec(locations={Component.STOP_IDS: location})
    assert spec.get_location(Component.STOP_IDS) == location
    assert spec.get_location(Component.DECODER) == FieldLocation("m/tokenizer.json", "decoder")


def test_vocabulary_is_read_once_on_first_use():
    unread = [Vocabulary(["a"], {"a": 0})]
    model = Model("BPE", {}, unread.pop)
    assert unread
    assert model.vocabulary is model.vocabulary


def test_spec_survives_pickling():
    assert pickle.loads(pickle.dumps(build_spec())).get_texts_by_id() == {0: "a", 2: "c"}
