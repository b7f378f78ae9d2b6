import dataclasses
import datetime
import decimal
import enum
import functools
import pathlib
import types
import typing

import attrs
import pydantic
import things

import niceeval_core as ne


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Data:
    id: str
    value: object
    _hidden: int = 0


@attrs.frozen
class Attrs:
    id: str
    value: object
    _hidden: int = 0


class Model(pydantic.BaseModel):
    id: str
    value: object


class Named(typing.NamedTuple):
    id: str
    value: object


class Plain:
    def __init__(self, id, value):
        self.id, self.value, self._hidden = id, value, 0


def above(limit):
    return lambda number: number > limit


LOOP = []
LOOP.append(LOOP)
VALUE = {
    "scalars": (1, 2.5, None, True, "你好", b"\x00"),
    "set": {"b", "a", 3},
    3: [Colour.RED, datetime.date(2024, 1, 2), decimal.Decimal("1.10"), pathlib.Path("a/b")],
    "functions": [above(1), functools.partial(things.is_short, limit=3), len, things.Answer],
    "matcher": things.MATCHERS["and"],
    "loop": LOOP,
}
KINDS = (Data, Attrs, Model, Named, Plain, types.SimpleNamespace)
OBJECTS = [kind(id=kind.__name__, value=VALUE) for kind in KINDS]


async def body(t, case):
    assert case


def loaded(name, **options):
    return ne.evaluation(cases=ne.load_cases(f"evals/data/{name}"), **options)(body)


objects = ne.evaluation(cases=OBJECTS)(body)
objects_with_ids = ne.evaluation(cases=OBJECTS, key="id")(body)
csv = loaded("rows.csv")
csv_with_ids = loaded("rows.csv", key="id")
csv_semicolons = loaded("semicolons.csv")
tsv = loaded("rows.tsv")
json = loaded("rows.json")
json_with_ids = loaded("by_id.json")
jsonl = loaded("rows.jsonl")
yaml = loaded("rows.yaml")
