"""What an attempt would have come to if a person's labels had been the judge's grades."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import niceeval_core as ne
from niceeval_core.reports import Attempt
from niceeval_judge.correction.steering import use_of
from niceeval_judge.labels.judged import Judged, judged_in, lacks_gradings


class Relabelled(NamedTuple):
    """An attempt that `is_judged` has a `value` by its labels once it has all that it needs.

    With a `fork`, the eval acted on that grade and the label differs. What it would have done
    next is then unknown, and `value` is a fail, or the score if it had done the same.
    """

    is_judged: bool
    value: float | None = None
    fork: Judged | None = None


def relabel(
    attempt: Attempt, metric: str, graded: float, labels: Mapping[int, float]
) -> Relabelled:
    """`labels` are by the place of their check. Whether it is judged never depends on them."""
    if attempt.error and attempt.error.code != "check-unavailable":
        return Relabelled(is_judged=False)
    if lacks_gradings(attempt):
        return Relabelled(is_judged=True)
    needed = [
        each
        for each in judged_in(attempt)
        if (each.check.decides if metric == "pass" else _points(each)) or use_of(each) != "none"
    ]
    if not needed or any(each.place not in labels for each in needed):
        return Relabelled(is_judged=bool(needed))
    fork = next((each for each in needed if _forks(each, labels[each.place])), None)
    if metric == "pass":
        if _fails(attempt, labels, up_to=fork):
            return Relabelled(is_judged=True, value=0.0)
        value = float(not fork and attempt.result.skip_reason is None)
    else:
        value = graded + math.fsum(_gain(each, labels[each.place]) for each in needed)
    return Relabelled(is_judged=True, value=value, fork=fork)


def score_range(attempt: Attempt, graded: float) -> tuple[float, float]:
    """The least and the most that any grades could have given it."""
    gains = [(_gain(each, 0), _gain(each, 1)) for each in judged_in(attempt)]
    return graded + math.fsum(map(min, gains)), graded + math.fsum(map(max, gains))


def _forks(judged: Judged, label: float) -> bool:
    check, use = judged.check, use_of(judged)
    if use == "stop":
        return check.value is None or _meets(check, label) != bool(check)
    return use == "any" and label != check.value


def _fails(attempt: Attempt, labels: Mapping[int, float], up_to: Judged | None) -> bool:
    """The checks after a fork say nothing, since they may have been made from the grade."""
    checks = attempt.checks() or ()
    if up_to:
        checks = checks[: up_to.place + 1]
    return not all(
        _meets(check, labels[place]) if place in labels else check
        for place, check in enumerate(checks)
        if check.decides
    )


def _meets(check: ne.Check, grade: float) -> bool:
    return grade > 0 if check.at_least is None else grade >= check.at_least


def _points(judged: Judged) -> float:
    if judged.is_an_expectation:
        return 1.0
    return 0.0 if judged.check.optional else judged.check.points or 0.0


def _gain(judged: Judged, label: float) -> float:
    """How many more points it would have earned."""

    def share(grade: float) -> float:
        return grade if judged.check.at_least is None else _meets(judged.check, grade)

    return _points(judged) * (share(label) - share(judged.check.value or 0.0))
