"""`niceeval show`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from niceeval_core.cli.common import Call, CommandWithBareFlags, json_option, place_options
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError

if TYPE_CHECKING:
    from niceeval_core.analysis.sample import Sample
    from niceeval_core.record.reader import Reader


@click.command("show", cls=CommandWithBareFlags, help=_("Show results, or one attempt."))
@click.argument("locator", required=False, metavar="[@LOCATOR]")
@click.option("--run", "runs", multiple=True, metavar="ID", help=_("Show this run."))
@click.option(
    "--experiment", "experiments", multiple=True, metavar="ID", help=_("Only this experiment.")
)
@click.option("--source", is_flag=True, help=_("The attempt's checks, in their source."))
@click.option("--execution", is_flag=True, help=_("What the agent said and did."))
@click.option("--expand", is_flag=True, help=_("Like --execution, with nothing left out."))
@click.option("--timing", type=click.Choice(["phases", "full"]), help=_("Where the time went."))
@click.option("--diff", is_flag=True, help=_("What the agent changed."))
@json_option
@place_options
@click.pass_obj
def command(
    call: Call,
    /,
    locator: str | None,
    runs: tuple[str, ...],
    experiments: tuple[str, ...],
    **views: Any,
) -> None:
    from niceeval_core.record.reader import Reader

    if locator is None and any(views.values()):
        flag = next(name for name, wanted in views.items() if wanted)
        raise click.UsageError(
            _("--{flag} is for one attempt: give its @LOCATOR").format(flag=flag)
        )
    with Reader(call.record_folder()) as reader:
        if locator is None:
            _show_sample(call, reader, runs, experiments)
        else:
            _show_attempt(call, reader, locator, views)


def _show_sample(
    call: Call, reader: "Reader", runs: tuple[str, ...], experiments: tuple[str, ...]
) -> None:
    from niceeval_core.analysis.overview import overview_document, print_overview

    sample = _select(call, reader, runs, experiments)
    if call.wants_json:
        call.print_json(overview_document(sample))
    elif sample.warnings or any(arm.run for arm in sample.arms):
        print_overview(call.screen, sample)
    else:
        call.screen.write(_("There are no results yet. `niceeval exp` makes some."))


def _select(
    call: Call, reader: "Reader", runs: tuple[str, ...], experiments: tuple[str, ...]
) -> "Sample":
    import attrs

    from niceeval_core.analysis.current import current_sample
    from niceeval_core.analysis.sample import sample_of_runs
    from niceeval_core.model.failures import Diagnostic
    from niceeval_core.project.project import find_root
    from niceeval_core.record.database import RecordError

    if runs or find_root(Path.cwd()) is None:
        return sample_of_runs(reader, runs, experiments)
    try:
        with call.project() as project:
            return current_sample(project, reader, experiments)
    except RecordError:
        raise
    except ConfigError as error:
        # Paid results must stay readable while the project is broken.
        sample = sample_of_runs(reader, (), experiments)
        message = _(
            "these are the latest runs, which may be stale: the project did not load. {why}"
        )
        why = call.redactor.text(str(error))
        warning = Diagnostic(code="project-unreadable", message=message.format(why=why))
        return attrs.evolve(sample, warnings=[*sample.warnings, warning])


def _show_attempt(call: Call, reader: "Reader", locator: str, wanted: dict[str, Any]) -> None:
    import attrs

    from niceeval_core.analysis import attempt_views as views
    from niceeval_core.analysis.attempt_document import attempt_document

    result = reader.find(locator)
    evidence = reader.evidence(result.locator)
    if evidence is None:
        raise ConfigError(
            where=reader.folder,
            cause=reader.warnings[-1].message,
            fix=_("run that eval again; the other attempts are not affected"),
            code="damaged-attempt",
        )
    evidence = attrs.evolve(evidence, diagnostics=(*evidence.diagnostics, *reader.warnings))
    if call.wants_json:
        call.print_json(attempt_document(result, evidence))
        return
    screen = call.screen
    views.print_title(screen, result)
    if wanted["source"]:
        views.print_source(screen, evidence)
    if wanted["execution"] or wanted["expand"]:
        views.print_execution(screen, evidence, expand=wanted["expand"])
    if wanted["timing"]:
        views.print_timing(screen, evidence, full=wanted["timing"] == "full")
    if wanted["diff"]:
        views.print_diff(screen, evidence)
    if not any(wanted.values()):
        views.print_summary(screen, result, evidence)
        more = _("More: add --source, --execution, --timing or --diff.")
        screen.write("", screen.styled(more, "dim"))
