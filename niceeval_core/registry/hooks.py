"""pluggy managers: one for the installed plugins, and one for each list of `plugins=[...]`."""

import inspect
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pluggy

from niceeval_core.i18n import _
from niceeval_core.interfaces.hooks import ExperimentHooks, InstalledHooks
from niceeval_core.model.errors import ConfigError
from niceeval_core.registry import entry_points

if TYPE_CHECKING:
    import click

_mark = pluggy.HookimplMarker("niceeval")
_DEFAULT_OPTIONS = _mark(lambda: None).niceeval_impl  # type: ignore[attr-defined]


class Hooks(pluggy.PluginManager):
    """The plugins that implement one set of hooks. A hook is known by its name alone."""

    def __init__(self, specifications: type) -> None:
        super().__init__("niceeval")
        self.add_hookspecs(specifications)
        self._hook_names = [name for name in vars(specifications) if name.startswith("niceeval_")]

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        # No marker is asked for, so a plugin need not import pluggy.
        is_hook = name.startswith("niceeval_") and inspect.isroutine(getattr(plugin, name))
        return _DEFAULT_OPTIONS if is_hook else None

    def add(self, plugin: object, name: str) -> None:
        """Register a plugin, or refuse it whole."""
        try:
            self.register(plugin)
            self.check_pending()
            problem = None if self.get_hookcallers(plugin) else _("it implements no hook")
        except (pluggy.PluginValidationError, ValueError) as error:
            problem = " ".join(str(error).split())
        if problem:
            if self.is_registered(plugin):
                self.unregister(plugin)
            raise ConfigError(
                where="",
                cause=_("the plugin {name} is refused: {why}").format(name=name, why=problem),
                fix=_("a plugin here implements any of: {hooks}").format(
                    hooks=", ".join(self._hook_names)
                ),
            )


def installed_hooks() -> Hooks:
    """The installed plugins. A broken one is left out, so that it does not stop the others."""
    hooks = Hooks(InstalledHooks)
    for entry in entry_points.installed("plugin"):
        try:
            hooks.add(entry_points.load("plugin", entry.name), repr(entry.name))
        except ConfigError as error:
            _warn(str(error))
    return hooks


def plugin_commands(hook: pluggy.HookCaller) -> "dict[str, click.Command]":
    commands: dict[str, click.Command] = {}
    for implementation in hook.get_hookimpls():
        try:
            added: Any = implementation.function()
            commands |= {command.name: command for command in added or ()}
        except (Exception, SystemExit) as error:
            message = _("the plugin {name} could not add its commands: {error!r}")
            _warn(message.format(name=implementation.plugin_name, error=error))
    return commands


def _warn(message: str) -> None:
    print(f"{_('warning')}: {message}", file=sys.stderr)


def experiment_hooks(plugins: Sequence[object]) -> Hooks:
    hooks = Hooks(ExperimentHooks)
    # pluggy calls the last one registered first, and these must come in the user's order.
    for plugin in reversed(plugins):
        if not hooks.is_registered(plugin):
            hooks.add(plugin, type(plugin).__name__)
    return hooks
