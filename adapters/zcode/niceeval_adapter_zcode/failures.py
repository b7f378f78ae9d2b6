"""What can go wrong, how it is worded, and what it means for the run."""

import json
import re
from typing import Any

import niceeval_core as ne
from niceeval_core.extend import FailedRequestTurn, json_fields as fields

NOT_ACTIVE, BUSY = -32004, -32010
UNREADABLE = (-32700, -32600)
_DRIFT = (-32601, -32602, *UNREADABLE)
_DETAIL_CHARACTERS = 2000
_HOPELESS = {
    "authentication": r"Model config is missing|provider_not_configured",
    "unknown_model": r"model_not_found",
    "unknown_effort": r"has no reasoning effort",
    "not_installed": r"ZCode was not found",
}


class ZCodeError(Exception):
    """It fails the turn, with its text."""


class ServerGoneError(ZCodeError):
    pass


class RefusedError(ZCodeError):
    """The server answered a request with an error."""

    def __init__(self, method: str, error: dict[str, Any]) -> None:
        self.code = error.get("code")
        text = f"ZCode refused {method} ({self.code}): {fields.text(error.get('message'))}"
        detail = json.dumps(error["data"], ensure_ascii=False) if error.get("data") else ""
        if len(detail) > _DETAIL_CHARACTERS:
            # At a space, since half of a secret would not be recognised.
            detail = detail[:_DETAIL_CHARACTERS].rpartition(" ")[0]
        super().__init__(f"{text} {detail}".strip())

    @property
    def is_drift(self) -> bool:
        """Whether the server speaks another protocol than ours."""
        return self.code in _DRIFT


class _OutOfQuotaTurn(FailedRequestTurn):
    """A turn that ended in a 429 which, as ZCode says, no retry will cure."""


def failed_turn(error: object) -> ne.Turn:
    """The turn for the error of a `turn.failed` event."""
    found = fields.mapping(error)
    source = fields.mapping(found.get("attribution"))
    text = fields.text(found.get("message")) or "ZCode failed and gave no reason"
    if code := found.get("code") or found.get("type"):
        text += f" ({code})"
    if not (status := fields.count(source.get("statusCode"))):
        return ne.Turn(status="failed", error=text)
    text = f"HTTP {status}: {text}"
    if status == 429 and source.get("retryable") is False:
        return _OutOfQuotaTurn(error=f"{text}; retrying will not help", http_status=status)
    return FailedRequestTurn(error=text, http_status=status)


def classify(failure: ne.Failure) -> ne.FailureClass | None:
    for reason, words in _HOPELESS.items():
        if re.search(words, failure.text):
            return ne.FailureClass(reason=reason, scope="experiment")
    if isinstance(failure.turn, _OutOfQuotaTurn):
        return ne.FailureClass(reason="quota", scope="experiment")
    return None
