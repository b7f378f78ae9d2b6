"""The cells and tables of figures that the built-in pages share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from niceeval_core.i18n import _
from niceeval_core.model.usage import Cost
from niceeval_core.output.reports import blocks as b
from niceeval_core.results.runs import Run
from niceeval_core.results.selection import Selection
from niceeval_core.results.statistics.totals import Totals, summarize
from niceeval_core.text.wording import format_amount, from_to, money, percent

Value: TypeAlias = b.Cell | str | float | None
_MOST_STALE_WARNINGS = 3
_NEGLIGIBLE_RATE = 0.0005


def warning_blocks(selection: Selection) -> Iterator[b.Block]:
    """One for each warning. An edit to an eval makes every experiment stale, so many share one."""
    messages = [each.message for each in selection.warnings]
    stale = [each for each in selection.warnings if each.code == "stale-results"]
    if len(stale) > _MOST_STALE_WARNINGS:
        together = _(
            "{experiments:,} experiments have stale results, in {slots:,} missing slots;"
            " `niceeval exp --dry` says what changed"
        ).format(experiments=len(stale), slots=sum(each.details["count"] for each in stale))
        messages = [together, *(each.message for each in selection.warnings if each not in stale)]
    for message in messages:
        yield b.Text(f"{_('warning')}: {message}", tone="warning")


def named_runs(selection: Selection) -> dict[str, Run]:
    uses = Counter(run.experiment_id for run in selection.runs)
    return {
        f"{run.experiment_id} {run.id}" if uses[run.experiment_id] > 1 else run.experiment_id: run
        for run in selection.runs
    }


def totals_by_name(selection: Selection) -> dict[str, Totals]:
    return {name: summarize(run) for name, run in named_runs(selection).items()}


def rate_cell(rate: float | None) -> b.Cell | None:
    return None if rate is None else b.Cell(percent(rate), value=rate)


def shown_interval(totals: Totals) -> tuple[float, float] | None:
    """The pass rate's interval, widened to 0 or 1 where an end would read like "99.9997%"."""
    if totals.interval is None:
        return None
    low, high = totals.interval
    return 0.0 if low < _NEGLIGIBLE_RATE else low, 1.0 if high > 1 - _NEGLIGIBLE_RATE else high


def _count(count: int, tone: b.Tone) -> b.Cell:
    return b.Cell(f"{count:,}", value=count, tone=tone if count else "muted")


def _money(cost: Cost) -> b.Cell:
    return b.Cell(money(cost), value=cost.usd, tone="muted" if cost.usd is None else "plain")


def _figures(totals: Totals) -> dict[str, Value]:
    """A row's cells, by the titles of their columns."""
    interval = score = None
    if ends := shown_interval(totals):
        interval = b.Cell(from_to(*map(percent, ends)), value=ends[0])
    if totals.mean_score is not None:
        shown = f"{format_amount(totals.mean_score)} (n={totals.scored})"
        score = b.Cell(shown, value=totals.mean_score)
    return {
        _("pass rate"): rate_cell(totals.pass_rate),
        _("95% interval"): interval,
        "n": totals.evals,
        _("passed"): _count(totals.verdicts["passed"], "good"),
        _("failed"): _count(totals.verdicts["failed"], "bad"),
        _("errored"): _count(totals.verdicts["errored"], "warning"),
        _("missing"): _count(totals.missing, "plain"),
        _("score"): score,
        _("est. cost"): _money(totals.cost),
        _("per pass"): _money(totals.cost_per_pass),
    }


def table_of_figures(
    rows: Sequence[tuple[dict[str, Value], Totals]], *, costs: bool, title: str | None = None
) -> b.Table:
    """Each row has cells of its own before the figures. Scores and costs appear only if known."""
    is_wanted = {
        _("score"): any(totals.scored for _own, totals in rows),
        _("est. cost"): costs and any(totals.cost.usd is not None for _own, totals in rows),
        _("per pass"): costs and any(totals.cost_per_pass.usd for _own, totals in rows),
    }
    cells = [own | _figures(totals) for own, totals in rows]
    columns = [name for name in cells[0] if is_wanted.get(name, True)] if cells else []
    return b.Table(columns, ([row[name] for name in columns] for row in cells), title=title)
