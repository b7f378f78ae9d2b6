"""Which stored attempts of a chain were built on each other, and where a chain can be resumed."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from niceeval_core.i18n import _
from niceeval_core.interfaces.abilities import persisted_by
from niceeval_core.model.attempts import AttemptResult
from niceeval_core.model.chains import Link, SavedState
from niceeval_core.model.checks import GRADED
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.identity import Change
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.planning.reuse import Candidate
from niceeval_core.record.reader import Reader, Row


class _Place(NamedTuple):
    """One slot of a chain. An attempt there must follow `after`, and none can if it `is_cut_off`.

    `current` is the newest attempt that does, and that holds in all else too.
    """

    after: Link | None
    is_cut_off: bool
    current: Candidate | None = None

    def fits(self, result: AttemptResult) -> bool:
        return not self.is_cut_off and result.link is not None and result.follows == self.after


class Chains:
    """The chains of one experiment, as the record has them. Each round of attempts stands alone.

    `candidates` gives a slot's attempts, newest first, and `own_changes` what has changed for one
    of them apart from the evals before it.
    """

    def __init__(
        self,
        plan: ExperimentPlan,
        reader: Reader,
        candidates: Callable[[Job, int], Iterator[Candidate]],
        own_changes: Callable[[Job, Row], Sequence[Change]],
    ) -> None:
        self._plan, self._reader = plan, reader
        self._candidates, self._own_changes = candidates, own_changes
        self._places = functools.cache(self._walk)

    def forget(self) -> None:
        self._places.cache_clear()

    def current(self, job: Job, attempt: int) -> Candidate | None:
        return self._places(job.group, attempt)[job].current

    def is_misplaced(self, job: Job, row: Row) -> bool:
        """Whether the attempt was built on something other than today's evals before it left."""
        if job.group not in self._plan.chains:
            return row.has(b'"follows":{')
        place, result = self._places(job.group, row.attempt)[job], self._reader.result(row)
        if result is None or place.fits(result):
            return result is None
        # One that gave way only because the chain ran again is an earlier try, and not stale.
        # Otherwise running a chain again would hide its failures from `compare`.
        if result.follows and place.after and place.current:
            is_older = row.stamped_at < place.current.row.stamped_at
            return not (is_older and result.follows.recipe == place.after.recipe)
        return True

    def beyond_accepting(self, results: Iterable[AttemptResult]) -> list[AttemptResult]:
        """Those that would still be misplaced if all of these were accepted."""
        adopted = {(each.eval_id, each.attempt): each for each in results}
        jobs = {job.eval.id: job for job in self._plan.jobs}
        places = functools.cache(functools.partial(self._walk, adopted=adopted))

        def fits(job: Job, result: AttemptResult) -> bool:
            if job.group not in self._plan.chains:
                return result.follows is None
            return places(job.group, result.attempt)[job].fits(result)

        return [each for each in adopted.values() if not fits(jobs[each.eval_id], each)]

    def state_after(self, locator: str) -> SavedState:
        """What a stored attempt left. If it has no `gap`, all of its files are in the record."""
        evidence = self._reader.evidence(locator)
        if state := evidence and evidence.state:
            digests = {each.digest for each in (*state.workdir, *state.home)}
            if all(self._reader.blob(digest) is not None for digest in digests):
                return state
        message = _("what it left is not in this record, as after an import")
        return SavedState(gap=Diagnostic(code="not-stored", message=message))

    def warnings(self) -> Iterator[Diagnostic]:
        plan = self._plan
        alone = [job.eval.id for job in plan.jobs if job.group is None]
        if alone and persisted_by(plan.experiment.agent):
            message = _(
                "{experiment}: `persist=` carries nothing to or from an eval that is in no group,"
                " such as {eval}; give the evals `group=ne.Group(name, chain=True)`"
            ).format(experiment=plan.experiment.id, eval=alone[0])
            yield Diagnostic(code="persist-unused", message=message)
        if ids := sorted(job.eval.id for job in plan.brought_in):
            message = _(
                "{experiment}: the evals that come earlier in a chain are selected too,"
                " such as {eval}"
            ).format(experiment=plan.experiment.id, eval=ids[0])
            yield Diagnostic(code="chain-selected", message=message, level="info")

    def _walk(
        self,
        group: str,
        attempt: int,
        adopted: Mapping[tuple[str, int], AttemptResult] | None = None,
    ) -> dict[Job, _Place]:
        """The results in `adopted` are taken to hold, as `accept` would make them."""
        places, place = {}, _Place(None, is_cut_off=False)
        for job in self._plan.chains[group]:
            fitting = (each for each in self._candidates(job, attempt) if place.fits(each.result))
            current = next((it for it in fitting if not self._own_changes(job, it.row)), None)
            places[job] = place._replace(current=current)
            result = current.result if current and not current.row.is_retired else None
            if (named := (adopted or {}).get((job.eval.id, attempt))) and place.fits(named):
                result = named
            is_whole = result is not None and result.verdict in GRADED
            place = _Place(result.link if result else None, is_cut_off=not is_whole)
        return places
