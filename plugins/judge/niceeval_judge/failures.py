"""Why there is no grade, and what that means for the rest of the run."""

from collections.abc import Mapping
from typing import Any

import niceeval_core as ne
from niceeval_core.extend import is_out_of_credit

_LONGEST_EXCERPT = 500
_BUSY = {429: "rate_limit", 503: "overloaded", 529: "overloaded"}
_HOPELESS = {401: "authentication", 402: "quota", 403: "permission", 404: "not_found"}


class JudgeError(Exception):
    """The core counts `usage`, and reads Retry-After from `headers`.

    It always has a class: the default classifier would take a quoted "rate limit" for a real one.
    """

    def __init__(
        self,
        message: str,
        *,
        usage: ne.Usage | None = None,
        headers: Mapping[str, str] | None = None,
        **meaning: Any,
    ) -> None:
        super().__init__(message)
        self.failure_class = ne.FailureClass(**{"reason": "no_grade", **meaning})
        self.usage = usage
        self.headers = headers


def meaning_of(status: int, body: str) -> dict[str, Any]:
    if is_out_of_credit(body):
        return {"reason": "quota", "scope": "experiment"}
    if status in _HOPELESS or 300 <= status < 400:
        return {"reason": _HOPELESS.get(status, "redirect"), "scope": "experiment"}
    # Unlike a prompt to an agent, a request for a grade is harmless to repeat.
    if status in (408, 409, 429) or status >= 500:
        return {"reason": _BUSY.get(status, "server_error"), "retryable": True}
    return {"reason": "bad_request"}


def excerpt(text: str) -> str:
    """Cut only at a space: half a secret would no longer be recognised and redacted."""
    text = " ".join(text.split())
    if len(text) <= _LONGEST_EXCERPT:
        return text
    return text[:_LONGEST_EXCERPT].rpartition(" ")[0] + " …"
