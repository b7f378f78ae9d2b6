"""The built-in report `comparison`: the first run is the base, and the second the candidate."""

from collections.abc import Iterator, Mapping

from niceeval_core.i18n import _, ngettext
from niceeval_core.output.reports.blocks import Cell, Table, Text, Tone
from niceeval_core.output.reports.report import Page, Report
from niceeval_core.results.runs import Attempt
from niceeval_core.results.selection import Selection
from niceeval_core.results.statistics.comparison import Arm, Comparison, Metric, compare
from niceeval_core.results.statistics.sign_flips import FEWEST_EVALS
from niceeval_core.results.statistics.totals import exited_early
from niceeval_core.text.wording import format_amount, headline, one_line

_MOST_FLIPS = 20
_MOST_NAMES = 5


def comparison_blocks(result: Comparison, selection: Selection) -> Iterator[Text | Table]:
    """The answer comes first."""
    yield _answer(result)
    if result.paired:
        yield Text(" ".join(_evidence(result)))
    yield _sides(result)
    yield from _flips(result)
    yield from _changes(result)
    for caveat in dict.fromkeys([*_caveats(result), *(w.message for w in selection.warnings)]):
        yield Text(caveat, tone="warning")


def gate_block(result: Comparison, objections: Mapping[str, str]) -> Text:
    ruling = _("Gate failed: {reasons}.") if objections else _("Gate passed.")
    ruling = ruling.format(reasons="; ".join(objections.values()))
    return Text(f"{ruling} {_detectable(result)}", tone="bad" if objections else "good")


def _detectable(result: Comparison) -> str:
    if len(result.paired) < FEWEST_EVALS:
        words = _("With fewer than {count} evals, no change could have been detected.")
        return words.format(count=FEWEST_EVALS)
    if result.detectable is None:
        return _("With so few evals, even the largest drop could have gone unnoticed.")
    if result.metric in ("cost", "duration"):
        words = _("The smallest rise that these evals would reliably detect is about {amount}.")
    else:
        words = _("The smallest drop that these evals would reliably detect is about {amount}.")
    return words.format(amount=_gap(result.metric, result.detectable).lstrip("+"))


def _page(selection: Selection) -> Iterator[Text | Table]:
    if len(selection.runs) < 2:
        yield Text(_("A comparison needs two runs: a base and a candidate."), tone="muted")
    else:
        yield from comparison_blocks(compare(selection.runs[0], selection.runs[1]), selection)


def _names(result: Comparison) -> dict[str, str]:
    base, candidate = result.base.run, result.candidate.run
    if base.experiment_id != candidate.experiment_id:
        return {"base": base.experiment_id, "candidate": candidate.experiment_id}
    return {"base": _("the base"), "candidate": _("the candidate")}


def _answer(result: Comparison) -> Text:
    tone: Tone = "warning"
    if not result.paired:
        words = _("Inconclusive: no eval has a known {metric} in both {base} and {candidate}.")
    elif result.verdict == "better":
        tone = "good"
        words = _("Better: {candidate} beats {base} on {metric}, beyond chance ({tally}).")
    elif result.verdict == "worse":
        tone = "bad"
        words = _("Worse: {candidate} loses to {base} on {metric}, beyond chance ({tally}).")
    elif result.hinges_on_errors:
        words = _("Inconclusive: the answer depends on attempts that errored ({tally}).")
    elif result.wins or result.losses:
        words = _("Inconclusive: the difference in {metric} could be chance ({tally}).")
    else:
        words = _("Inconclusive: no eval differs in {metric} ({tally}).")
    wins, losses, evals = result.wins, result.losses, len(result.paired)
    tally = _("{wins} and {losses} in {evals}, {p}").format(
        wins=ngettext("{count:,} win", "{count:,} wins", wins).format(count=wins),
        losses=ngettext("{count:,} loss", "{count:,} losses", losses).format(count=losses),
        evals=ngettext("{count:,} eval", "{count:,} evals", evals).format(count=evals),
        p=_p(result.p_value),
    )
    return Text(words.format(**_names(result), metric=_name(result.metric), tally=tally), tone=tone)


def _evidence(result: Comparison) -> Iterator[str]:
    difference = _gap(result.metric, result.difference or 0.0)
    if result.interval is None:
        yield _("The difference is {difference}.").format(difference=difference)
    else:
        low, high = (_gap(result.metric, end) for end in result.interval)
        words = _("The difference is {difference} (95% interval: {low} to {high}).")
        yield words.format(difference=difference, low=low, high=high)
    if result.base.errored or result.candidate.errored:
        yield _("Without the errored attempts, {p}.").format(p=_p(result.p_value_without_errored))
    if result.hinges_on_errors:
        yield _("Fix their cause and run them again.")
    elif result.evals_needed is not None:
        words = _("If it is real, about {count:,} evals would show it: {more:,} more.")
        yield words.format(count=result.evals_needed, more=result.evals_needed - len(result.paired))


