"""`niceeval show`: a report of the results, or one attempt."""

import contextlib
from typing import Any

import attrs
import click

from niceeval_core.cli.common import Call, CommandWithBareFlags, json_option, long_lived
from niceeval_core.cli.selecting import TAGS, Chosen, selection_options, slice_option
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.output.json.documents import attempt_document
from niceeval_core.output.json.selection import overview_document
from niceeval_core.output.reports.attempt import attempt as builtin, standing_warnings
from niceeval_core.output.reports.blocks import Conversation, Timeline
from niceeval_core.output.reports.report import Page, Report
from niceeval_core.output.terminal.attempt import print_title
from niceeval_core.output.terminal.blocks import print_blocks
from niceeval_core.results.current import default_selection
from niceeval_core.results.selection import Record, Selection, open_reader
from niceeval_core.results.warnings import damage_warnings


@click.command("show", cls=CommandWithBareFlags)
@click.argument("locator", required=False, metavar="[@LOCATOR]")
@click.option("--report", metavar="NAME|FILE", help=_("A built-in report, or a Python file."))
@click.option("--page", metavar="NAME", help=_("This page of the report, not its first."))
@click.option("--by", type=click.Choice(["tag"]), help=_("The figures for each tag."))
@click.option("--source", is_flag=True, help=_("The attempt's checks, in their source."))
@click.option("--execution", is_flag=True, help=_("What the agent said and did."))
@click.option("--expand", is_flag=True, help=_("Like --execution, with nothing left out."))
@click.option("--timing", type=click.Choice(["phases", "full"]), help=_("Where the time went."))
@click.option("--diff", is_flag=True, help=_("What the agent changed."))
@json_option
@slice_option
@selection_options
@click.pass_obj
@long_lived()
def command(
    call: Call,
    /,
    chosen: Chosen,
    locator: str | None,
    report: str | None,
    page: str | None,
    by: str | None,
    **views: Any,
) -> None:
    if locator is None and any(views.values()):
        flag = next(name for name, wanted in views.items() if wanted)
        raise click.UsageError(
            _("--{flag} is for one attempt: give its @LOCATOR").format(flag=flag)
        )
    if locator and "@" not in locator:
        hint = _("a locator starts with @; for an experiment, use --experiment {id}")
        raise click.UsageError(hint.format(id=locator))
    if call.wants_json and (report or page):
        raise click.UsageError(_("--json is the same for every report: drop --report and --page"))
    if by and (locator or report or page):
        raise click.UsageError(_("--by is a page of its own: drop --report, --page and @LOCATOR"))
    if locator and click.get_current_context().meta[TAGS]:
        raise click.UsageError(_("a @LOCATOR names one attempt, whatever its tags: drop --tag"))
    if locator is not None:
        _show_attempt(call, locator, chosen.report(report or "attempt"), page, views)
    elif call.wants_json:
        with chosen.open() as selection:
            are_stored = bool(click.get_current_context().params["runs"])
            call.print_json(overview_document(selection, are_stored=are_stored, by_tag=bool(by)))
    else:
        loaded = chosen.report("standard" if by else report)
        wanted = _page(loaded, "tags" if by else page)
        with chosen.open() as selection:
            _show_page(call, loaded, wanted, selection)


def _page(report: Report, name: str | None) -> Page:
    for page in report.pages:
        if name in (None, page.name):
            return page
    raise ConfigError(
        where="--page",
        cause=_("the report has no page {name!r}").format(name=name),
        fix=_("use one of: {names}").format(names=", ".join(page.name for page in report.pages)),
    )


def _show_page(call: Call, report: Report, page: Page, selection: Selection) -> None:
    screen = call.screen
    if not selection.warnings and not any(run.info for run in selection.runs):
        screen.write(_("There are no results yet. `niceeval exp` makes some."))
        return
    print_blocks(screen, report.blocks(page, selection))
    if others := [other.name for other in report.pages if other is not page]:
        more = _("More, with --page: {names}").format(names=", ".join(others))
        screen.write("", screen.styled(more, "dim"))


def _show_attempt(
    call: Call, locator: str, report: Report, page: str | None, views: dict[str, Any]
) -> None:
    with open_reader(call.record_folder()) as reader:
        selection = Record(reader).find(locator)
        (attempt,) = selection.attempts
        if (evidence := attempt.evidence()) is None:
            raise ConfigError(
                where=reader.folder,
                cause=reader.warnings[-1].message,
                fix=_("run that eval again; the other attempts are not affected"),
                code="damaged-attempt",
            )
        if call.wants_json:
            evidence = attrs.evolve(evidence, diagnostics=(*evidence.diagnostics, *reader.warnings))
            call.print_json(attempt_document(attempt.result, evidence))
        else:
            warnings = damage_warnings(reader)
            if page is None and not any(views.values()):
                # An attempt is worth seeing even if the project no longer has its experiment.
                with contextlib.suppress(ConfigError):
                    own = [attempt.experiment_id]
                    current = default_selection(reader, own, call.project, call.redactor)
                    warnings += standing_warnings(attempt, current)
            selection = attrs.evolve(selection, warnings=warnings)
            _print_attempt(call, report, page, selection, views)


def _print_attempt(
    call: Call, report: Report, page: str | None, selection: Selection, views: dict[str, Any]
) -> None:
    asked = {**views, "execution": views["execution"] or views["expand"]}
    flagged = [name for name in ("source", "execution", "timing", "diff") if asked[name]]
    names = [page, *flagged] if page or not flagged else flagged
    blocks = [block for name in names for block in report.blocks(_page(report, name), selection)]
    for at, block in enumerate(blocks):
        if isinstance(block, Conversation) and views["expand"]:
            blocks[at] = attrs.evolve(block, expanded=True)
        elif isinstance(block, Timeline) and views["timing"]:
            blocks[at] = attrs.evolve(block, full=views["timing"] == "full")
    screen = call.screen
    print_title(screen, selection.attempts[0].result)
    print_blocks(screen, blocks, continues=True)
    if report is builtin and names == [None]:
        more = _("More: add --source, --execution, --timing or --diff.")
        screen.write("", screen.styled(more, "dim"))
