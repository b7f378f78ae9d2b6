import json

import pytest

from niceeval_core.results.causes import error_groups
from support.arms import attempt


def causes(*messages):
    errors = ({"error": {"code": "c", "phase": "agent.run", "message": m}} for m in messages)
    details = (json.dumps(each).encode() for each in errors)
    return error_groups(attempt(at, 0, "E", details=each) for at, each in enumerate(details))


@pytest.mark.parametrize(
    ("shape", "one", "other"),
    [
        ("sh exited with code {}: no output", 1, 137),
        ("sh exited with code {}", -9, -15),
        ("Command 'x' returned non-zero exit status {}.", 1, 127),
        ("could not copy (exit code {}): no", 1, 2),
        ("http://localhost:1234/v1 answered HTTP {} for the model", 500, 502),
        ("API Error: {} {{}}", 400, 404),
        ("Error code: {} - {{}}", 429, 500),
        ("Server error '{} Bad' for url", 500, 502),
        ('{{"status_code": {}}}', 500, 502),
        ("{} Server Error", 500, 502),
        ("Server responded with {}", 401, 404),
        ("request failed ({})", 429, 500),
        ("{}, message=''", 429, 500),
        ("x " * 200 + "exited with code {}", 1, 2),
    ],
)
def test_an_exit_code_or_a_status_is_part_of_the_cause(shape, one, other):
    groups = causes(shape.format(one), shape.format(other), shape.format(other))

    assert [len(group.attempts) for group in groups] == [2, 1]


@pytest.mark.parametrize(
    "shape",
    [
        "KeyError: 1{}",
        "exited with code 1 after {} ms",
        "no file /tmp/{}/x",
        "HTTP 500 for request r{}",
    ],
)
def test_other_numbers_and_paths_are_not(shape):
    assert len(causes(shape.format(404), shape.format(503))) == 1
