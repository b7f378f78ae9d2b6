"""Which stored attempts nothing current refers to. When in doubt, an attempt stays."""

from collections.abc import Iterable, Iterator, Sequence

import attrs

from niceeval_core.model.checks import GRADED
from niceeval_core.planning.choosing import evals_of
from niceeval_core.planning.history import History
from niceeval_core.planning.plan import Job
from niceeval_core.planning.planner import plan_alone
from niceeval_core.project.experiments import LoadedExperiment
from niceeval_core.project.project import Project
from niceeval_core.record.reader import Reader, Row, StoredRun
from niceeval_core.results.current import current_selection
from niceeval_core.results.runs import Attempt, row_of, stored_run, tries_of
from niceeval_core.results.samples import earlier_tries


@attrs.define
class Superseded:
    """The attempts of one experiment that can go.

    `of_gone_evals` counts those whose eval it no longer has. `unreplaced` counts others that stay,
    because their slot has no graded result today and `--regrade` or `accept` may want them.
    """

    locators: set[str] = attrs.field(factory=set)
    of_gone_evals: int = 0
    unreplaced: int = 0


def in_project(
    project: Project, reader: Reader, experiment: LoadedExperiment, before: float
) -> Superseded:
    """Those from `before` that time that neither today's results nor the latest runs rest on."""
    plan = plan_alone(project, experiment, evals_of(experiment, project.evals))
    history, jobs = History(project, reader, plan), {job.eval.id: job for job in plan.jobs}
    (current_run,) = current_selection(project, reader, [experiment.id]).runs
    today, counted = current_run.attempts, earlier_tries(current_run)
    graded = {(a.eval_id, a.attempt): row_of(a) for a in today if a.verdict in GRADED}
    graded_evals = {eval_id for eval_id, _attempt in graded}
    runs = _runs_of(reader, experiment.id)
    # The last complete run bounds what an agent with no version may reuse.
    last_complete = [run for run in runs if run.completion == "complete"][:1]
    keeper, found = _Keeper(reader, runs, [*runs[:1], *last_complete], before), Superseded()
    for eval_id, slots in reader.history(experiment.id).items():
        job = jobs.get(eval_id)
        for attempt, rows in slots.items():
            current = graded.get((eval_id, attempt))
            if job and not current and (attempt < plan.attempts or eval_id not in graded_evals):
                found.unreplaced += len({row.locator for row in rows})
                continue
            needed = [row for row in rows if row.identity is None]  # another harness's
            needed += _needed_today(history, job, rows, current) if job else ()
            needed += counted.get(current.locator, ()) if current else ()
            spent = keeper.all_but(needed, rows, current)
            found.locators |= spent
            found.of_gone_evals += 0 if job else len(spent)
    return found


def outside_project(reader: Reader, experiment_id: str, before: float) -> Superseded:
    """Those from `before` that time, of an experiment that the project does not have."""
    keeper = _Keeper(reader, _runs_of(reader, experiment_id), [], before)
    slots = (rows for each in reader.history(experiment_id).values() for rows in each.values())
    return Superseded({locator for rows in slots for locator in keeper.all_but((), rows, None)})


def _needed_today(
    history: History, job: Job, rows: Sequence[Row], current: Row | None
) -> Iterator[Row]:
    matching = [row for row in rows if not history.changes_since(job, row)]
    # A `rerolled` warning, now or after the next try, rests on all that went before a failure.
    if current is None or any(row.verdict != "passed" for row in matching):
        yield from matching
    if current:
        yield current
        if not history.reader.is_intact(current.locator):
            yield from rows


def _runs_of(reader: Reader, experiment_id: str) -> list[StoredRun]:
    return list(filter(None, map(reader.run, reader.run_ids(experiment_id))))


class _Keeper:
    """Adds to the needed attempts those of recent or `whole` runs, and all that these rest on."""

    def __init__(
        self, reader: Reader, runs: Sequence[StoredRun], whole: Sequence[StoredRun], before: float
    ) -> None:
        self._reader, self._before = reader, before
        self._runs = {run.info.id: run for run in runs}
        self._attempts: dict[str, dict[str, Attempt]] = {}
        recent = (run for run in runs if run.info.started_at >= before)
        self._pinned = {each for run in (*whole, *recent) for each in self._in_run(run.info.id)}

    def all_but(self, needed: Iterable[Row], rows: Sequence[Row], current: Row | None) -> set[str]:
        """The locators that can go, of one slot's `rows`, which are newest first."""
        locators = {row.locator for row in rows}
        kept = {row.locator for row in needed} | (locators & self._pinned)
        kept |= {row.locator for row in rows if row.stamped_at >= self._before}
        while kept < locators:
            more = locators.intersection(self._rested_on(kept, rows, current))
            if more <= kept:
                break
            kept |= more
        return locators - kept

    def _rested_on(self, kept: set[str], rows: Sequence[Row], current: Row | None) -> Iterator[str]:
        rerolled, hides_one = set(), False
        for row in reversed(rows):
            # Without it, an older one could become current when the project changes back.
            if hides_one:
                yield row.locator
            if row.locator in kept and row.identity:
                hides_one |= row != current
                stored = self._in_run(row.adopted_by or row.run_id).get(row.locator)
                if stored is None or stored.is_rerolled:
                    rerolled.add(row.identity)
                    yield from (each.row.locator for each in (tries_of(stored) if stored else ()))
                if original := Attempt(row, self._reader, row.run_id).regraded_from:
                    yield original
        yield from (row.locator for row in rows if row.identity in rerolled)

    def _in_run(self, id: str) -> dict[str, Attempt]:
        if id not in self._attempts:
            attempts = stored_run(self._reader, self._runs[id]).attempts if id in self._runs else ()
            self._attempts[id] = {each.locator: each for each in attempts}
        return self._attempts[id]
