"""What `judge triggers` prints, as blocks for the terminal and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

import niceeval_core as ne
from niceeval_core.extend import Chosen, format_amount, one_line, translator
from niceeval_core.reports import Block, Table, Text
from niceeval_judge.skills.triggers import Rate, Triggers, triggers_of

_ = translator(__name__).gettext
_MOST_MISTAKES, _LONGEST_QUERY = 30, 60


def report_triggers(chosen: Chosen) -> None:
    with chosen.open() as selection:
        # A side that has no skill skips every query.
        every = (each for run in selection.runs if run.info for each in triggers_of(run))
        found = [each for each in every if each.outcomes or each.errored or each.missing]
        if not any(each.outcomes or each.errored for each in found):
            raise ne.ConfigError(
                where=selection.record.folder,
                cause=_("no trigger query has a current result from an agent that had its skill"),
                fix=_("run `niceeval exp`; `niceeval list --tag skill-trigger` shows the queries"),
                code="nothing-selected",
            )
        ours = {each.experiment_id for each in found}
        of_runs = selection.filter(lambda run: run.experiment_id in ours).warnings
        warnings = [*((it.code, it.message) for it in of_runs), *_doubts(found)]
        document = {
            "skills": list(map(_document, found)),
            "warnings": [{"code": code, "message": message} for code, message in warnings],
        }
        notes = [Text(_("warning") + f": {text}", tone="warning") for _code, text in warnings]
        chosen.answer([*_blocks(found), *notes], document)


def _doubts(found: Sequence[Triggers]) -> Iterator[tuple[str, str]]:
    for each in found:
        name = f"{each.experiment_id}, {each.skill}"
        if each.errored or each.skipped or each.missing:
            message = _(
                "{name}: these attempts are in neither rate: {errored} errored, "
                "{skipped} skipped, {missing} missing or stale"
            )
            counts = {"errored": each.errored, "skipped": each.skipped, "missing": each.missing}
            yield "triggers-incomplete", message.format(name=name, **counts)
        if len({outcome.should_trigger for outcome in each.outcomes}) == 1:
            message = _(
                "{name}: precision needs queries that should trigger, and some that should not"
            )
            yield "triggers-one-sided", message.format(name=name)


def _blocks(found: Sequence[Triggers]) -> Iterator[Block]:
    yield Table(
        [_("experiment"), _("skill"), _("precision"), _("recall")],
        [[it.experiment_id, it.skill, _shown(it.precision), _shown(it.recall)] for it in found],
    )
    yield Text(
        _(
            "Precision: of the n queries that loaded the skill, the share that should have. "
            "Recall: of the n that should, the share that did. Intervals are 95%."
        )
    )
    rows = [
        [
            _("missed") if outcome.should_trigger else _("unwanted"),
            f"{outcome.triggered}/{outcome.attempts}",
            each.skill,
            one_line(outcome.query, _LONGEST_QUERY),
            outcome.locator,
        ]
        for each in found
        for outcome in each.outcomes
        if outcome.locator
    ]
    if rows:
        columns = ["", _("loaded"), _("skill"), _("query"), _("attempt")]
        yield Table(columns, rows[:_MOST_MISTAKES], title=_("Queries that went wrong"))
    if rest := rows[_MOST_MISTAKES:]:
        yield Text(_("--json has {count} more.").format(count=len(rest)))


def _shown(rate: Rate) -> str:
    if rate.value is None or rate.interval is None:
        return _("unavailable")
    value, low, high = (format_amount(it, "percent") for it in (rate.value, *rate.interval))
    return f"{value} ({low}-{high}), n={round(rate.n, 1):g}"


def _document(found: Triggers) -> dict[str, Any]:
    return {
        "experimentId": found.experiment_id,
        "skill": found.skill,
        "precision": found.precision._asdict(),
        "recall": found.recall._asdict(),
        "errored": found.errored,
        "skipped": found.skipped,
        "missing": found.missing,
        "queries": [
            {
                "evalId": each.eval_id,
                "query": each.query,
                "shouldTrigger": each.should_trigger,
                "triggered": each.triggered,
                "attempts": each.attempts,
                "locator": each.locator,
            }
            for each in found.outcomes
        ],
    }
