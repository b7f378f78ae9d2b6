"""`niceeval broken-tasks`: list the tasks that `oracle` fails or that `nop` passes."""

from typing import NamedTuple

import click

from niceeval_core.authoring.reference_agents import Nop, Oracle
from niceeval_core.cli.common import Call, json_option
from niceeval_core.cli.selecting import Chosen, selection_options
from niceeval_core.i18n import _
from niceeval_core.model.checks import GRADED
from niceeval_core.model.errors import ConfigError
from niceeval_core.results.selection import Selection
from niceeval_core.text.wording import printable, reason_of

_AGENTS = {agent.name: agent for agent in (Oracle, Nop)}


class Finding(NamedTuple):
    """A task that is `broken` or `unchecked`, and the result that says so."""

    eval_id: str
    agent: str
    problem: str
    locator: str | None
    detail: str


@click.command("broken-tasks")
@json_option
@selection_options
@click.pass_obj
def command(call: Call, chosen: Chosen) -> None:
    with chosen.open() as selection:
        total, findings = _examine(selection)
        warnings = [warning.message for warning in selection.warnings]
    broken = {each.eval_id for each in findings if each.problem == "broken"}
    unchecked = {each.eval_id for each in findings} - broken
    counts = {"sound": total - len(broken | unchecked), "broken": len(broken)}
    counts["unchecked"] = len(unchecked)
    for warning in warnings:
        click.echo(printable(warning), err=True)
    if call.wants_json:
        keys = ("evalId", "agent", "problem", "locator", "detail")
        rows = [dict(zip(keys, each, strict=True)) for each in findings]
        call.print_json({**counts, "findings": rows})
    else:
        for each in findings:
            word = _("broken") if each.problem == "broken" else _("unchecked")
            line = f"{word}  {each.eval_id}  {each.agent}: {each.detail}  {each.locator or ''}"
            click.echo(printable(line.rstrip()))
        click.echo(_("{sound} sound, {broken} broken, {unchecked} unchecked").format(**counts))
    click.get_current_context().exit(1 if findings else 0)


def _examine(selection: Selection) -> tuple[int, list[Finding]]:
    """Count the tasks, and find those not sound. An error, a skip or no result proves nothing."""
    runs = [(run.info.agent, run) for run in selection.runs if run.info]
    runs = [(agent, run) for agent, run in runs if agent in _AGENTS]
    tasks = dict.fromkeys(slot.eval_id for _agent, run in runs for slot in run.slots)
    if not tasks:
        raise ConfigError(
            where="",
            cause=_("there is no result of the agent oracle or nop"),
            fix=_("run one experiment with each, with `niceeval exp --allow-failures`"),
            code="nothing-selected",
        )
    # Results that may be stale say nothing of the tasks as they are now.
    may_be_stale = any(each.code == "project-unreadable" for each in selection.warnings)
    seen, findings = set(), {}
    for agent, run in [] if may_be_stale else runs:
        for attempt in run.attempts:
            seen.add((attempt.eval_id, agent))
            if attempt.verdict != _AGENTS[agent].expected:
                if attempt.verdict in GRADED:
                    problem, detail = "broken", _AGENTS[agent].why_broken()
                else:
                    problem, detail = "unchecked", reason_of(attempt.result).partition("\n")[0]
                key = (attempt.eval_id, agent, problem)
                findings[key] = Finding(*key, attempt.locator, detail)
    lacking = ((task, agent) for task in tasks for agent in _AGENTS if (task, agent) not in seen)
    missing = (Finding(*key, "unchecked", None, _("no current result")) for key in lacking)
    return len(tasks), sorted([*findings.values(), *missing], key=lambda each: each[:3])
