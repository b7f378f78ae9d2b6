"""What went wrong with a request, and what it means for the rest of the run."""

import re
from collections.abc import Mapping

import attrs

import niceeval_core as ne
from niceeval_core.extend import classify_status, is_out_of_credit, retry_after_seconds

_LONGEST_EXCERPT = 2000
_BUSY_WORDS = {"rate_limit": r"rate[ _-]?limit|too many requests", "overloaded": "overloaded"}


class HttpError(Exception):
    """The class is an argument and not `failure_class`, so that users' classifiers come first."""

    def __init__(
        self, message: str, meaning: ne.FailureClass, *, status: int | None = None
    ) -> None:
        super().__init__(message)
        self.meaning = meaning
        self.status = status

    @property
    def is_context_full(self) -> bool:
        """The Responses API says so inside a stream that began with a 200."""
        return self.status in (None, 400) and "context_length_exceeded" in str(self)


def excerpt(text: str) -> str:
    """Cut only at a space: half a secret would no longer be recognised and redacted."""
    text = text.strip()
    if len(text) <= _LONGEST_EXCERPT:
        return text
    return text[:_LONGEST_EXCERPT].rpartition(" ")[0] + " …"


def malformed(problem: str) -> HttpError:
    message = f"the response does not fit the protocol: {problem}"
    return HttpError(message, ne.FailureClass(reason="bad_response"))


def cut(how: str) -> HttpError:
    return HttpError(f"the response was cut short: {how}", ne.FailureClass(reason="cut_stream"))


def reported(text: str) -> HttpError:
    """An error inside a response whose status was a success."""
    meaning = ne.FailureClass(reason="server_error")
    for reason, words in _BUSY_WORDS.items():
        if re.search(words, text, re.IGNORECASE):
            meaning = ne.FailureClass(retryable=True, reason=reason)
    if is_out_of_credit(text):
        meaning = ne.FailureClass(reason="quota", scope="experiment")
    return HttpError(f"the server reported an error: {excerpt(text)}", meaning)


def unreachable(host: str, error: Exception) -> HttpError:
    message = f"could not connect to {host}: {str(error) or type(error).__name__}"
    if "[SSL" in message:
        return HttpError(message, ne.FailureClass(reason="tls", scope="experiment"))
    return HttpError(message, ne.FailureClass(retryable=True, reason="no_connection"))


def refused(status: int, headers: Mapping[str, str], body: str, *, is_opening: bool) -> HttpError:
    """`is_opening`: the request names no earlier turn, so only the set-up can be "not found"."""
    if meaning := classify_status(status, body):
        if meaning.retryable:
            meaning = attrs.evolve(meaning, retry_after_seconds=retry_after_seconds(headers))
    elif status < 400 or status in (404, 405):
        meaning = ne.FailureClass(
            reason="not_found", scope="experiment" if is_opening else "attempt"
        )
    else:
        # Behind a 500, 502 or 504 the agent may have acted, so the prompt is not sent again.
        meaning = ne.FailureClass(reason="server_error" if status >= 500 else "bad_request")
    if status < 400 and "location" in headers:
        body = f"redirects are not followed; set url= to {headers['location']}"
    return HttpError(f"HTTP {status}: {excerpt(body) or 'no body'}", meaning, status=status)
