"""`niceeval compare`: is the candidate better than the base?"""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import click

from niceeval_core.cli.common import Call, json_option, long_lived, place_options, tag_option
from niceeval_core.cli.selecting import Chosen
from niceeval_core.cli.streams import take_stdout
from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError
from niceeval_core.output.json.comparison import comparison_document, ranking_document
from niceeval_core.output.markdown import markdown as as_markdown
from niceeval_core.output.reports.comparison import comparison_blocks
from niceeval_core.output.reports.gate import gate_block
from niceeval_core.output.reports.ranking import ranking_blocks
from niceeval_core.output.terminal.blocks import print_blocks
from niceeval_core.project.selectors import matcher, unmatched
from niceeval_core.results.grids import grid_of
from niceeval_core.results.runs import Run
from niceeval_core.results.selection import Selection, open_reader
from niceeval_core.results.slices import with_tags
from niceeval_core.results.statistics.gate import Gate
from niceeval_core.results.statistics.metrics import Metric, require_metric
from niceeval_core.results.statistics.ranking import Ranking, rank


@click.command(
    "compare",
    help=_(
        "Say whether each CANDIDATE is better than BASE, eval by eval. Each is an experiment id, "
        "for its results that hold today, or a run id."
    ),
)
@click.argument("names", nargs=-1, metavar="BASE CANDIDATE...")
@click.option(
    "--by",
    metavar="labels.NAME",
    help=_("Pool a grid of experiments. BASE and CANDIDATE are then values of this label."),
)
@click.option(
    "--metric",
    default="pass",
    metavar="NAME",
    help=_("pass (the default), score, cost, duration, agent-time, agent-cost, or your own."),
)
@click.option("--lower-is-better", is_flag=True, help=_("Less of this metric is better."))
@tag_option()
@click.option("--markdown", is_flag=True, help=_("Print Markdown, for a pull request."))
@click.option("--gate", is_flag=True, help=_("Exit with 1 if worse, incomplete or errored."))
@click.option(
    "--require",
    type=click.Choice(["better", "no-worse"]),
    help=_("With --gate: fail unless it is shown to be better, or within --margin."),
)
@click.option(
    "--margin",
    type=float,
    metavar="POINTS",
    help=_("The loss that no-worse allows: in percentage points, or in the metric's own unit."),
)
@click.option(
    "--min-pass-rate",
    type=float,
    metavar="X",
    help=_("With --gate: fail if the candidate's pass rate is under X, such as 0.8."),
)
@click.option(
    "--max-errored",
    type=click.IntRange(min=0),
    metavar="N",
    help=_("With --gate: allow the candidate N errored attempts."),
)
@click.option(
    "--allow-changed",
    is_flag=True,
    help=_("With --gate: allow evals to be left out as their case or grading changed."),
)
@json_option
@place_options
@click.pass_obj
@long_lived()
def command(
    call: Call,
    /,
    *,
    names: Sequence[str],
    by: str | None,
    metric: str,
    lower_is_better: bool,
    tags: Sequence[str],
    markdown: bool,
    **gate_options: Any,
) -> int:
    measured = Metric(metric, lower_is_better)
    gate = _gate(measured, **gate_options)
    if not all(names):  # An unset variable in a CI job, which is a prefix of every id.
        raise click.UsageError(_("BASE and CANDIDATE cannot be empty"))
    if by is None and len(names) < 2:
        raise click.UsageError(_("give a BASE and at least one CANDIDATE, or --by labels.NAME"))
    if by is not None and not by.startswith("labels."):
        raise click.UsageError(_("--by takes labels.NAME, as in --by labels.prompt"))
    if lower_is_better and metric == "pass":
        raise click.UsageError(_("--lower-is-better needs a --metric other than pass"))
    if markdown and call.wants_json:
        raise click.UsageError(_("give --json or --markdown, not both"))
    if markdown:
        call.out = take_stdout()  # What a project prints on import must not reach the comment.
    with _named(call, names) if by is None else Chosen(call, (), ()).open() as whole:
        selection = with_tags(whole, tags)
        if by is None:
            sides = _one_run_each(selection.runs)
        else:
            sides, selection = grid_of(selection, by.removeprefix("labels."), names)
        require_metric(metric, selection.runs)
        ranking = rank(sides, measured)
        gate = gate and attrs.evolve(gate, candidates=len(ranking.comparisons))
        return _report(call, ranking, selection, gate, by=by, markdown=markdown)


def _gate(
    metric: Metric,
    *,
    gate: bool,
    require: str | None,
    margin: float | None,
    min_pass_rate: float | None,
    max_errored: int | None,
    allow_changed: bool,
) -> Gate | None:
    if not gate:
        if require or allow_changed or (margin, min_pass_rate, max_errored) != (None, None, None):
            flags = "--require, --margin, --min-pass-rate, --max-errored, --allow-changed"
            raise click.UsageError(_("these only work with --gate: {flags}").format(flags=flags))
        return None
    if (require == "no-worse") != (margin is not None):
        raise click.UsageError(_("--require no-worse and --margin POINTS go together"))
    is_a_rate = metric.unit == "percent"
    if margin is not None and not 0 < margin < (100 if is_a_rate else math.inf):
        raise click.UsageError(_("--margin must be above 0, and under 100 for a pass rate"))
    if min_pass_rate is not None and not 0 <= min_pass_rate <= 1:
        raise click.UsageError(_("--min-pass-rate is a number from 0 to 1, such as 0.8"))
    return Gate(
        requires_better=require == "better",
        margin=margin / 100 if margin and is_a_rate else margin,
        min_pass_rate=min_pass_rate,
        max_errored=max_errored or 0,
        allows_changed=allow_changed,
    )


def _report(
    call: Call,
    ranking: Ranking,
    selection: Selection,
    gate: Gate | None,
    *,
    by: str | None,
    markdown: bool,
) -> int:
    """Print the answer, and return the exit code."""
    results = ranking.comparisons
    (name, first), *others = results.items()
    if call.wants_json:
        if others:
            document = ranking_document(ranking, selection.warnings, gate)
        else:
            document = comparison_document(first, selection.warnings, gate)
            document |= {"by": {"name": by, "base": ranking.base, "candidate": name}} if by else {}
        call.print_json(document)
        return 1 if gate and not document["gate"]["passed"] else 0
    if others:
        answer, *details = ranking_blocks(ranking, selection)
    else:
        values = [f"{by}={value}" for value in (ranking.base, name)] if by else []
        answer, *details = comparison_blocks(first, selection, values)
    rulings, has_failed = [], False
    for name, result in results.items():
        if gate is not None:
            objections = gate.objections(result, selection.warnings)
            rulings.append(gate_block(gate, result, objections, name if others else ""))
            has_failed |= bool(objections)
    if markdown:
        call.out.write(as_markdown([answer, *rulings, *details]))
    else:
        print_blocks(call.screen, [answer, *details, *rulings])
    return 1 if has_failed else 0


def _one_run_each(runs: Sequence[Run]) -> Mapping[str, Sequence[Run]]:
    """By the experiment's id where that tells them apart. Two sides may be the very same."""
    names = [run.experiment_id for run in runs]
    if len(set(names)) < len(names):
        names = [f"{run.experiment_id} {run.id} ({at})" for at, run in enumerate(runs, 1)]
    return {name: [run] for name, run in zip(names, runs, strict=True)}


@contextlib.contextmanager
def _named(call: Call, names: Sequence[str]) -> Iterator[Selection]:
    """A selection with one run for each name."""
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
