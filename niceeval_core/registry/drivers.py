"""Adapters, providers, classifiers and reporters by name. Each call imports one plugin only."""

import inspect
from collections.abc import Mapping
from typing import Any, cast

from niceeval_core.authoring.experiment import AGENT_MEMBERS
from niceeval_core.authoring.layers import ENVIRONMENT_KEYS, Layer
from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import Agent
from niceeval_core.interfaces.classifier import Classifier
from niceeval_core.interfaces.reporter import Reporter
from niceeval_core.model.errors import ConfigError
from niceeval_core.registry.entry_points import Kind, broken, load
from niceeval_core.usercode import arguments as valid

_REQUIRED_MEMBERS: Mapping[Kind, tuple[str, ...]] = {
    "adapter": AGENT_MEMBERS,
    "sandbox": ("identity", "create", "list", "attach", "destroy"),
    "classifier": ("__call__",),
    "reporter": ("open",),
}


def get_adapter(name: str, /, **settings: Any) -> Agent:
    """Make the agent that an installed package registers under `name`."""
    return cast(Agent, _make("adapter", name, settings))


def get_sandbox(name: str, /, **settings: Any) -> Layer:
    """Choose a provider. `ne.Layer`'s keys describe the environment; others are the provider's."""
    environment = {key: settings.pop(key) for key in ENVIRONMENT_KEYS if key in settings}
    return Layer(
        provider=_make("sandbox", name, settings),
        provider_name=name,
        provider_settings=settings,
        **environment,
    )


def settings_of(kind: Kind, name: str) -> list[str]:
    return list(inspect.signature(load(kind, name)).parameters)


def get_classifier(name: str, /, **settings: Any) -> Classifier:
    """Make the classifier that an installed package registers under `name`."""
    return cast(Classifier, _make("classifier", name, settings))


def get_reporter(name: str, /, **settings: Any) -> Reporter:
    """Make the reporter that an installed package registers under `name`."""
    return cast(Reporter, _make("reporter", name, settings))


def _make(kind: Kind, name: str, settings: dict[str, Any]) -> Any:
    factory = load(kind, name)
    if not callable(factory):
        raise broken(kind, name, _("its entry point is not callable"))
    signature = inspect.signature(factory)
    if all(each.kind is not each.VAR_KEYWORD for each in signature.parameters.values()):
        known = [*signature.parameters, *(ENVIRONMENT_KEYS if kind == "sandbox" else ())]
        valid.known_names(f"{kind} {name!r}", settings, known)
    try:
        made = factory(**settings)
    except ConfigError:
        raise
    except Exception as error:
        cause = _("the {kind} {name!r} could not be made: {error}")
        raise valid.mistake(
            cause.format(kind=kind, name=name, error=f"{type(error).__name__}: {error}"),
            _("check its settings against its README"),
        ) from error
    if lacking := [member for member in _REQUIRED_MEMBERS[kind] if not hasattr(made, member)]:
        raise broken(kind, name, _("it lacks {members}").format(members=", ".join(lacking)))
    return made
