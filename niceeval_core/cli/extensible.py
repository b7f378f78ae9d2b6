"""A built-in command to which plugins add options."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import click

from niceeval_core.registry.hooks import installed_hooks, plugin_commands


class Extensible(click.Command):
    """A command, with the options of the commands that plugins give to `niceeval_NAME`."""

    @functools.cached_property
    def _added(self) -> dict[str, click.Command]:
        return plugin_commands(getattr(installed_hooks().hook, f"niceeval_{self.name}"))

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        added = (each for command in self._added.values() for each in command.params)
        return [*added, *super().get_params(ctx)]

    def ask_plugins(self, options: Mapping[str, object]) -> Iterator[tuple[str, Any]]:
        """Call each with its own options, and yield the name and answer of those that give one."""
        for name, command in self._added.items():
            own = {each.name: options[each.name] for each in command.params if each.name}
            if answer := click.get_current_context().invoke(command, **own):
                yield name, answer


class ExtensibleOnDemand(Extensible):
    """Loads no plugin unless it is given a flag that is not its own, such as `--help`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = {word.partition("=")[0] for word in args if word.startswith("-")}
        if flags <= {flag for each in self.params for flag in each.opts}:
            self._added = {}
        return super().parse_args(ctx, args)
