"""`niceeval compare`: is the candidate better than the base?"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import click

from niceeval_core.cli.common import Call, long_lived
from niceeval_core.cli.compare_options import shared_options
from niceeval_core.cli.compare_steps import open_named, read_flags, report
from niceeval_core.cli.extensible import ExtensibleOnDemand
from niceeval_core.cli.selecting import Chosen
from niceeval_core.i18n import _
from niceeval_core.results.grids import grid_of
from niceeval_core.results.runs import Run
from niceeval_core.results.slices import with_tags
from niceeval_core.results.statistics.metrics import Metric, require_metric
from niceeval_core.results.statistics.ranking import rank
from niceeval_core.results.statistics.revising import corrected_by


@click.command(
    "compare",
    cls=ExtensibleOnDemand,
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
@shared_options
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
    shared_flags: Mapping[str, Any],
    **of_plugins: object,
) -> int:
    asked = read_flags(call, names, Metric(metric, lower_is_better), **shared_flags)
    if by is None and len(names) < 2:
        raise click.UsageError(_("give a BASE and at least one CANDIDATE, or --by labels.NAME"))
    if by is not None and not by.startswith("labels."):
        raise click.UsageError(_("--by takes labels.NAME, as in --by labels.prompt"))
    if lower_is_better and metric == "pass":
        raise click.UsageError(_("--lower-is-better needs a --metric other than pass"))
    revisers = [functools.partial(corrected_by, *each) for each in command.ask_plugins(of_plugins)]
    if len(revisers) > (0 if by else 1):
        raise click.UsageError(_("a correction works neither with --by nor with another"))
    with open_named(call, names) if by is None else Chosen(call, (), ()).open() as whole:
        selection = with_tags(whole, tags)
        if by is None:
            sides = _one_run_each(selection.runs)
        else:
            sides, selection = grid_of(selection, by.removeprefix("labels."), names)
        require_metric(metric, selection.runs)
        return report(call, rank(sides, asked.metric, *revisers), selection, asked, by)


def _one_run_each(runs: Sequence[Run]) -> Mapping[str, Sequence[Run]]:
    """By the experiment's id where that tells them apart. Two sides may be the very same."""
    names = [run.experiment_id for run in runs]
    if len(set(names)) < len(names):
        names = [f"{run.experiment_id} {run.id} ({at})" for at, run in enumerate(runs, 1)]
    return {name: [run] for name, run in zip(names, runs, strict=True)}
