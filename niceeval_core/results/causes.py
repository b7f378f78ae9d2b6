"""Errored attempts, grouped by what went wrong."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import attrs

from niceeval_core.model.failures import cause_of
from niceeval_core.results.runs import Attempt


@attrs.frozen(kw_only=True)
class ErrorGroup:
    """Errored attempts with one cause. `message` is that of the first."""

    code: str
    message: str
    attempts: Sequence[Attempt]


def error_groups(attempts: Iterable[Attempt]) -> list[ErrorGroup]:
    """The errored attempts by cause, the largest group first.

    Of the numbers in a message, only exit codes and statuses tell causes apart.
    """
    exact: defaultdict[tuple[str, str], list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        if attempt.verdict == "errored":
            error = attempt.error
            exact[(error.code, error.message) if error else ("unknown", "")].append(attempt)
    alike: dict[tuple[str, str], tuple[str, list[Attempt]]] = {}
    for (code, message), same in exact.items():
        alike.setdefault(cause_of(code, message), (message, []))[1].extend(same)
    groups = [
        ErrorGroup(code=cause[0], message=message, attempts=members)
        for cause, (message, members) in alike.items()
    ]
    return sorted(groups, key=lambda group: -len(group.attempts))
