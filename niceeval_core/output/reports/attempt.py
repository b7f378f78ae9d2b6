"""The built-in report `attempt`, of one attempt."""

from collections.abc import Iterator

import attrs

from niceeval_core.i18n import _, translated
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.runs import RunInfo
from niceeval_core.model.usage import UNKNOWN_USAGE
from niceeval_core.output.reports import blocks as b
from niceeval_core.output.reports.figures import Value, warning_blocks
from niceeval_core.output.reports.report import Page, Report
from niceeval_core.results.runs import Attempt, agent_cost_of
from niceeval_core.results.selection import Selection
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
    yield from _spending(one, selection.runs[0].info)
    if one.metrics:
        yield b.Table([_("metric"), _("value")], [list(each) for each in one.metrics.items()])
    if changes := one.changes():
        words = {"added": _("added"), "modified": _("modified"), "deleted": _("deleted")}
        rows = ([words[change.status], change.path] for change in changes)
        yield b.Table([_("change"), _("file")], rows)
    for each in evidence.diagnostics if (evidence := one.evidence()) else ():
        lines = labelled(f"{_('warning')} ({each.code}):", translated(each.message), _MOST_LINES)
        yield b.Text("\n".join(lines), tone="warning", verbatim=True)
    yield from warning_blocks(selection)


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
