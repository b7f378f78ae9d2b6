"""What a run would do with each slot, and why."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

import attrs

from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.identity import Change
from niceeval_core.model.runs import Forecast
from niceeval_core.planning.drift import Drift
from niceeval_core.planning.forecast import Estimates, forecast
from niceeval_core.planning.history import History
from niceeval_core.planning.regrading import Original, Refusal, Regrader
from niceeval_core.planning.reuse import PREDECESSOR, Decision
from niceeval_core.record.reader import Reader


@attrs.frozen
class Preview:
    """What `--dry` says of one slot. `regrade` is the attempt to regrade, or why there is none.

    `is_acceptable`: `accept` would keep its stale result, if given all that are so marked.
    """

    experiment_id: str
    eval_id: str
    attempt: int
    decision: Decision
    is_locked: bool
    regrade: AttemptResult | Refusal | None
    only_regrades: bool
    drift: Sequence[Change]
    is_acceptable: bool = False

    @property
    def action(self) -> Literal["reuse", "execute", "regrade", "leave"]:
        if not self.executes:
            return "reuse"
        if not self.only_regrades:
            return "execute"
        return "regrade" if isinstance(self.regrade, AttemptResult) else "leave"

    @property
    def executes(self) -> bool:
        return not (self.decision.reuses or self.decision.reason == "early-exit")


def preview(
    histories: Sequence[History], reader: Reader, max_concurrency: int
) -> tuple[list[Preview], Forecast]:
    slots, work = [], []
    for history in histories:
        own = _marked_for_accepting(history, list(_slots(history, reader)))
        counts = Counter(slot.eval_id for slot in own if slot.executes)
        jobs = [(job, counts[job.eval.id]) for job in history.plan.jobs if job.eval.id in counts]
        work.append((Estimates(history), jobs))
        slots += own
    return slots, forecast(work, max_concurrency)


def preview_warnings(history: History, previews: Sequence[Preview]) -> Iterator[Diagnostic]:
    drift = Drift(history.plan.experiment.id)
    for each in previews:
        if each.experiment_id == history.plan.experiment.id and each.decision.reuses:
            drift.add(each.drift)
    yield from filter(None, [*history.warnings(), drift.warning()])


def _marked_for_accepting(history: History, slots: list[Preview]) -> list[Preview]:
    """The slots, with `is_acceptable` set on those that `accept` would keep.

    One that is stale only by the evals before it comes back with those, or not at all.
    """
    stale = {
        place: decision.candidate.result
        for place, decision in enumerate(slot.decision for slot in slots)
        if decision.reason == "stale" and decision.candidate and decision.changes != [PREDECESSOR]
    }
    refused = {each.locator for each in history.chains.beyond_accepting(stale.values())}
    for place, result in stale.items():
        slots[place] = attrs.evolve(slots[place], is_acceptable=result.locator not in refused)
    return slots


def _slots(history: History, reader: Reader) -> Iterator[Preview]:
    plan, experiment_id = history.plan, history.plan.experiment.id
    locked, regrader = reader.locked(), Regrader(history)
    for job in plan.jobs:
        decisions = [history.decide(job, attempt) for attempt in range(plan.attempts)]
        reused = (decision.candidate for decision in decisions if decision.reuses)
        a_pass = next((c for c in reused if c and c.result.verdict == "passed"), None)
        for attempt, decision in enumerate(decisions):
            if plan.early_exit and a_pass and not decision.reuses:
                decision = Decision("early-exit", a_pass)
            is_locked = (experiment_id, plan.locked_as(job)) in locked
            is_settled = decision.reuses or decision.reason == "early-exit"
            found = None if is_settled else regrader.original(job, attempt)
            regrade = found.result if isinstance(found, Original) else found
            is_current = decision.reuses or decision.reason == "rerun"
            row = decision.candidate.row if decision.candidate and is_current else None
            drift = history.drift_since(job, row) if row else ()
            slot = (experiment_id, job.eval.id, attempt)
            yield Preview(*slot, decision, is_locked, regrade, plan.regrade, drift)
