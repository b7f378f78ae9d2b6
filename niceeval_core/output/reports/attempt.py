"""The built-in report `attempt`, of one attempt."""

from collections.abc import Iterator, Sequence

import attrs

from niceeval_core.i18n import _, translated
from niceeval_core.model.changes import FileChange
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.runs import RunInfo
from niceeval_core.model.usage import UNKNOWN_USAGE
from niceeval_core.output.reports import blocks as b
from niceeval_core.output.reports.figures import Value, warning_blocks
from niceeval_core.output.reports.report import Page, Report
from niceeval_core.record.reader import by_slot
from niceeval_core.results.runs import Attempt, EmptySlot, agent_cost_of, reader_of_attempt
from niceeval_core.results.selection import Record, Selection
from niceeval_core.results.warnings import SelectionWarning
from niceeval_core.text.renames import renames
from niceeval_core.text.wording import error_details, labelled, money

_MOST_LINES = 40


def _only(selection: Selection) -> Attempt:
    if len(attempts := selection.attempts) != 1:
        raise ConfigError(
            where="--report",
            cause=_("the report `attempt` is for one attempt"),
            fix=_("give its @LOCATOR to `niceeval show`"),
        )
    return attempts[0]


def _spending(one: Attempt, run: RunInfo | None) -> Iterator[b.Block]:
    """Who its cost went to, if not all to the agent."""
    result, replayed = one.result, one.result.regraded
    own = attrs.evolve(one.usage, model=one.usage.model or (run.model if run else None))
    parts = [
        (_("agent (replayed)") if replayed else _("agent"), own, agent_cost_of(one)),
        (_("judge"), result.judge_usage, result.judge_cost),
        (_("simulated user"), result.user_usage, result.user_cost),
        (_("simulated user (replayed)"), None, replayed.user_cost if replayed else None),
    ]
    rows: list[list[Value]] = []
    for who, usage, cost in parts:
        if cost:
            used = usage or UNKNOWN_USAGE
            rows.append([who, used.model, used.total_tokens, b.Cell(money(cost), value=cost.usd)])
    if len(rows) > 1:
        yield b.Table([_("spent on"), _("model"), _("tokens"), _("est. cost")], rows)


def _provenance(one: Attempt, record: Record) -> Iterator[b.Block]:
    """What the record knows of it beyond its result."""
    if original := one.regraded_from:
        # At a report's prices, `one` no longer tells the two costs apart.
        own = record.find(one.locator).attempts[0].cost
        note = _(
            "its turns were replayed, and only the workdir was restored. Regrading cost {own};"
            " with those turns, the result cost {full}"
        ).format(own=money(own), full=money(one.full_cost))
        yield b.Table([_("regraded from"), ""], [[b.Cell(original, locator=original), note]])
    rows = reader_of_attempt(one).rows(one.experiment_id, one.eval_id)
    newest = by_slot(row for row in rows if row.locator == one.locator)[one.eval_id][one.attempt][0]
    if newest.adopted_by:
        note = _("accepted: it ran before a change, and `niceeval accept` kept it (run {run})")
        yield b.Text(note.format(run=newest.adopted_by), tone="warning")
    if newest.is_retired:
        yield b.Text(_("retired: `--rerun all` set it aside, to be replaced"), tone="warning")


def standing_warnings(one: Attempt, current: Selection) -> Iterator[SelectionWarning]:
    """Why today's results do not count it, or count it with care."""
    yield from (each for each in current.warnings if each.code == "project-unreadable")
    own = (run for run in current.runs if run.experiment_id == one.experiment_id)
    slots = (slot for run in own for slot in run.slots)
    for slot in (it for it in slots if (it.eval_id, it.attempt) == (one.eval_id, one.attempt)):
        if isinstance(slot, EmptySlot):
            if slot.reason == "stale":
                message = _("this result is stale; `niceeval exp --dry` says what changed")
                yield SelectionWarning(code="stale-results", message=message)
        elif slot.locator != one.locator:
            message = _("this result no longer counts: {locator} has its slot")
            yield SelectionWarning(code="superseded", message=message.format(locator=slot.locator))
        elif slot.is_rerolled:
            message = _("its slot was run again after a failure, an error or a skip")
            yield SelectionWarning(code="rerolled", message=message)


def _changed_files(changes: Sequence[FileChange]) -> b.Table:
    words = {"added": _("added"), "modified": _("modified"), "deleted": _("deleted")}
    old_paths = renames(changes)
    moved = {*old_paths, *old_paths.values()}
    rows = [[words[each.status], each.path] for each in changes if each.path not in moved]
    rows += ([_("renamed"), f"{old} -> {new}"] for new, old in old_paths.items())
    return b.Table([_("change"), _("file")], rows)


def _summary(selection: Selection) -> Iterator[b.Block]:
    one = _only(selection)
    yield from warning_blocks(selection)
    yield from _provenance(one, selection.record)
    if one.error is not None:
        yield b.Text("\n".join(error_details(one.error, None)), tone="bad", verbatim=True)
    if one.result.skip_reason:
        yield b.Text(f"{_('skipped')}: {one.result.skip_reason}", tone="muted")
    if one.checks():
        yield b.Checks(one, in_source=False)
    for each in evidence.diagnostics if (evidence := one.evidence()) else ():
        lines = labelled(f"{_('warning')} ({each.code}):", translated(each.message), _MOST_LINES)
        yield b.Text("\n".join(lines), tone="warning", verbatim=True)
    yield from _spending(one, selection.runs[0].info)
    if one.metrics:
        yield b.Table([_("metric"), _("value")], [list(each) for each in one.metrics.items()])
    # Last, where the viewer expects it: that draws its own list instead.
    if changes := one.changes():
        yield _changed_files(changes)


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
