"""The referee of `--until-decided`, which follows the comparison while the attempts come in."""

from collections import defaultdict
from collections.abc import Sequence

import attrs

from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.checks import Verdict
from niceeval_core.model.runs import Decision
from niceeval_core.planning.drift import Drift
from niceeval_core.planning.history import History
from niceeval_core.planning.pairing import random_order
from niceeval_core.results.current import current_slots
from niceeval_core.results.runs import Run, stored_run
from niceeval_core.results.samples import counted_for, sample_start
from niceeval_core.results.statistics.comparing import compare
from niceeval_core.results.statistics.pairs import Reading, differences_of
from niceeval_core.results.statistics.sequential import SequentialTest


class SequentialReferee:
    """Feeds the sequential test each eval once both sides have all its attempts."""

    def __init__(self, histories: Sequence[History]) -> None:
        base, candidate = (history.plan for history in histories)
        self._names = base.experiment.id, candidate.experiment.id
        self._reader, self._attempts = histories[0].reader, base.attempts
        self.order = random_order((job.eval.id for job in base.jobs), self._names)
        self.decision = Decision(
            base=self._names[0], candidate=self._names[1], total_evals=len(self.order)
        )
        self._test = SequentialTest(len(self.order), base.attempts)
        self._first_verdicts = _first_verdicts(histories[0]) | _first_verdicts(histories[1])
        self._readings: defaultdict[tuple[str, str], dict[int, Reading]] = defaultdict(dict)
        self._paired, self._net = 0, 0.0

    def add(self, result: AttemptResult) -> None:
        verdict = self._first_verdicts.get(result.locator, result.verdict)
        reading = Reading(verdict, float(verdict == "passed"))
        self._readings[result.experiment_id, result.eval_id][result.attempt] = reading
        test = self._test
        while test.state != "certain" and test.evals < test.total:
            sides = [self._readings[name, self.order[test.evals]] for name in self._names]
            if any(len(side) < self._attempts for side in sides):
                break
            views = differences_of(*([side[n] for n in sorted(side)] for side in sides))
            test.add(views)
            self._note(views.plain)

    def conclude(self, run_ids: Sequence[str]) -> Decision:
        stored = filter(None, map(self._reader.run, run_ids))
        base, candidate = (stored_run(self._reader, each) for each in stored)
        result = compare(base, candidate)
        state = self._test.state
        if state != "open":
            state = "out-of-reach" if result.verdict == "inconclusive" else "certain"
        return attrs.evolve(
            self.decision,
            state=state,
            verdict=result.verdict,
            depends_on_errors=result.doubt == "errors",
            evals=len(self.order) - len(result.unreached),
            wins=result.wins,
            losses=result.losses,
            difference=result.difference,
            p_value=result.deciding_p_value,
        )

    def _note(self, difference: float | None) -> None:
        test, so_far = self._test, self.decision
        if difference is not None:
            self._paired += 1
            self._net += difference
            so_far = attrs.evolve(
                so_far,
                wins=so_far.wins + (difference > 0),
                losses=so_far.losses + (difference < 0),
                difference=round(self._net / self._paired, 12),
            )
        self.decision = attrs.evolve(
            so_far,
            state=test.state,
            verdict="better" if test.sign > 0 else "worse" if test.sign else "inconclusive",
            evals=test.evals,
            p_value=max(test.p_values),
        )


def _first_verdicts(history: History) -> dict[str, Verdict]:
    """By locator, the verdict that counts for each stored attempt: maybe an earlier try's."""
    experiment_id = history.plan.experiment.id
    slots = list(current_slots(history, Drift(experiment_id), history.plan.attempts, 0))
    run = Run(experiment_id, None, lambda: slots)
    start = sample_start(run)
    return {attempt.locator: counted_for(attempt, start).verdict for attempt in run.attempts}
