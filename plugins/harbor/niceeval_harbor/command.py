"""`niceeval broken-tasks`."""

from typing import TYPE_CHECKING, NamedTuple

import click

from niceeval_core.extend import Chosen, in_english, selection_options
from niceeval_harbor.messages import _, mistake

if TYPE_CHECKING:
    from niceeval_core.reports import Selection

EXPECTED = {"oracle": "passed", "nop": "failed"}


class Finding(NamedTuple):
    eval_id: str
    agent: str
    problem: str
    locator: str | None
    detail: str


def why_broken(agent: str) -> str:
    return _("its own solution does not pass") if agent == "oracle" else _("it passes with no work")


@click.command("broken-tasks", help=_("List the tasks that oracle fails or that nop passes."))
@click.option("--json", "as_json", is_flag=True, help=_("Print JSON."))
@selection_options
def broken_tasks(chosen: Chosen, as_json: bool) -> None:
    import json

    from niceeval_core.extend import printable

    if as_json:
        click.get_current_context().with_resource(in_english())
    with chosen.open() as selection:
        total, findings = _examine(selection)
        warnings = [warning.message for warning in selection.warnings]
    broken = {each.eval_id for each in findings if each.problem == "broken"}
    unchecked = {each.eval_id for each in findings} - broken
    counts = {"sound": total - len(broken | unchecked), "broken": len(broken)}
    counts["unchecked"] = len(unchecked)
    for warning in warnings:
        click.echo(printable(warning), err=True)
    if as_json:
        keys = ("evalId", "agent", "problem", "locator", "detail")
        rows = [dict(zip(keys, each, strict=True)) for each in findings]
        click.echo(json.dumps({**counts, "findings": rows}))
    else:
        for each in findings:
            word = _("broken") if each.problem == "broken" else _("unchecked")
            line = f"{word}  {each.eval_id}  {each.agent}: {each.detail}  {each.locator or ''}"
            click.echo(printable(line.rstrip()))
        click.echo(_("{sound} sound, {broken} broken, {unchecked} unchecked").format(**counts))
    click.get_current_context().exit(1 if findings else 0)


def _examine(selection: "Selection") -> tuple[int, list[Finding]]:
    """An error or a missing result proves nothing about a task, so it leaves it unchecked."""
    runs = [(run.info.agent, run) for run in selection.runs if run.info]
    runs = [(agent, run) for agent, run in runs if agent in EXPECTED]
    tasks = dict.fromkeys(slot.eval_id for _agent, run in runs for slot in run.slots)
    if not tasks:
        raise mistake(
            "",
            _("there is no result of the agent oracle or nop"),
            _("run one experiment with each, with `niceeval exp --allow-failures`"),
            "nothing-selected",
        )
    seen, findings = set(), {}
    for agent, run in runs:
        for attempt in run.attempts:
            seen.add((attempt.eval_id, agent))
            if attempt.verdict != EXPECTED[agent]:
                error = attempt.error
                problem = "unchecked" if error else "broken"
                detail = error.message.partition("\n")[0] if error else why_broken(agent)
                key = (attempt.eval_id, agent, problem)
                findings[key] = Finding(*key, attempt.locator, detail)
    lacking = ((task, agent) for task in tasks for agent in EXPECTED if (task, agent) not in seen)
    missing = (Finding(*key, "unchecked", None, _("no current result")) for key in lacking)
    return len(tasks), sorted([*findings.values(), *missing], key=lambda each: each[:3])
