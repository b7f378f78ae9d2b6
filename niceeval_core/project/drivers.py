"""Adapters, providers, classifiers and reporters by name. Each call imports one plugin only."""

import functools
import inspect
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, TypeAlias, cast

from niceeval_core.authoring import validation as valid
from niceeval_core.authoring.experiment import AGENT_MEMBERS
from niceeval_core.authoring.layers import ENVIRONMENT_KEYS, Layer
from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import Agent
from niceeval_core.interfaces.classifier import Classifier
from niceeval_core.interfaces.reporter import Reporter
from niceeval_core.model.errors import ConfigError

Kind: TypeAlias = Literal["adapter", "sandbox", "classifier", "reporter", "plugin"]
GROUPS: Mapping[Kind, str] = {
    "adapter": "niceeval.adapters",
    "sandbox": "niceeval.sandboxes",
    "classifier": "niceeval.classifiers",
    "reporter": "niceeval.reporters",
    "plugin": "niceeval.plugins",
}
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


@functools.cache
def _every_entry_point() -> Any:
    return entry_points()


def installed(kind: Kind) -> list[EntryPoint]:
    return sorted(_every_entry_point().select(group=GROUPS[kind]), key=lambda entry: entry.name)


def package_of(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def load(kind: Kind, name: str) -> Any:
    """Import what one entry point names."""
    from stevedore.driver import DriverManager

    class Manager(DriverManager):  # type: ignore[type-arg]
        # stevedore's own listing writes a cache file in the user's home for each sys.path it sees.
        def list_entry_points(self) -> list[EntryPoint]:
            return matching

    matching = [entry for entry in installed(kind) if entry.name == name]
    if not matching:
        raise _unknown(kind, name)
    packages = ", ".join(map(package_of, matching))
    if len(matching) > 1:
        cause = _("several packages provide the {kind} {name!r}: {packages}")
        raise valid.mistake(
            cause.format(kind=kind, name=name, packages=packages), _("uninstall all but one")
        )
    try:
        return Manager(GROUPS[kind], name).driver
    except (Exception, SystemExit) as error:
        raise _broken(kind, name, f"{type(error).__name__}: {error}") from error


def _make(kind: Kind, name: str, settings: dict[str, Any]) -> Any:
    factory = load(kind, name)
    if not callable(factory):
        raise _broken(kind, name, _("its entry point is not callable"))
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
        raise _broken(kind, name, _("it lacks {members}").format(members=", ".join(lacking)))
    return made


def _broken(kind: Kind, name: str, reason: str) -> ConfigError:
    package = next(package_of(entry) for entry in installed(kind) if entry.name == name)
    return valid.mistake(
        _("the {kind} {name!r} is broken: {reason}").format(kind=kind, name=name, reason=reason),
        _("upgrade, reinstall or uninstall the package {package}").format(package=package),
    )


def _unknown(kind: Kind, name: str) -> ConfigError:
    names = [entry.name for entry in installed(kind)]
    convention = f"niceeval-{kind}-NAME" if kind in ("adapter", "sandbox") else "niceeval-NAME"
    fix = _("Installed: {names}. Others come in packages named like {convention}")
    return valid.mistake(
        _("no installed plugin provides the {kind} {name!r}").format(kind=kind, name=name),
        valid.suggestion(name, names) + fix.format(names=", ".join(names), convention=convention),
    )
