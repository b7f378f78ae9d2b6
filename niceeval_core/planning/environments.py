"""Stacking the layers of an agent, an experiment, a group and an eval into one sandbox."""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from niceeval_core.authoring.layers import ENVIRONMENT_KEYS, Layer, Stage, Step, sandbox_choice
from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import Agent, HasLayer, TakesEquipment
from niceeval_core.model.abilities import supports
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.sandboxes import SandboxSpec
from niceeval_core.model.values import Json
from niceeval_core.project.evals import Eval
from niceeval_core.project.experiments import LoadedExperiment, as_layer
from niceeval_core.project.importing import blamed_on
from niceeval_core.registry import drivers
from niceeval_core.sandbox.provider import ChecksSpecs, SandboxProvider, TakesSnapshots
from niceeval_core.text.redaction import Redactor, looks_secret


@attrs.frozen(kw_only=True, eq=False)
class Environment:
    """The sandbox of one eval under one experiment: its provider, its spec and its steps.

    The first `agents_steps` of `steps` came from the agent's own layer.
    `agent` is the experiment's, with the MCP servers and skills that `for_agent` names.
    """

    provider: SandboxProvider
    provider_name: str
    provider_settings: Mapping[str, object] | None
    spec: SandboxSpec
    steps: tuple[Step, ...]
    agents_steps: int
    agent: Agent
    for_agent: Mapping[str, Any]
    companions: Mapping[str, "Environment"]

    @property
    def agent_user(self) -> str | None:
        user: str | None = self.for_agent["agent_user"]
        return user

    def steps_of(self, stage: Stage) -> list[Step]:
        return [step for step in self.steps if step.stage == stage]

    @property
    def cached_steps(self) -> list[Step]:
        """The set-up that a snapshot stands in for.

        It ends at the first step that runs every time, since a later one may rely on that one.
        """
        if not supports(self.provider, TakesSnapshots):
            return []
        return list(itertools.takewhile(lambda step: step.cache, self.steps_of("setup")))

    @property
    def sharing_key(self) -> Hashable:
        """Equal for environments that one sandbox can serve."""
        actions = tuple(_comparable(step.action) for step in self.steps if step.stage != "prepare")
        made_from = (
            id(self.provider) if self.provider_settings is None else repr(self.provider_settings)
        )
        return self.provider_name, made_from, repr(self.spec), actions

    def public_settings(self, redactor: Redactor) -> Mapping[str, Json] | None:
        """The provider's settings, if all of them can be stored."""
        settings = self.provider_settings
        try:
            text = json.dumps(settings, allow_nan=False)
        except (TypeError, ValueError):
            return None
        keys = re.findall(r'"(\w+)":', text)
        has_secret = redactor.text(text) != text or any(map(looks_secret, keys))
        return None if has_secret or re.search("://[^/]*@", text) else settings


@contextlib.contextmanager
def placed_at(where: str) -> Iterator[None]:
    """Say that a `ConfigError` from this block is about the definition at `where`."""
    try:
        yield
    except ConfigError as error:
        error.where = where
        raise


def _comparable(action: object) -> Hashable:
    """The step itself, since an agent's `layer` may make an equal installer for each eval."""
    try:
        hash(action)
    except TypeError:
        return id(action)
    return action


def resolve_environment(experiment: LoadedExperiment, each: Eval) -> Environment | None:
    """An eval's sandbox under an experiment, or None where nothing asks for one."""
    own, group = each.definition.sandbox, each.definition.group
    with blamed_on(each.where):
        if each.definition.refusal is not None:
            raise each.definition.refusal
        choices = (group and group.sandbox, own(each.fresh_case()) if callable(own) else own)
        sandbox_choice("sandbox(case)", choices[1])
        layers = [as_layer(choice) for choice in (experiment.layer, *choices) if choice]
    if not layers and not experiment.agent.capabilities.needs_sandbox:
        return None
    where = each.where if any(choices) else experiment.where
    if any(it.agent_inside for it in layers) and not experiment.agent.capabilities.needs_sandbox:
        cause = _("the agent {name!r} does not work in the sandbox, so it could only fail {eval}")
        raise ConfigError(
            where=where,
            cause=cause.format(name=experiment.agent.name, eval=each.id),
            fix=_("use the adapter of a coding-agent CLI, or leave this eval out"),
        )
    with placed_at(where):
        agent = _equipped(experiment.agent, _for_agent(layers))
    agents_layer = agent.layer if supports(agent, HasLayer) else None
    agents_steps = 0
    if isinstance(agents_layer, Layer):
        layers.insert(0, agents_layer)
        agents_steps = len(agents_layer.steps)
    naming = [layer for layer in layers if layer.provider]
    if len(naming) != 1:
        raise _wrong_providers(experiment, each, [layer.provider_name or "" for layer in naming])
    if experiment.definition.reuse_sandbox and not all(layer.reusable for layer in layers):
        raise ConfigError(
            where=where,
            cause=_("the eval {eval} needs a new sandbox for each attempt").format(eval=each.id),
            fix=_("leave out `reuse_sandbox=True`"),
        )
    with placed_at(where):
        return _environment(naming[0], layers, agent, agents_steps)


