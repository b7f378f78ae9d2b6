"""Executing a plan from its first event to its receipt."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

import trio

from niceeval_core.i18n import in_english, ngettext
from niceeval_core.interfaces.reporter import Reporter
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.run_events import Interrupted, Planned, Receipt, RunSummary
from niceeval_core.model.runs import Completion, Counts, RunInfo
from niceeval_core.model.usage import NOTHING, total_cost
from niceeval_core.planning.forecast import forecast
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import Plan
from niceeval_core.project.importing import blamed_on
from niceeval_core.project.project import Project
from niceeval_core.record.coordination import sandboxes
from niceeval_core.record.coordination.locks import Locks, open_ownership
from niceeval_core.record.locators import new_id
from niceeval_core.record.publishing import Publisher
from niceeval_core.record.reader import Reader
from niceeval_core.record.writer import open_writer
from niceeval_core.registry import drivers
from niceeval_core.running import machine
from niceeval_core.running.context.broadcast import Broadcast, Subscription
from niceeval_core.running.context.cleanup import Cleanups
from niceeval_core.running.context.signals import on_signals
from niceeval_core.running.dispatch.budget import SpendingLimit
from niceeval_core.running.dispatch.builds import Builds
from niceeval_core.running.dispatch.lockstep import Lockstep, Referee
from niceeval_core.running.dispatch.scheduler import Scheduler
from niceeval_core.running.experiment import ExperimentRun
from niceeval_core.running.shared import Invocation
from niceeval_core.usercode.background import open_invocation_nursery
from niceeval_core.usercode.causes import innermost
from niceeval_core.usercode.reads import untracked_reads
from niceeval_core.usercode.stalls import watching_for_stalls


async def execute(
    project: Project,
    plan: Plan,
    record: Path,
    reporters: Sequence[Reporter],
    interruption: trio.CancelScope | None = None,
    make_referee: Callable[[Sequence[History]], Referee] | None = None,
) -> Receipt:
    """Run the plan and return its receipt. Cancelling `interruption` does what Ctrl-C does.

    With `make_referee`, its two experiments run in pairs until their comparison is decided.
    """
    interruption = interruption or trio.CancelScope()
    subscriptions = [*map(Subscription, reporters), *_experiments_reporters(plan)]
    broadcast = Broadcast(subscriptions, project.redactor, project.prices)
    cleanups, id = Cleanups(), new_id()
    budget = None if plan.budget_usd is None else SpendingLimit(plan.budget_usd, "--budget")
    try:
        async with open_writer(record) as writer, AsyncExitStack() as stack:
            stack.enter_context(in_english())  # what is worded from here on may be stored
            reader = stack.enter_context(Reader(record))
            histories = [History(project, reader, planned) for planned in plan.experiments]
            stack.enter_context(on_signals(interruption.cancel, cleanups.hurry))
            stack.enter_context(watching_for_stalls())
            writer.depend_on(project.root)
            async with open_ownership(writer, id), broadcast.serving(), open_invocation_nursery():
                scheduler, lockstep = Scheduler(plan.max_concurrency), None
                if make_referee is not None:
                    with untracked_reads():
                        referee = make_referee(histories)
                    lockstep = Lockstep(referee, plan, broadcast.emit, scheduler.wake)
                invocation = Invocation(
                    id=id,
                    project=project,
                    writer=writer,
                    publisher=Publisher(writer, project.redactor),
                    locks=Locks(writer, id),
                    broadcast=broadcast,
                    scheduler=scheduler,
                    cleanups=cleanups,
                    builds=Builds(plan.max_build_concurrency),
                    budget=budget,
                    lockstep=lockstep,
                )
                runs = [ExperimentRun(invocation, history) for history in histories]
                receipt = await _run(invocation, plan, runs, reader.warnings, interruption)
                return await broadcast.close_with(receipt)
    except ExceptionGroup as group:
        raise innermost(group) from None


async def _run(
    invocation: Invocation,
    plan: Plan,
    runs: Sequence[ExperimentRun],
    warnings: Sequence[Diagnostic],
    interruption: trio.CancelScope,
) -> Receipt:
    began = trio.current_time()
    infos = tuple([await run.start() for run in runs])
    await _announce(invocation, plan, runs, infos, warnings)
    # A required reporter that cannot even start is known before anything is spent.
    await invocation.broadcast.flush()
    if invocation.broadcast.required_reporter_failed:
        invocation.scheduler.stop()
    with interruption:
        async with trio.open_nursery() as background:
            background.start_soon(_dispatch, invocation, interruption)
            async with trio.open_nursery() as nursery:
                for run in runs:
                    nursery.start_soon(run.execute)
            background.cancel_scope.cancel()
    summaries = [await run.finish(interrupted=interruption.cancel_called) for run in runs]
    await invocation.broadcast.flush()
    lockstep = invocation.lockstep
    return Receipt(
        invocation_id=invocation.id,
        completion=_completion(summaries),
        counts=sum((each.counts for each in summaries), Counts()),
        cost=total_cost([s.cost for s in summaries if s.cost != NOTHING] or [NOTHING]),
        duration_seconds=trio.current_time() - began,
        runs=tuple(summaries),
        kept=tuple(invocation.kept),
        decision=lockstep.referee.conclude([info.id for info in infos]) if lockstep else None,
    )


async def _announce(
    invocation: Invocation,
    plan: Plan,
    runs: Sequence[ExperimentRun],
    infos: tuple[RunInfo, ...],
    warnings: Sequence[Diagnostic],
) -> None:
    """Settle how many attempts may run at once, and tell the plan and what is carried over."""
    own_limits = sum(each.max_concurrency for each in plan.experiments)
    carried = sum(len(run.carried) for run in runs)
    room = machine.room_for_attempts(plan)
    if room < min(plan.max_concurrency, own_limits, plan.total - carried):
        invocation.scheduler.lower_to(room)
        invocation.broadcast.diagnose_once(machine.too_few_files())
    concurrency = invocation.scheduler.permits
    invocation.broadcast.emit(
        Planned(
            invocation_id=invocation.id,
            runs=infos,
            total=plan.total,
            carried=carried,
            max_concurrency=min(concurrency, own_limits),
            forecast=forecast(((r.estimates, r.backlog.work_left()) for r in runs), concurrency),
            budget_usd=plan.budget_usd,
        )
    )
    for warning in (*warnings, *await invocation.writer.run(_orphan_warnings)):
        invocation.broadcast.diagnose(warning)
    for run in runs:
        await run.backlog.announce(run.carried)
    if invocation.lockstep:
        invocation.lockstep.begin()


def _orphan_warnings(connection: sqlite3.Connection) -> list[Diagnostic]:
    count = sum(each.state in ("orphan", "unverified") for each in sandboxes.stored(connection))
    if not count:
        return []
    message = ngettext(
        "an earlier run left {count} orphan sandbox behind; `niceeval sandbox prune` destroys it",
        "earlier runs left {count} orphan sandboxes behind; `niceeval sandbox prune` destroys them",
        count,
    )
    return [Diagnostic(code="orphan-sandboxes", message=message.format(count=count))]


async def _dispatch(invocation: Invocation, interruption: trio.CancelScope) -> None:
    try:
        await invocation.scheduler.dispatch_for_ever()
    finally:
        if interruption.cancel_called:
            invocation.broadcast.emit(Interrupted())


def _completion(runs: Sequence[RunSummary]) -> Completion:
    return max(
        (run.completion for run in runs), key=("complete", "incomplete", "interrupted").index
    )


def _experiments_reporters(plan: Plan) -> list[Subscription]:
    """The reporters that experiments name. One that several name is opened once, for all."""
    found: dict[object, tuple[Reporter, set[str]]] = {}
    for planned in plan.experiments:
        for named in planned.experiment.definition.reporters:
            key = named if isinstance(named, str) else id(named)
            if key not in found:
                with blamed_on(planned.experiment.where):
                    reporter = drivers.get_reporter(named) if isinstance(named, str) else named
                found[key] = (reporter, set())
            found[key][1].add(planned.experiment.id)
    return [Subscription(reporter, ids) for reporter, ids in found.values()]
