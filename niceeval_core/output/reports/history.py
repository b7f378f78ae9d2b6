"""The page that shows each experiment's pass rate, run by run."""

from collections import defaultdict
from collections.abc import Iterator

from niceeval_core.i18n import _
from niceeval_core.output.reports import blocks as b
from niceeval_core.output.reports.figures import Value, table_of_figures
from niceeval_core.results.selection import Selection
from niceeval_core.results.slices import only_evals
from niceeval_core.results.statistics.totals import Totals, summarize
from niceeval_core.text.wording import format_amount

_MOST_RUNS = 30


def history(selection: Selection) -> Iterator[b.Block]:
    selected = {run.experiment_id for run in selection.runs}
    is_a_slice = any(each.code == "exploratory-slice" for each in selection.warnings)
    sliced = {slot.eval_id for run in selection.runs if is_a_slice for slot in run.slots}
    past = [
        (run.info, summarize(only_evals(run, sliced) if is_a_slice else run))
        for experiment in selection.record.experiments
        if experiment.id in selected
        for run in experiment.runs[:_MOST_RUNS]
        if run.info
    ]
    points = [
        b.Point(run.started_at, t.pass_rate, run.id, series=run.experiment_id, interval=t.interval)
        for run, t in past
        if t.pass_rate is not None
    ]
    if points:
        yield b.Scatter(
            points,
            title=_("Pass rate, run by run"),
            x_unit="time",
            y_unit="percent",
            connected=True,
            web_only=len(points) == len({point.series for point in points}),
        )
    rows: defaultdict[str, list[tuple[dict[str, Value], Totals]]] = defaultdict(list)
    for run, totals in past:
        started = b.Cell(format_amount(run.started_at, "time"), value=run.started_at)
        rows[run.experiment_id].append(({_("run"): run.id, _("started"): started}, totals))
    for name, own in rows.items():
        # A report's own prices do not reach past runs, so their costs could contradict it.
        yield table_of_figures(own, costs=False, title=name)
    note = _("Up to {count} runs each, as they were: they may have selected different evals.")
    yield b.Text(note.format(count=_MOST_RUNS), tone="muted")
