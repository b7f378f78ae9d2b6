"""`niceeval compare`: is the candidate better than the base?"""

import contextlib
from collections.abc import Iterator, Sequence

import attrs
import click

from niceeval_core.cli.common import Call, json_option, long_lived, place_options
from niceeval_core.cli.selecting import Chosen
from niceeval_core.cli.streams import take_stdout
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.output.json.selection import comparison_document
from niceeval_core.output.markdown import markdown as as_markdown
from niceeval_core.output.reports.comparison import comparison_blocks, gate_block
from niceeval_core.output.terminal.blocks import print_blocks
from niceeval_core.project.selectors import matcher, unmatched
from niceeval_core.results.runs import Run
from niceeval_core.results.selection import Selection, open_reader
from niceeval_core.results.statistics.comparison import Metric, compare, objections


@click.command(
    "compare",
    help=_(
        "Say whether CANDIDATE is better than BASE, eval by eval. Each is an experiment id, "
        "for its results that hold today, or a run id."
    ),
)
@click.argument("base")
@click.argument("candidate")
@click.option(
    "--metric",
    type=click.Choice(["pass", "score", "cost", "duration"]),
    default="pass",
    help=_("What to compare; the default is pass."),
)
@click.option("--markdown", is_flag=True, help=_("Print Markdown, for a pull request."))
@click.option("--gate", is_flag=True, help=_("Exit with 1 if worse, incomplete or errored."))
@click.option(
    "--require", type=click.Choice(["better"]), help=_("With --gate: fail unless it is better.")
)
@click.option(
    "--max-errored",
    type=click.IntRange(min=0),
    metavar="N",
    help=_("With --gate: allow the candidate N errored attempts."),
)
@json_option
@place_options
@click.pass_obj
@long_lived()
def command(
    call: Call,
    /,
    *,
    base: str,
    candidate: str,
    metric: Metric,
    markdown: bool,
    gate: bool,
    require: str | None,
    max_errored: int | None,
) -> int:
    if not gate and (require or max_errored is not None):
        raise click.UsageError(_("--require and --max-errored only work with --gate"))
    if not base or not candidate:  # An unset variable in a CI job, which is a prefix of every id.
        raise click.UsageError(_("BASE and CANDIDATE cannot be empty"))
    if markdown and call.wants_json:
        raise click.UsageError(_("give --json or --markdown, not both"))
    if markdown:
        call.out = take_stdout()  # What a project prints on import must not reach the comment.
    with _both(call, (base, candidate)) as selection:
        result = compare(selection.runs[0], selection.runs[1], metric)
        found = objections(
            result, selection.warnings, require_better=bool(require), max_errored=max_errored or 0
        )
        reasons = dict(found) if gate else None
        if call.wants_json:
            call.print_json(comparison_document(result, selection.warnings, reasons))
        else:
            answer, *details = comparison_blocks(result, selection)
            ruling = [] if reasons is None else [gate_block(result, reasons)]
            if markdown:
                call.out.write(as_markdown([answer, *ruling, *details]))
            else:
                print_blocks(call.screen, [answer, *details, *ruling])
    return 1 if reasons else 0


@contextlib.contextmanager
def _both(call: Call, names: Sequence[str]) -> Iterator[Selection]:

    with open_reader(call.record_folder()) as reader:
        experiment_ids, run_ids = reader.experiment_ids(), reader.run_ids()
    runs = [name for name in names if name not in experiment_ids and not unmatched([name], run_ids)]
    experiments = [name for name in names if name not in runs]
    with contextlib.ExitStack() as stack:
        stored = stack.enter_context(Chosen(call, runs, ()).open()) if runs else None
        today = stack.enter_context(Chosen(call, (), experiments).open()) if experiments else None
        opened = [selection for selection in (stored, today) if selection]
        sides = [
            _only(name, {run.id or "": run for run in opened[0].runs})
            if name in runs
            else _only(name, {run.experiment_id: run for run in opened[-1].runs})
            for name in names
        ]
        warnings = [warning for selection in opened for warning in selection.warnings]
        yield attrs.evolve(opened[0], runs=sides, warnings=warnings)


def _only(name: str, runs: dict[str, Run]) -> Run:
    ids = list(filter(matcher([name], runs), runs))
    if len(ids) != 1:
        raise ConfigError(
            where="",
            cause=_("{name!r} fits {count} ids: {ids}").format(
                name=name, count=len(ids), ids=", ".join(ids[:10])
            ),
            fix=_("name one experiment or one run for each side"),
            code="ambiguous-selector",
        )
    return runs[ids[0]]
