"""What `show` says of a sample, for people and as JSON."""

from niceeval_core.analysis import documents
from niceeval_core.analysis.sample import Arm, Row, Sample
from niceeval_core.analysis.screen import MARKS, STYLES, Cell, Screen
from niceeval_core.analysis.statistics import Totals, total
from niceeval_core.analysis.wording import headline, money, one_line, printable, verdict_word
from niceeval_core.i18n import _
from niceeval_core.model.durations import format_duration
from niceeval_core.model.values import Json

_MOST_ROWS = 40
_VERDICTS = ("passed", "failed", "errored")


def overview_document(sample: Sample) -> Json:
    return {
        "experiments": [_arm_document(arm) for arm in sample.arms],
        "warnings": [documents.diagnostic_document(warning) for warning in sample.warnings],
        "rows": [_row_document(arm, row) for arm in sample.arms for row in arm.rows],
    }


def _arm_document(arm: Arm) -> Json:
    totals = total(arm.rows)
    return {
        "experimentId": arm.experiment_id,
        "passRate": totals.pass_rate,
        "interval": totals.interval,
        "n": totals.evals,
        **{verdict: totals.verdicts[verdict] for verdict in (*_VERDICTS, "skipped")},
        "missing": totals.missing,
        "stale": arm.stale,
        "meanScore": totals.mean_score,
        **documents.cost_document(totals.cost),
        "run": arm.run
        and {
            **documents.run_document(arm.run.info),
            "completion": arm.run.completion or "incomplete",
        },
    }


def _row_document(arm: Arm, row: Row) -> Json:
    result = row.result
    return {
        "runId": row.run_id,
        "experimentId": arm.experiment_id,
        "evalId": row.eval_id,
        "attempt": row.attempt,
        "locator": result and result.locator,
        "verdict": result and result.verdict,
        "score": result and result.score,
        "durationMs": result and documents.milliseconds(result.duration_seconds),
        "estimatedCostUSD": result and result.cost.usd,
        "costIsPartial": bool(result and result.cost.partial),
        "membershipOutcome": row.membership,
    }


def print_overview(screen: Screen, sample: Sample) -> None:
    totals = [total(arm.rows) for arm in sample.arms]
    has_scores = any(each.scored for each in totals)
    header = [_("experiment"), _("pass rate"), _("95% interval"), "n"]
    header += [*map(verdict_word, _VERDICTS), _("missing")]
    header += [_("score")] * has_scores + [_("est. cost")]
    screen.table(
        header,
        (
            [arm.experiment_id, *_figures(each, has_scores)]
            for arm, each in zip(sample.arms, totals, strict=True)
        ),
        numbers=range(1, len(header)),
    )
    for arm in sample.arms:
        _print_rows(screen, arm)
    if sample.warnings:
        word = screen.styled(_("warning"), "yellow")
        screen.write("", *(f"{word}: {printable(each.message)}" for each in sample.warnings))


def _figures(totals: Totals, has_scores: bool) -> list[str]:
    rate = "-" if totals.pass_rate is None else f"{totals.pass_rate:.0%}"
    interval = "-" if totals.interval is None else "{:.0%} to {:.0%}".format(*totals.interval)
    counts = (totals.evals, *(totals.verdicts[verdict] for verdict in _VERDICTS), totals.missing)
    score = "-" if totals.mean_score is None else f"{totals.mean_score:.3g} (n={totals.scored})"
    return [rate, interval, *(f"{n:,}" for n in counts), *[score] * has_scores, money(totals.cost)]


def _print_rows(screen: Screen, arm: Arm) -> None:
    rows = [row for row in arm.rows if not row.is_spared]
    shown = rows
    if len(rows) > _MOST_ROWS:
        shown = [r for r in rows if r.result and r.result.verdict != "passed"][:_MOST_ROWS]
    if not shown or not any(row.result or row.is_stale for row in rows):
        return
    repeats = any(row.attempt for row in rows)
    screen.write("", screen.styled(printable(arm.experiment_id), "bold"))
    screen.table((), (_cells(row, repeats) for row in shown), numbers=(2,))
    if len(shown) < len(rows):
        more = _("… and {count:,} more; `--json` has them all").format(count=len(rows) - len(shown))
        screen.write(screen.styled(more, "dim"))


def _cells(row: Row, repeats: bool) -> list[Cell]:
    name = f"{row.eval_id} #{row.attempt}" if repeats else row.eval_id
    if (result := row.result) is None:
        return ["", name, "", (_("stale") if row.is_stale else _("missing"), "dim"), ""]
    return [
        (MARKS[result.verdict], STYLES[result.verdict]),
        name,
        (format_duration(result.duration_seconds), "dim"),
        result.locator,
        one_line(headline(result), 60),
    ]
