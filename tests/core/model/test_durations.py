import pytest
from hypothesis import given, strategies as st

from niceeval_core.model.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "90": 90,
        "90s": 90,
        "5m": 300,
        " 1.5H ": 5400,
        "1h30m": 5400,
        "250ms": 0.25,
        "5 min": 300,
    }.items(),
)
def test_a_duration_is_seconds_or_has_units(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "0", "0s", "-5", "nan", "inf", "9" * 400, "1:30", "1,5m", "5m30", "m", "5x"]
)
def test_anything_but_a_positive_finite_duration_is_refused(text):
    with pytest.raises(ValueError, match="positive duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0ms"),
        (0.34, "340ms"),
        (0.9996, "1.0s"),
        (4.2, "4.2s"),
        (59.97, "1m 00s"),
        (303, "5m 03s"),
        (3599.7, "1h 00m"),
        (3720, "1h 02m"),
    ],
)
def test_a_duration_is_shown_in_the_unit_that_it_rounds_to(seconds, text):
    assert format_duration(seconds) == text


@given(st.floats(0.1, 1e7))
def test_a_duration_that_is_shown_can_be_typed_back(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05)
