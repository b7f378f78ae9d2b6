"""What an experiment's attempts share: the plugins of groups, and sandboxes."""

import functools
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

import trio

from niceeval_core.i18n import _
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.errors import summary
from niceeval_core.running.context.held import Held
from niceeval_core.running.context.journal import Journal
from niceeval_core.running.context.plugins import enter_plugins
from niceeval_core.running.dispatch.slots import Slot

if TYPE_CHECKING:
    from niceeval_core.running.sandboxes.supply import Supply


def in_running_order(jobs: Sequence[Job]) -> list[Job]:
    """Discovery order, but that the evals of a group take its places in id order."""
    members = {group: iter(own) for group, own in _members(jobs).items()}
    return [next(members[job.group]) if job.group else job for job in jobs]


def _members(jobs: Sequence[Job]) -> dict[str, list[Job]]:
    members: defaultdict[str, list[Job]] = defaultdict(list)
    for job in sorted((job for job in jobs if job.group), key=lambda job: job.eval.id):
        members[job.group or ""].append(job)
    return members


class Groups:
    """`journal` is the experiment's. The scheduler runs a group's attempts one at a time."""

    def __init__(self, plan: ExperimentPlan, journal: Journal, nursery: trio.Nursery) -> None:
        self._plan = plan
        self._journal = journal
        self._nursery = nursery
        self._open: dict[str, Held[None]] = {}
        self._members = _members(plan.jobs)
        self._passed: Counter[str] = Counter()

    @functools.cached_property
    def supply(self) -> "Supply":
        # Imported here so that a run with no sandbox starts sooner.
        from niceeval_core.running.sandboxes.supply import Supply

        return Supply(self._plan, self._journal, self._nursery)

    async def join(self, job: Job) -> None:
        if job.group is not None and job.group not in self._open:
            self._open[job.group] = await Held.enter(self._nursery, self._plugins(job))

    async def leave_if_done(self, slot: Slot, is_wanted: Callable[[Slot], bool]) -> None:
        group = slot.job.group or ""
        ahead = self._next_wanted(group, is_wanted)
        if ahead is None or ahead.attempt != slot.attempt:
            await self.supply.close_group(group)
        if ahead is None:
            await self._close(group)

    def _next_wanted(self, group: str, is_wanted: Callable[[Slot], bool]) -> Slot | None:
        members = self._members[group]
        while self._passed[group] < len(members) * self._plan.attempts:
            attempt, place = divmod(self._passed[group], len(members))
            if is_wanted(slot := Slot(members[place], attempt)):
                return slot
            self._passed[group] += 1
        return None

    async def close(self) -> None:
        if "supply" in vars(self):
            await self.supply.close()
        for group in reversed(list(self._open)):
            await self._close(group)

    async def _close(self, group: str) -> None:
        if (held := self._open.pop(group, None)) and (error := await held.close()):
            self._journal.cleanup_warning(_("a plugin's clean-up"))(summary(error))

    @asynccontextmanager
    async def _plugins(self, job: Job) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if hooks := job.conditions.group_hooks:
                ctx = RunContext(self._journal, self._plan, job)
                await enter_plugins(stack, hooks.hook.niceeval_wrap_group(ctx=ctx), self._journal)
            yield
