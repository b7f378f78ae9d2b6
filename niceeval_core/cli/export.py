"""`niceeval export`: write results to a new folder."""

from pathlib import Path

import click

from niceeval_core.cli.common import Call, json_option
from niceeval_core.cli.selecting import Chosen, selection_options, slice_option
from niceeval_core.i18n import _, ngettext
from niceeval_core.output.export.export import export, kinds_named


@click.command("export")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["results", "atif", "csv"]),
    default="results",
    help=_("A tree that `niceeval import` reads, Harbor's trajectories, or one table."),
)
@click.option(
    "--artifacts",
    metavar="KIND,...",
    help=_("Only this evidence: events, diff, sources, trace, o11y; or none."),
)
@json_option
@slice_option
@selection_options
@click.pass_obj
def command(
    call: Call, /, folder: Path, format_name: str, artifacts: str | None, chosen: Chosen
) -> None:
    if artifacts is not None and format_name != "results":
        raise click.UsageError(_("--artifacts is only for --format results"))
    kinds, target = kinds_named(artifacts), folder.absolute()
    with chosen.open() as selection:
        count, warnings = export(selection, target, format_name, kinds)
    done = ngettext(
        "Exported {count:,} attempt to {folder}.", "Exported {count:,} attempts to {folder}.", count
    ).format(count=count, folder=folder)
    call.conclude({"folder": str(target), "attempts": count}, done, warnings)
