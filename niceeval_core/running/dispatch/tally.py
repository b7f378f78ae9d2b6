"""Counting what became of one run's slots."""

from collections import Counter, defaultdict

from niceeval_core.model.attempts import AttemptResult, shares_of
from niceeval_core.model.run_events import PassBar, RunSummary
from niceeval_core.model.runs import Completion, Counts
from niceeval_core.model.usage import NOTHING, Cost, Shares, total_shares
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.running.dispatch.lockstep import Lockstep


class Tally:
    """The counts and the cost of one run so far. Its results also go to the `lockstep`, if any."""

    def __init__(self, plan: ExperimentPlan, lockstep: Lockstep | None) -> None:
        self._plan = plan
        self._lockstep = lockstep
        self._verdicts: Counter[str] = Counter()
        self._carried = 0
        self._cost: Cost | None = None
        self.shares: Shares = {}
        self._passes: Counter[str] = Counter()
        self._misses: Counter[str] = Counter()
        self._skips: Counter[str] = Counter()

    def add(self, result: AttemptResult, *, carried: bool = False) -> None:
        self._verdicts[result.verdict] += 1
        if carried:
            self._carried += 1
        elif result.may_have_spent:
            self.spend(result.cost, shares_of(result))
        by_eval = {"passed": self._passes, "skipped": self._skips}.get(result.verdict, self._misses)
        by_eval[result.eval_id] += 1
        if self._lockstep is not None:
            self._lockstep.add(result)

    def spend(self, cost: Cost, shares: Shares) -> None:
        self._cost = cost if self._cost is None else self._cost + cost
        if shares:
            self.shares = total_shares((self.shares, shares))

    def exits_early(self, eval_id: str) -> bool:
        """Whether the eval needs no more attempts: it passed, or the comparison is decided."""
        if self._lockstep is not None:
            return self._lockstep.is_decided
        return self._plan.early_exit and eval_id in self._passes

    @property
    def counts(self) -> Counts:
        finished, saved = self._verdicts.total(), 0
        if self._lockstep is not None and self._lockstep.is_decided:
            saved = self._plan.total - finished
        elif self._plan.early_exit:
            saved = sum(
                self._plan.attempts - passes - self._misses[id] - self._skips[id]
                for id, passes in self._passes.items()
            )
        return Counts(
            total=self._plan.total,
            executed=finished - self._carried,
            carried=self._carried,
            early_exit=saved,
            unstarted=self._plan.total - finished - saved,
            **self._verdicts,
        )

    def summary(self, run_id: str, completion: Completion) -> RunSummary:
        """The run's summary, whose cost is what this invocation spent."""
        forgiven = self._misses.keys() & self._passes.keys() if self._plan.early_exit else set()
        bars = []
        for (_owner, set_by, min_pass_rate), eval_ids in self._evals_by_bar().items():
            if self._plan.early_exit:  # One pass is all that was asked of an eval.
                passed = sum(id in self._passes for id in eval_ids)
                missed = sum(id in self._misses and id not in self._passes for id in eval_ids)
            else:
                passed = sum(self._passes[id] for id in eval_ids)
                missed = sum(self._misses[id] for id in eval_ids)
            bar = PassBar(
                set_by=set_by, min_pass_rate=min_pass_rate, passed=passed, total=passed + missed
            )
            bars.append(bar)
            if bar.is_met:
                forgiven.update(id for id in eval_ids if id in self._misses)
        return RunSummary(
            run_id=run_id,
            experiment_id=self._plan.experiment.id,
            completion=completion,
            counts=self.counts,
            cost=NOTHING if self._cost is None else self._cost,
            all_passed=self._misses.keys() <= forgiven,
            bars=tuple(bars),
            forgiven=frozenset(forgiven),
            shares=self.shares,
        )

    def _evals_by_bar(self) -> dict[tuple[object, str, float], list[str]]:
        """An eval's own `min_pass_rate` is for its cases, and the experiment's for the rest."""
        groups: defaultdict[tuple[object, str, float], list[str]] = defaultdict(list)
        for job in self._plan.jobs:
            for owner in (job.eval, self._plan.experiment):
                if (min_pass_rate := owner.definition.min_pass_rate) is not None:
                    groups[owner.definition, owner.where, min_pass_rate].append(job.eval.id)
                    break
        return groups
