"""What an author may plausibly give a block is drawn rightly, or refused when the block is made."""

import math
from decimal import Decimal
from fractions import Fraction

import pytest

from niceeval_core import reports as r
from niceeval_core.model.usage import Cost
from support.arms import arm

RUN = arm("PF")
ONE, OTHER = RUN.attempts


class Scalar:
    """Like a tensor of one number: it converts to a float, but is no `numbers.Real`."""

    def __init__(self, value):
        self.value = value

    def __float__(self):
        return self.value

    def __str__(self):
        return str(self.value)


@pytest.mark.parametrize("unknown", [None, math.nan, -math.inf, Decimal("NaN"), Scalar(math.nan)])
def test_what_is_not_a_number_is_unknown_in_every_field(unknown):
    cell, bar = r.Cell(unknown, value=unknown, locator=unknown), r.Bar(unknown, unknown)

    assert {r.Figure("", unknown).value, r.Text(unknown).text, cell.text, bar.label} == {"—"}
    assert (cell.value, cell.locator, bar.value) == (None, None, None)
    assert r.Bar("", 1, interval=(0, unknown)).interval is None
    assert r.Table(["n"], [[unknown]]).rows == [[None]]
    assert r.Scatter([r.Point(unknown, 1), r.Point(1, unknown)]).points == []


@pytest.mark.parametrize("text", [f"{math.nan:.0%}", f"${math.inf:.2f}", f"{math.nan:.1f}s", "nan"])
def test_a_formatted_nan_is_unknown_where_it_must_be_a_number(text):
    assert r.Figure("", text).value == r.Cell(text, value=math.nan).text == "—"
    assert r.Cell(text).text == text


@pytest.mark.parametrize("half", [Decimal("0.5"), Fraction(1, 2), Scalar(0.5)])
def test_any_kind_of_number_becomes_a_float(half):
    point = r.Point(half, half, interval=(1, half))
    numbers = [point.x, point.y, point.interval[0], r.Bar("", half).value]

    assert [*map(repr, [*numbers, r.Cell("", value=half).value])] == ["0.5"] * 5


@pytest.mark.parametrize(
    ("columns", "rows", "cells"),
    [
        (["b", "a"], [{"a": 1, "b": 2, "c": 3}, {"a": 4}], [[2, 1], [None, 4]]),
        ([2024], [{2024: "x"}], [["x"]]),
        (["name"], ["ann", "b", 3], [["ann"], ["b"], [3]]),
        ("name", [["ann"]], [["ann"]]),
        (["k", "v"], {"a": True}.items(), [["a", "True"]]),
        (["n"], [[Decimal("1234.50")]], [[r.Cell("1234.50", value=1234.5)]]),
        (["cost"], [[Cost(usd=2.0)]], [[r.Cell("$2.00", value=2)]]),
        (["attempt"], [ONE], [[r.Cell(ONE.locator, locator=ONE.locator)]]),
    ],
)
def test_the_rows_of_a_table(columns, rows, cells):
    assert r.Table(columns, iter(rows)).rows == cells


def test_an_attempt_stands_for_its_locator():
    assert r.Cell("", locator=ONE).locator == ONE.locator
    assert r.Cell("", locator=r.EmptySlot("e", 0)).locator is None
    assert r.Point(0, 0, compares=[ONE, OTHER.locator]).compares == (ONE.locator, OTHER.locator)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: r.Cell("", locator="bugs/fix"), "'bugs/fix' is not a locator"),
        (lambda: r.Cell("", locator=RUN), "is not a locator"),
        (lambda: r.Cell("", value="3"), "expected a number, not str"),
        (lambda: r.Cell("", compares="ab"), "expected two values"),
        (lambda: r.Cell("", compares={"a", "b"}), "expected two values"),
        (lambda: r.Cell("", compares=(RUN, RUN)), "`run.experiment_id` or `run.id`, not Run"),
        (lambda: r.Cell("", compares=(ONE, "arm")), "only with another attempt"),
        (lambda: r.Point(0, 0, compares=("a", None)), "not NoneType"),
        (lambda: r.Point("Monday", 0), "expected a number, not str"),
        (lambda: r.Bar("", Cost(usd=1.0)), "expected a number, not Cost"),
        (lambda: r.Bar("", 1, interval=0.1), "expected two values"),
        (lambda: r.Text(ONE.checks), "expected text, not method"),
        (lambda: r.Figure("", (n for n in ())), "expected text, not generator"),
        (lambda: r.Table(["eval"], [{"eval_id": 1}]), "no row has the key 'eval'; .* eval_id"),
        (lambda: r.Table(["a", "b"], ["xy"]), "a row has 1 cells"),
        (lambda: r.Table(["a", "b"], [{1, 2}]), "a row has 1 cells"),
        (lambda: r.Table(["a"], "xy"), "expected a list of rows, not str"),
        (lambda: r.Table(["a"], {"a": [1, 2]}), "expected a list of rows, not dict"),
        (lambda: r.Table(["a"], [[r.Text("x")]]), "expected Cell, not Text"),
        (lambda: r.BarChart({"a": 1}), "expected Bar, not str"),
        (lambda: r.Matrix(RUN.slots), "run.slots}, not list"),
        (lambda: r.AttemptList(RUN), "expected a list of Attempt, EmptySlot, not Run"),
        (lambda: r.AttemptList([r.EmptySlot("e", 0, "lost")]), "missing, stale or spared"),
        (lambda: r.Diff(ONE.locator), "expected Attempt, not str"),
    ],
)
def test_what_cannot_be_drawn_is_refused(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()
