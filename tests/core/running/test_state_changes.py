"""What a turn does to `t.state` is stored as JSON, and done again to the very same objects."""

import copy
import datetime
import json
import sqlite3
from collections import defaultdict
from decimal import Decimal

import attrs
import pytest
from hypothesis import given, strategies as st

from niceeval_core.running.attempt.state_changes import MOST_VALUES, StateWatcher, redo

LEAVES = st.none() | st.booleans() | st.integers(-9, 9) | st.text("ab", max_size=2)
DATA = st.recursive(
    LEAVES | st.floats(allow_nan=False, allow_infinity=False) | st.dates(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(LEAVES, inner),
    max_leaves=8,
)


def stored_change(state, act):
    since = StateWatcher(state).watch()
    act(state)
    change = since()
    return change and attrs.evolve(change, changed=json.loads(json.dumps(change.changed)))


@given(st.lists(DATA, max_size=3), DATA, st.integers(0, 3))
def test_a_replay_leaves_the_state_as_the_turn_did(rows, new, place):
    def act(state):
        state["rows"][place : place + 1] = [new]
        state["rows"].reverse()
        state["also"] = state["rows"]

    live = {"rows": copy.deepcopy(rows)}
    replayed = copy.deepcopy(live)

    assert redo(replayed, stored_change(live, act))
    assert repr(replayed) == repr(live)
    assert replayed["also"] is replayed["rows"]


def test_what_the_eval_holds_on_to_changes_as_it_did():
    def shop():
        first, second = {"id": 1}, {"id": 2}
        state = {"open": [first, second], "log": defaultdict(list), "flag": 1}
        return state, (first, second, state["open"], state["log"])

    def act(state):
        state["open"].pop(0)["refund"] = Decimal("9.90")
        state["open"] = [*state["open"], {"id": 3, "on": datetime.date(2026, 1, 2)}]
        state["log"][1].append(("refund", 1))
        state["flag"] = True

    (live, held_live), (replayed, held) = shop(), shop()

    assert redo(replayed, stored_change(live, act))
    assert repr((replayed, held)) == repr((live, held_live))


def test_only_the_containers_that_changed_are_stored():
    state = {"orders": [{"id": number} for number in range(1000)]}

    change = stored_change(state, lambda state: state["orders"][7].update(refunded=True))

    assert [contents for _number, contents in change.changed] == [
        ["dict", "id", 7, "refunded", True]
    ]


@pytest.mark.parametrize("today", [{}, {"days": 31}, {"days": 30.0}, {"days": object()}])
def test_another_state_than_the_agent_found_is_not_replayed(today):
    assert not redo(today, stored_change({"days": 30}, lambda state: None))


def test_a_turn_with_no_state_stores_nothing_and_is_not_replayed_on_one():
    assert stored_change({}, lambda state: None) is None
    assert (redo({}, None), redo({"days": 30}, None)) == (True, False)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: sqlite3.Row, "type"),
        (lambda: {1}, "set"),
        (lambda: float("nan"), "float"),
        (lambda: 10**5000, "int"),
        (lambda: defaultdict(list), "defaultdict"),
        (lambda: [0] * MOST_VALUES, "200,000 values"),
    ],
)
def test_what_cannot_be_made_again_is_named(make, named):
    change = stored_change({}, lambda state: state.update(new=make()))

    assert change.obstacle.endswith(named)
    assert change.may_have_changed
