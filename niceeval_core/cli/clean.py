"""`niceeval clean`."""

import shlex
import sys
from contextlib import closing

import click

from niceeval_core.cli.common import Call, json_option, place_options
from niceeval_core.i18n import _
from niceeval_core.record import database
from niceeval_core.record.coordination import leases, leftovers, teardowns
from niceeval_core.record.coordination.leases import Lease
from niceeval_core.record.coordination.leftovers import Leftovers
from niceeval_core.text.wording import printable


@click.command("clean")
@click.option("--yes", is_flag=True, help=_("Do not ask first."))
@json_option
@place_options
@click.pass_obj
def command(call: Call, yes: bool) -> int:
    folder = call.record_folder()
    with database.snapshot(folder) as connection:
        found, owed = leftovers.find(connection), teardowns.orphaned(connection)
        stuck = [lease for lease in leases.standing(connection).values() if not lease.in_use]
    if not call.wants_json:
        _list(call, found, owed, stuck)
        if found and not yes and sys.stdin.isatty() and call.screen.is_terminal:
            yes = click.confirm(_("Clean up?"))
    if found and yes:
        with (
            closing(database.open_for_writing(folder)) as connection,
            database.explained(folder),
            database.transaction(connection),
        ):
            found = leftovers.remove(connection, found)
    if call.wants_json:
        call.print_json(
            {
                "cleaned": bool(found and yes),
                "deadOwners": [{"invocationId": id, "locks": n} for id, n in found.owners.items()],
                "killedRunIds": list(found.runs),
                "owedTeardowns": owed,
                "leases": [{"key": it.key, "experimentId": it.experiment_id} for it in stuck],
            }
        )
    elif not found:
        call.screen.write(_("Nothing to clean."))
    else:
        call.screen.write(_("Cleaned.") if yes else _("Nothing was changed: add --yes."))
    return 1 if found and not yes else 0


def _list(call: Call, found: Leftovers, owed: list[str], stuck: list[Lease]) -> None:
    owner = _("to remove: the dead invocation {id} (locks: {locks})")
    lines = [owner.format(id=id, locks=locks) for id, locks in found.owners.items()]
    lines += [_("to mark incomplete: the killed run {id}").format(id=id) for id in found.runs]
    for id in owed:
        if all(lease.experiment_id != id for lease in stuck):
            lines.append(_("kept: the teardown of {id} is still owed").format(id=id))
            lines.append(f"  {call.command} exp {shlex.quote(id)} --teardown")
    for lease in stuck:
        lines.append(_("kept: {lease}").format(lease=lease.describe()))
        lines.append(f"  {lease.recovery_command(call.command)}")
    if lines:
        call.screen.write(*map(printable, lines))
