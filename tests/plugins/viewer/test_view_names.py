import pytest

from niceeval_viewer.names import short_names

LONG = "arms/claude-code-with-the-long-prompt"


@pytest.mark.parametrize(
    "expected",
    [
        {"arms/a": "arms/a", "arms/b": "arms/b"},
        {LONG: LONG},
        {f"{LONG}-v1-on": "…v1-on", f"{LONG}-v2-on": "…v2-on"},
        {f"{LONG}-v1": "…claude…v1", f"{LONG}-v2": "…claude…v2", "arms/baseline": "…baseline"},
        {LONG: LONG, f"{LONG}-cached": "…cached"},
        {f"{LONG}-a-b": f"{LONG}-a-b", f"{LONG}-b-a": f"{LONG}-b-a"},
        {
            "arms/gpt-high 20270101T090000-aaaaaaaa": "…gpt-high 20270101T090000-aaaaaaaa",
            "arms/gpt-high 20270102T090000-bbbbbbbb": "…gpt-high 20270102T090000-bbbbbbbb",
            "arms/gpt-low": "…gpt-low",
            "arms/claude": "…claude",
        },
    ],
)
def test_long_names_lose_only_what_does_not_tell_them_apart(expected):
    assert short_names(expected) == expected
