import itertools
import math
import time
from datetime import datetime

import pytest

from niceeval_core.reports import Point, Scatter
from niceeval_viewer.blocks.axes import axis_for
from niceeval_viewer.blocks.labels import WIDTHS, beside_points
from niceeval_viewer.blocks.scatter import plot_of


@pytest.mark.parametrize(
    ("values", "unit", "ticks"),
    [
        ([0.4, 0.5], "percent", "0% 20% 40% 60% 80% 100%"),
        ([-0.12, 0.07], "percent", "−15% −10% −5% 0% 5% 10%"),
        ([0.31, 0.45], "usd", "$0 $0.10 $0.20 $0.30 $0.40 $0.50"),
        ([0.00012], "usd", "$0 $0.00005 $0.00010 $0.00015"),
        ([-1500, 900], "usd", "−$1,500 −$1,000 −$500 $0 $500 $1,000"),
        ([0.017], "seconds", "0ms 5ms 10ms 15ms 20ms"),
        ([30, 1100], "seconds", "0m 5m 10m 15m 20m"),
        ([1001, 1004], "number", "1,001 1,002 1,003 1,004"),
        ([0.3, 0.1 + 0.2], "number", "0.26 0.28 0.30 0.32 0.34"),
        ([0], "number", "0 0.2 0.4 0.6 0.8 1.0"),
        ([1e-12, 4e-12], "number", "1e-12 2e-12 3e-12 4e-12"),
        ([-1.7e308, 1.7e308], "number", "−1e308 0 1e308"),
    ],
)
def test_ticks_are_round_in_their_unit(values, unit, ticks):
    assert " ".join(tick.text for tick in axis_for(values, unit).ticks) == ticks


@pytest.mark.parametrize("unit", ["number", "percent", "usd", "seconds", "time"])
def test_any_values_lie_on_their_axis(unit):
    sizes = [0, 5e-324, 1e-9, 1, 1.8e9, 1.8e9 + 1, 9.9e10, 1e15, 1.79e308]
    for values in itertools.combinations_with_replacement([*sizes, *(-s for s in sizes)], 2):
        axis = axis_for(values, unit)
        assert -math.inf < axis.low <= min(values) <= max(values) <= axis.high < math.inf
        assert 1 < len({tick.text for tick in axis.ticks}) == len(axis.ticks) <= 8, values


@pytest.fixture
def in_berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("in_berlin")
@pytest.mark.parametrize(
    ("start", "end", "ticks", "note"),
    [
        ("07-01T10:00", "07-01T10:50", "12:00,12:15,12:30,12:45", "2026-07-01 CEST"),
        ("10-23T12:00", "10-27T12:00", "10-24,10-25,10-26,10-27", "2026 CEST / CET"),
        (
            "10-25T00:00",
            "10-25T01:40",
            "02:00 CEST,02:30 CEST,02:00 CET,02:30 CET",
            "2026-10-25 CEST / CET",
        ),
        ("01-20T00:00", "05-10T00:00", "2026-02,2026-03,2026-04,2026-05", "CET / CEST"),
    ],
)
def test_times_follow_the_clock_of_a_named_zone(start, end, ticks, note):
    moments = [datetime.fromisoformat(f"2026-{each}Z").timestamp() for each in (start, end)]
    axis = axis_for(moments, "time")

    assert (",".join(tick.text for tick in axis.ticks), axis.note) == (ticks, note)
    assert all(time.localtime(t.value).tm_hour == 0 for t in axis.ticks if ":" not in t.text)


def test_forty_names_each_have_a_look_and_further_ones_have_none_of_theirs():
    plot = plot_of(Scatter([Point(n, n, series=f"s{n}") for n in range(45)]))
    looks = {(each.colour, each.shape) for each in plot.legend}

    assert len(looks) == 40
    assert looks.isdisjoint((each.colour, each.shape) for each in plot.series[40:])


@pytest.mark.parametrize("widths", WIDTHS.values())
def test_a_name_is_left_out_where_it_would_pass_for_another_points(widths):
    named = ("a long name", 50, 100)
    around = [("", x, y) for x in (44, 56) for y in (86, 114)]

    assert beside_points([named], widths)[0].text == "a long name"
    assert beside_points([named, *around], widths) == {}
