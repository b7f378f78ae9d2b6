"""What Codex's errors mean. It gives no status field, so the wording is all there is."""

import re

import niceeval_core as ne
from niceeval_adapter_codex.certificates import UNTRUSTED
from niceeval_core.extend import classify_status, is_context_full, is_out_of_credit

_STATUS = re.compile(r"(?:unexpected status|last status:) (\d{3})\b")
_OWN_LIMIT = re.compile(
    r"ran out of room in the model's context window"
    r"|Incomplete response returned, reason: (?:max_output_tokens|content_filter)"
)
_REFUSED_CREDENTIAL = (
    r"discovery unauthorized \(401\)|access token could not be refreshed"
    r"|selected workspace missing from routing discovery"
    r"|failed to load AWS credentials|AWS signature has expired"
)
_PLAN_USED_UP = (
    r"hit your usage limit|usage limit has been reached|hit your spend cap"
    r"|workspace is out of credits|To use Codex with your ChatGPT plan"
)
_NO_CONNECTION = (
    r"Connection failed|error sending request|workspace routing discovery (?:failed|timed out)"
)
_HOPELESS_WORDS = {
    "quota": rf"Quota exceeded|{_PLAN_USED_UP}",
    "authentication": _REFUSED_CREDENTIAL,
    "untrusted_certificate": UNTRUSTED,
    "unknown_model": r"model_not_found|not supported when using Codex with a ChatGPT account",
}
_PASSING_WORDS = {
    "overloaded": r"is at capacity",
    "server_error": r"experiencing high demand",
    "no_connection": _NO_CONNECTION,
}


def ended_badly(reply: str, error: str) -> ne.Turn:
    if _OWN_LIMIT.search(error) or _is_context_full(error):
        return ne.Turn(reply, status="stopped", error=error)
    return ne.Turn(reply, status="failed", error=error or "Codex failed and gave no reason")


def _is_context_full(error: str) -> bool:
    """Codex knows only OpenAI's words for that. It quotes any other 400's body, with no status."""
    is_about_the_request = error.startswith("{") or _status(error) in (400, 413, 422)
    return is_about_the_request and is_context_full(error)


def is_pointless_to_retry(notice: str) -> bool:
    """Codex would present a refused key, or a plan that is used up, five more times."""
    return _status(notice) == 403 or refuses_credential(notice) or is_used_up(notice)


def is_used_up(error: str) -> bool:
    return re.search(_PLAN_USED_UP, error) is not None


def refuses_credential(error: str) -> bool:
    return _status(error) == 401 or re.search(_REFUSED_CREDENTIAL, error) is not None


def is_unreachable(notice: str) -> bool:
    return re.search(_NO_CONNECTION, notice) is not None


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
