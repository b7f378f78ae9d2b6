"""Precision and recall of a skill's description, from the results of its trigger queries."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from niceeval_core.extend import counted_attempts, rate_interval
from niceeval_core.reports import Attempt, Run
from niceeval_judge.skills.queries import TRIGGERED

_QUERY_ID = re.compile(r"(.+)/triggers/[0-9a-f]{8}")


class Rate(NamedTuple):
    """A share of `n` queries, with its 95% interval. Of no query, it is None."""

    value: float | None
    interval: tuple[float, float] | None
    n: float


@attrs.frozen(kw_only=True)
class Outcome:
    """One query's graded attempts. `locator` is of one that went wrong, if any did."""

    eval_id: str
    query: str
    should_trigger: bool
    triggered: int
    attempts: int
    locator: str | None

    @property
    def share(self) -> float:
        return self.triggered / self.attempts


@attrs.frozen(kw_only=True)
class Triggers:
    """One skill's queries in one experiment. The counts are of attempts that are in no rate.

    A query counts once, with the share of its attempts that loaded the skill: attempts at one query
    are not independent, and more of them must not narrow an interval.
    """

    experiment_id: str
    skill: str
    outcomes: Sequence[Outcome]
    errored: int
    skipped: int
    missing: int

    @property
    def recall(self) -> Rate:
        shares = [each.share for each in self.outcomes if each.should_trigger]
        return _rate(sum(shares), len(shares))

    @property
    def precision(self) -> Rate:
        """With no query that should not trigger, it would be 100% for any description."""
        if len({each.should_trigger for each in self.outcomes}) < 2:
            return _rate(0, 0)
        right = sum(each.share for each in self.outcomes if each.should_trigger)
        return _rate(right, sum(each.share for each in self.outcomes))


def _rate(part: float, whole: float) -> Rate:
    if not whole:
        return Rate(None, None, 0)
    return Rate(part / whole, rate_interval(part / whole, whole), whole)


def triggers_of(run: Run) -> list[Triggers]:
    """One for each skill that has queries in the run."""
    attempts: defaultdict[str, list[Attempt]] = defaultdict(list)
    for attempt in counted_attempts(run):
        attempts[_skill_of(attempt.eval_id)].append(attempt)
    missing = [_skill_of(slot.eval_id) for slot in run.empty_slots if slot.reason != "spared"]
    return [
        Triggers(
            experiment_id=run.experiment_id,
            skill=skill,
            outcomes=_outcomes(attempts[skill]),
            errored=sum(each.verdict == "errored" for each in attempts[skill]),
            skipped=sum(each.verdict == "skipped" for each in attempts[skill]),
            missing=missing.count(skill),
        )
        for skill in sorted({*attempts, *missing} - {""})
    ]


def _skill_of(eval_id: str) -> str:
    """The start of its queries' ids. Empty for any other eval."""
    found = _QUERY_ID.fullmatch(eval_id)
    return found[1] if found else ""


def _outcomes(attempts: Sequence[Attempt]) -> list[Outcome]:
    by_query: defaultdict[str, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        if attempt.verdict in ("passed", "failed") and TRIGGERED in attempt.metrics:
            by_query[attempt.eval_id].append(attempt)
    return list(map(_outcome, by_query.values()))


def _outcome(attempts: Sequence[Attempt]) -> Outcome:
    first, turns = attempts[0], attempts[0].turns()
    has_triggered = bool(first.metrics[TRIGGERED])
    return Outcome(
        eval_id=first.eval_id,
        query=turns[0].request.prompt if turns else first.eval_id,
        should_trigger=has_triggered if first.verdict == "passed" else not has_triggered,
        triggered=sum(bool(each.metrics[TRIGGERED]) for each in attempts),
        attempts=len(attempts),
        locator=next((each.locator for each in attempts if each.verdict == "failed"), None),
    )
