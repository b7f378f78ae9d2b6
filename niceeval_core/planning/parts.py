"""The named parts of an identity, each as JSON text that is safe to store and to show."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import attrs

from niceeval_core.authoring.experiment import Experiment
from niceeval_core.fingerprint.reach import Reach
from niceeval_core.fingerprint.values import portable, without_port
from niceeval_core.interfaces.abilities import HasIdentity, HasInputs
from niceeval_core.interfaces.agent import HasSteps
from niceeval_core.model.abilities import supports
from niceeval_core.model.identity import DRIFT, Input, digest_of, short_digest
from niceeval_core.model.values import Json
from niceeval_core.planning.environments import Environment
from niceeval_core.planning.plan import Job
from niceeval_core.planning.secrets import named_settings
from niceeval_core.project.experiments import LoadedExperiment
from niceeval_core.project.project import Project
from niceeval_core.sandbox.transfer import context_files
from niceeval_core.text.credentials import Secrecy, looks_secret, secrecy
from niceeval_core.text.redaction import REDACTED

_LONGEST_VALUE = 200
_NEVER_SECRET = ("model", "reasoning_effort", "judge.model")


class Parts:
    """Describes one side of a job: its experiment, its eval, or what is around the eval.

    `reach` gathers the code that was met, and `files` those that were named and not read.
    Those that are `env_files` are no parts, as they count only without their credentials.
    `unmatched` are the patterns that named none.
    """

    def __init__(self, project: Project, experiment: LoadedExperiment) -> None:
        self.reach = Reach()
        self.files: dict[str, str] = {}
        self.env_files: list[Input] = []
        self.unmatched: set[str] = set()
        self._project = project
        self._experiment = experiment
        self._redact = project.redactor.for_identities().text
        self._masked: list[tuple[str, str, Secrecy]] = []

    def of_experiment(self) -> dict[str, str]:
        definition, agent = self._experiment.definition, self._experiment.agent
        named = {
            "model": definition.model,
            "reasoning_effort": definition.reasoning_effort,
            "turn_timeout": definition.turn_timeout and float(definition.turn_timeout),
            "reuse_sandbox": definition.reuse_sandbox or None,
        }
        steps = agent.niceeval_steps() if supports(agent, HasSteps) else {}
        self.reach.hidden += named_settings(agent)
        return merged(
            *(self._step(f"agent.{name}", action) for name, action in steps.items()),
            self._plain({name: value for name, value in named.items() if value is not None}),
            {f"flags.{name}": self._flag(value) for name, value in definition.flags.items()},
            self._settings("agent", agent.identity()),
            self._settings("agent.capabilities", attrs.asdict(agent.capabilities, filter=_is_set)),
            self._code("agent", agent),
            self._code("setup", definition.setup) if definition.setup else {},
            self._matching((*definition.inputs, *inputs_of(agent))),
        )

    def of_eval(self, job: Job) -> dict[str, str]:
        definition = job.eval.definition
        code = self._project.fingerprints.evaluation(definition, job.eval.path, self.reach)
        return merged(
            self._plain(code),
            self._matching(definition.inputs),
            self._settings("judge", job.conditions.judge_that_counts),
        )

    def around(self, job: Job) -> dict[str, str]:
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
        return merged(*pieces)

    def hidden(self) -> list[Input]:
        """The values that the parts left out as secrets, and that may be none, by their digests."""
        named = ((n, v, secrecy(n, v)) for n, v in self.reach.hidden if looks_secret(n))
        ignored, root = provenance_values(self._experiment.definition), str(self._project.root)
        values: defaultdict[tuple[str, Secrecy], dict[str, None]] = defaultdict(dict)
        for name, value, kind in (*named, *self._masked):
            if kind != "credential" and value not in ignored:
                values[name, kind][without_port(portable(value, root))] = None
        return [
            Input("part", name, (DRIFT,), short_digest("\0".join(texts)))
            if kind == "doubtful"
            else Input("part", name, (), digest_of("\0".join(texts)))
            for (name, kind), texts in sorted(values.items())
        ]

    def _of_environment(self, environment: Environment) -> dict[str, str]:
        spec = environment.spec
        pieces = [
            self._plain({"sandbox.provider": environment.provider_name}),
            self._settings("sandbox", {**attrs.asdict(spec), **environment.for_agent}),
            self._settings("sandbox.provider", environment.provider.identity()),
            self._code("sandbox.provider", environment.provider),
            self._matching(inputs_of(environment.provider)),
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
        return merged(*pieces)

    def _step(self, name: str, action: object) -> dict[str, str]:
        return self._plain({name: action}) if isinstance(action, str) else self._code(name, action)

    def _build_inputs(self, dockerfile: str, context: str | None) -> dict[str, str]:
        files = self._project.files
        folder = files.name_of(context or os.path.dirname(dockerfile) or ".")
        names = (
            os.path.normpath(f"{folder}/{name}") for name in context_files(dockerfile, context)
        )
        digests = {name: files.as_uploaded(name) for name in names if files.counts(name)}
        self.files |= {name: files.content(name) for name in (*digests, files.name_of(dockerfile))}
        return digests | {files.name_of(dockerfile): files.content(dockerfile)}

    def _code(self, name: str, value: object) -> dict[str, str]:
        prints = self._project.fingerprints
        return self._plain(prints.value(name, value, self._experiment.path, self.reach))

    def _settings(self, name: str, value: Json) -> dict[str, str]:
        """A part for each leaf. A setting that is not given has none, so plugins can add more."""
        if isinstance(value, Mapping):
            return merged(*(self._settings(f"{name}.{key}", item) for key, item in value.items()))
        if value is None or value in ([], ()):
            return {}
        if isinstance(value, str) and looks_secret(key := name.rpartition(".")[2]):
            self.reach.hidden.append((key, value))
            value = REDACTED
        return {name: _short(without_port(self._text(name, value)))}

    def _flag(self, value: Json) -> str:
        # A flag counts even when it looks secret, so it is hidden by a digest and not dropped.
        text = json.dumps(value, sort_keys=True, default=dict)
        return _short(self._text("", value)) if self._redact(text) == text else _hidden(text)

    def _plain(self, parts: Mapping[str, Json]) -> dict[str, str]:
        return {name: _short(self._text(name, value)) for name, value in parts.items()}

    def _matching(self, patterns: Iterable[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        files = self._project.files
        for pattern in patterns:
            matches, env_files = files.matching(pattern), files.env_files(pattern)
            if not (matches or env_files):
                self.unmatched.add(pattern)
            found |= matches
            self.env_files += env_files
        self.files |= found
        return self._plain(found)

    def _text(self, name: str, value: Json) -> str:
        text = json.dumps(value, sort_keys=True, default=_as_json)
        if (safe := self._redact(text)) != text:
            self._masked += self._masked_in(name, text)
        return safe.replace(json.dumps(f"{self._project.root}/")[1:-1], "")

    def _masked_in(self, name: str, text: str) -> Iterator[tuple[str, str, Secrecy]]:
        """The values in a part that were redacted for the names that they have elsewhere."""
        if name in _NEVER_SECRET:
            yield name, text, "ordinary"
            return
        for variable, value in sorted(self._project.variables.values.items()):
            is_masked = looks_secret(variable) and self._redact(value) == REDACTED
            if is_masked and json.dumps(value)[1:-1] in text:
                yield name, value, secrecy(variable, value)
        for value in sorted(self._project.redactor.lookalikes):
            if json.dumps(value)[1:-1] in text:
                yield name, value, "ordinary"


def provenance_values(definition: Experiment) -> set[str]:
    flags = definition.flags
    return {str(flags[name]) for name in definition.provenance_flags if name in flags}


def inputs_of(plugin: object) -> Iterable[str]:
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


def merged(*pieces: Mapping[str, str]) -> dict[str, str]:
    """All these parts. A name given twice, as for a module also in `inputs`, depends on both."""
    parts: dict[str, str] = {}
    for piece in pieces:
        for name, text in piece.items():
            known = parts.setdefault(name, text)
            if known != text:
                parts[name] = _hidden(known + text)
    return parts
