"""Which slots of one experiment are still to be filled, and carrying stored results into them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from niceeval_core.model import run_events as events
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.failures import Diagnostic
from niceeval_core.planning.drift import Drift
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import Job
from niceeval_core.planning.regrading import held_up
from niceeval_core.record.publishing import Member
from niceeval_core.running.dispatch.halting import HaltingRules
from niceeval_core.running.dispatch.regrade_slots import Regrades
from niceeval_core.running.dispatch.slots import Slot
from niceeval_core.running.dispatch.tally import Tally
from niceeval_core.running.shared import Invocation
from niceeval_core.text.wording import lost_grades_words
from niceeval_core.usercode.reads import untracked_reads


class Backlog:
    """The slots of one run that still want an attempt.

    A slot leaves it when a stored result is carried over or its attempt starts. It is dropped
    after an early exit, a halt, a refused regrading, or the end of its chain's round.
    """

    def __init__(
        self,
        invocation: Invocation,
        history: History,
        run_id: str,
        tally: Tally,
        halting: HaltingRules,
        regrades: Regrades | None,
    ) -> None:
        self._invocation = invocation
        self._history = history
        self._plan = history.plan
        self._experiment_id = history.plan.experiment.id
        self._run_id = run_id
        self._tally = tally
        self._halting = halting
        self._regrades = regrades
        self._taken: defaultdict[int, set[Job]] = defaultdict(set)
        self._carried_in_chains: dict[tuple[Job, int], AttemptResult] = {}
        self._ended_rounds: set[tuple[str | None, int]] = set()
        self._drift = Drift(self._experiment_id)
        self._lost_grades = 0

    def work_left(self) -> list[tuple[Job, int]]:
        """Each job with attempts to execute, and how many at most."""
        taken = Counter(job for jobs in self._taken.values() for job in jobs)
        jobs = (job for job in self._plan.jobs if not self._tally.exits_early(job.eval.id))
        return [(job, left) for job in jobs if (left := self._plan.attempts - taken[job])]

    def is_wanted(self, slot: Slot) -> bool:
        eval_id = slot.job.eval.id
        is_taken = slot.job in self._taken[slot.attempt]
        if (slot.job.group, slot.attempt) in self._ended_rounds:
            return False
        if self._regrades and self._regrades.has_left(slot):
            return False
        if self._invocation.lockstep and self._invocation.lockstep.has_ended:
            return False
        return not (is_taken or self._tally.exits_early(eval_id) or self._halting.stops(eval_id))

    def take(self, slot: Slot) -> None:
        self._taken[slot.attempt].add(slot.job)

    async def carry(self, jobs: Iterable[Job], only: int | None = None) -> list[AttemptResult]:
        """Fill these jobs' slots with the stored results that hold, or `only` one attempt's."""
        carried = []
        with untracked_reads():
            for job, found in self._history.reusable(jobs, only):
                if job not in self._taken[found.result.attempt]:
                    self._taken[found.result.attempt].add(job)
                    self._tally.add(found.result, carried=True)
                    self._drift.add(self._history.drift_since(job, found.row))
                    self._lost_grades += found.result.has_lost_grade
                    carried.append(found.result)
                    if job.group in self._plan.chains:
                        self._carried_in_chains[job, found.result.attempt] = found.result
        members = [Member(each.eval_id, each.attempt, "carried", each.locator) for each in carried]
        await self._invocation.publisher.add_members(self._run_id, members)
        return carried

    async def announce(self, carried: Iterable[AttemptResult]) -> None:
        for result in carried:
            self._invocation.broadcast.emit(events.AttemptFinished(result=result, carried=True))
            await self._invocation.broadcast.wait_for_room()

    async def carry_newer(self, job: Job | None = None) -> None:
        """Carry what other invocations have stored meanwhile, for one job or for all."""
        self._history.refresh(job)
        await self.announce(await self.carry([job] if job else self._plan.jobs))

    async def carry_in_chain(self, slot: Slot) -> AttemptResult | None:
        """The stored result that fills a chain's slot, carried now or earlier, if there is one."""
        await self.announce(await self.carry([slot.job], slot.attempt))
        return self._carried_in_chains.get((slot.job, slot.attempt))

    def end_round(self, first: Slot) -> None:
        """Drop what is left of the chain's round that was dispatched for `first`."""
        if self._regrades:
            slots = (Slot(job, first.attempt) for job in self._plan.chains[first.job.group])
            for slot in filter(self.is_wanted, slots):
                self._regrades.leave(slot, held_up())
        self._ended_rounds.add((first.job.group, first.attempt))
        self.drop([first])  # The queue drops the others.

    def drop(self, slots: list[Slot]) -> None:
        """Tell of those that stay unfilled, and why."""
        unfilled = [slot.job.eval.id for slot in slots if slot.job not in self._taken[slot.attempt]]
        self._halting.explain(id for id in unfilled if not self._tally.exits_early(id))
        self._count_dropped(len(unfilled))
        if unfilled:
            self._invocation.abandon_lockstep(self._experiment_id)

    def drop_all(self) -> None:
        """Tell that nothing will be dispatched."""
        self._count_dropped(self._tally.counts.unstarted + self._tally.counts.early_exit)

    def warnings(self) -> Iterator[Diagnostic]:
        """The warnings about slots that a regrading has left, and about carried results."""
        if self._regrades:
            yield from self._regrades.warnings(self._is_settled)
        if warning := self._drift.warning():
            yield warning
        if self._lost_grades:
            yield Diagnostic(code="grade-lost", message=lost_grades_words(self._lost_grades))

    def _is_settled(self, slot: Slot) -> bool:
        is_carried = (slot.job, slot.attempt) in self._carried_in_chains
        return is_carried or self._tally.exits_early(slot.job.eval.id)

    def _count_dropped(self, count: int) -> None:
        if count:
            dropped = events.SlotsDropped(experiment_id=self._experiment_id, count=count)
            self._invocation.broadcast.emit(dropped)
