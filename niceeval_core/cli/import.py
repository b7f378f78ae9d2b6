"""`niceeval import`: add another machine's results to the record."""

from pathlib import Path

import click

from niceeval_core.cli.common import Call, json_option, place_options
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError


@click.command(
    "import",
    short_help=_("Add the results of another machine."),
    help=_("Add the results of an export, or of another record, to this one."),
)
@click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@json_option
@place_options
@click.pass_obj
def command(call: Call, folder: Path) -> int:
    from niceeval_core.output.json.selection import warning_document
    from niceeval_core.record.importing import import_results
    from niceeval_core.results.selection import open_reader
    from niceeval_core.results.warnings import damage_warnings
    from niceeval_core.text.wording import printable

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
    if call.wants_json:
        listed = list(map(warning_document, warnings))
        counts = {"added": done.added, "present": done.present}
        call.print_json({"runIds": done.run_ids, **counts, "warnings": listed})
    else:
        total = _("Runs: {runs:,}. Attempts added: {added:,}; here already: {present:,}.").format(
            runs=len(done.run_ids), added=done.added, present=done.present
        )
        call.screen.write(*(printable(f"{_('warning')}: {w.message}") for w in warnings), total)
    return 1 if warnings else 0
