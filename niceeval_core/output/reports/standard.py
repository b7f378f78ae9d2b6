"""The built-in reports `standard`, and `run`, which lists every attempt."""

from collections import Counter
from collections.abc import Iterator, Mapping

from niceeval_core.i18n import _, ngettext, translated
from niceeval_core.output.reports import blocks as b
from niceeval_core.output.reports.amounts import units
from niceeval_core.output.reports.figures import (
    Value,
    named_runs,
    rate_cell,
    shown_interval,
    table_of_figures,
    totals_by_name,
    warning_blocks,
)
from niceeval_core.output.reports.history import history
from niceeval_core.output.reports.report import Page, Report
from niceeval_core.output.reports.slices import by_check, by_tag
from niceeval_core.results.causes import error_groups
from niceeval_core.results.selection import Selection
from niceeval_core.results.statistics.totals import Spread, Totals, count_units, summarize
from niceeval_core.text.wording import format_amount, one_line

_BRIEF = 8


def _experiments(totals: Mapping[str, Totals]) -> Iterator[b.Block]:
    yield table_of_figures([({_("experiment"): name}, t) for name, t in totals.items()], costs=True)
    if early := [name for name, each in totals.items() if each.early_exit]:
        note = _("{names}: with early exit, the rate and the score count first attempts only.")
        yield b.Text(note.format(names=", ".join(early)), tone="muted")


