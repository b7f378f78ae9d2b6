"""`niceeval list` and `niceeval exp list`: the project's evals, and its experiments."""

from collections.abc import Sequence
from typing import Any

import click

from niceeval_core.cli.common import Call, json_option, place_options, tag_option
from niceeval_core.i18n import _
from niceeval_core.output.terminal.screen import Cell
from niceeval_core.planning.choosing import evals_of, narrow
from niceeval_core.record.storable import storable
from niceeval_core.text.wording import one_line


@click.command("list")
@click.argument("evals", nargs=-1, metavar="[EVAL]...")
@tag_option()
@json_option
@place_options
@click.pass_obj
def command(call: Call, evals: tuple[str, ...], tags: tuple[str, ...]) -> None:
    with call.project() as project:
        chosen = narrow(project.evals, evals, tags)
    redact = call.redactor.text
    if call.wants_json:
        listed = [
            {
                "evalId": each.id,
                "description": redact(each.description),
                "tags": each.tags,
                "metadata": storable(each.metadata, call.redactor),
                "source": each.where,
            }
            for each in chosen
        ]
        call.print_json({"evals": listed})
        return
    rows: list[list[Cell]] = [
        [each.id, (" ".join(each.tags), "cyan"), (one_line(redact(each.description), 70), "dim")]
        for each in chosen
    ]
    call.screen.table((), rows)


def list_experiments(call: Call, selectors: Sequence[str]) -> int:
    with call.project() as project:
        listed: list[dict[str, Any]] = [
            {
                "experimentId": experiment.id,
                "description": storable(experiment.definition.description, call.redactor),
                "agent": experiment.agent.name,
                "model": experiment.definition.model,
                "sandbox": experiment.layer and experiment.layer.provider_name,
                "attempts": experiment.definition.attempts or 1,
                "labels": storable(experiment.definition.labels, call.redactor),
                "evalIds": [each.id for each in evals_of(experiment, project.evals)],
            }
            for experiment in project.experiments(selectors)
        ]
    if call.wants_json:
        call.print_json({"experiments": listed})
        return 0
    rows = [
        [
            *(each[key] or "-" for key in ("experimentId", "agent", "model", "sandbox")),
            *(f"{count:,}" for count in (len(each["evalIds"]), each["attempts"])),
            one_line(each["description"] or "", 60),
        ]
        for each in listed
    ]
    header = [_("experiment"), _("agent"), _("model"), _("sandbox"), _("evals"), _("attempts"), ""]
    call.screen.table(header, rows, numbers=(4, 5))
    return 0
