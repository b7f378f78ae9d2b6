"""The page that shows each experiment's pass rate, run by run.

Rates of different evals say nothing about each other. So a partial run has no rate here, and a line
joins only runs that took the same tests.
"""

from collections.abc import Iterator, Sequence

import attrs

from niceeval_core.i18n import _, ngettext
from niceeval_core.output.reports import blocks as b
from niceeval_core.output.reports.figures import (
    Value,
    shown_interval,
    table_of_figures,
    warning_blocks,
)
from niceeval_core.results.runs import is_named
from niceeval_core.results.selection import Selection
from niceeval_core.results.statistics.pairs import Pairs
from niceeval_core.results.trend import Step, steps_of
from niceeval_core.text.wording import format_amount, one_line

_MOST_RUNS = 30
_WARNINGS = ("stale-results", "exploratory-slice")


def history(selection: Selection) -> Iterator[b.Block]:
    told = [each for each in selection.warnings if each.code in _WARNINGS]
    yield from warning_blocks(attrs.evolve(selection, warnings=told))
    selected = {run.experiment_id for run in selection.runs}
    experiments = [each for each in selection.record.experiments if each.id in selected]
    for experiment in experiments:
        wanted = _selected_evals(selection, experiment.id)
        steps = steps_of(experiment.runs, wanted, _MOST_RUNS)
        yield from _chart(experiment.id, steps)
        yield _table(experiment.id, steps)
        if len(steps) < len(experiment.runs):
            note = _("These are the newest {shown} of its {count:,} runs.")
            yield b.Text(note.format(shown=len(steps), count=len(experiment.runs)), tone="muted")
        had = {id for step in steps for id in step.info.eval_ids}
        if wanted is not None and (count := len(had - wanted)):
            note = _("Evals left out of every run, as they are not selected today: {count:,}.")
            yield b.Text(note.format(count=count), tone="muted")
    if experiments:
        note = _(
            "A partial run has no rate. A line joins only runs of the same evals, graded the same"
            " way. A run is compared with the last one before it that has the most of its evals."
        )
        yield b.Text(note, tone="muted")


def _selected_evals(selection: Selection, experiment_id: str) -> set[str] | None:
    """Those of the project or the slice. None if the selection is only of some stored runs."""
    runs = [run for run in selection.runs if run.experiment_id == experiment_id]
    codes = {w.code for w in selection.warnings if w.experiment_id in (None, experiment_id)}
    is_unsure = "partial-coverage" in codes or any(map(is_named, runs))
    if is_unsure and "exploratory-slice" not in codes:
        return None
    return {slot.eval_id for run in runs for slot in run.slots}


def _chart(name: str, steps: Sequence[Step]) -> Iterator[b.Block]:
    points = [
        b.Point(
            step.info.started_at,
            step.totals.pass_rate,
            _label(step),
            series=_("evals, version {number} (n={count:,})").format(
                number=step.version, count=len(step.evals)
            ),
            interval=shown_interval(step.totals),
            compares=step.compares,
        )
        for step in steps
        if step.totals.pass_rate is not None
    ]
    if len(points) > 1:
        title = f"{name}: {_('Pass rate, run by run')}"
        yield b.Scatter(points, title=title, x_unit="time", y_unit="percent", connected=True)


def _table(name: str, steps: Sequence[Step]) -> b.Table:
    def started(step: Step) -> dict[str, Value]:
        at = step.info.started_at
        return {_("started"): b.Cell(format_amount(at, "time"), value=at, compares=step.compares)}

    newest_first = steps[::-1]
    # A report's own prices do not reach past runs, so their costs could contradict it.
    figures = table_of_figures([(started(step), step.totals) for step in newest_first], costs=False)
    columns = [*figures.columns, _("run"), _("since the run before")]
    rows = [
        [*row, step.info.id, b.Cell("; ".join(_remarks(step)), compares=step.compares)]
        for row, step in zip(figures.rows, newest_first, strict=True)
    ]
    # Few runs miss any results, so that count is among the remarks, where it takes no room.
    shown = [column for column in columns if column != _("missing")]
    return b.Table(shown, [dict(zip(columns, row, strict=True)) for row in rows], title=name)


def _label(step: Step) -> str:
    errored = step.totals.verdicts["errored"]
    errors = [_("errored: {count:,}").format(count=errored)] if errored else []
    return " · ".join([step.info.id, *errors, *_remarks(step)])


def _remarks(step: Step) -> Iterator[str]:
    states = {"going": _("still going"), "killed": _("killed"), "interrupted": _("interrupted")}
    if step.arm.run.state in states:
        yield states[step.arm.run.state]
    if step.is_partial:
        words = ngettext("partial: {count:,} eval", "partial: {count:,} evals", len(step.evals))
        yield words.format(count=len(step.evals))
    if step.pairs:
        yield _moves(step.pairs)
    counts = {
        _("missing: {count:,}"): step.totals.missing,
        _("evals added: {count:,}"): step.added,
        _("evals changed: {count:,}"): len(step.pairs.changed) if step.pairs else 0,
        _("accepted: {count:,}"): step.accepted,
        _("later tries not counted: {count:,}"): len(step.arm.replaced),
    }
    yield from (words.format(count=count) for words, count in counts.items() if count)
    if step.pairs and (parts := sorted(change.part for change in step.pairs.changes)):
        yield _("differs in {parts}").format(parts=one_line(", ".join(parts), 60))


def _moves(pairs: Pairs) -> str:
    moves = [each.plain for each in pairs.differences.values() if each.plain is not None]
    up, down = sum(move > 0 for move in moves), sum(move < 0 for move in moves)
    if up or down:
        words = _("{up:,} up, {down:,} down of {count:,}")
    else:
        words = _("no change in {count:,}") if moves else _("no eval to compare")
    return words.format(up=up, down=down, count=len(moves))
