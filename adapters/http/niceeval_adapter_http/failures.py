"""What went wrong with a request, and what it means for the rest of the run."""

import re
from collections.abc import Mapping

import attrs

import niceeval_core as ne
from niceeval_adapter_http.filters import has_other_status, is_filtered, own_words
from niceeval_core.extend import (
    classify_status,
    is_context_full,
    is_out_of_credit,
    retry_after_seconds,
)

_LONGEST_EXCERPT = 2000
_BUSY_WORDS = {"rate_limit": r"rate[ _-]?limit|too many requests", "overloaded": "overloaded"}
_FILTERED = ne.FailureClass(reason="content_filter")
_CONTEXT_FULL = ne.FailureClass(reason="context_window")


class HttpError(Exception):
    """The class is an argument and not `failure_class`, so that users' classifiers come first."""

    def __init__(
        self, message: str, meaning: ne.FailureClass, *, status: int | None = None
    ) -> None:
        super().__init__(message)
        self.meaning = meaning
        self.status = status

    @property
    def is_limit(self) -> bool:
        """Whether the agent met a limit of its own, so that the turn is stopped and not failed."""
        return self.meaning in (_FILTERED, _CONTEXT_FULL)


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
    meaning = _CONTEXT_FULL if _is_context_full(text) else ne.FailureClass(reason="server_error")
    for reason, words in _BUSY_WORDS.items():
        if re.search(words, text, re.IGNORECASE):
            meaning = ne.FailureClass(retryable=True, reason=reason)
    if is_out_of_credit(text):
        meaning = ne.FailureClass(reason="quota", scope="experiment")
    # Last, since a filter may quote the prompt, and that may hold any of the words above.
    if is_filtered(text):
        meaning = _FILTERED
    return HttpError(f"the server reported an error: {excerpt(text)}", meaning)


def unreachable(host: str, why: str, *, is_tls: bool) -> HttpError:
    message = f"could not connect to {host}: {why}"
    if is_tls:
        return HttpError(message, ne.FailureClass(reason="tls", scope="experiment"))
    return HttpError(message, ne.FailureClass(retryable=True, reason="no_connection"))


def refused(status: int, headers: Mapping[str, str], body: str, *, is_opening: bool) -> HttpError:
    """`is_opening`: the request names no earlier turn, so only the set-up can be "not found"."""
    meaning: ne.FailureClass | None
    if status in (400, 403, 422) and is_filtered(body):
        meaning = _FILTERED
    elif meaning := classify_status(status, body):
        if meaning.retryable:
            meaning = attrs.evolve(meaning, retry_after_seconds=retry_after_seconds(headers))
    elif status in (400, 413, 422) and _is_context_full(body):
        meaning = _CONTEXT_FULL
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


def _is_context_full(body: str) -> bool:
    return not has_other_status(body) and is_context_full(own_words(body))
