"""The slots of a stored run."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from niceeval_core.i18n import _, ngettext
from niceeval_core.model.attempts import Membership
from niceeval_core.model.runs import RunInfo
from niceeval_core.planning.inputs import lengths_of
from niceeval_core.record.reader import Reader, StoredRun
from niceeval_core.record.rows import Row
from niceeval_core.results.cautions import skip_warning
from niceeval_core.results.selection import Attempt, EmptySlot, Run, SelectionWarning, spare


def stored_run(reader: Reader, stored: StoredRun) -> Run:
    return Run(stored.info.experiment_id, stored, lambda: _slots(reader, stored.info))


def _slots(reader: Reader, info: RunInfo) -> list[Attempt | EmptySlot]:
    history = reader.history(info.experiment_id)
    members = {(member.eval_id, member.attempt): member for member in reader.members(info.id)}
    has_same_inputs = functools.cache(functools.partial(_has_same_inputs, reader))

    def slot(eval_id: str, attempt: int) -> Attempt | EmptySlot:
        rows = history.get(eval_id, {}).get(attempt, ())
        member = members.get((eval_id, attempt))
        row = next((r for r in rows if (r.adopted_by or r.run_id) == info.id), None)
        membership = membership_of(row) if row else "not-dispatched"
        if row is None and member:
            row = next((r for r in rows if r.locator == member.locator), None)
            membership = member.outcome
        if row is None:
            return EmptySlot(
                eval_id, attempt, membership=membership if member else "not-dispatched"
            )
        is_rerolled = len(rows) > 1 and any(
            (earlier.identity, earlier.case) == (row.identity, row.case)
            and has_same_inputs(_logs(earlier), _logs(row))
            for earlier in earlier_failures(row, rows)
        )
        return Attempt(row, reader, info.id, membership, is_rerolled)

    if info.producer:  # Another harness lists no slots beforehand, and numbers them its own way.
        own = (row for slots in history.values() for rows in slots.values() for row in rows)
        filled = [(r.eval_id, r.attempt) for r in sorted(own) if r.run_id == info.id]
        return [slot(*each) for each in dict.fromkeys([*filled, *members])]
    slots = [slot(id, attempt) for id in info.eval_ids for attempt in range(info.attempts)]
    return spare(slots) if info.early_exit else slots


def membership_of(row: Row) -> Membership:
    return "accepted" if row.adopted_by else "regraded" if row.is_regraded else "executed"


def earlier_failures(row: Row, slot: Iterable[Row]) -> Iterator[Row]:
    if row.is_regraded:  # The agent had no second chance.
        return iter(())
    return (r for r in slot if r.verdict in ("failed", "errored") and r.started_at < row.started_at)


def _logs(row: Row) -> tuple[str, ...]:
    return tuple(lengths_of(row.inputs))


def _has_same_inputs(reader: Reader, one: Sequence[str], other: Sequence[str]) -> bool:
    digests = {entry[:3]: entry.digest for log in one for entry in reader.inputs(log)}
    entries = (entry for log in other for entry in reader.inputs(log))
    return all(digests.get(entry[:3], entry.digest) == entry.digest for entry in entries)


def run_warnings(run: Run) -> list[SelectionWarning]:
    return [*_unfinished(run), *_rerolled(run)]


def _rerolled(run: Run) -> list[SelectionWarning]:
    locators = [attempt.locator for attempt in run.attempts if attempt.is_rerolled]
    if not locators:
        return []
    message = ngettext(
        "{experiment}: {count:,} slot was run again after a failure or an error, which can"
        " flatter the rate",
        "{experiment}: {count:,} slots were run again after a failure or an error, which can"
        " flatter the rate",
        len(locators),
    ).format(experiment=run.experiment_id, count=len(locators))
    details = {"count": len(locators), "locators": locators}
    return [
        SelectionWarning(
            code="rerolled", message=message, experiment_id=run.experiment_id, details=details
        )
    ]


def _unfinished(run: Run) -> list[SelectionWarning]:
    if run.id is None or run.completion == "complete":
        return []
    if run.completion is None:
        message = _("the run {run} of {experiment} is incomplete: it was killed, or is still going")
    elif run.completion == "interrupted":
        message = _("the run {run} of {experiment} was interrupted")
    else:
        message = _("the run {run} of {experiment} is incomplete")
    text = message.format(run=run.id, experiment=run.experiment_id)
    return [SelectionWarning(code="run-incomplete", message=text, experiment_id=run.experiment_id)]


def damage_warnings(reader: Reader) -> list[SelectionWarning]:
    damaged = [SelectionWarning(code=each.code, message=each.message) for each in reader.warnings]
    unread = (each for each in reader.skipped if not any(each.where in w.message for w in damaged))
    return [*damaged, *map(skip_warning, unread)]
