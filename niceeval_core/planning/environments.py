"""Stacking the layers of an experiment, a group and an eval into one sandbox."""

from collections.abc import Sequence
from typing import Any

import attrs

from niceeval_core.authoring.layers import ENVIRONMENT_KEYS, Layer, Stage, Step, sandbox_choice
from niceeval_core.i18n import _
from niceeval_core.interfaces.sandbox import ChecksSpecs, SandboxProvider
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.sandboxes import SandboxSpec
from niceeval_core.project.evals import Eval
from niceeval_core.project.experiments import LoadedExperiment, as_layer
from niceeval_core.project.importing import blamed_on


@attrs.frozen(kw_only=True, eq=False)
class Environment:
    provider: SandboxProvider
    provider_name: str
    spec: SandboxSpec
    steps: tuple[Step, ...]

    def steps_of(self, stage: Stage) -> list[Step]:
        return [step for step in self.steps if step.stage == stage]


def resolve_environment(experiment: LoadedExperiment, each: Eval) -> Environment | None:
    """None where nothing asks for a sandbox."""
    own, group = each.definition.sandbox, each.definition.group
    with blamed_on(each.where):
        choices = (group and group.sandbox, own(each.fresh_case()) if callable(own) else own)
        sandbox_choice("sandbox(case)", choices[1])
        layers = [as_layer(choice) for choice in (experiment.layer, *choices) if choice]
    if not layers and not experiment.agent.capabilities.needs_sandbox:
        return None
    providers = [(layer.provider, layer.provider_name or "") for layer in layers if layer.provider]
    if len(providers) != 1:
        raise _wrong_providers(experiment, each, [name for _provider, name in providers])
    provider, provider_name = providers[0]
    spec = _stack(layers)
    if isinstance(provider, ChecksSpecs):
        try:
            provider.check_spec(spec)
        except ConfigError as error:
            error.where = each.where if any(choices) else experiment.where
            raise
    steps = tuple(step for layer in layers for step in layer.steps)
    return Environment(provider=provider, provider_name=provider_name, spec=spec, steps=steps)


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
