"""`niceeval sandbox`."""

import time
from collections.abc import Sequence

import click
import trio

from niceeval_core.cli.common import Call, json_option, place_options
from niceeval_core.i18n import _
from niceeval_core.model.durations import format_duration
from niceeval_core.model.errors import ConfigError, SandboxError
from niceeval_core.model.failures import EvalFatalError, ExperimentFatalError
from niceeval_core.record import database
from niceeval_core.record.coordination import sandboxes
from niceeval_core.record.coordination.sandboxes import StoredSandbox
from niceeval_core.record.writer import open_writer
from niceeval_core.running.sandboxes import leftovers
from niceeval_core.text.wording import printable
from niceeval_core.usercode.background import open_invocation_nursery

_LEFT_BEHIND = ("orphan", "unverified")


@click.group("sandbox")
@place_options
def command() -> None:
    pass


@command.command("list", help=_("List this record's sandboxes."))
@click.option("--orphans", is_flag=True, help=_("Only those that a dead run left behind."))
@click.option("--all", "everything", is_flag=True, help=_("Also those that a run is using."))
@json_option
@place_options
@click.pass_obj
def list_sandboxes(call: Call, orphans: bool, everything: bool) -> None:
    states = [*_LEFT_BEHIND]
    if not orphans:
        states += ["kept", "running"] if everything else ["kept"]
    found = [each for each in _stored(call) if each.state in states]
    if call.wants_json:
        call.print_json({"sandboxes": [_document(each) for each in found]})
    elif not found:
        call.screen.write(_("There are no such sandboxes."))
    else:
        header = (_("name"), _("state"), _("provider"), _("experiment"), _("eval"), _("age"))
        call.screen.table(header, map(_cells, found))


@command.command(help=_("Open a shell in a kept sandbox."))
@click.argument("name")
@click.option("--leave-running", is_flag=True, help=_("Do not suspend it again afterwards."))
@place_options
@click.pass_obj
def enter(call: Call, name: str, leave_running: bool) -> int:
    stored = _named(name, [each for each in _stored(call) if each.state == "kept"])

    async def visit() -> int:
        async with open_writer(call.record_folder()) as writer, open_invocation_nursery():
            return await leftovers.enter(project, writer, stored, suspend=not leave_running)

    try:
        with call.project() as project:
            return trio.run(visit)
    except (SandboxError, EvalFatalError, ExperimentFatalError) as error:
        fix = _("if it is gone, forget it with `{command} sandbox stop {name}`")
        raise ConfigError(
            where=stored.name,
            cause=str(error),
            fix=fix.format(command=call.command, name=stored.name),
            code=error.code,
        ) from error


@command.command(help=_("Destroy kept sandboxes."))
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--all", "everything", is_flag=True, help=_("Every kept sandbox."))
@json_option
@place_options
@click.pass_obj
def stop(call: Call, names: tuple[str, ...], everything: bool) -> int:
    if everything == bool(names):
        raise click.UsageError(_("give the names of sandboxes, or --all"))
    stored = [each for each in _stored(call) if each.state in ("kept", "orphan")]
    kept = [each for each in stored if each.state == "kept"]
    return _destroy(call, kept if everything else [_named(name, stored) for name in names], [])


@command.command(help=_("Destroy the sandboxes that dead runs left behind."))
@click.option("--force", is_flag=True, help=_("Also those of silent owners on other hosts."))
@json_option
@place_options
@click.pass_obj
def prune(call: Call, force: bool) -> int:
    left = [each for each in _stored(call) if each.state in _LEFT_BEHIND]
    spared = [] if force else [each for each in left if each.state == "unverified"]
    return _destroy(call, [each for each in left if each not in spared], spared)


def _destroy(call: Call, doomed: Sequence[StoredSandbox], spared: Sequence[StoredSandbox]) -> int:
    problems: dict[str, str] = {}

    async def destroy_all() -> None:
        async def destroy(stored: StoredSandbox) -> None:
            async with room:
                if problem := await leftovers.destroy(project, writer, stored):
                    problems[stored.name] = call.redactor.text(problem)

        room = trio.Semaphore(8)
        async with (
            open_writer(call.record_folder()) as writer,
            open_invocation_nursery(),
            trio.open_nursery() as nursery,
        ):
            for stored in doomed:
                nursery.start_soon(destroy, stored)

    if doomed:
        with call.project() as project:
            trio.run(destroy_all)
    destroyed = [each.name for each in doomed if each.name not in problems]
    if call.wants_json:
        unverified = [each.name for each in spared]
        call.print_json({"destroyed": destroyed, "failed": problems, "unverified": unverified})
    else:
        unsure = _(
            "left {name}: its owner is on {host}, and may be alive; add --force if it is not"
        )
        lines = [_("destroyed {name}").format(name=name) for name in destroyed]
        lines += [f"{_('error')}: {name}: {problem}" for name, problem in problems.items()]
        lines += [unsure.format(name=each.name, host=each.host) for each in spared]
        call.screen.write(*map(printable, lines or [_("There is nothing to destroy.")]))
    return 1 if problems else 0


def _stored(call: Call) -> list[StoredSandbox]:
    with database.snapshot(call.record_folder()) as connection:
        return sandboxes.stored(connection)


def _named(name: str, among: Sequence[StoredSandbox]) -> StoredSandbox:
    found = [s for s in among if s.id == name or s.name.startswith((name, f"niceeval-{name}"))]
    if len(found) != 1 or not name:
        raise ConfigError(
            where="",
            cause=_("{count} kept sandboxes match {name!r}").format(count=len(found), name=name),
            fix=_("`niceeval sandbox list` shows their names"),
            code="sandbox-not-found",
        )
    return found[0]


def _document(stored: StoredSandbox) -> dict[str, object]:
    return {
        "name": stored.name,
        "id": stored.id,
        "state": stored.state,
        "provider": stored.origin.provider,
        "experimentId": stored.origin.experiment_id,
        "evalId": stored.origin.eval_id,
        "attempt": stored.origin.attempt,
        "host": stored.host,
        "createdAt": stored.created_at,
    }


def _cells(stored: StoredSandbox) -> list[str]:
    origin, age = stored.origin, format_duration(max(0.0, time.time() - stored.created_at))
    slot = f"{origin.eval_id} #{origin.attempt}"
    return [stored.name, stored.state, origin.provider, origin.experiment_id, slot, age]
