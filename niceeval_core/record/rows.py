"""An attempt as the table has it: enough to count and compare it, at almost no cost to read."""

import operator
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from niceeval_core.model.checks import Verdict


class Row(NamedTuple):
    """One row of the table of attempts, or of the adoptions that `accept` makes.

    `identity`, `case` and `inputs` are the attempt's own, or those that the run `adopted_by` gave
    it. `stamped_at` orders a slot's rows by age, also among those of other machines. `details` is
    the rest of the result, as JSON.
    """

    stamped_at: float
    number: int
    locator: str
    run_id: str
    experiment_id: str
    eval_id: str
    attempt: int
    verdict: Verdict
    started_at: float
    duration_seconds: float
    details: bytes | None
    score: float | None
    cost_usd: float | None
    cost_is_partial: bool | None
    identity: str | None
    case: str | None
    inputs: str | None
    adopted_by: str | None

    @property
    def is_regraded(self) -> bool:
        # Inside a JSON string the quotes would be escaped, so only the key itself matches.
        return self.details is not None and b'"regraded":{' in self.details


BySlot: TypeAlias = dict[str, dict[int, list[Row]]]


def by_slot(rows: Iterable[Row]) -> BySlot:
    """By eval and attempt number, newest first."""
    evals: BySlot = {}
    for row in sorted(rows, key=operator.attrgetter("stamped_at", "number"), reverse=True):
        evals.setdefault(row.eval_id, {}).setdefault(row.attempt, []).append(row)
    return evals


_DETAILS = "CAST(details AS TEXT)"
_IS_WHOLE = f"""(
    verdict IN ('passed', 'failed', 'errored', 'skipped')
    AND typeof(attempts.attempt) = 'integer'
    AND typeof(started_at) = 'real' AND typeof(duration_seconds) = 'real'
    AND (details IS NULL OR json_valid({_DETAILS}))
)"""
_RESULT = f"""
    locator, attempts.run_id, attempts.experiment_id, eval_id, attempts.attempt, verdict,
    started_at, duration_seconds, details, json_extract({_DETAILS}, '$.score'),
    json_extract({_DETAILS}, '$.cost.usd'), json_extract({_DETAILS}, '$.cost.partial')
"""
# By number, so that the table is read in the order of the disk and not in that of the index.
SELECT_OWN = f"""
SELECT started_at, number, {_RESULT}, identity, case_digest, inputs, NULL
FROM attempts WHERE {_IS_WHOLE} AND number IN (SELECT number FROM attempts WHERE {{where}})
"""
SELECT_ADOPTED = f"""
SELECT coalesce((SELECT finished_at FROM runs WHERE id=adoptions.run_id), started_at),
    newest_attempt, {_RESULT},
    adoptions.identity, adoptions.case_digest, adoptions.inputs, adoptions.run_id
FROM adoptions CROSS JOIN attempts ON number=adoptions.attempt WHERE {_IS_WHOLE} AND {{where}}
"""
SELECT_DAMAGED = f"SELECT locator FROM attempts WHERE NOT {_IS_WHOLE} AND {{where}}"
