"""`niceeval clean`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from niceeval_core.cli.clean_parts import Cache, Remains, Results, every_cache, format_bytes
from niceeval_core.cli.common import Call, json_option, place_options
from niceeval_core.i18n import _
from niceeval_core.model.durations import parse_duration
from niceeval_core.project.project import RECORD_FOLDER, find_root
from niceeval_core.text.wording import printable

_Part = Remains | Results | Cache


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
    remains = Remains(folder, call.command)
    on_request: list[_Part] = [*results, *cached]
    parts: list[_Part] = [remains, *on_request]
    has_work = any(each.count for each in parts)
    if not call.wants_json:
        _print_listing(call, parts)
        if has_work and not yes and sys.stdin.isatty() and call.screen.is_terminal:
            yes = click.confirm(_("Clean up?"))
    available = [each for each in cached if not each.kept]
    if yes:
        # Remains go last: removing them changes the revision that the results were chosen from.
        for each in on_request:
            each.free()
        remains.free()
    refused = [each for each in available if each.kept]
    if call.wants_json:
        document = {"cleaned": yes and any(each.count for each in parts), **remains.document()}
        if superseded:
            document["superseded"] = results[0].document()
        if caches:
            document["caches"] = [each.document() for each in cached]
        call.print_json(document)
    else:
        lines = [each.why_kept() for each in refused]
        if yes and (freed := sum(each.bytes for each in parts)):
            lines.append(_("Freed {size}.").format(size=format_bytes(freed)))
        elif not has_work:
            lines.append(_("Nothing to clean."))
        elif not refused:
            lines.append(_("Cleaned.") if yes else _("Nothing was changed: add --yes."))
        call.screen.write(*map(printable, lines))
    return 1 if refused or (has_work and not yes) else 0


def _print_listing(call: Call, parts: Sequence[_Part]) -> None:
    lines = [line for each in parts for line in each.lines()]
    if size := sum(each.bytes for each in parts):
        lines.append(_("That frees about {size}.").format(size=format_bytes(size)))
    if lines:
        call.screen.write(*map(printable, lines))
