"""What Codex's errors mean. It gives no status field, so the wording is all there is."""

import re

import niceeval_core as ne
from niceeval_core.extend import classify_status, is_out_of_credit

_STATUS = re.compile(r"(?:unexpected status|last status:) (\d{3})\b")
_OWN_LIMIT = re.compile(
    r"ran out of room in the model's context window"
    r"|Incomplete response returned, reason: (?:max_output_tokens|content_filter)"
)
_HOPELESS_WORDS = {
    "quota": r"Quota exceeded|hit your usage limit",
    "unknown_model": r"model_not_found",
}
_PASSING_WORDS = {
    "overloaded": r"is at capacity",
    "server_error": r"experiencing high demand",
    "no_connection": r"Connection failed|error sending request",
}


def ended_badly(reply: str, error: str) -> ne.Turn:
    if _OWN_LIMIT.search(error):
        return ne.Turn(reply, status="stopped", error=error)
    if _status(error) == 401:
        error += ". Check OPENAI_API_KEY or api_key="
    return ne.Turn(reply, status="failed", error=error or "Codex failed and gave no reason")


def is_pointless_to_retry(notice: str) -> bool:
    """Codex would present a refused key five more times."""
    return _status(notice) in (401, 403)


def classify(failure: ne.Failure) -> ne.FailureClass | None:
    status = _status(failure.text)
    if is_out_of_credit(failure.text):
        return ne.FailureClass(reason="quota", scope="experiment")
    for reason, words in _HOPELESS_WORDS.items():
        if re.search(words, failure.text):
            return ne.FailureClass(reason=reason, scope="experiment")
    if found := classify_status(status):
        return found
    if status == 404:
        return ne.FailureClass(reason="unknown_model", scope="experiment")
    if status >= 500:
        return ne.FailureClass(retryable=True, reason="server_error")
    for reason, words in _PASSING_WORDS.items():
        if re.search(words, failure.text):
            return ne.FailureClass(retryable=True, reason=reason)
    return None


def _status(error: str) -> int:
    return int(found[1]) if (found := _STATUS.search(error)) else 0
