"""The wording of a failed request, and what it means for the rest of the run."""

import re

import niceeval_core as ne
from niceeval_core.extend import FailedRequestTurn, is_context_full

CUT = "the model's stream ended before its reply was whole"
_REFUSAL = re.compile(r"(?:\[\w+\] )?Error code: (\d{3})(?: - )?")


def ended_badly(reply: str, error: str) -> ne.Turn:
    """The turn that ends in this error of bub's, which gives a status only in its SDK's words."""
    status = None
    if refusal := _REFUSAL.match(error):
        status, error = int(refusal[1]), f"HTTP {refusal[1]}: {error[refusal.end() :]}"
    if _is_the_agents_own(status, error):
        return ne.Turn(reply, status="stopped", error=error)
    if status:
        return FailedRequestTurn(reply, error=error, http_status=status)
    return ne.Turn(reply, status="failed", error=error)


def _is_the_agents_own(status: int | None, error: str) -> bool:
    """It filled its context, or wrote a tool call that is not JSON. Either ends a turn of bub's."""
    if status in (400, 413, 422):
        return is_context_full(error)
    return error.endswith("Expected a function tool call with JSON object arguments.")


def without_a_status(failure: ne.Failure) -> ne.FailureClass | None:
    if isinstance(failure.turn, FailedRequestTurn):
        return None
    if re.search(r"\bOverloaded\b", failure.text):
        return ne.FailureClass(retryable=True, reason="overloaded")
    if re.search(r"\b(Connection error|Request timed out)\.", failure.text):
        return ne.FailureClass(retryable=True, reason="connection")
    return None
