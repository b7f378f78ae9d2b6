"""What synthetic labels make of one attempt, by how its eval's code used the grade."""

from types import SimpleNamespace

import pytest

import niceeval_core as ne
from niceeval_core.model.checks import Source
from niceeval_judge.correction.relabelling import relabel

JUDGE = "t.judge(turn, kind, at_least=1)"
STOPS = "t.judge(turn, kind, at_least=1, stop=True)"


def stand_in_attempt(body, grade, *, then=(), decorator="@ne.evaluation(tags=[])"):
    """Its eval has this body, in which the judge gave `grade`. `then` are later checks."""
    lines = [decorator, "async def help(t):", *(f"    {line}" for line in body.splitlines())]
    source = Source(path="e.py", line=next(n for n, it in enumerate(lines, 1) if "kind" in it))
    outcome = "unavailable" if grade is None else "passed" if grade else "failed"
    checks = [ne.Check(label="kind", outcome=outcome, value=grade, at_least=1, source=source)]
    checks += [ne.Check(label="later", outcome=each) for each in then]
    return SimpleNamespace(
        locator="@A",
        regraded_from=None,
        error=None,
        result=SimpleNamespace(skip_reason=None),
        checks=lambda: checks,
        gradings=lambda: [SimpleNamespace(check=0, question="kind", subject="")],
        turns=lambda: None,
        sources=lambda: {"e.py": "\n".join(lines).encode()},
    )


def passes(attempt, label):
    found = relabel(attempt, "pass", float(all(attempt.checks())), {0: label})
    return "unsettled" if found.fork else bool(found.value)


@pytest.mark.parametrize("grade", [0, None])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"await {JUDGE}\nmore()", True),
        (f"for each in all:\n    await {JUDGE}", True),
        (f"await asyncio.gather(\n    other(),\n    {JUDGE},\n)\nmore()", True),
        (f"await {STOPS}", True),
        (f"with t.section('a'):\n    assert await {JUDGE}", True),
        (f"await {STOPS}\nmore()", "unsettled"),
        ("await t.judge(turn, kind, **rules)\nmore()", "unsettled"),
        (f"assert await {JUDGE}\nmore()", "unsettled"),
        (f"assert await {JUDGE}, 'Be warm'", "unsettled"),
        (f"for each in all:\n    assert await {JUDGE}", "unsettled"),
        (f"if await {JUDGE}:\n    more()", "unsettled"),
        (f"if await {JUDGE}: await t.judge(turn, brief)", "unsettled"),
        (f"check = await {JUDGE}\nmore(check)", "unsettled"),
        ("await from_a_library(t, kind)", "unsettled"),
        (f"await {JUDGE} [REDACTED", "unsettled"),
    ],
)
def test_a_false_fail_is_a_pass_only_if_nothing_else_hung_on_it(body, expected, grade):
    assert passes(stand_in_attempt(body, grade), label=1) == expected


def test_the_end_of_a_helper_is_not_the_end_of_the_eval():
    assert passes(stand_in_attempt(f"await {STOPS}", 0, decorator=""), 1) == "unsettled"


@pytest.mark.parametrize("body", [f"await {JUDGE}", f"await {STOPS}", f"check = await {JUDGE}"])
def test_a_label_that_fails_it_or_agrees_settles_it_and_other_checks_still_count(body):
    body += "\nmore()"

    assert passes(stand_in_attempt(body, 1, then=["passed"]), label=0) is False
    assert passes(stand_in_attempt(body, 1, then=["passed"]), label=1) is True
    assert passes(stand_in_attempt(body, 1, then=["failed"]), label=1) is False
    assert relabel(stand_in_attempt(body, 1), "pass", 1, {}) == (True, None, None)
