"""What a CLI's failed request to its model means for the run."""

import re

import attrs

from niceeval_core.model.failures import Failure, FailureClass, classify_status
from niceeval_core.model.turns import Turn, TurnStatus


@attrs.frozen(kw_only=True)
class FailedRequestTurn(Turn):
    """A turn that failed at a request to the model, for `CliAgent.classify` to read.

    `http_status` is None if no answer came. A request that the CLI `was_retried` is not sent again.
    """

    status: TurnStatus = "failed"
    http_status: int | None
    was_retried: bool = False
    retry_after_seconds: float | None = None


def classify_request(failure: Failure, *, gave_up_words: str) -> FailureClass | None:
    """`gave_up_words` in an error say that the CLI has retried the request itself."""
    turn = failure.turn
    if not isinstance(turn, FailedRequestTurn):
        gave_up = gave_up_words in failure.text
        turn = FailedRequestTurn(http_status=_status_in(failure.text), was_retried=gave_up)
    if (status := turn.http_status or 0) == 404:
        return FailureClass(reason="unknown_model", scope="experiment")
    found = classify_status(status, failure.text)
    # The request went to a model, which cannot act, so any server error may be retried.
    if found is None and (status >= 500 or turn.was_retried):
        found = FailureClass(retryable=True, reason="server_error")
    if found and turn.was_retried:
        return attrs.evolve(found, retryable=False)
    return found and attrs.evolve(found, retry_after_seconds=turn.retry_after_seconds)


def _status_in(text: str) -> int:
    """The status in an error worded "HTTP 429: ...", or 0."""
    found = re.search(r"\bHTTP (\d{3}):", text)
    # Adapters that word their errors so have always left these two to the default classifier.
    return int(found[1]) if found and found[1] not in ("407", "408") else 0
