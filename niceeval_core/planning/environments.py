"""Stacking the layers of an agent, an experiment, a group and an eval into one sandbox."""

import json
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import attrs

from niceeval_core.authoring.layers import ENVIRONMENT_KEYS, Layer, Stage, Step, sandbox_choice
from niceeval_core.i18n import _
from niceeval_core.interfaces.sandbox import ChecksSpecs, SandboxProvider
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.sandboxes import SandboxSpec
from niceeval_core.model.values import Json
from niceeval_core.project.evals import Eval
from niceeval_core.project.experiments import LoadedExperiment, as_layer
from niceeval_core.project.importing import blamed_on
from niceeval_core.toolkit.installs import Installer
from niceeval_core.toolkit.redaction import Redactor, looks_secret


@attrs.frozen(kw_only=True, eq=False)
class Environment:
    """The first `agents_steps` of `steps` came from the agent's own layer."""

    provider: SandboxProvider
    provider_name: str
    provider_settings: Mapping[str, object] | None
    spec: SandboxSpec
    steps: tuple[Step, ...]
    agents_steps: int

    def steps_of(self, stage: Stage) -> list[Step]:
        return [step for step in self.steps if step.stage == stage]

    @property
    def sharing_key(self) -> Hashable:
        """Equal for environments that one sandbox can serve."""
        lasting = tuple(step.action for step in self.steps if step.stage != "prepare")
        # An agent's `layer` may be a property, which makes an equal installer for each eval.
        actions = tuple(each if isinstance(each, str | Installer) else id(each) for each in lasting)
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
        has_secret = redactor.text(text) != text or any(
            map(looks_secret, re.findall(r'"(\w+)":', text))
        )
        return None if has_secret or re.search("://[^/]*@", text) else settings


def resolve_environment(experiment: LoadedExperiment, each: Eval) -> Environment | None:
    """None where nothing asks for a sandbox."""
    own, group = each.definition.sandbox, each.definition.group
    with blamed_on(each.where):
        choices = (group and group.sandbox, own(each.fresh_case()) if callable(own) else own)
        sandbox_choice("sandbox(case)", choices[1])
        layers = [as_layer(choice) for choice in (experiment.layer, *choices) if choice]
    if not layers and not experiment.agent.capabilities.needs_sandbox:
        return None
    if isinstance(agents := getattr(experiment.agent, "layer", None), Layer):
        layers.insert(0, agents)
    naming = [layer for layer in layers if layer.provider]
    if len(naming) != 1 or (provider := naming[0].provider) is None:
        raise _wrong_providers(experiment, each, [layer.provider_name or "" for layer in naming])
    spec = _stack(layers)
    if isinstance(provider, ChecksSpecs):
        try:
            provider.check_spec(spec)
        except ConfigError as error:
            error.where = each.where if any(choices) else experiment.where
            raise
    steps = tuple(step for layer in layers for step in layer.steps)
    return Environment(
        provider=provider,
        provider_name=naming[0].provider_name or "",
        provider_settings=naming[0].provider_settings,
        spec=spec,
        steps=steps,
        agents_steps=len(agents.steps) if isinstance(agents, Layer) else 0,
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
