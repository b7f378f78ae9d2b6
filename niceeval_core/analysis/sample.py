"""A selection of slots from the record, each with the attempt that fills it, if any."""

from collections.abc import Sequence

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.attempts import AttemptResult, Membership
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.failures import Diagnostic
from niceeval_core.project import selectors
from niceeval_core.record.reader import Reader, StoredRun


@attrs.frozen
class Row:
    """`is_spared`: it has no result because an earlier attempt passed under early exit.

    `is_stale`: it has no result, but had one before the project changed.
    """

    run_id: str | None
    eval_id: str
    attempt: int
    membership: Membership
    result: AttemptResult | None = None
    is_spared: bool = False
    is_stale: bool = False


@attrs.frozen(kw_only=True)
class Arm:
    """One experiment's rows."""

    experiment_id: str
    rows: Sequence[Row]
    run: StoredRun | None = None

    @property
    def stale(self) -> int:
        return sum(row.is_stale and not row.is_spared for row in self.rows)


@attrs.frozen(kw_only=True)
class Sample:
    arms: Sequence[Arm]
    warnings: Sequence[Diagnostic]


def sample_of_runs(reader: Reader, run_ids: Sequence[str], experiments: Sequence[str]) -> Sample:
    """The named runs; or, with none named, the latest of each experiment."""
    if run_ids:
        chosen = _select(reader, run_ids, reader.run_ids(), _("it has no run {selector!r}"))
    else:
        chosen = [reader.run_ids(id)[0] for id in reader.experiment_ids()]
    runs = [run for id in chosen if (run := reader.run(id))]
    if experiments:
        known = [run.info.experiment_id for run in runs]
        wanted = _select(reader, experiments, known, _("it has no experiment {selector!r}"))
        runs = [run for run in runs if run.info.experiment_id in wanted]
    arms = [arm_of_run(reader, run) for run in runs]
    unfinished = [unfinished_warning(run) for run in runs if run.completion != "complete"]
    return Sample(arms=arms, warnings=[*unfinished, *reader.warnings])


def arm_of_run(reader: Reader, run: StoredRun) -> Arm:
    info = run.info
    results = {result.locator: result for result in reader.results(info.experiment_id)}
    filled: dict[tuple[str, int], tuple[Membership, AttemptResult | None]] = {
        (member.eval_id, member.attempt): (member.outcome, results.get(member.locator or ""))
        for member in reader.members(info.id)
    }
    for own in results.values():
        if own.run_id == info.id:
            filled[own.eval_id, own.attempt] = ("executed", own)
    rows = [
        Row(info.id, eval_id, attempt, *filled.get((eval_id, attempt), ("not-dispatched", None)))
        for eval_id in info.eval_ids
        for attempt in range(info.attempts)
    ]
    return Arm(
        experiment_id=info.experiment_id, rows=spare(rows) if info.early_exit else rows, run=run
    )


def spare(rows: Sequence[Row]) -> list[Row]:
    """Under early exit, the empty slots of an eval that passed are not missing."""
    passed = {row.eval_id for row in rows if row.result and row.result.verdict == "passed"}
    return [
        attrs.evolve(row, is_spared=True) if not row.result and row.eval_id in passed else row
        for row in rows
    ]


def unfinished_warning(run: StoredRun) -> Diagnostic:
    if run.completion is None:
        message = _("the run {run} of {experiment} is incomplete: it was killed, or is still going")
    elif run.completion == "interrupted":
        message = _("the run {run} of {experiment} was interrupted")
    else:
        message = _("the run {run} of {experiment} is incomplete")
    text = message.format(run=run.info.id, experiment=run.info.experiment_id)
    return Diagnostic(code="run-incomplete", message=text)


def _select(reader: Reader, wanted: Sequence[str], ids: Sequence[str], cause: str) -> list[str]:
    for selector in selectors.unmatched(wanted, ids):
        raise ConfigError(
            where=reader.folder,
            cause=cause.format(selector=selector),
            fix=_("`niceeval show --json` lists the ids; `--record DIR` names another record"),
            code="nothing-selected",
        )
    return list(filter(selectors.matcher(wanted, ids), ids))
