"""An experiment's runs in order: which are partial, and which earlier run each is held against."""

from collections.abc import Sequence

import attrs

from niceeval_core.model.runs import RunInfo
from niceeval_core.results.runs import Run, row_of, with_slots
from niceeval_core.results.samples import sample_start
from niceeval_core.results.slices import only_evals
from niceeval_core.results.statistics.metrics import PASS
from niceeval_core.results.statistics.pairs import Arm, Pairs
from niceeval_core.results.statistics.totals import Totals, summarize


@attrs.define(kw_only=True, eq=False)
class Step:
    """One run. `evals` have a result in it, and `pairs` match them with the run `before`.

    A partial run's `totals` have no rate. Whole runs of one `version` took the same tests.
    """

    info: RunInfo
    arm: Arm
    evals: set[str]
    totals: Totals
    is_partial: bool
    before: "Step | None" = None
    pairs: Pairs | None = None
    version: int = 0

    @property
    def compares(self) -> tuple[str, str] | None:
        return (self.before.info.id, self.info.id) if self.before else None

    @property
    def added(self) -> int:
        if self.before is None or self.before.is_partial:
            return 0
        return len(self.evals - self.before.evals)

    @property
    def accepted(self) -> int:
        """How many of its results were made under an older identity."""
        end = self.arm.run.finished_at or self.info.started_at
        rows = map(row_of, self.arm.run.attempts)
        return sum(bool(row.adopted_by) and row.stamped_at <= end for row in rows)


def steps_of(runs: Sequence[Run], wanted: set[str] | None, most: int) -> list[Step]:
    """The `most` newest runs, oldest first, with only the `wanted` evals if those are known."""
    steps: list[Step] = []
    known: set[str] = set()
    for age, run in reversed(list(enumerate(runs))):
        assert run.info is not None
        known.update(id for id in run.info.eval_ids if wanted is None or id in wanted)
        if age <= most:  # One more than is shown, for the oldest to be compared with.
            steps.append(step := _step(run, run.info, wanted, len(known)))
            _relate(step, steps[:-1])
    return steps[-most:]


def _step(run: Run, info: RunInfo, wanted: set[str] | None, known: int) -> Step:
    run = run if wanted is None else only_evals(run, wanted)
    # Tries count as in a comparison, or running only the failures again would look like progress.
    arm = Arm.of(run, PASS, sample_start(run), may_be_spared=True)
    earlier = {new: old for old, new in arm.replaced}
    counted = [earlier.get(attempt, attempt) for attempt in run.attempts]
    totals = summarize(with_slots(run, [*counted, *run.empty_slots]))
    evals = {attempt.eval_id for attempt in counted}
    is_unfinished = totals.missing > 0 or any(s.eval_id not in evals for s in run.empty_slots)
    # A run does not record its selectors. With no project to ask, a few evals may be removed ones.
    least = known if wanted is not None else known * 0.9
    if is_partial := is_unfinished or len(evals) < least:
        totals = attrs.evolve(totals, pass_rate=None, interval=None, mean_score=None)
    return Step(info=info, arm=arm, evals=evals, totals=totals, is_partial=is_partial)


def _relate(step: Step, earlier: Sequence[Step]) -> None:
    """A whole run is compared with a whole one if it can be. Of equals, the newest is taken."""
    sharing = [each for each in reversed(earlier) if not each.evals.isdisjoint(step.evals)]
    whole = [each for each in sharing if not (each.is_partial or step.is_partial)]
    before = max(whole or sharing, key=lambda each: len(each.evals & step.evals), default=None)
    if before:
        step.before = before
        step.pairs = Pairs.of(before.arm, step.arm, PASS, trusts_old_grades=False)
        if whole and before.evals == step.evals and not step.pairs.changed:
            step.version = before.version
    if not (step.version or step.is_partial):
        step.version = 1 + max((each.version for each in earlier), default=0)
