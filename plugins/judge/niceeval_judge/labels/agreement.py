"""How far a judge agrees with labels, and whether it errs more for one side than for another."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import attrs

from niceeval_core.extend import rate_interval, sign_flip_test

Mistake: TypeAlias = Literal["false-pass", "false-fail"]
MISTAKES: Sequence[Mistake] = ("false-pass", "false-fail")
LEVEL = 0.05


class Ruling(NamedTuple):
    """Whether the judge and the person each passed one check of one eval."""

    eval_id: str
    judge: bool
    person: bool


class Rate(NamedTuple):
    """`hits` in `total` rows, with the 95% interval of their share."""

    hits: int
    total: int
    interval: tuple[float, float] | None

    @property
    def share(self) -> float | None:
        return self.hits / self.total if self.total else None


@attrs.frozen
class Agreement:
    """The figures of some rulings."""

    rulings: Sequence[Ruling]

    @property
    def evals(self) -> int:
        return len({each.eval_id for each in self.rulings})

    def count(self, *, judge: bool, person: bool) -> int:
        return sum((each.judge, each.person) == (judge, person) for each in self.rulings)

    @property
    def rate(self) -> Rate:
        return _rate([(each.eval_id, each.judge == each.person) for each in self.rulings])

    def rate_of(self, mistake: Mistake) -> Rate:
        """False passes among the work that the person failed, or false fails among the rest."""
        return _rate(self.chances_of(mistake))

    def chances_of(self, mistake: Mistake) -> list[tuple[str, bool]]:
        """For each row on which the judge could make it: the eval, and whether the judge did."""
        truth = mistake == "false-fail"
        return [(it.eval_id, it.judge != truth) for it in self.rulings if it.person == truth]

    @property
    def kappa(self) -> float | None:
        """Cohen's. None if the labels are all alike: it is then 0 or 0/0 for any judge."""
        total = len(self.rulings)
        by_person = sum(each.person for each in self.rulings)
        if by_person in (0, total):
            return None
        by_judge = sum(each.judge for each in self.rulings)
        by_chance = by_person * by_judge + (total - by_person) * (total - by_judge)
        agreed = sum(each.judge == each.person for each in self.rulings)
        return (agreed * total - by_chance) / (total**2 - by_chance)


def _rate(rows: Sequence[tuple[str, bool]]) -> Rate:
    """The rows of an eval may all go one way, so they count as one, as in a pass rate's interval.

    Evals of unequal size count as Kish's effective number of equal ones.
    """
    if not rows:
        return Rate(0, 0, None)
    hits = sum(hit for _eval_id, hit in rows)
    sizes = Counter(eval_id for eval_id, _hit in rows).values()
    effective = len(rows) ** 2 / sum(size**2 for size in sizes)
    return Rate(hits, len(rows), rate_interval(hits / len(rows), effective))


class Contrast(NamedTuple):
    """How two sides differ in one kind of mistake. The judge made it `more` often for one."""

    mistake: Mistake
    more: str
    less: str
    p_value: float

    @property
    def is_beyond_chance(self) -> bool:
        return self.p_value < LEVEL


def contrasts(sides: Mapping[str, Agreement]) -> list[Contrast]:
    """One for each pair of sides and each mistake that both gave the judge a chance of.

    The p-values allow for the number of tests, by Bonferroni's rule.
    """
    found = []
    for names, mistake in itertools.product(itertools.combinations(sides, 2), MISTAKES):
        chances = {name: sides[name].chances_of(mistake) for name in names}
        if all(chances.values()):
            less, more = sorted(names, key=lambda name: sides[name].rate_of(mistake).share or 0)
            # Fisher's test trusts that rows are independent, and the other that there are many.
            tests = (fisher_test, _test_by_eval)
            p_value = max(test(chances[more], chances[less]) for test in tests)
            found.append(Contrast(mistake, more, less, p_value))
    return [each._replace(p_value=min(1.0, each.p_value * len(found))) for each in found]


def fisher_test(one: Sequence[tuple[str, bool]], other: Sequence[tuple[str, bool]]) -> float:
    """Exact and two-sided, of whether the two have one rate."""
    seen, hits = (sum(hit for _eval_id, hit in rows) for rows in (one, [*one, *other]))
    ways = [math.comb(len(one), k) * math.comb(len(other), hits - k) for k in range(hits + 1)]
    return sum(each for each in ways if each <= ways[seen]) / sum(ways)


def _test_by_eval(one: Sequence[tuple[str, bool]], other: Sequence[tuple[str, bool]]) -> float:
    """A score test of the same, which flips the sign of each eval's part in the difference."""
    total = len(one) + len(other)
    hits = sum(hit for _eval_id, hit in (*one, *other))
    parts: defaultdict[str, int] = defaultdict(int)
    for rows, weight in ((one, len(other)), (other, -len(one))):
        for eval_id, hit in rows:
            parts[eval_id] += weight * (hit * total - hits)
    return sign_flip_test(list(parts.values())).p_value
