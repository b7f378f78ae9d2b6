"""The slots of a stored run."""

from niceeval_core.analysis.selection import Attempt, EmptySlot, Run, SelectionWarning, spare
from niceeval_core.i18n import _
from niceeval_core.model.runs import RunInfo
from niceeval_core.record.reader import Reader, StoredRun


def stored_run(reader: Reader, stored: StoredRun) -> Run:
    return Run(stored.info.experiment_id, stored, lambda: _slots(reader, stored.info))


def _slots(reader: Reader, info: RunInfo) -> list[Attempt | EmptySlot]:
    results = {result.locator: result for result in reader.results(info.experiment_id)}
    filled: dict[tuple[str, int], Attempt | EmptySlot] = {}
    for member in reader.members(info.id):
        result = results.get(member.locator or "")
        filled[member.eval_id, member.attempt] = (
            Attempt(result, reader, info.id, member.outcome)
            if result
            else EmptySlot(member.eval_id, member.attempt, membership=member.outcome)
        )
    for own in results.values():
        if own.run_id == info.id:
            filled[own.eval_id, own.attempt] = Attempt(own, reader, info.id)
    slots = [
        filled.get((eval_id, attempt)) or EmptySlot(eval_id, attempt)
        for eval_id in info.eval_ids
        for attempt in range(info.attempts)
    ]
    return spare(slots) if info.early_exit else slots


def run_warnings(run: Run) -> list[SelectionWarning]:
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
    return [SelectionWarning(code=each.code, message=each.message) for each in reader.warnings]
