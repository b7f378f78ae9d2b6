"""The built-in reports `standard`, `run`, which lists every attempt, and `attempt`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from niceeval_core.i18n import _, ngettext, translated
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.usage import Cost
from niceeval_core.output.reports import blocks as b
from niceeval_core.output.reports.report import Page, Report
from niceeval_core.results.runs import Attempt, Run
from niceeval_core.results.selection import Selection
from niceeval_core.results.statistics.totals import Totals, summarize
from niceeval_core.text.wording import (
    error_details,
    format_amount,
    from_to,
    labelled,
    money,
    one_line,
    percent,
)

_Value: TypeAlias = b.Cell | str | float | None
_BRIEF = 8
_MOST_RUNS = 30
_MOST_LINES = 40


def _warnings(selection: Selection) -> Iterator[b.Block]:
    for each in selection.warnings:
        yield b.Text(f"{_('warning')}: {each.message}", tone="warning")


def _named(selection: Selection) -> dict[str, Run]:
    uses = Counter(run.experiment_id for run in selection.runs)
    return {
        f"{run.experiment_id} {run.id}" if uses[run.experiment_id] > 1 else run.experiment_id: run
        for run in selection.runs
    }


def _totals(selection: Selection) -> dict[str, Totals]:
    return {name: summarize(run) for name, run in _named(selection).items()}


def _rate(rate: float | None) -> b.Cell | None:
    return None if rate is None else b.Cell(percent(rate), value=rate)


def _count(count: int, tone: b.Tone) -> b.Cell:
    return b.Cell(f"{count:,}", value=count, tone=tone if count else "muted")


def _money(cost: Cost) -> b.Cell:
    return b.Cell(money(cost), value=cost.usd, tone="muted" if cost.usd is None else "plain")


def _figures(totals: Totals) -> dict[str, _Value]:
    """A row's cells, by the titles of their columns."""
    interval = score = None
    if totals.interval:
        interval = b.Cell(from_to(*map(percent, totals.interval)), value=totals.interval[0])
    if totals.mean_score is not None:
        score = b.Cell(f"{totals.mean_score:.3g} (n={totals.scored})", value=totals.mean_score)
    return {
        _("pass rate"): _rate(totals.pass_rate),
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


def _table_of_figures(
    rows: Sequence[tuple[dict[str, _Value], Totals]], *, costs: bool, title: str | None = None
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


def _experiments(totals: Mapping[str, Totals]) -> Iterator[b.Block]:
    yield _table_of_figures(
        [({_("experiment"): name}, t) for name, t in totals.items()], costs=True
    )
    if early := [name for name, each in totals.items() if each.early_exit]:
        note = _("{names}: with early exit, the rate and the score count first attempts only.")
        yield b.Text(note.format(names=", ".join(early)), tone="muted")


def _overview(selection: Selection) -> Iterator[b.Block]:
    totals = _totals(selection)
    yield from _warnings(selection)
    yield from _experiments(totals)
    bars = [
        b.Bar(name, each.pass_rate, interval=each.interval, note=f"n={each.evals:,}")
        for name, each in totals.items()
        if each.evals
    ]
    if not bars:
        return
    title = _("Pass rate, with its 95% interval")
    yield b.BarChart(bars, unit="percent", title=title, web_only=len(bars) < 2)
    yield from _cost_against_quality(totals)
    columns = {name: run.slots for name, run in _named(selection).items() if run.attempts}
    yield b.Matrix(columns, title=_("Evals"))
    unpassed = [
        attempt
        for run in selection.runs
        for attempt in run.attempts
        if attempt.verdict in ("failed", "errored")
    ]
    # A list has a column of experiments only if it holds several.
    owners = {attempt.experiment_id for attempt in unpassed}
    whose = f" ({owners.pop()})" if len(owners) == 1 and len(columns) > 1 else ""
    if len(unpassed) > _BRIEF:
        title = _("Did not pass: {shown} of {count:,}; the attempts page has more")
        title = title.format(shown=_BRIEF, count=len(unpassed))
        spread = [unpassed[at * (len(unpassed) - 1) // (_BRIEF - 1)] for at in range(_BRIEF)]
        yield b.AttemptList(spread, title=title + whose)
    elif unpassed:
        yield b.AttemptList(unpassed, title=_("Did not pass") + whose)
    yield from _in_brief(totals)


def _cost_against_quality(totals: Mapping[str, Totals]) -> Iterator[b.Block]:
    # Totals would favour the experiment that ran fewer attempts.
    points = [
        b.Point(
            each.cost.usd / (each.verdicts.total() - each.verdicts["skipped"]),
            each.pass_rate,
            _("{amount} (partial)").format(amount=name) if each.cost.partial else name,
            interval=each.interval,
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
    rows: list[list[_Value]] = []
    if any(each.flaky or max(_ks(each), default=1) > 1 for each in totals.values()):
        k = min((max(_ks(each)) for each in totals.values() if len(_ks(each)) > 1), default=2)
        for name, each in totals.items():
            flaky = f"{len(each.flaky):,}: {', '.join(each.flaky[:3])}" if each.flaky else "0"
            rates = map(_rate, (each.pass_at_k.get(k), each.pass_all_k.get(k)))
            rows.append([name, *rates, f"{flaky}, …" if len(each.flaky) > 3 else flaky])
        columns = [_("experiment"), f"pass@{k}", f"pass^{k}", _("flaky evals")]
        yield b.Table(columns, rows, title=_("Reliability"))
    yield from _causes(totals, most=3)


def _causes(totals: Mapping[str, Totals], most: int | None = None) -> Iterator[b.Block]:
    groups = [(name, group) for name, each in totals.items() for group in each.errors]
    rows: list[list[_Value]] = [
        [
            name,
            len(group.attempts),
            b.Cell(group.attempts[0].locator, locator=group.attempts[0].locator),
            one_line(f"{group.code}: {translated(group.message)}", 200),
        ]
        for name, group in sorted(groups, key=lambda pair: -len(pair[1].attempts))[:most]
    ]
    title = (
        _("Errors by cause") if len(rows) == len(groups) else _("The commonest causes of errors")
    )
    if rows:
        yield b.Table([_("experiment"), _("attempts"), _("example"), _("cause")], rows, title=title)


def _attempts(selection: Selection) -> Iterator[b.Block]:
    """What did not pass comes first, since a terminal cuts a long list."""
    order = {"failed": 0, "errored": 0}
    yield from _warnings(selection)
    for name, run in _named(selection).items():
        attempts = sorted(run.attempts, key=lambda attempt: order.get(attempt.verdict, 1))
        missing = [slot for slot in run.empty_slots if slot.reason != "spared"]
        yield b.AttemptList([*attempts, *missing], title=name)


def _reliability(selection: Selection) -> Iterator[b.Block]:
    totals = _totals(selection)
    yield from _warnings(selection)
    if any(len(_ks(each)) > 1 for each in totals.values()):
        rows: list[list[_Value]] = [
            [name, k, _rate(each.pass_at_k[k]), _rate(each.pass_all_k[k]), each.evals]
            for name, each in totals.items()
            for k in _ks(each)
        ]
        yield b.Table([_("experiment"), "k", "pass@k", "pass^k", "n"], rows)
        note = _("pass@k: at least one of k attempts passes. pass^k: all k of them pass.")
    else:
        note = _("pass@k and pass^k need several attempts of each eval, without early exit.")
    yield b.Text(note, tone="muted")
    for name, run in _named(selection).items():
        if flaky := set(totals[name].flaky):
            title = ngettext(
                "{name}: {count:,} flaky eval, which both passed and failed",
                "{name}: {count:,} flaky evals, which both passed and failed",
                len(flaky),
            ).format(name=name, count=len(flaky))
            yield b.AttemptList([a for a in run.attempts if a.eval_id in flaky], title=title)


def _errors(selection: Selection) -> Iterator[b.Block]:
    totals = _totals(selection)
    yield from _warnings(selection)
    if not any(each.errors for each in totals.values()):
        yield b.Text(_("No attempt errored."))
    yield from _causes(totals)
    for name, each in totals.items():
        if errored := [attempt for group in each.errors for attempt in group.attempts]:
            yield b.AttemptList(errored, title=name)


def _history(selection: Selection) -> Iterator[b.Block]:
    selected = {run.experiment_id for run in selection.runs}
    past = [
        (run.info, summarize(run))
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
    rows: defaultdict[str, list[tuple[dict[str, _Value], Totals]]] = defaultdict(list)
    for run, totals in past:
        started = b.Cell(format_amount(run.started_at, "time"), value=run.started_at)
        rows[run.experiment_id].append(({_("run"): run.id, _("started"): started}, totals))
    for name, own in rows.items():
        # A report's own prices do not reach past runs, so their costs could contradict it.
        yield _table_of_figures(own, costs=False, title=name)
    note = _("Up to {count} runs each, as they were: they may have selected different evals.")
    yield b.Text(note.format(count=_MOST_RUNS), tone="muted")


def _whole_run(selection: Selection) -> Iterator[b.Block]:
    yield from _warnings(selection)
    for name, run in _named(selection).items():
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
        Page("history", _("History"), _history),
    ]
)
run = Report(pages=[Page("run", _("Run"), _whole_run)])


def _only(selection: Selection) -> Attempt:
    if len(attempts := selection.attempts) != 1:
        raise ConfigError(
            where="--report",
            cause=_("the report `attempt` is for one attempt"),
            fix=_("give its @LOCATOR to `niceeval show`"),
        )
    return attempts[0]


def _summary(selection: Selection) -> Iterator[b.Block]:
    one = _only(selection)
    if original := one.regraded_from:
        note = b.Cell(_("its turns were replayed, and only the workdir was restored"), tone="muted")
        yield b.Table([_("regraded from"), ""], [[b.Cell(original, locator=original), note]])
    if one.error is not None:
        yield b.Text("\n".join(error_details(one.error, None)), tone="bad", verbatim=True)
    if one.result.skip_reason:
        yield b.Text(f"{_('skipped')}: {one.result.skip_reason}", tone="muted")
    if one.checks():
        yield b.Checks(one, in_source=False)
    if changes := one.changes():
        words = {"added": _("added"), "modified": _("modified"), "deleted": _("deleted")}
        rows = ([words[change.status], change.path] for change in changes)
        yield b.Table([_("change"), _("file")], rows)
    for each in evidence.diagnostics if (evidence := one.evidence()) else ():
        lines = labelled(f"{_('warning')} ({each.code}):", translated(each.message), _MOST_LINES)
        yield b.Text("\n".join(lines), tone="warning", verbatim=True)
    yield from _warnings(selection)


attempt = Report(
    pages=[
        Page("summary", _("Summary"), _summary),
        Page("source", _("Source"), lambda selection: [b.Checks(_only(selection))]),
        Page("execution", _("Execution"), lambda selection: [b.Conversation(_only(selection))]),
        Page("diff", _("Changes"), lambda selection: [b.Diff(_only(selection))]),
        Page("timing", _("Timing"), lambda selection: [b.Timeline(_only(selection))]),
    ]
)
"""The built-in report of one attempt."""
