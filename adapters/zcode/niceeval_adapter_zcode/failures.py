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
# Z.ai's own codes, which come with various HTTP statuses or with none. These are for an empty
# account, a plan that has expired, and a plan's limit for some hours, a day, a week or a month.
_USED_UP = ("1005", "1113", "1304", "1308", "1309", "1310", "1313", *map(str, range(1316, 1322)))
# ZCode does not retry these either, but they pass as soon as another attempt ends.
_TOO_MANY_AT_ONCE = ("3008", "3009", "3010")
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
    """A turn that ended because the plan or the account is used up, which no retry will cure."""


def failed_turn(error: object) -> ne.Turn:
    """The turn for the error of a `turn.failed` event. One that outgrew its context is stopped."""
    found = fields.mapping(error)
    source = fields.mapping(found.get("attribution"))
    message = fields.text(found.get("message")) or "ZCode failed and gave no reason"
    label, status = found.get("code") or found.get("type"), fields.count(source.get("statusCode"))
    text = f"{message} ({label})" if label else message
    if status:
        text = f"HTTP {status}: {text}"
    code = fields.text(source.get("providerErrorCode") or found.get("code"))
    if source.get("reason") == "context_exceeded":
        return ne.Turn(status="stopped", error=text)
    if code in _TOO_MANY_AT_ONCE:
        return FailedRequestTurn(error=text, http_status=429)
    if code in _USED_UP or (status == 429 and source.get("retryable") is False):
        return _OutOfQuotaTurn(error=f"{text}; {_when_to_retry(message)}", http_status=status)
    if status:
        return FailedRequestTurn(error=text, http_status=status)
    return ne.Turn(status="failed", error=text)


def provider_code_in(stderr: str) -> str | None:
    """The provider's code in the last words of a CLI that gave no events."""
    found = re.search(r"^\w*Error: \[(\d{4})\]", stderr, re.MULTILINE)
    return found[1] if found else None


def _when_to_retry(message: str) -> str:
    # Z.ai words it in English or in Chinese, and names no time zone.
    if reset := re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?", message):
        return f"run again after {reset[0]}, by the provider's clock"
    return "retrying will not help"


def classify(failure: ne.Failure) -> ne.FailureClass | None:
    for reason, words in _HOPELESS.items():
        if re.search(words, failure.text):
            return ne.FailureClass(reason=reason, scope="experiment")
    if isinstance(failure.turn, _OutOfQuotaTurn):
        return ne.FailureClass(reason="quota", scope="experiment")
    return None