def _overview(selection: Selection) -> Iterator[b.Block]:
    totals = totals_by_name(selection)
    yield from warning_blocks(selection)
    yield from _experiments(totals)
    for name, run in named_runs(selection).items():
        if count := count_units(run):
            note = _("{name}: the evals of a chain count together, so the interval is of {units}.")
            yield b.Text(note.format(name=name, units=units(count)), tone="muted")
    bars = [
        b.Bar(name, each.pass_rate, interval=shown_interval(each), note=f"n={each.evals:,}")
        for name, each in totals.items()
        if each.evals
    ]
    if not bars:
        return
    title = _("Pass rate, with its 95% interval")
    yield b.BarChart(bars, unit="percent", title=title, web_only=len(bars) < 2)
    yield from _cost_against_quality(totals)
    columns = {name: run.slots for name, run in named_runs(selection).items() if run.attempts}
    yield b.Matrix(columns, title=_("Evals"))
    by_owner = {
        name: [attempt for attempt in run.attempts if attempt.verdict in ("failed", "errored")]
        for name, run in named_runs(selection).items()
    }
    unpassed = [attempt for attempts in by_owner.values() for attempt in attempts]
    # A list has a column of experiments only if it holds several.
    owners = [name for name, attempts in by_owner.items() if attempts]
    whose = f" ({owners[0]})" if len(owners) == 1 and len(columns) > 1 else ""
    if len(unpassed) > _BRIEF:
        title = _("Did not pass: {shown} of {count:,}; the attempts page has more")
        title = title.format(shown=_BRIEF, count=len(unpassed))
        spread = [unpassed[at * (len(unpassed) - 1) // (_BRIEF - 1)] for at in range(_BRIEF)]
        yield b.AttemptList(spread, title=title + whose)
    elif unpassed:
        yield b.AttemptList(unpassed, title=_("Did not pass") + whose)
    yield from _in_brief(totals)
    yield from _causes(selection, most=3)


def _cost_against_quality(totals: Mapping[str, Totals]) -> Iterator[b.Block]:
    # Totals would favour the experiment that ran fewer attempts.
    points = [
        b.Point(
            each.cost.usd / (each.verdicts.total() - each.verdicts["skipped"]),
            each.pass_rate,
            _("{amount} (partial)").format(amount=name) if each.cost.partial else name,
            interval=shown_interval(each),
        )
        for name, each in totals.items()
        if each.cost.usd is not None and each.pass_rate is not None
    ]
    if points:
        yield b.Scatter(
            points,
            title=_("Cost against quality"),
            x_label=_("est. cost per attempt"),
            x_unit="usd",
            y_label=_("pass rate"),
            y_unit="percent",
            web_only=len({point.x for point in points}) < 3,
        )


def _ks(totals: Totals) -> list[int]:
    return [k for k, rate in totals.pass_at_k.items() if rate is not None]


def _in_brief(totals: Mapping[str, Totals]) -> Iterator[b.Block]:
    rows: list[list[Value]] = []
    if any(each.flaky or max(_ks(each), default=1) > 1 for each in totals.values()):
        k = min((max(_ks(each)) for each in totals.values() if len(_ks(each)) > 1), default=2)
        for name, each in totals.items():
            flaky = f"{len(each.flaky):,}: {', '.join(each.flaky[:3])}" if each.flaky else "0"
            rates = map(rate_cell, (each.pass_at_k.get(k), each.pass_all_k.get(k)))
            rows.append([name, *rates, f"{flaky}, …" if len(each.flaky) > 3 else flaky])
        columns = [_("experiment"), f"pass@{k}", f"pass^{k}", _("flaky evals")]
        yield b.Table(columns, rows, title=_("Reliability"))
    yield from _spreads(totals)


def _spreads(totals: Mapping[str, Totals]) -> Iterator[b.Block]:
    def percentiles(spread: Spread | None) -> list[Value]:
        if spread is None:
            return [None, None]
        return [b.Cell(format_amount(it, "seconds"), value=it) for it in (spread.p50, spread.p95)]

    if times := [
        [name, *percentiles(each.agent_time), *percentiles(each.duration)]
        for name, each in totals.items()
        if each.duration
    ]:
        columns = [_("experiment"), _("agent p50"), _("agent p95"), _("whole p50"), _("whole p95")]
        yield b.Table(columns, times, title=_("Time of an attempt"))
    metrics: list[list[Value]] = [
        [metric, name, spread.mean, spread.evals, spread.p50, spread.p95, spread.total]
        for metric in sorted({metric for each in totals.values() for metric in each.metrics})
        for name, each in totals.items()
        if (spread := each.metrics.get(metric))
    ]
    if metrics:
        columns = [_("metric"), _("experiment"), _("mean"), "n", "p50", "p95", _("total")]
        yield b.Table(columns, metrics, title=_("Metrics"))


def _causes(selection: Selection, most: int | None = None) -> Iterator[b.Block]:
    # Not `selection.attempts`, which would sift the repeats out of all that passed as well.
    errored = (each for run in selection.runs for each in run.attempts if each.verdict == "errored")
    groups = error_groups({each.locator: each for each in errored}.values())
    rows: list[list[Value]] = []
    for group in groups[:most]:
        owners = Counter(attempt.experiment_id for attempt in group.attempts)
        names = (f"{id} ({n:,})" if len(owners) > 1 else id for id, n in owners.items())
        example = b.Cell(group.attempts[0].locator, locator=group.attempts[0].locator)
        cause = one_line(f"{group.code}: {translated(group.message)}", 200)
        rows.append([one_line(", ".join(names), 60), len(group.attempts), example, cause])
    title = (
        _("Errors by cause") if len(rows) == len(groups) else _("The commonest causes of errors")
    )
    if rows:
        yield b.Table([_("experiment"), _("attempts"), _("example"), _("cause")], rows, title=title)


def _attempts(selection: Selection) -> Iterator[b.Block]:
    """What did not pass comes first, since a terminal cuts a long list."""
    order = {"failed": 0, "errored": 0}
    yield from warning_blocks(selection)
    for name, run in named_runs(selection).items():
        attempts = sorted(run.attempts, key=lambda attempt: order.get(attempt.verdict, 1))
        missing = [slot for slot in run.empty_slots if slot.reason != "spared"]
        yield b.AttemptList([*attempts, *missing], title=name)


def _reliability(selection: Selection) -> Iterator[b.Block]:
    totals = totals_by_name(selection)
    yield from warning_blocks(selection)
    if any(len(_ks(each)) > 1 for each in totals.values()):
        rows: list[list[Value]] = [
            [name, k, rate_cell(each.pass_at_k[k]), rate_cell(each.pass_all_k[k]), each.evals]
            for name, each in totals.items()
            for k in _ks(each)
        ]
        yield b.Table([_("experiment"), "k", "pass@k", "pass^k", "n"], rows)
        note = _("pass@k: at least one of k attempts passes. pass^k: all k of them pass.")
    else:
        note = _("pass@k and pass^k need several attempts of each eval, without early exit.")
    yield b.Text(note, tone="muted")
    for name, run in named_runs(selection).items():
        if flaky := set(totals[name].flaky):
            title = ngettext(
                "{name}: {count:,} flaky eval, which both passed and failed",
                "{name}: {count:,} flaky evals, which both passed and failed",
                len(flaky),
            ).format(name=name, count=len(flaky))
            yield b.AttemptList([a for a in run.attempts if a.eval_id in flaky], title=title)


def _errors(selection: Selection) -> Iterator[b.Block]:
    totals = totals_by_name(selection)
    yield from warning_blocks(selection)
    if not any(each.errors for each in totals.values()):
        yield b.Text(_("No attempt errored."))
    yield from _causes(selection)
    for name, each in totals.items():
        if errored := [attempt for group in each.errors for attempt in group.attempts]:
            yield b.AttemptList(errored, title=name)


def _whole_run(selection: Selection) -> Iterator[b.Block]:
    yield from warning_blocks(selection)
    for name, run in named_runs(selection).items():
        facts = {_("experiment"): run.experiment_id}
        if info := run.info:
            facts |= {_("run"): info.id, _("agent"): info.agent, _("model"): info.model or ""}
            facts |= {_("sandbox"): info.sandbox or ""}
        yield from (b.Figure(label, value) for label, value in facts.items() if value)
        yield from _experiments({name: summarize(run)})
        yield b.AttemptList(run.slots)


standard = Report(
    pages=[
        Page("overview", _("Overview"), _overview),
        Page("attempts", _("Attempts"), _attempts),
        Page("reliability", _("Reliability"), _reliability),
        Page("errors", _("Errors"), _errors),
        Page("history", _("History"), history),
        Page("checks", _("Checks"), by_check),
        Page("tags", _("Tags"), by_tag),
    ]
)
run = Report(pages=[Page("run", _("Run"), _whole_run)])
