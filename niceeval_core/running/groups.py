"""Groups of evals: the order in which their attempts run, and the plugins that surround them."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import trio

from niceeval_core.i18n import _
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.running.context.cleanup import Held
from niceeval_core.running.context.contexts import RunContext, Sink
from niceeval_core.running.context.failures import summary
from niceeval_core.running.context.step_runner import StepRunner
from niceeval_core.running.dispatch.slots import Slot
from niceeval_core.running.steps import group_steps


def in_running_order(jobs: Sequence[Job]) -> list[Job]:
    """Discovery order, except that the evals of a group fill its places by order of id."""
    members = {group: iter(own) for group, own in _members(jobs).items()}
    return [next(members[job.group]) if job.group else job for job in jobs]


def _members(jobs: Sequence[Job]) -> dict[str, list[Job]]:
    members: defaultdict[str, list[Job]] = defaultdict(list)
    for job in sorted((job for job in jobs if job.group), key=lambda job: job.eval.id):
        members[job.group or ""].append(job)
    return members


class Groups:
    """The groups of one experiment, each open from its first attempt to its last.

    The scheduler runs a group's attempts one at a time. `sink` and `runner` are the experiment's.
    """

    def __init__(
        self, plan: ExperimentPlan, sink: Sink, runner: StepRunner, nursery: trio.Nursery
    ) -> None:
        self._plan = plan
        self._sink = sink
        self._runner = runner
        self._nursery = nursery
        self._open: dict[str, Held[None]] = {}
        self._members = _members(plan.jobs)
        self._passed: Counter[str] = Counter()

    async def join(self, job: Job) -> None:
        if job.group is not None and job.group not in self._open:
            self._open[job.group] = await Held.enter(self._nursery, self._plugins(job))

    def next_slot(self, group: str, is_wanted: Callable[[Slot], bool]) -> Slot | None:
        """The group's next slot that is still to be filled."""
        members = self._members[group]
        while self._passed[group] < len(members) * self._plan.attempts:
            attempt, place = divmod(self._passed[group], len(members))
            if is_wanted(slot := Slot(members[place], attempt)):
                return slot
            self._passed[group] += 1
        return None

    async def close(self, group: str) -> None:
        if (held := self._open.pop(group, None)) and (error := await held.close()):
            self._runner.warn(_("a plugin's clean-up"), summary(error))

    async def close_all(self) -> None:
        for group in reversed(list(self._open)):
            await self.close(group)

    @asynccontextmanager
    async def _plugins(self, job: Job) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            ctx = RunContext(self._sink, self._plan, job)
            await self._runner.take(group_steps(job), stack, None, ctx)
            yield
