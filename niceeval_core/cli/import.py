"""`niceeval import`: add another machine's results to the record."""

from pathlib import Path

import click

from niceeval_core.cli.common import Call, json_option, place_options
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.record.importing import import_results
from niceeval_core.results.selection import open_reader
from niceeval_core.results.warnings import damage_warnings


@click.command(
    "import",
    help=_("Add the results of an export, or of another record, to this one."),
)
@click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@json_option
@place_options
@click.pass_obj
def command(call: Call, folder: Path) -> int:
    with open_reader(folder.absolute()) as source:
        if not source.run_ids() and not source.skipped:
            raise ConfigError(
                where=folder,
                cause=_("there are no results in it"),
                fix=_("name a record, such as .niceeval, or a folder that `niceeval export` wrote"),
                code="nothing-selected",
            )
        done = import_results(source, call.record_folder())
        warnings = damage_warnings(source)
    counts = {"added": done.added, "present": done.present}
    words = _("Runs: {runs:,}. Attempts added: {added:,}; here already: {present:,}.")
    words = words.format(runs=len(done.run_ids), **counts)
    call.conclude({"runIds": done.run_ids, **counts}, words, warnings)
    return 1 if warnings else 0