def _sides(result: Comparison) -> Table:
    def row(side: str, arm: Arm, value: float | None) -> list[Cell | str | float | None]:
        errored = Cell(
            f"{arm.errored:,}", value=arm.errored, tone="warning" if arm.errored else "plain"
        )
        amount = None if value is None else _amount(result.metric, value)
        return [side, arm.run.experiment_id, amount, len(result.paired), errored, arm.missing]

    return Table(
        ["", _("experiment"), _name(result.metric), "n", _("errored"), _("missing")],
        [
            row(_("base"), result.base, result.base_mean),
            row(_("candidate"), result.candidate, result.candidate_mean),
        ],
    )


def _flips(result: Comparison) -> Iterator[Text | Table]:
    def link(attempt: Attempt) -> Cell:
        return Cell(attempt.locator, locator=attempt.locator)

    flips = result.flips()
    for is_win, title in ((False, _("Losses")), (True, _("Wins"))):
        own = [flip for flip in flips if flip.is_win == is_win]
        rows: list[list[Cell | str]] = [
            [
                Cell(flip.eval_id, tone="good" if is_win else "bad"),
                _amount(result.metric, flip.base),
                link(flip.base_attempt),
                _amount(result.metric, flip.candidate),
                link(flip.candidate_attempt),
                _why(flip.base_attempt if is_win else flip.candidate_attempt),
            ]
            for flip in own[:_MOST_FLIPS]
        ]
        if rows:
            columns = [_("eval"), _("base"), "", _("candidate"), "", _("unmet check or error")]
            is_about_checks = result.metric in ("pass", "score")
            width = 6 if is_about_checks and any(row[-1] for row in rows) else 5
            yield Table(columns[:width], [row[:width] for row in rows], title=title)
        if len(own) > len(rows):
            more = _("… and {count:,} more; compare --json has them all")
            yield Text(more.format(count=len(own) - len(rows)), tone="muted")


def _why(attempt: Attempt) -> str:
    return one_line(headline(attempt.result), 50)


def _changes(result: Comparison) -> Iterator[Text | Table]:
    rows = [
        [change.part, *_from_first_difference(change.before or "-", change.after or "-")]
        if change.before or change.after
        else [change.part, "", _("differs")]
        for change in result.changes()
    ]
    if rows:
        yield Table([_("part"), _("base"), _("candidate")], rows, title=_("What differs"))


def _from_first_difference(*sides: str) -> list[str]:
    unlike = (at for at, (old, new) in enumerate(zip(*sides, strict=False)) if old != new)
    start = next(unlike, min(map(len, sides))) - 10
    return [one_line(f"…{side[start:]}" if start > 10 else side, 40) for side in sides]


def _caveats(result: Comparison) -> Iterator[str]:
    if count := len(result.unmatched):
        names = ", ".join(result.unmatched[:_MOST_NAMES]) + (", …" if count > _MOST_NAMES else "")
        yield ngettext(
            "{count:,} eval is left out, as a side has no value for it: {names}",
            "{count:,} evals are left out, as a side has no value for them: {names}",
            count,
        ).format(count=count, names=names)
    if result.is_uneven:
        yield _("the sides have unequal numbers of attempts, so equal numbers were tested too")
    old, new = (
        {a.locator for a, _value in arm.measured} for arm in (result.base, result.candidate)
    )
    if old and old == new:
        yield _("both sides are the very same attempts, so nothing could differ")
    for arm in (result.base, result.candidate):
        if count := arm.missing:
            yield ngettext(
                "{experiment}: {count:,} result is missing; `niceeval exp` runs what is missing",
                "{experiment}: {count:,} results are missing; `niceeval exp` runs what is missing",
                count,
            ).format(experiment=arm.run.experiment_id, count=count)
        if count := len(arm.unknown):
            yield ngettext(
                "{experiment}: {count:,} attempt is left out: {metric} unknown or partial",
                "{experiment}: {count:,} attempts are left out: {metric} unknown or partial",
                count,
            ).format(experiment=arm.run.experiment_id, count=count, metric=_name(result.metric))
        if exited_early(arm.run):
            words = _("{experiment} stops at an eval's first pass, so only first attempts count")
            yield words.format(experiment=arm.run.experiment_id)


def _name(metric: Metric) -> str:
    names = {"pass": _("pass rate"), "score": _("score"), "cost": _("cost"), "duration": _("time")}
    return names[metric]


def _amount(metric: Metric, value: float) -> Cell:
    if metric == "score":
        return Cell(f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}", value=value)
    unit = {"pass": "percent", "cost": "usd", "duration": "seconds"}[metric]
    return Cell(format_amount(value, unit), value=value)


def _gap(metric: Metric, value: float) -> str:
    sign = "" if value == 0 else "+" if value > 0 else "-"
    if metric != "pass":
        amount = _amount(metric, abs(value)).text
        return sign + amount if amount != _amount(metric, 0).text else amount
    points = abs(value) * 100
    digits = 1 if points < 1 else 2 if points < 10 else 3
    return _("{number} points").format(number=f"{sign}{points:.{digits}g}")


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3g}"


comparison = Report(pages=[Page("comparison", _("Comparison"), _page)])
"""The built-in report of a candidate against a base."""