def _environment(
    named: Layer, layers: Sequence[Layer], agent: Agent, agents_steps: int = 0
) -> Environment:
    required = json.dumps({key: it for layer in layers for key, it in layer.requires.items()})
    preferred = json.dumps({key: it for layer in layers for key, it in layer.prefers.items()})
    chosen = named if required == preferred == "{}" else _remade(named, required, preferred)
    spec, for_agent = _stack(layers), _for_agent(layers)
    assert chosen.provider is not None
    if supports(chosen.provider, ChecksSpecs):
        chosen.provider.check_spec(spec)
        if user := for_agent["agent_user"]:
            chosen.provider.check_spec(attrs.evolve(spec, user=user))
    companions = {name: each for layer in layers for name, each in layer.companions.items()}
    return Environment(
        provider=chosen.provider,
        provider_name=chosen.provider_name or "",
        provider_settings=chosen.provider_settings,
        spec=spec,
        steps=tuple(step for layer in layers for step in layer.steps),
        agents_steps=agents_steps,
        agent=agent,
        for_agent=for_agent,
        companions={name: _environment(named, [each], agent) for name, each in companions.items()},
    )


# Cached so that evals which ask for the same share one provider, with its connections and limits.
@functools.lru_cache(maxsize=1024)
def _remade(named: Layer, required: str, preferred: str) -> Layer:
    """The provider with further settings, which are given as JSON."""
    name, given, needed = named.provider_name or "", named.provider_settings, json.loads(required)
    known = [] if given is None else drivers.settings_of("sandbox", name)
    if lacking := [key for key in needed if key not in known]:
        raise ConfigError(
            where="",
            cause=_("the sandbox {name!r} cannot honour {names}").format(
                name=name, names=", ".join(f"{key}={needed[key]!r}" for key in lacking)
            ),
            fix=_("use a provider that has these settings, or leave this eval out"),
        )
    wanted = {key: value for key, value in json.loads(preferred).items() if key in known}
    settings = {**wanted, **(given or {}), **needed}
    return named if settings == (given or {}) else drivers.get_sandbox(name, **settings)


def _for_agent(layers: Sequence[Layer]) -> dict[str, Any]:
    keys: dict[str, Any] = {"agent_user": None, "mcp_servers": {}, "skills_dir": None}
    for layer in layers:
        keys["agent_user"] = layer.agent_user or keys["agent_user"]
        keys["skills_dir"] = layer.skills_dir or keys["skills_dir"]
        keys["mcp_servers"] |= layer.mcp_servers
    return keys


def _equipped(agent: Agent, for_agent: Mapping[str, Any]) -> Agent:
    offered = {key: for_agent[key] for key in ("mcp_servers", "skills_dir")}
    if not any(offered.values()):
        return agent
    if supports(agent, TakesEquipment):
        return agent.equipped(**offered)
    raise ConfigError(
        where="",
        cause=_("the agent {name!r} cannot use this sandbox's {names}").format(
            name=agent.name, names=", ".join(key for key, value in offered.items() if value)
        ),
        fix=_("use the adapter of a coding-agent CLI, or leave this eval out"),
    )


def _stack(layers: Sequence[Layer]) -> SandboxSpec:
    keys: dict[str, Any] = {"env": {}}
    for layer in layers:
        if layer.image or layer.dockerfile:
            keys |= {"image": None, "dockerfile": None, "context": None}
        given = {
            key: value for key in ENVIRONMENT_KEYS if (value := getattr(layer, key)) is not None
        }
        keys |= given | {"env": {**keys["env"], **layer.env}}
    return SandboxSpec(**keys)


def _wrong_providers(experiment: LoadedExperiment, each: Eval, names: list[str]) -> ConfigError:
    if names:
        cause = _("the eval {eval} is given several sandbox providers: {names}")
        fix = _("name the provider once, and describe the rest with `ne.Layer(...)`")
    else:
        cause = _("the eval {eval} needs a sandbox, and nothing names a provider")
        fix = _('add `sandbox="local"`, or another provider, to the experiment')
    return ConfigError(
        where=experiment.where, cause=cause.format(eval=each.id, names=", ".join(names)), fix=fix
    )
