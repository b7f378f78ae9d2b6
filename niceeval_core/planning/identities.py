"""Today's identity of an eval under an experiment."""

import functools
from collections import defaultdict
from collections.abc import Iterator

import attrs

from niceeval_core.authoring.evaluation import Evaluation
from niceeval_core.authoring.reference_agents import Oracle
from niceeval_core.fingerprint.construction import (
    alterations_by_eval,
    construction_of,
    effects_of_imports,
)
from niceeval_core.fingerprint.reach import Reach
from niceeval_core.fingerprint.unobserved import altered_constants
from niceeval_core.i18n import _
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.identity import GRADING, Identity, Input, InputLog, digest_of
from niceeval_core.planning.parts import Parts, merged
from niceeval_core.planning.plan import Conditions, ExperimentPlan, Job
from niceeval_core.project.importing import blamed_on
from niceeval_core.project.project import Project

CONSTRUCTION = "the code that builds the agent"
SET_FOR_THE_AGENT = "what the eval sets for the agent"


@attrs.frozen(eq=False)
class _Known:
    """What is known of a job before it runs, but for its case."""

    identity: Identity
    further_parts: tuple[InputLog, ...]
    declared_files: dict[str, str]


class Identities:
    """Today's identity of each job of one experiment, and the code that its attempts can reach.

    They are all worked out before anything runs, so that what an attempt mutates cannot enter.

    Some parts are kept beside an identity and not in it, as `further_parts`. Older results lack
    them, and must still be reused; and some of them only drift.
    """

    def __init__(self, project: Project, plan: ExperimentPlan) -> None:
        self._project = project
        self._experiment = experiment = plan.experiment
        self.reach_of_eval: defaultdict[Evaluation, Reach] = defaultdict(Reach)
        self.reach_around_eval: defaultdict[Evaluation, Reach] = defaultdict(Reach)
        with blamed_on(experiment.where):
            self._shared = Parts(project, experiment)
            self._shared_parts = self._shared.of_experiment()
            self.reach_of_agent = self._shared.reach
            imported = project.fingerprints.modules.completed(Reach(modules={experiment.path}))
            self.imported_files = imported.modules
            whole = project.fingerprints.modules.completed(self.reach_of_agent)
            self._agents_files = {*whole.modules, *whole.statements}
            self._shared_further = [*self._shared.hidden(), *self._shaping_the_agent()]
        self._unmatched = set(self._shared.unmatched)
        self._known: dict[Conditions, _Known] = {}
        distinct: dict[tuple[str, ...], _Known] = {}
        for job in plan.jobs:
            if job.conditions not in self._known:
                with blamed_on(job.eval.where):
                    known = self._describe(job)
                key = (known.identity.digest, *(log.id for log in known.further_parts))
                self._known[job.conditions] = distinct.setdefault(key, known)
        self._cases: dict[Job, str] = {}
        self._opaque_cases: dict[Job, InputLog] = {}
        self._case_builders = functools.cache(self._building_cases)
        for job in plan.jobs:
            if job.eval.definition.cases is not None:
                self._describe_case(job)

    def of(self, job: Job) -> Identity:
        return self._known[job.conditions].identity

    def case_of(self, job: Job) -> str | None:
        return self._cases.get(job)

    def further_parts(self, job: Job) -> tuple[InputLog, ...]:
        logs = self._known[job.conditions].further_parts
        return (*logs, self._opaque_cases[job]) if job in self._opaque_cases else logs

    def declared_files(self, job: Job) -> dict[str, str]:
        """The files that its identity holds though Python may never read them, with digests."""
        return self._known[job.conditions].declared_files

    def warnings(self) -> list[Diagnostic]:
        message = _(
            "{experiment}: `inputs=` has {pattern!r}, which matches no file that can count; write"
            " it as a path from the project's root"
        )
        texts = (message.format(experiment=self._experiment.id, pattern=p) for p in self._unmatched)
        return [Diagnostic(code="inputs-unmatched", message=text) for text in sorted(texts)]

    def _describe(self, job: Job) -> _Known:
        around, own = (Parts(self._project, self._experiment) for _each in range(2))
        seen, grading = merged(self._shared_parts, around.around(job)), own.of_eval(job)
        self._unmatched |= around.unmatched | own.unmatched
        further = [*self._shared_further, *around.hidden(), *_outside("its sandbox", around.reach)]
        if around.reach.is_opaque:
            further.append(self._construction("the code that builds its sandbox", around.reach))
        further += self._set_for_the_agent(job.eval.path, own.reach)
        further += self._solution(job, own.reach)
        further += [*self._shared.env_files, *around.env_files]
        self.reach_around_eval[job.eval.definition].add_code_of(around.reach)
        self.reach_of_eval[job.eval.definition].add_code_of(own.reach)
        identity = Identity(
            parts=merged(seen, grading),
            provenance=tuple(sorted(self._experiment.definition.provenance_flags)),
            grading=tuple(sorted(grading.keys() - seen.keys())),
        )
        logs = (
            InputLog.of(further),
            InputLog.of([*own.hidden(), *_outside("the eval", own.reach), *own.env_files], GRADING),
        )
        return _Known(identity, logs, self._shared.files | around.files | own.files)

    def _describe_case(self, job: Job) -> None:
        definition = job.eval.definition
        reach = self.reach_of_eval[definition]
        self._cases[job] = self._project.fingerprints.case(job.eval.case, reach)
        if reach.is_opaque:
            reach.is_opaque = False
            self._opaque_cases[job] = self._case_builders(definition, job.eval.path)

    def _building_cases(self, definition: Evaluation, path: str) -> InputLog:
        prints = self._project.fingerprints
        outline = prints.modules.outline(path)
        statements = outline.for_cases() if outline else ()
        digest = prints.statements(path, statements, self.reach_of_eval[definition])
        return InputLog.of([Input("part", "the code that builds the case", (), digest)], GRADING)

    def _shaping_the_agent(self) -> list[Input]:
        """The agent's further parts. There is always one, which shows that a result has them."""
        prints, reach = self._project.fingerprints, self.reach_of_agent
        built = self._construction(CONSTRUCTION, reach)
        effects = effects_of_imports(prints, self._experiment.path, self.imported_files, reach)
        altering = (Input("part", path, (), digest) for path, digest in effects.items())
        return [built, *altering, *_outside("the agent", reach), *self._set_by_the_program()]

    def _set_by_the_program(self) -> Iterator[Input]:
        """What the program that calls `ne.run` has assigned in the agent's modules."""
        modules = self._project.fingerprints.modules
        for path in sorted(filter(modules.was_loaded_earlier, self._agents_files)):
            altered = altered_constants(modules.outline(path), modules.namespace(path))
            yield from (Input("part", f"{path}: {name}", (), it) for name, it in altered.items())

    def _set_for_the_agent(self, path: str, own: Reach) -> list[Input]:
        """A part for what an eval changes in its agent's modules, which no regrading covers."""
        digest = alterations_by_eval(self._project.fingerprints, path, own, self._agents_files)
        return [Input("part", SET_FOR_THE_AGENT, (), digest)] if digest else []

    def _solution(self, job: Job, reach: Reach) -> list[Input]:
        """A part for the eval's solution. Only `oracle` sees it, so no other agent has one."""
        if not isinstance(self._experiment.agent, Oracle):
            return []
        solution = [job.eval.definition.solution]
        parts = self._project.fingerprints.value("solution", solution, job.eval.path, reach)
        return [Input("part", "the solution", (), digest_of(repr(sorted(parts.items()))))]

    def _construction(self, name: str, reach: Reach) -> Input:
        path, call = self._experiment.path, self._experiment.definition.source
        return Input(
            "part", name, (), construction_of(self._project.fingerprints, path, call, reach)
        )


def _outside(owner: str, reach: Reach) -> list[Input]:
    """Which modules outside the project its objects come from. An identity has only their names."""
    paths = sorted(path for path in reach.modules if path.startswith("../"))
    name = f"the modules that {owner} comes from"
    return [Input("part", name, (), digest_of(" ".join(paths)))] if paths else []
