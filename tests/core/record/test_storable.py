import json

import pytest
from hypothesis import given, strategies as st

from niceeval_core.record.storable import WHOLE_UP_TO, storable, storable_bytes, storable_text
from niceeval_core.text.redaction import Redactor

plain = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)
anything = st.recursive(
    st.floats() | st.binary() | st.complex_numbers() | st.frozensets(st.integers()) | plain,
    lambda inner: st.tuples(inner, inner) | st.dictionaries(st.integers() | st.binary(), inner),
)


class Unprintable:
    def __repr__(self):
        raise ValueError


@given(plain)
def test_json_is_stored_as_it_is(value):
    assert storable(value, Redactor()) == value


@given(anything)
def test_any_value_becomes_strict_json(value):
    stored = storable(value, Redactor())
    assert json.loads(json.dumps(stored, allow_nan=False)) == stored


def test_what_is_not_json_gets_a_readable_stand_in():
    loop = [{1}, b"x", float("inf"), Unprintable(), 10**5000, {(1, 2): 3}]
    loop.append(loop)
    wanted = ["{1}", "b'x'", "inf", "<Unprintable>", "<int>", {"(1, 2)": 3}, "..."]
    assert storable(loop, Redactor()) == wanted


def test_deep_nesting_is_cut_short():
    deep = []
    for _ in range(5000):
        deep = [deep]
    assert json.dumps(storable(deep, Redactor())).strip("[]") == '"..."'


def test_past_the_limit_the_head_and_tail_are_kept_and_marked():
    assert storable_text("x" * WHOLE_UP_TO, Redactor()) == "x" * WHOLE_UP_TO
    text = "head" + "x" * WHOLE_UP_TO + "tail"
    for kept in (
        storable_text(text, Redactor()),
        storable_bytes(text.encode(), Redactor()).decode(),
    ):
        assert (kept[:4], kept[-4:], " cut " in kept) == ("head", "tail", True)
        assert len(kept) < WHOLE_UP_TO


@pytest.mark.parametrize("shift", range(0, 12, 4))
def test_a_cut_never_leaves_half_a_secret(shift):
    text = "." * shift + "QQQQQQZZZZZZ" * 200_000
    assert not {"Q", "Z"} & set(storable_text(text, Redactor(["QQQQQQZZZZZZ"])))
