"""Counting what became of one run's slots."""

from collections import Counter

from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.runs import Counts
from niceeval_core.model.usage import NOTHING, Cost
from niceeval_core.planning.plan import ExperimentPlan


class Tally:
    """The counts and the cost of one run so far."""

    def __init__(self, plan: ExperimentPlan) -> None:
        self._plan = plan
        self._verdicts: Counter[str] = Counter()
        self._carried = 0
        self._cost: Cost | None = None
        self._not_passed: set[str] = set()
        # Kept only under early exit.
        self._passed: set[str] = set()
        self._results: Counter[str] = Counter()

    def add(self, result: AttemptResult, *, carried: bool = False) -> None:
        self._verdicts[result.verdict] += 1
        if carried:
            self._carried += 1
        elif result.may_have_spent:
            self.spend(result.cost)
        if result.verdict in ("failed", "errored"):
            self._not_passed.add(result.eval_id)
        if self._plan.early_exit:
            self._results[result.eval_id] += 1
            if result.verdict == "passed":
                self._passed.add(result.eval_id)

    def spend(self, cost: Cost) -> None:
        self._cost = cost if self._cost is None else self._cost + cost

    def exits_early(self, eval_id: str) -> bool:
        return eval_id in self._passed

    @property
    def all_passed(self) -> bool:
        return self._not_passed <= self._passed

    @property
    def cost(self) -> Cost:
        """What this invocation spent."""
        return NOTHING if self._cost is None else self._cost

    @property
    def counts(self) -> Counts:
        finished = self._verdicts.total()
        saved = sum(self._plan.attempts - self._results[eval_id] for eval_id in self._passed)
        return Counts(
            total=self._plan.total,
            executed=finished - self._carried,
            carried=self._carried,
            early_exit=saved,
            unstarted=self._plan.total - finished - saved,
            **self._verdicts,
        )
