"""Why there is no grade, and what that means for the rest of the run."""

from collections.abc import Mapping

import niceeval_core as ne
from niceeval_core.extend import classify_status, is_out_of_credit
from niceeval_judge import filters

_LONGEST_EXCERPT = 500
_NO_GRADE = ne.FailureClass(reason="no_grade")


class JudgeError(Exception):
    """A judge gave no grade. The core counts `usage`, and reads Retry-After from `headers`.

    It always has a class: the default classifier would take a quoted "rate limit" for a real one.
    `server_said` is the server's part of the message. The rest may be translated.
    """

    def __init__(
        self,
        message: str,
        failure_class: ne.FailureClass = _NO_GRADE,
        *,
        usage: ne.Usage | None = None,
        headers: Mapping[str, str] | None = None,
        server_said: str = "",
    ) -> None:
        super().__init__(message)
        self.failure_class = failure_class
        self.usage = usage
        self.headers = headers
        self.server_said = server_said


def is_filtered(status: int, body: str) -> bool:
    return status in (400, 403, 422) and filters.is_filtered(body)


def meaning_of(status: int, body: str) -> ne.FailureClass:
    # First, since a filter may quote the subject, and that may speak of a credit balance.
    if is_filtered(status, body):
        return ne.FailureClass(reason="content_filter")
    # With any status, since a gateway passes on its upstream's words under a status of its own.
    if is_out_of_credit(body):
        return ne.FailureClass(reason="quota", scope="experiment")
    if found := classify_status(status):
        return found
    if status == 404:
        return ne.FailureClass(reason="not_found", scope="experiment")
    if 300 <= status < 400:
        return ne.FailureClass(reason="redirect", scope="experiment")
    # Unlike a prompt to an agent, a request for a grade is harmless to repeat.
    if status == 409 or status >= 500:
        return ne.FailureClass(retryable=True, reason="server_error")
    return ne.FailureClass(reason="bad_request")


def excerpt(text: str) -> str:
    """Cut only at a space: half a secret would no longer be recognised and redacted."""
    text = " ".join(text.split())
    if len(text) <= _LONGEST_EXCERPT:
        return text
    return text[:_LONGEST_EXCERPT].rpartition(" ")[0] + " …"
