"""Deciding an attempt's verdict, from its checks and from what went wrong."""

from niceeval_core.authoring.ledger import Ledger
from niceeval_core.i18n import _
from niceeval_core.model.checks import Verdict, decide_verdict, is_ungraded
from niceeval_core.model.failures import ErrorInfo


def conclude(ledger: Ledger, error: ErrorInfo | None) -> tuple[Verdict, ErrorInfo | None]:
    """The verdict, and why it is `errored` if it is. `error` is what ended the attempt, if any."""
    error = error or _error_in_checks(ledger)
    is_skipped = ledger.skip_reason is not None
    return decide_verdict(ledger.checks, errored=error is not None, skipped=is_skipped), error


def _error_in_checks(ledger: Ledger) -> ErrorInfo | None:
    if not ledger.checks and ledger.skip_reason is None:
        return ErrorInfo(
            code="no-checks",
            phase="eval.run",
            message=_("the eval ended with no check and no points, so it tested nothing"),
            fix=_("add `t.check(...)`, an `assert` or `t.score(...)`"),
        )
    for check in ledger.checks:
        if check.decides and check.outcome == "unavailable":
            message = _("the check `{label}` is unavailable: {reason}")
            return ErrorInfo(
                code="check-unavailable",
                phase="eval.run",
                message=message.format(label=check.label, reason=check.detail),
            )
    if ledger.skip_reason is None and is_ungraded(ledger.checks):
        message = _("nothing graded the attempt: every check is unavailable, such as `{label}`")
        return ErrorInfo(
            code="check-unavailable",
            phase="eval.run",
            message=message.format(label=ledger.checks[0].label),
        )
    return None
