"""Today's identity of an eval under an experiment."""

import json
import os
import re
from collections.abc import Iterable, Mapping

import attrs

from niceeval_core.interfaces.abilities import HasIdentity, HasInputs
from niceeval_core.interfaces.agent import HasSteps
from niceeval_core.model.abilities import supports
from niceeval_core.model.identity import Identity, digest_of
from niceeval_core.model.values import Json
from niceeval_core.planning.environments import Environment
from niceeval_core.planning.plan import Conditions, ExperimentPlan, Job
from niceeval_core.project.importing import blamed_on
from niceeval_core.project.project import Project
from niceeval_core.sandbox.transfer import context_files
from niceeval_core.text.redaction import REDACTED, looks_secret

_LONGEST_VALUE = 200
_URL_EXTRAS = re.compile(r"(?<=://)(?:[^/\s@\"]*@)?(\[[^\]]*\]|[^/\s:\"]*)(?::\d+)?")
_JUDGE_PLUMBING = ("api_key_env", "timeout")


def without_port(text: str) -> str:
    """URLs without their ports, which often change with each start, and without credentials."""
    return _URL_EXTRAS.sub(r"\1", text)


class Identities:
    """Today's identity of each job of one experiment.

    They are all worked out before anything runs, so that what an attempt mutates cannot enter.
    """

    def __init__(self, project: Project, plan: ExperimentPlan) -> None:
        self._project = project
        self._experiment_file = plan.experiment.path
        self._redact = project.redactor.of_long_secrets().text
        self._provenance = tuple(sorted(plan.experiment.definition.provenance_flags))
        with blamed_on(plan.experiment.where):
            shared = self._of_experiment(plan)
        self._identities: dict[Conditions, Identity] = {}
        distinct: dict[str, Identity] = {}
        for job in plan.jobs:
            if job.conditions not in self._identities:
                with blamed_on(job.eval.where):
                    seen, grading = _merged(shared, self._around(job)), self._of_eval(job)
                identity = Identity(
                    parts=_merged(seen, grading),
                    provenance=self._provenance,
                    grading=tuple(sorted(grading.keys() - seen.keys())),
                )
                self._identities[job.conditions] = distinct.setdefault(identity.digest, identity)
        digest = project.fingerprints.case
        with_cases = (job for job in plan.jobs if job.eval.definition.cases is not None)
        self._cases = {job: digest(job.eval.case) for job in with_cases}

    def of(self, job: Job) -> Identity:
        return self._identities[job.conditions]

    def case_of(self, job: Job) -> str | None:
        return self._cases.get(job)

    def _of_experiment(self, plan: ExperimentPlan) -> dict[str, str]:
        definition, agent = plan.experiment.definition, plan.experiment.agent
        named = {
            "model": definition.model,
            "reasoning_effort": definition.reasoning_effort,
            "turn_timeout": definition.turn_timeout and float(definition.turn_timeout),
            "reuse_sandbox": definition.reuse_sandbox or None,
        }
        inputs = (*definition.inputs, *_inputs_of(agent))
        steps = agent.niceeval_steps() if supports(agent, HasSteps) else {}
        return _merged(
            *(self._step(f"agent.{name}", action) for name, action in steps.items()),
            self._plain({name: value for name, value in named.items() if value is not None}),
            {f"flags.{name}": self._flag(value) for name, value in definition.flags.items()},
            self._settings("agent", agent.identity()),
            self._settings("agent.capabilities", attrs.asdict(agent.capabilities, filter=_is_set)),
            self._code("agent", agent),
            self._code("setup", definition.setup) if definition.setup else {},
            self._plain(self._project.files.matching(inputs)),
        )

    def _of_eval(self, job: Job) -> dict[str, str]:
        definition, judge = job.eval.definition, job.conditions.judge
        return _merged(
            self._plain(self._project.fingerprints.evaluation(definition, job.eval.path)),
            self._plain(self._project.files.matching(definition.inputs)),
            self._settings("judge", {k: v for k, v in judge.items() if k not in _JUDGE_PLUMBING}),
        )

    def _around(self, job: Job) -> dict[str, str]:
        conditions, pieces = job.conditions, []
        for number, plugin in enumerate(conditions.plugins):
            # One with no identity only observes, and must be free to come and go.
            if supports(plugin, HasIdentity):
                name = f"plugins.{type(plugin).__name__}"
                if any(type(other) is type(plugin) for other in conditions.plugins[:number]):
                    name += f".{number}"
                pieces.append(self._settings(name, plugin.niceeval_identity()))
                pieces.append(self._code(name, plugin))
        if conditions.environment is not None:
            pieces.append(self._of_environment(conditions.environment))
        return _merged(*pieces)

    def _of_environment(self, environment: Environment) -> dict[str, str]:
        spec = environment.spec
        pieces = [
            self._plain({"sandbox.provider": environment.provider_name}),
            self._settings("sandbox", {**attrs.asdict(spec), **environment.for_agent}),
            self._settings("sandbox.provider", environment.provider.identity()),
            self._code("sandbox.provider", environment.provider),
            self._plain(self._project.files.matching(_inputs_of(environment.provider))),
        ]
        for name, companion in environment.companions.items():
            parts = self._of_environment(companion)
            pieces.append({f"companions.{name}.{part}": text for part, text in parts.items()})
        if spec.dockerfile:
            pieces.append(self._plain(self._build_inputs(spec.dockerfile, spec.context)))
        # The agent's identity speaks for its own layer, so that one change is named once.
        steps = environment.steps[environment.agents_steps :]
        for stage in ("setup", "prepare", "teardown"):
            for number, step in enumerate(each for each in steps if each.stage == stage):
                pieces.append(self._step(f"sandbox.{stage}.{number}", step.action))
        return _merged(*pieces)

    def _step(self, name: str, action: object) -> dict[str, str]:
        return self._plain({name: action}) if isinstance(action, str) else self._code(name, action)

    def _build_inputs(self, dockerfile: str, context: str | None) -> dict[str, str]:
        files = self._project.files
        folder = files.name_of(context or os.path.dirname(dockerfile) or ".")
        names = (
            os.path.normpath(f"{folder}/{name}") for name in context_files(dockerfile, context)
        )
        digests = {name: files.as_uploaded(name) for name in names if files.counts(name)}
        return digests | {files.name_of(dockerfile): files.content(dockerfile)}

    def _code(self, name: str, value: object) -> dict[str, str]:
        return self._plain(self._project.fingerprints.value(name, value, self._experiment_file))

    def _settings(self, name: str, value: Json) -> dict[str, str]:
        """A part for each leaf. A setting that is not given has none, so plugins can add more."""
        if isinstance(value, Mapping):
            return _merged(*(self._settings(f"{name}.{key}", item) for key, item in value.items()))
        if value is None or value in ([], ()):
            return {}
        if isinstance(value, str) and looks_secret(name.rpartition(".")[2]):
            value = REDACTED
        return {name: _short(without_port(self._text(value)))}

    def _flag(self, value: Json) -> str:
        # A flag counts even when it looks secret, so it is hidden by a digest and not dropped.
        text = json.dumps(value, sort_keys=True, default=dict)
        return _short(self._text(value)) if self._redact(text) == text else _hidden(text)

    def _plain(self, parts: Mapping[str, Json]) -> dict[str, str]:
        return {name: _short(self._text(value)) for name, value in parts.items()}

    def _text(self, value: Json) -> str:
        text = json.dumps(value, sort_keys=True, default=_as_json)
        root = json.dumps(f"{self._project.root}/")[1:-1]
        return self._redact(text).replace(root, "")


def _inputs_of(plugin: object) -> Iterable[str]:
    return plugin.inputs if supports(plugin, HasInputs) else ()


def _is_set(_field: object, value: object) -> bool:
    return bool(value)


def _as_json(value: object) -> Json:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"an identity must be JSON, and holds a {type(value).__name__}")


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else _hidden(text)


def _hidden(text: str) -> str:
    return json.dumps(digest_of(text))


def _merged(*pieces: Mapping[str, str]) -> dict[str, str]:
    """A name that is given twice, as for a module that is also in `inputs`, depends on both."""
    merged: dict[str, str] = {}
    for piece in pieces:
        for name, text in piece.items():
            known = merged.setdefault(name, text)
            if known != text:
                merged[name] = _hidden(known + text)
    return merged
