"""A recorded check, and the verdict that an attempt's checks add up to."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import attrs

from niceeval_core.model.usage import Usage
from niceeval_core.model.values import Id

Outcome: TypeAlias = Literal["passed", "failed", "unavailable"]
Verdict: TypeAlias = Literal["passed", "failed", "errored", "skipped"]
GRADED = ("passed", "failed")
"""The verdicts that say something of the agent."""


@attrs.frozen(kw_only=True)
class Source:
    """A line of the user's code. `path` is relative to the project where it lies inside it."""

    path: Id
    line: int
    text: str = ""

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


@attrs.frozen(kw_only=True)
class Check:
    """One check that an eval made, with its outcome. It is true when met.

    `detail` is a diff, a grader's explanation, or the reason that the check is unavailable.
    `value` is a 0..1 measurement. `points` could be earned, and `earned` were.
    """

    label: str
    outcome: Outcome
    source: Source | None = None
    section: str | None = None
    expected: str | None = None
    actual: str | None = None
    detail: str | None = None
    value: float | None = None
    at_least: float | None = None
    points: float | None = None
    earned: float | None = None
    optional: bool = False

    @property
    def decides(self) -> bool:
        return self.points is None and not self.optional

    def __bool__(self) -> bool:
        return self.outcome == "passed"


@attrs.frozen
class Grade:
    """A grader's answer: a score in 0..1, why, and what finding out took."""

    score: float
    explanation: str = ""
    usage: Usage | None = None


def decide_verdict(checks: Sequence[Check], *, errored: bool, skipped: bool) -> Verdict:
    outcomes = {check.outcome for check in checks if check.decides}
    if errored or "unavailable" in outcomes:
        return "errored"
    if "failed" in outcomes:
        return "failed"
    return "skipped" if skipped else "passed"


def is_ungraded(checks: Sequence[Check]) -> bool:
    return all(check.outcome == "unavailable" for check in checks)


def total_score(checks: Sequence[Check]) -> float | None:
    """The points earned. None with none on offer, or if some were not judged: those are not 0."""
    scored = _for_points(checks)
    if not scored or lost_grades(scored):
        return None
    return sum(check.earned or 0.0 for check in scored)


def lost_grades(checks: Sequence[Check]) -> list[Check]:
    """The checks for points that could not be made."""
    return [check for check in _for_points(checks) if check.outcome == "unavailable"]


def _for_points(checks: Sequence[Check]) -> list[Check]:
    return [check for check in checks if check.points is not None and not check.optional]
