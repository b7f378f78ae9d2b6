"""Errored attempts, grouped by what went wrong."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import attrs

from niceeval_core.results.runs import Attempt

# A path, or a word with a digit in it.
_PARTICULARS = re.compile(r"""(?<![^\s'"`(=])[^\s'"`(=/\\]*[/\\][^\s'"`)]*|\b[^\W\d]*\d[\w.:-]*""")
# An exit code or a signal, after a word that says so; or a number that may be an HTTP error status.
_STATUS = re.compile(
    r"""(?:(?i:\b(?:exit(?:ed)?(?: with)?|signal|errno|returned)|code|status)[\s:='"(\[]{1,4}"""
    r"(?P<named>-?\d{1,3})|(?<![\w./:@#-])(?P<bare>4[0-5]\d|499|5[0-3]\d))"
    r"(?![\w/-]|[.,]\d| ?(?:ms|s|seconds|bytes|tokens)\b)"
)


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
    alike: dict[tuple[str, ...], tuple[str, list[Attempt]]] = {}
    for (code, message), same in exact.items():
        statuses = (each["named"] or each["bare"] for each in _STATUS.finditer(message[:2000]))
        cause = (code, _PARTICULARS.sub("…", message[:300]), *dict.fromkeys(statuses))
        alike.setdefault(cause, (message, []))[1].extend(same)
    groups = [
        ErrorGroup(code=cause[0], message=message, attempts=members)
        for cause, (message, members) in alike.items()
    ]
    return sorted(groups, key=lambda group: -len(group.attempts))
