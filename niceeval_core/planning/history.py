"""One experiment's stored attempts, seen from today's project."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from niceeval_core.authoring.evaluation import is_eval_file
from niceeval_core.i18n import _, translated
from niceeval_core.interfaces.abilities import persisted_by
from niceeval_core.interfaces.agent import HasVersion, NeedsNetwork
from niceeval_core.model.abilities import supports
from niceeval_core.model.attempts import AttemptResult, Evidence, RerunFor
from niceeval_core.model.checks import GRADED, lost_grades
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.identity import Change, Identity
from niceeval_core.planning.chains import Chains
from niceeval_core.planning.identities import CONSTRUCTION, SET_FOR_THE_AGENT, Identities
from niceeval_core.planning.inputs import InputChecker
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.planning.reuse import (
    PREDECESSOR,
    Candidate,
    Decision,
    Reason,
    decide,
    decide_chain,
    differences,
)
from niceeval_core.planning.stamps import Stamps
from niceeval_core.project.project import Project
from niceeval_core.record.reader import Reader, Row, by_slot

_NONE: Mapping[int, Sequence[Row]] = {}


class History:
    """The stored attempts of one experiment, and what has changed since each was made.

    `known_up_to` is the number of the record's newest attempt when the plan was made.
    """

    def __init__(self, project: Project, reader: Reader, plan: ExperimentPlan) -> None:
        self.plan = plan
        self.identities = Identities(project, plan)
        self.inputs = InputChecker(project, reader, self.identities)
        self.stamps = Stamps(project, plan, self.identities)
        self.known_up_to = reader.newest_attempt()
        self.reader = reader
        self._differences: dict[tuple[str | None, str], list[Change]] = {}
        self.rows = by_slot(reader.rows(plan.experiment.id))
        self.chains = Chains(plan, reader, self.candidates, self._own_changes)
        self._rounds = functools.cache(self._decide_round)

    def refresh(self, job: Job | None = None) -> None:
        """Read one eval's attempts again, or all. Other invocations may have added some."""
        eval_id = job.eval.id if job else None
        self.inputs.forget()
        self.chains.forget()
        self._rounds.cache_clear()
        self.rows |= by_slot(self.reader.rows(self.plan.experiment.id, eval_id))

    def stored(self, job: Job) -> Mapping[int, Sequence[Row]]:
        """A job's rows by attempt number, newest first."""
        return self.rows.get(job.eval.id, _NONE)

    def candidates(self, job: Job, attempt: int) -> Iterator[Candidate]:
        """A slot's stored attempts, newest first."""
        for row in self.stored(job).get(attempt, ()):
            if result := self.reader.result(row):
                yield Candidate(result, row)

    def warnings(self) -> list[Diagnostic]:
        return [
            *self.identities.warnings(),
            *_network_warnings(self.plan),
            *self.chains.warnings(),
            *self._empty_memories(),
        ]

    def _empty_memories(self) -> Iterable[Diagnostic]:
        """The `persist-empty` warnings of reused results, which would tie a baseline in silence."""
        found: dict[Diagnostic, None] = {}
        if persisted_by(self.plan.experiment.agent):
            for _job, each in self.reusable(itertools.chain(*self.plan.chains.values()), only=0):
                evidence = self.reader.evidence(each.result.locator) or Evidence()
                found |= {it: None for it in evidence.diagnostics if it.code == "persist-empty"}
        return found

    def decide(self, job: Job, attempt: int) -> Decision:
        if job.group in self.plan.chains:
            return self._rounds(job.group, attempt)[job]
        return self._decide_alone(job, attempt)

    def _decide_round(self, group: str, attempt: int) -> dict[Job, Decision]:
        jobs = self.plan.chains[group]
        alone = [self._decide_alone(job, attempt) for job in jobs]

        def why_not_resumed(place: int) -> Diagnostic | None:
            # Of what came before, a replay needs only the sandbox.
            if self.plan.regrade and not (
                jobs[place].conditions.environment and alone[place].candidate
            ):
                return None
            last = alone[place - 1].candidate
            assert last is not None
            if (gap := self.chains.state_after(last.result.locator).gap) is None:
                return None
            message = _("the chain runs from its start, as it cannot go on from {eval}: {why}")
            message = message.format(eval=last.result.eval_id, why=translated(gap.message))
            return Diagnostic(code=gap.code, message=message, level="info")

        return dict(zip(jobs, decide_chain(alone, why_not_resumed), strict=True))

    def _decide_alone(self, job: Job, attempt: int) -> Decision:
        return decide(
            self.candidates(job, attempt),
            timeout_seconds=job.conditions.timeout.seconds,
            changes_since=lambda candidate: self.changes_since(job, candidate.row),
            objection=lambda candidate: self._objection(job, candidate),
        )

    def reusable(
        self, jobs: Iterable[Job], only: int | None = None
    ) -> Iterator[tuple[Job, Candidate]]:
        """The stored results that fill these jobs' slots, or `only` those of one attempt number."""
        for job in jobs:
            for attempt in sorted(self.stored(job)):
                if attempt < self.plan.attempts and only in (None, attempt):
                    decision = self.decide(job, attempt)
                    if decision.reuses and decision.candidate:
                        yield job, decision.candidate

    def graded(self) -> dict[str, list[Row]]:
        """By eval, newest first: what passed or failed with today's model, stale or not."""
        today = self.identities.of(self.plan.jobs[0])

        @functools.cache
        def has_todays_model(digest: str | None) -> bool:
            return all(change.part != "model" for change in self._changed_parts(digest, today))

        return {
            eval_id: [
                each
                for each in sorted(itertools.chain(*slots.values()), key=lambda r: -r.stamped_at)
                if each.verdict in GRADED
                and not (each.adopted_by or each.is_regraded)
                and has_todays_model(each.identity)
            ]
            for eval_id, slots in self.rows.items()
        }

    def changes_since(self, job: Job, row: Row) -> Sequence[Change]:
        changes, _drift = self.changes_and_drift(job, row)
        return changes

    def changes_and_drift(self, job: Job, row: Row) -> tuple[Sequence[Change], Sequence[Change]]:
        """What makes an attempt stale, and what has only drifted."""
        used = self.inputs.compare(job, row.inputs)
        changes = self._changes_including(used.stale, job, row)
        if self.chains.is_misplaced(job, row):
            changes = [*changes, PREDECESSOR]
        return changes, used.drift

    def _own_changes(self, job: Job, row: Row) -> Sequence[Change]:
        return self._changes_including(self.inputs.compare(job, row.inputs).stale, job, row)

    def _changes_including(self, used: Sequence[Change], job: Job, row: Row) -> Sequence[Change]:
        """Those to its definition, and then these to the things that it `used`."""
        changes = self._changes_to_the_definition(job, row)
        if used:
            # An edit that a part already names is often in the code around the agent too.
            vague = (CONSTRUCTION, SET_FOR_THE_AGENT, self.plan.experiment.path) if changes else ()
            named = {*vague, *(each.part for each in changes)}
            changes = [*changes, *(each for each in used if each.part not in named)]
        return changes

    def _changes_to_the_definition(self, job: Job, row: Row) -> Sequence[Change]:
        """Those to its code, settings and case, whatever became of the things that it used."""
        today = self.identities.of(job)
        is_same = row.identity == today.digest
        changes = () if is_same else self._changed_parts(row.identity, today)
        if row.case != self.identities.case_of(job):
            changes = [*changes, Change("case")]
        return changes

    def drift_since(self, job: Job, row: Row) -> Sequence[Change]:
        return self.inputs.compare(job, row.inputs).drift

    def to_retire(self) -> list[Row]:
        """The results that `--rerun all` is to replace, with those of an earlier `--attempts`.

        One that is stale only by a file or a variable goes too, or it would return with that.
        """
        if self.plan.rerun != "all" or self.plan.regrade:
            return []
        return [
            row
            for job in self.plan.jobs
            if job not in self.plan.brought_in
            for rows in self.stored(job).values()
            for row in rows
            if not (row.is_retired or self._changes_to_the_definition(job, row))
        ]

    def changes_for_the_agent(self, job: Job, candidate: Candidate) -> list[Change]:
        """Those that are not the eval's or the judge's alone."""
        further = (each for log in self.identities.further_parts(job) for each in log.entries)
        sets_for_the_agent = any(each.path == SET_FOR_THE_AGENT for each in further)
        if sets_for_the_agent or self.inputs.has_handed_over(candidate.row.inputs):
            # Anything that the eval used may have reached the agent, and not through a prompt.
            changes = self._own_changes(job, candidate.row)
            if changes := [each for each in changes if not each.part.startswith("judge.")]:
                return changes
        today, stored = self.identities.of(job), self.reader.identity(candidate.row.identity)
        sides = (today, stored or Identity(parts={"identity": ""}))
        changes = [
            change
            for change in self._changed_parts(candidate.row.identity, today)
            if any(change.part in side.parts and change.part not in side.grading for side in sides)
        ]
        # An agent that comes from an eval file may use what that file read.
        shares_reads = any(
            is_eval_file(os.path.basename(part)) for part in today.parts.keys() - today.grading
        )
        used = self.inputs.compare(job, candidate.row.inputs, agents_only=not shares_reads)
        return [*changes, *used.stale]

    def is_unversioned(self, candidate: Candidate) -> bool:
        resumable, result = self._resumable_runs, candidate.result
        return not (resumable is None or candidate.row.adopted_by or result.run_id in resumable)

    def rerun_for(self, job: Job, attempt: int) -> RerunFor | None:
        """Why this slot is executed although it has a result, if a comparison must know."""
        if attempt not in self.stored(job):
            return None
        if self._resumable_runs is not None and not self.plan.regrade:
            return "unversioned-agent"
        reruns = (self.plan.rerun, self.plan.keep_sandbox)
        return "failure" if "failed" in reruns and "all" not in reruns else None

    def _has_lost_grade(self, result: AttemptResult) -> bool:
        """Whether it has, by its evidence, since a result of format 1 does not say."""
        evidence = self.reader.evidence(result.locator) if result.score is None else None
        return evidence is not None and bool(lost_grades(evidence.checks))

    def _changed_parts(self, digest: str | None, today: Identity) -> list[Change]:
        key = (digest, today.digest)
        if key not in self._differences:
            stored = today if digest == today.digest else self.reader.identity(digest)
            self._differences[key] = differences(stored, today) if stored else [Change("identity")]
        return self._differences[key]

    def _objection(self, job: Job, candidate: Candidate) -> Reason | None:
        # A carried attempt has no sandbox to keep.
        result = candidate.result
        reruns = () if job in self.plan.brought_in else (self.plan.rerun, self.plan.keep_sandbox)
        # What another invocation has made since this one began is fresh enough for either rule.
        if candidate.row.number <= self.known_up_to:
            if "all" in reruns or result.verdict in reruns:
                return "rerun"
            if "drifted" in reruns and self.drift_since(job, candidate.row):
                return "rerun"
            if self.is_unversioned(candidate):
                return "unversioned-agent"
            if self.plan.regrade and self._has_lost_grade(result):
                return "grade-lost"
        if candidate.row.is_retired:
            return "retired"
        return None if self.reader.is_intact(result.locator) else "damaged"

    @functools.cached_property
    def _resumable_runs(self) -> set[str] | None:
        """For an agent that may have changed unseen, the runs since its last complete one."""
        agent = self.plan.experiment.agent
        has_version = supports(agent, HasVersion) and agent.version is not None
        if not agent.capabilities.opaque or has_version:
            return None
        return self.reader.runs_since_complete(self.plan.experiment.id)


def _network_warnings(plan: ExperimentPlan) -> Iterator[Diagnostic]:
    """Warn of an agent with no network. It is no error, as the model may be in the sandbox."""
    for job in plan.jobs:
        agent, environment = job.conditions.agent, job.conditions.environment
        is_offline = environment is not None and environment.spec.network is False
        if is_offline and supports(agent, NeedsNetwork) and agent.needs_network:
            message = _(
                "{experiment}: the sandbox of {eval} has no network, so {agent} cannot reach a"
                " model outside it; add `plugins=[Gateway()]`, from niceeval-gateway"
            ).format(experiment=plan.experiment.id, eval=job.eval.id, agent=agent.name)
            yield Diagnostic(code="no-network", message=message)
            return
