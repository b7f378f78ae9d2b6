"""`niceeval plugins`: the installed plugins, and which of them are broken."""

from typing import Any

import click

from niceeval_core.cli.common import Call, json_option
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.registry import entry_points


@click.command("plugins")
@json_option
@click.pass_obj
def command(call: Call) -> None:
    listed = _survey()
    if call.wants_json:
        call.print_json({"plugins": listed})
        return
    keys = ("kind", "name", "package", "version")
    rows = [[*(each[key] for key in keys), (each["error"] or "", "red")] for each in listed]
    call.screen.table([_("kind"), _("name"), _("package"), _("version"), ""], rows)


def _survey() -> list[dict[str, Any]]:
    listed = []
    for kind in entry_points.GROUPS:
        for entry in entry_points.installed(kind):
            problem = None
            try:
                entry_points.load(kind, entry.name)
            except ConfigError as error:
                problem = " ".join(error.cause.split())
            listed.append(
                {
                    "kind": kind,
                    "name": entry.name,
                    "package": entry_points.package_of(entry),
                    "version": entry.dist.version if entry.dist else "",
                    "error": problem,
                }
            )
    return listed
