"""The wording of a failed request, and what it means for the rest of the run."""

import re

import niceeval_core as ne
from niceeval_adapter_claude_code.parser import Retrying

GAVE_UP = "Claude Code had already retried it"
_HOPELESS = {401: "authentication", 403: "permission", 404: "unknown_model"}
_BUSY = {429: "rate_limit", 503: "overloaded", 529: "overloaded"}


def cut_short(retry: Retrying, *, can_be_sent_again: bool) -> str | None:
    """The turn's error, if the CLI is not to make this retry itself."""
    status = retry.status or 0
    if status == 401:
        return "HTTP 401: the API key was refused. Check ANTHROPIC_API_KEY or api_key="
    if status == 403:
        return "HTTP 403: the API key may not make this request. Check its access to the model"
    if can_be_sent_again and (status in _BUSY or status >= 500):
        # The CLI's delay is the server's retry-after, where there is one. Its own first delay
        # is shorter, and random, so it would make equal errors look different.
        seconds = retry.delay_seconds
        wait = f"; retry after {seconds:.0f} s" if seconds >= 1 else ""
        return f"HTTP {status}: the API refused the request ({retry.reason}){wait}"
    return None


def classify(failure: ne.Failure) -> ne.FailureClass | None:
    found = re.search(r"\bHTTP (\d{3}):", failure.text)
    status = int(found[1]) if found else 0
    if status in _HOPELESS:
        return ne.FailureClass(reason=_HOPELESS[status], scope="experiment")
    if status == 400 and "credit balance" in failure.text.lower():
        return ne.FailureClass(reason="quota", scope="experiment")
    if status in _BUSY or status >= 500 or GAVE_UP in failure.text:
        reason = _BUSY.get(status, "server_error")
        return ne.FailureClass(retryable=GAVE_UP not in failure.text, reason=reason)
    return None
