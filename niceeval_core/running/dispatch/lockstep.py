"""Keeping the two experiments of `--until-decided` in step, and stopping both."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from niceeval_core.i18n import _
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.run_events import DecisionUpdated, Diagnosed, RunEvent
from niceeval_core.model.runs import Decision
from niceeval_core.planning.plan import Job, Plan
from niceeval_core.running.dispatch.slots import Slot


class Referee(Protocol):
    """The statistics behind `--until-decided`: it takes results, and says when they suffice."""

    @property
    def order(self) -> Sequence[str]:
        """The ids of the evals, in the order in which it counts them."""

    @property
    def decision(self) -> Decision:
        """What follows from the evals at the start of `order` whose results are all in."""

    def add(self, result: AttemptResult) -> None: ...

    def conclude(self, run_ids: Sequence[str]) -> Decision:
        """What `compare` says of the base's and the candidate's finished runs."""


class Lockstep:
    """The scheduler's gate for both experiments, which holds them near the referee's place.

    The referee cannot pass an eval that is still running, so what starts far beyond it may be
    paid for in vain.
    """

    def __init__(
        self,
        referee: Referee,
        plan: Plan,
        emit: Callable[[RunEvent], None],
        wake: Callable[[], None],
    ) -> None:
        self.referee = referee
        self._emit, self._wake = emit, wake
        self._attempts = plan.experiments[0].attempts
        self._places = {eval_id: place for place, eval_id in enumerate(referee.order)}
        # Twice what fills every permit, so that one slow attempt does not idle the rest at once.
        at_once = min(plan.max_concurrency, *(2 * it.max_concurrency for it in plan.experiments))
        self._evals_ahead = math.ceil(at_once / self._attempts)
        self._is_abandoned = False
        self._has_begun = False

    @property
    def is_decided(self) -> bool:
        return self.referee.decision.state != "open"

    @property
    def has_ended(self) -> bool:
        return self.is_decided or self._is_abandoned

    def slots(self, jobs: Sequence[Job]) -> Iterator[Slot]:
        """All attempts of one eval, and then those of the next."""
        for place, job in enumerate(sorted(jobs, key=lambda job: self._places[job.eval.id])):
            yield from (Slot(job, attempt, place) for attempt in range(self._attempts))

    def begin(self) -> None:
        """Tell what the reused results amount to. Call it once the plan has been announced."""
        self._has_begun = True
        self._emit(DecisionUpdated(decision=self.referee.decision))

    def add(self, result: AttemptResult) -> None:
        before = self.referee.decision
        self.referee.add(result)
        if self._has_begun and self.referee.decision != before:
            self._emit(DecisionUpdated(decision=self.referee.decision))
            self._wake()

    def abandon(self, experiment_id: str) -> None:
        """One side cannot go on, so nothing that the other does could decide."""
        if not self.has_ended:
            self._is_abandoned = True
            message = _("nothing can be decided without its results, so both experiments stop")
            why = Diagnostic(code="dispatch-halted", message=message, level="error")
            self._emit(Diagnosed(diagnostic=why, experiment_id=experiment_id))
            self._wake()

    def allows(self, slot: Slot) -> bool:
        return slot.round < self.referee.decision.evals + self._evals_ahead

    def enter(self, slot: Slot) -> None:
        pass

    def leave(self, slot: Slot) -> None:
        pass
