"""Two signs that one side's labels are no random sample of its attempts."""

import itertools
import math
from collections.abc import Sequence

from niceeval_judge.correction.estimate import Outcome


def chance_of_grades(outcomes: Sequence[Outcome]) -> float:
    """How likely a random sample is to hold so many of the judge's passes, or so few.

    It is Fisher's exact test, with the smaller tail doubled. A score passes in its upper half.
    """
    labelled = [each for each in outcomes if each.labelled is not None]
    passes, seen = (sum(each.graded > 0.5 for each in own) for own in (outcomes, labelled))
    fails, drawn = len(outcomes) - passes, len(labelled)
    whole = _log_choose(len(outcomes), drawn)
    chances = {
        count: math.exp(_log_choose(passes, count) + _log_choose(fails, drawn - count) - whole)
        for count in range(max(0, drawn - fails), min(passes, drawn) + 1)
    }
    at_most = math.fsum(chance for count, chance in chances.items() if count <= seen)
    at_least = math.fsum(chance for count, chance in chances.items() if count >= seen)
    return min(1.0, 2 * min(at_most, at_least))


def longest_gap(outcomes: Sequence[Outcome]) -> tuple[int, float]:
    """The most attempts in a row that have no label, and a bound on the chance of so many.

    Such a gap is left by a sample of some evals only, or by one that is older than some attempts.
    """
    runs = itertools.groupby(outcomes, key=lambda each: each.labelled is None)
    gap = max((len(list(run)) for is_gap, run in runs if is_gap), default=0)
    drawn = sum(each.labelled is not None for each in outcomes)
    # The labels leave one more gap than their number, and each is as likely to be this long.
    for_one = math.exp(_log_choose(len(outcomes) - gap, drawn) - _log_choose(len(outcomes), drawn))
    return gap, min(1.0, (drawn + 1) * for_one)


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
