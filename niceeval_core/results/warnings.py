"""The reasons to read a selection with care: what is unfinished, old, run again or damaged."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from niceeval_core.i18n import _, ngettext
from niceeval_core.model.checks import GRADED
from niceeval_core.model.durations import format_duration
from niceeval_core.planning.drift import Drift
from niceeval_core.planning.regrading import HINDERED
from niceeval_core.record.reader import Reader
from niceeval_core.results.chains import predecessors
from niceeval_core.results.runs import Attempt, Run, linked_attempts, reader_of_attempt, row_of
from niceeval_core.text.wording import lost_grades_words

_DAY = 86_400
# Warnings of attempts that have one of their own here, or that cast no doubt on a verdict.
_NOT_COUNTED = {
    *("grade-lost", "persist-empty"),
    *(HINDERED, "teardown-failed", "sandbox-leaked", "sandbox-not-isolated", "cache-ignored"),
    *("call-abandoned", "metric-not-finite", "usage-partial"),
}


@attrs.frozen(kw_only=True)
class SelectionWarning:
    """A reason to read a selection with care. `details` holds the figures in `message`."""

    code: str
    message: str
    experiment_id: str | None = None
    details: Mapping[str, Any] = attrs.field(factory=dict)


def run_warnings(run: Run) -> Iterator[SelectionWarning]:
    """The warnings that concern one run by itself."""
    yield from _about_what_is_missing(run)
    yield from _about_what_counts(run)
    yield from _about_chains(run)
    yield from _about_attempts(run)


def _about_what_is_missing(run: Run) -> Iterator[SelectionWarning]:
    if count := sum(slot.reason == "stale" for slot in run.empty_slots):
        message = ngettext(
            "{experiment}: {count:,} missing slot has a stale result",
            "{experiment}: {count:,} missing slots have a stale result",
            count,
        )
        advice = _("`niceeval exp --dry` says what changed")
        yield _warning(run, "stale-results", f"{message}; {advice}", count=count)
    if run.id is not None and run.completion != "complete":
        message = {
            "going": _(
                "the run {run} of {experiment} is incomplete: it was still going when these"
                " results were read"
            ),
            "killed": _("the run {run} of {experiment} is incomplete: it was killed"),
            "interrupted": _("the run {run} of {experiment} was interrupted"),
        }.get(run.state or "", _("the run {run} of {experiment} is incomplete"))
        yield _warning(run, "run-incomplete", message)


def _about_what_counts(run: Run) -> Iterator[SelectionWarning]:
    if locators := [attempt.locator for attempt in run.attempts if attempt.is_rerolled]:
        message = ngettext(
            "{experiment}: {count:,} slot was run again after a failure, an error or a skip,"
            " which can flatter the rate",
            "{experiment}: {count:,} slots were run again after a failure, an error or a skip,"
            " which can flatter the rate",
            len(locators),
        )
        yield _warning(run, "rerolled", message, count=len(locators), locators=locators)
    if count := sum([row_of(attempt).has(b'"hasLostGrade":true') for attempt in run.attempts]):
        yield _warning(run, "grade-lost", lost_grades_words(count), count=count)
    counted = run.info and run.info.counted_attempts
    if counted and (count := sum(attempt.attempt >= counted for attempt in run.attempts)):
        message = ngettext(
            "{experiment}: {count:,} further attempt counts in no rate, as it was not asked of"
            " every eval",
            "{experiment}: {count:,} further attempts count in no rate, as they were not asked of"
            " every eval",
            count,
        )
        yield _warning(run, "uneven-attempts", message, count=count)
    if run.info and run.info.paired_with and any(s.reason == "spared" for s in run.empty_slots):
        message = _("it ran with --until-decided against {other}, which spared some evals")
        yield _warning(run, "stopped-early", message, other=run.info.paired_with)


def _about_attempts(run: Run) -> Iterator[SelectionWarning]:
    """One for each code that the attempts were warned of, such as `max-turns`."""
    warned: defaultdict[str, list[Attempt]] = defaultdict(list)
    for attempt in run.attempts:
        for code in row_of(attempt).warnings:
            warned[code].append(attempt)
    for code in sorted(warned.keys() - _NOT_COUNTED):
        message = ngettext(
            "{experiment}: {count:,} of {total:,} attempts has the warning `{warning}`; see"
            " `niceeval show {locator}`",
            "{experiment}: {count:,} of {total:,} attempts have the warning `{warning}`; see"
            " `niceeval show {locator}`",
            count := len(warned[code]),
        )
        details = {"count": count, "total": len(run.attempts), "locator": warned[code][0].locator}
        yield _warning(run, "attempt-warnings", message, warning=code, **details)


def _about_chains(run: Run) -> Iterator[SelectionWarning]:
    if any(before is None for _id, before in predecessors(linked_attempts(run))):
        message = _(
            "the record lacks an earlier eval of a chain, as after the export of a slice, so all"
            " its chains count as one"
        )
        yield _warning(run, "chain-unknown", message)
    for remark in _always_empty(run):
        message = _("{remark}. It never held anything: with no other path, this is a baseline")
        yield _warning(run, "persist-empty", message, remark=remark)


def _always_empty(run: Run) -> list[str]:
    """The `persist-empty` messages, one for each path, that all of its chained results have."""
    common: set[str] | None = None
    for attempt in linked_attempts(run):
        if attempt.verdict not in GRADED:
            continue
        reader, locator = reader_of_attempt(attempt), attempt.regraded_from or attempt.locator
        # A regrading runs no agent, so only its original knows, which an export may lack.
        if attempt.regraded_from:
            rows = reader.history(run.experiment_id)[attempt.eval_id][attempt.attempt]
            if all(row.locator != locator for row in rows):
                continue
        if evidence := reader.evidence(locator):
            said = {each.message for each in evidence.diagnostics if each.code == "persist-empty"}
            if not (common := said if common is None else common & said):
                break
    return sorted(common or ())


def drift_warnings(run: Run, drift: Drift) -> Iterator[SelectionWarning]:
    if found := drift.warning():
        changes = [
            {"part": it.part, "before": json.loads(it.before), "after": json.loads(it.after)}
            for it in drift.changes.values()
            if it.before and it.after
        ]
        yield SelectionWarning(
            code=found.code,
            message=found.message,
            experiment_id=run.experiment_id,
            details={"count": drift.count, "changes": changes},
        )


def latest_warnings(runs: Sequence[Run], reader: Reader) -> Iterator[SelectionWarning]:
    """Why the newest runs of some experiments may not be the whole story, or comparable."""
    infos = [run.info for run in runs if run.info]
    newest = max(infos, key=lambda info: info.started_at, default=None)
    for run in runs:
        if (info := run.info) is None or newest is None:
            continue
        covered, total = len({a.eval_id for a in run.attempts}), reader.eval_ids(run.experiment_id)
        if covered < len(total):
            message = _("its newest run covers {covered:,} of the {total:,} evals in its history")
            yield _warning(run, "partial-coverage", message, covered=covered, total=len(total))
        if info.started_at < newest.started_at and info.invocation_id != newest.invocation_id:
            message = _("its newest run is {age} older than the newest in this selection")
            times = {"started_at": info.started_at, "latest_started_at": newest.started_at}
            age = _age(newest.started_at - info.started_at)
            yield _warning(run, "stale-snapshot", message, age=age, **times)
        if info.is_synthetic:
            message = _("its results name no experiment, so this id is their agent and model")
            yield _warning(run, "synthetic-experiment-id", message)
        if info.undated:
            message = _("attempts with no start time, whose copies may count twice: {count:,}")
            yield _warning(run, "missing-startedAt", message, count=info.undated)


def damage_warnings(reader: Reader) -> list[SelectionWarning]:
    """What the reader has so far found damaged, or has skipped."""
    found = [SelectionWarning(code=each.code, message=each.message) for each in reader.warnings]
    for skipped in reader.skipped:
        if not any(skipped.where in each.message for each in reader.warnings):
            text = _("{where} was skipped: {detail}").format(
                where=skipped.where, detail=skipped.detail
            )
            details = {"reason": skipped.reason}
            found.append(SelectionWarning(code="run-skipped", message=text, details=details))
    return found


def _warning(run: Run, code: str, message: str, **details: object) -> SelectionWarning:
    if "{experiment}" not in message:
        message = "{experiment}: " + message
    text = message.format(experiment=run.experiment_id, run=run.id, **details)
    return SelectionWarning(
        code=code, message=text, experiment_id=run.experiment_id, details=details
    )


def _age(seconds: float) -> str:
    if seconds < _DAY:
        return format_duration(seconds)
    days = round(seconds / _DAY)
    return ngettext("{days} day", "{days} days", days).format(days=days)
