"""Putting together all that a finished attempt depended on."""

import contextlib
import functools
import os
from collections.abc import Hashable, Iterable, Iterator, Sequence

from niceeval_core.authoring.evaluation import Evaluation, is_eval_file
from niceeval_core.fingerprint.collecting import Collector
from niceeval_core.fingerprint.construction import assigns_to_an_import
from niceeval_core.model.identity import DRIFT, GRADING, Change, Input, InputLog, Stamp
from niceeval_core.planning.identities import Identities
from niceeval_core.planning.parts import provenance_values
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.project.project import Project
from niceeval_core.usercode.reads import ANYONE, untracked_reads


class Stamps:
    """Stamps one experiment's attempts with their identities and what they were seen to use."""

    def __init__(self, project: Project, plan: ExperimentPlan, identities: Identities) -> None:
        self._project = project
        self._experiment = plan.experiment
        self._identities = identities
        self._of_sandboxes: dict[Hashable, Collector] = {}
        self._of_evals: dict[Hashable, Collector] = {}
        self._last_observed: dict[Evaluation, tuple[int, Sequence[InputLog]]] = {}
        self._collectors = functools.cache(self._find_collectors)
        self._guessed = functools.cache(self._guess)
        self._collector = functools.partial(
            Collector, project.reads, project.fingerprints, is_ignored=self._is_ignored
        )

    def of(self, job: Job, own: Iterable[InputLog], started_at: float | None = None) -> Stamp:
        """The stamp of an attempt with its `own` inputs. One that has just run has `started_at`."""
        identities, writes = self._identities, self._project.reads.writes
        logs = [*self._observed(job.eval.definition), *own, *identities.further_parts(job)]
        if started_at is not None and identities.declared_files(job):
            with untracked_reads():
                logs.append(InputLog.of(list(self._edits(job, started_at))))
        if writes.has_reads:
            with untracked_reads():
                writes.settle()
            logs.append(writes.log)
        return Stamp(identities.of(job), identities.case_of(job), tuple(logs))

    def _observed(self, definition: Evaluation) -> Sequence[InputLog]:
        """The logs of the agent, the sandbox and the eval. Most attempts add nothing to them."""
        count = len(self._project.reads.observations)
        known_count, logs = self._last_observed.get(definition, (None, ()))
        if known_count != count:
            with untracked_reads():
                of_sandbox, of_eval = self._collectors(definition)
                logs = (
                    self._of_agent.update(),
                    of_sandbox.update(),
                    *of_eval.update_for(definition),
                )
            self._last_observed[definition] = (count, logs)
        return logs

    def rewritten(self) -> InputLog:
        """The files that the run read and changed, now that its teardowns have run."""
        with untracked_reads():
            self._project.reads.writes.settle(for_good=True)
        return self._project.reads.writes.log

    def brought_in(self, job: Job, changes: Sequence[Change]) -> list[InputLog]:
        """What these changes may make an attempt use, which one from before them did not."""
        guesses, files = self._project.reads.guesses, self._project.files
        logs, entries = [], list[Input]()
        if any(change.part.endswith((".code", ".py")) for change in changes):
            logs += self._guessed(job.eval.definition)
        for change in changes:
            if change.part == "case":
                entries += guesses.named_in(repr(job.eval.case))
            elif not change.part.endswith(".py"):
                texts = (change.part, change.after or "", files.start_of(change.part))
                entries += guesses.named_in(" ".join(texts))
        return [*logs, InputLog.of(entries)]

    def _guess(self, definition: Evaluation) -> list[InputLog]:
        """What today's code may use, for an attempt that ran other code."""
        modules, identities = self._project.fingerprints.modules, self._identities
        sides = {"": identities.reach_of_agent, GRADING: identities.reach_of_eval[definition]}
        logs = []
        for prefix, reach in sides.items():
            statements = modules.statements_in(modules.completed(reach))
            logs.append(InputLog.of(list(self._project.reads.guesses.of(statements)), prefix))
        return logs

    def _find_collectors(self, definition: Evaluation) -> tuple[Collector, Collector]:
        """Those of its sandbox's code and of its own. Evals from one factory share them."""
        identities = self._identities
        own, around = identities.reach_of_eval[definition], identities.reach_around_eval[definition]
        if around.code not in self._of_sandboxes:
            self._of_sandboxes[around.code] = self._collector(around)
        if own.code not in self._of_evals:
            self._of_evals[own.code] = self._collector(own, others=self._altering, prefix=GRADING)
        return self._of_sandboxes[around.code], self._of_evals[own.code]

    @functools.cached_property
    def _altering(self) -> list[str]:
        """The files whose import may alter what an eval uses: the experiment's, and evals'."""
        modules, sources = self._project.fingerprints.modules, list(self._project.reads.sources)
        evals = (path for path in sources if is_eval_file(os.path.basename(path)))
        altering = (path for path in evals if assigns_to_an_import(modules.outline(path)))
        return [self._experiment.path, *altering]

    @functools.cached_property
    def _of_agent(self) -> Collector:
        return self._collector(
            self._identities.reach_of_agent,
            readers=[self._experiment.agent, ANYONE],
            importers=self._identities.imported_files,
            others=self._project.reads.sources,
        )

    def _is_ignored(self, value: str) -> bool:
        """Whether a variable's value has been declared a secret, or not to matter."""
        is_secret = self._project.redactor.is_secret(value)
        return is_secret or value in provenance_values(self._experiment.definition)

    def _edits(self, job: Job, started_at: float) -> Iterator[Input]:
        """The files that may not have been as the identity has them when the attempt ran."""
        files = self._project.files
        for path, digest in self._identities.declared_files(job).items():
            if files.content(path) != digest:
                yield Input("file", path, (), files.content(path))
            elif files.has_been_touched(path):
                with contextlib.suppress(OSError):
                    if os.stat(files.root / path).st_mtime >= started_at:
                        yield Input("file", path, (DRIFT,), "saved during the attempt")
