"""What installed packages offer. `niceeval --help` loads this, so it imports little."""

import functools
import importlib
import os
import sys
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
    """Import the plugin that is installed under this name, and no other."""
    try:
        if kind == "plugin":
            # Hooks are pluggy's, and `niceeval --help` would be slower for importing stevedore.
            (entry,) = (entry for entry in installed(kind) if entry.name == name)
            return entry.load()
        return _driver(GROUPS[kind], name)
    except (Exception, SystemExit) as error:
        packages = [package_of(entry) for entry in installed(kind) if entry.name == name]
        if not packages:
            raise _unknown(kind, name) from None
        if len(packages) == 1:
            raise broken(kind, name, f"{type(error).__name__}: {error}") from error
        cause = _("several packages provide the {kind} {name!r}: {packages}")
        cause = cause.format(kind=kind, name=name, packages=", ".join(packages))
        raise _mistake(cause, _("uninstall all but one")) from None


def _driver(group: str, name: str) -> Any:
    from niceeval_core.usercode.reads import untracked_reads

    # The first look at a group lists each folder on sys.path. The project's is no input for that.
    with untracked_reads():
        _stevedore().NamedExtensionManager(group, names=[])
    return _stevedore().DriverManager(group, name).driver


@functools.cache
def _stevedore() -> Any:
    """stevedore, with no cache on disk. It picks that cache's folder as it is imported.

    The cache rounds times to two minutes, so it misses a plugin that was just reinstalled, and it
    gains a file in the user's home whenever a project's folder changes.
    """
    variable = "HOME" if sys.platform == "darwin" else "XDG_CACHE_HOME"
    before = os.environ.get(variable)
    os.environ[variable] = os.devnull
    try:
        return importlib.import_module("stevedore")
    finally:
        del os.environ[variable]
        if before is not None:
            os.environ[variable] = before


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
