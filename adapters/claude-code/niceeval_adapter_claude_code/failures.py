"""What a failed request means: whether to repeat it, and whether any attempt could work."""

import contextlib
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core.extend import FailedRequestTurn, json_fields

# How the error of such a turn starts, by the reason that it halts the experiment for.
_HOPELESS = {
    "usage_limit": "the subscription's usage limit is reached",
    "authentication": "Claude Code cannot log in to its cloud",
    "tls": "Claude Code does not trust its endpoint's certificate",
}


@attrs.frozen(kw_only=True)
class Retrying:
    """The CLI is about to repeat a request. `status` is None if there was no HTTP answer."""

    status: int | None
    reason: str
    delay_seconds: float = 0.0


def why_hopeless(line: Mapping[str, Any], said: str, limit: Mapping[str, Any]) -> str | None:
    """The turn's error, if every other attempt would meet this line's too.

    `limit` is what the CLI last said of the subscription. An older one has no other sign.
    """
    kind = json_fields.text(line.get("api_error"))
    is_used_up = limit.get("status") == "rejected" and "resetsAt" in limit
    if kind == "usage_limit_reached" or (is_used_up and line.get("error") == "rate_limit"):
        # The CLI's own words give no day, and the time of the sandbox's zone.
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
            reset = datetime.fromtimestamp(limit["resetsAt"], UTC)
            when = f"{reset.astimezone():%Y-%m-%d %H:%M %Z}"
            return (
                f"{_HOPELESS['usage_limit']}, and resets at {when}. Run the same command after "
                "that: what has finished is reused"
            )
        return f"{_HOPELESS['usage_limit']}: {said}"
    if line.get("error") == "cloud_credential_error":
        return f"{_HOPELESS['authentication']}: {said}"
    if kind.startswith("tls_"):
        return f"{_HOPELESS['tls']}: {said}"
    return None


def classify(failure: ne.Failure) -> ne.FailureClass | None:
    error = (failure.turn and failure.turn.error) or ""
    for reason, words in _HOPELESS.items():
        if error.startswith(words):
            return ne.FailureClass(reason=reason, scope="experiment")
    return None


def cut_short(retry: Retrying, *, can_be_sent_again: bool) -> FailedRequestTurn | None:
    """The failed turn, if the CLI is not to make this retry itself."""
    status, wait = retry.status or 0, None
    if status == 401:
        why = "the API key or token was refused. `niceeval doctor` says which one is used"
    elif status == 403:
        why = "the API key or token may not make this request. Check its access to the model"
    elif can_be_sent_again and (status == 429 or status >= 500):
        why = f"the API refused the request ({retry.reason})"
        # The CLI's delay is the server's retry-after, where there is one. Its own first delay
        # is shorter, and random, so it would make equal errors look different.
        if retry.delay_seconds >= 1:
            wait = retry.delay_seconds
            why += f"; retry after {wait:.0f} s"
    else:
        return None
    return FailedRequestTurn(
        error=f"HTTP {status}: {why}", http_status=status, retry_after_seconds=wait
    )
