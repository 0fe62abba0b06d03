import datetime
import enum
import json
import random
import uuid
from decimal import Decimal

import pytest

from sametok import Grammar
from tests.grammar.schema.sampling import sample_text

pydantic = pytest.importorskip("pydantic")


def test_sampled_texts_validate_against_pydantic_model():
    Size = enum.Enum("Size", {"small": "small", "large": "large"})

    class Order(pydantic.BaseModel):
        day: datetime.date
        count: int = pydantic.Field(gt=0, le=12)
        sizes: set[Size]
        prices: dict[Size, tuple[int, bool]]
        next_order: "Order | None" = None

    grammar, rng = Grammar.from_json_schema(Order), random.Random(0)
    texts = [text for _ in range(20) if (text := sample_text(grammar, rng))]
    assert len(texts) > 5
    assert all(0 < Order.model_validate_json(text).count <= 12 for text in texts)


def test_constraints_missing_from_pydantic_schema_are_enforced():
    uuid_v4 = "0a1b2c3d-0000-4000-8000-000000000000"
    cases = [
        (Decimal, ["-1.50", 2.5], ["cheap", ""]),
        (pydantic.condecimal(max_digits=4, decimal_places=2), ["12.34", 99.5], ["123", "1.234", 100, 0.125]),
        (pydantic.condecimal(max_digits=2), ["1.5", "0.25", 99], ["10.5", 10.5]),
        (pydantic.condecimal(gt=0), [0.5], ["-1", 0]),
        (
            pydantic.HttpUrl,
            ["https://a-b.org:8080/c?d", "http://me@10.0.0.1"],
            ["a:b", "http://", "http://a:99999"],
        ),
        (pydantic.NaiveDatetime, ["2024-02-29T10:00:00"], ["2024-02-29T10:00:00Z"]),
        (pydantic.UUID4, [uuid_v4], ["x", uuid_v4.replace("-4", "-1")]),
        (dict[uuid.UUID, bool], [{uuid_v4: True}], [{"a": True}]),
        (dict[int, bool], [{"-12": True}], [{"a": True}]),
        (dict[pydantic.constr(pattern="^a"), bool], [{"ab": True}], [{"b": True}]),
    ]
    for annotation, valid, invalid in cases:
        adapter, rng = pydantic.TypeAdapter(annotation), random.Random(0)
        grammar = Grammar.from_json_schema(adapter)
        assert [value for value in valid + invalid if grammar.matches(json.dumps(value))] == valid
        for text in filter(None, (sample_text(grammar, rng) for _ in range(5))):
            adapter.validate_json(text)
