"""`niceeval exp list`: the project's experiments."""

from collections.abc import Sequence
from typing import Any

from niceeval_core.cli.common import Call
from niceeval_core.i18n import _
from niceeval_core.planning.plan import evals_of
from niceeval_core.record.storable import storable
from niceeval_core.text.wording import one_line


def list_experiments(call: Call, selectors: Sequence[str]) -> int:
    with call.project() as project:
        listed = [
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
    call.screen.table(
        [_("experiment"), _("agent"), _("model"), _("sandbox"), _("evals"), _("attempts"), ""],
        map(_cells, listed),
        numbers=(4, 5),
    )
    return 0


def _cells(listed: dict[str, Any]) -> list[str]:
    names = (listed[key] or "-" for key in ("experimentId", "agent", "model", "sandbox"))
    counts = (f"{count:,}" for count in (len(listed["evalIds"]), listed["attempts"]))
    return [*names, *counts, one_line(listed["description"] or "", 60)]
