"""`niceeval clean`."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import click

from niceeval_core.cli.clean_space import Cache, Results, every_cache, format_bytes
from niceeval_core.cli.common import Call, json_option, place_options
from niceeval_core.i18n import _
from niceeval_core.model.durations import parse_duration
from niceeval_core.project.project import RECORD_FOLDER, find_root
from niceeval_core.record import database
from niceeval_core.record.coordination import leases, leftovers, teardowns
from niceeval_core.record.coordination.leases import Lease
from niceeval_core.record.coordination.leftovers import Leftovers
from niceeval_core.text.wording import printable


def _age(text: str) -> float:
    # Without a unit it would be seconds, where days were surely meant.
    if text.strip()[-1:].isalpha():
        with suppress(ValueError):
            return parse_duration(text)
    raise ValueError(_("{text!r} is not an age, such as 30d or 12h").format(text=text))


@click.command("clean")
@click.option("--superseded", is_flag=True, help=_("Also results that nothing current refers to."))
@click.option(
    "--older-than", type=_age, metavar="30d", help=_("Only results of at least this age.")
)
@click.option(
    "--experiment", "experiments", multiple=True, metavar="ID", help=_("Only this experiment.")
)
@click.option("--caches", is_flag=True, help=_("Also the checkout, install and snapshot caches."))
@click.option("--yes", is_flag=True, help=_("Do not ask first."))
@json_option
@place_options
@click.pass_obj
def command(
    call: Call,
    /,
    *,
    superseded: bool,
    older_than: float | None,
    experiments: Sequence[str],
    caches: bool,
    yes: bool,
) -> int:
    if not superseded and (older_than or experiments):
        raise click.UsageError(_("--older-than and --experiment only work with --superseded"))
    # The caches are the user's, so they need no project. An absent record reads as an empty one.
    has_no_record = caches and not (superseded or call.named_record or find_root(Path.cwd()))
    folder = Path(RECORD_FOLDER) if has_no_record else call.record_folder()
    results = [Results(call, experiments, older_than)] if superseded else []
    cached = list(every_cache()) if caches else []
    spaces: list[Results | Cache] = [*results, *cached]
    with database.snapshot(folder) as connection:
        found, owed = leftovers.find(connection), teardowns.orphaned(connection)
        stuck = [lease for lease in leases.standing(connection).values() if not lease.in_use]
    has_work = bool(found) or any(each.count for each in spaces)
    if not call.wants_json:
        _list(call, found, owed, stuck, spaces)
        if has_work and not yes and sys.stdin.isatty() and call.screen.is_terminal:
            yes = click.confirm(_("Clean up?"))
    refused_before = [each for each in cached if each.kept]
    if yes:
        for each in spaces:
            each.free()
        found = found and _remove(folder, found)
    refused = [each for each in cached if each.kept and each not in refused_before]
    if call.wants_json:
        document = {
            "cleaned": yes and (bool(found) or any(each.count for each in spaces)),
            "deadOwners": [{"invocationId": id, "locks": n} for id, n in found.owners.items()],
            "killedRunIds": list(found.runs),
            "owedTeardowns": owed,
            "leases": [{"key": it.key, "experimentId": it.experiment_id} for it in stuck],
        }
        if superseded:
            document["superseded"] = results[0].document()
        if caches:
            document["caches"] = [each.document() for each in cached]
        call.print_json(document)
    else:
        lines = [each.why_kept() for each in refused]
        if yes and (freed := sum(each.bytes for each in spaces)):
            lines.append(_("Freed {size}.").format(size=format_bytes(freed)))
        elif not has_work:
            lines.append(_("Nothing to clean."))
        elif not refused:
            lines.append(_("Cleaned.") if yes else _("Nothing was changed: add --yes."))
        call.screen.write(*map(printable, lines))
    return 1 if refused or (has_work and not yes) else 0


def _remove(folder: Path, found: Leftovers) -> Leftovers:
    with (
        closing(database.open_for_writing(folder)) as connection,
        database.explained(folder),
        database.transaction(connection),
    ):
        return leftovers.remove(connection, found)


def _list(
    call: Call, found: Leftovers, owed: list[str], stuck: list[Lease], spaces: list[Results | Cache]
) -> None:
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
    lines += [line for each in spaces for line in each.lines()]
    if size := sum(each.bytes for each in spaces):
        lines.append(_("That frees about {size}.").format(size=format_bytes(size)))
    if lines:
        call.screen.write(*map(printable, lines))
