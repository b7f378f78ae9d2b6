"""What installed packages offer. `niceeval --help` loads this, so it imports little."""

import functools
from collections.abc import Mapping
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any, Literal, TypeAlias

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError

Kind: TypeAlias = Literal["adapter", "sandbox", "classifier", "reporter", "plugin"]
GROUPS: Mapping[Kind, str] = {
    "adapter": "niceeval.adapters",
    "sandbox": "niceeval.sandboxes",
    "classifier": "niceeval.classifiers",
    "reporter": "niceeval.reporters",
    "plugin": "niceeval.plugins",
}


@functools.cache
def _every_entry_point() -> Any:
    return entry_points()


def installed(kind: Kind) -> list[EntryPoint]:
    found: EntryPoints = _every_entry_point().select(group=GROUPS[kind])
    return sorted(found, key=lambda entry: entry.name)


def package_of(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def load(kind: Kind, name: str) -> Any:
    """Import what one entry point names, and no other."""
    matching = [entry for entry in installed(kind) if entry.name == name]
    if not matching:
        raise _unknown(kind, name)
    if len(matching) > 1:
        cause = _("several packages provide the {kind} {name!r}: {packages}")
        cause = cause.format(kind=kind, name=name, packages=", ".join(map(package_of, matching)))
        raise _mistake(cause, _("uninstall all but one"))
    try:
        return matching[0].load() if kind == "plugin" else _driver(matching[0])
    except (Exception, SystemExit) as error:
        raise broken(kind, name, f"{type(error).__name__}: {error}") from error


def _driver(entry: EntryPoint) -> Any:
    from stevedore.driver import DriverManager

    class Manager(DriverManager):  # type: ignore[type-arg]
        # stevedore's own listing writes a cache file in the user's home for each sys.path it sees.
        def list_entry_points(self) -> list[EntryPoint]:
            return [entry]

    return Manager(entry.group, entry.name).driver


def broken(kind: Kind, name: str, reason: str) -> ConfigError:
    package = next(package_of(entry) for entry in installed(kind) if entry.name == name)
    return _mistake(
        _("the {kind} {name!r} is broken: {reason}").format(kind=kind, name=name, reason=reason),
        _("upgrade, reinstall or uninstall the package {package}").format(package=package),
    )


def _unknown(kind: Kind, name: str) -> ConfigError:
    from niceeval_core.usercode.arguments import suggestion

    names = [entry.name for entry in installed(kind)]
    convention = f"niceeval-{kind}-NAME" if kind in ("adapter", "sandbox") else "niceeval-NAME"
    fix = _("Installed: {names}. Others come in packages named like {convention}")
    return _mistake(
        _("no installed plugin provides the {kind} {name!r}").format(kind=kind, name=name),
        suggestion(name, names) + fix.format(names=", ".join(names), convention=convention),
    )


def _mistake(cause: str, fix: str) -> ConfigError:
    from niceeval_core.usercode.arguments import mistake

    return mistake(cause, fix)
