"""What an agent's answer to a prompt means for the turn. No I/O."""

import re

import niceeval_core as ne
from niceeval_adapter_acp.connection import RefusalError
from niceeval_adapter_acp.handshake import SIGN_IN_NEEDED
from niceeval_core.extend import FailedRequestTurn, json_fields as fields

_LIMITS = {
    "max_tokens": "the agent reached its limit of tokens",
    "max_turn_requests": "the agent reached its limit of requests",
    "refusal": "the model refused to go on",
}
_STATUS = re.compile(
    r"(?:\bHTTP|\bstatus(?:[ _]?code)?|\bAPI Error)\W{1,3}([45]\d\d)\b", re.IGNORECASE
)


def ended_turn(title: str, result: object, reply: str, *, was_refused: bool) -> ne.Turn:
    """`was_refused` says that a person refused a call, at which some agents cancel themselves."""
    reason = fields.text(fields.mapping(result).get("stopReason"))
    if reason == "end_turn" or (reason == "cancelled" and was_refused):
        return ne.Turn(reply)
    if reason in _LIMITS:
        return ne.Turn(reply, status="stopped", error=_LIMITS[reason])
    why = f"the stop reason {reason!r}" if reason else "no stop reason"
    return ne.Turn(reply, status="failed", error=f"{title} ended its turn with {why}")


def refused_turn(title: str, error: RefusalError) -> ne.Turn:
    text = f"{title} failed with error {error.code}: {error.text}"
    if isinstance(error.code, int) and 400 <= error.code < 600:
        return FailedRequestTurn(error=text, http_status=error.code)
    if found := _STATUS.search(error.text):
        return FailedRequestTurn(error=text, http_status=int(found[1]))
    # Agents use this code for other faults too, as JSON-RPC lets them.
    if error.code == SIGN_IN_NEEDED and re.search(
        r"auth|log ?in|sign.?in", error.text, re.IGNORECASE
    ):
        return FailedRequestTurn(error=text, http_status=401)
    return ne.Turn(status="failed", error=text)
