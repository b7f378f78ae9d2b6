"""Which of a failed request's retries are left to the CLI."""

from niceeval_adapter_claude_code.parser import Retrying
from niceeval_core.extend import FailedRequestTurn


def cut_short(retry: Retrying, *, can_be_sent_again: bool) -> FailedRequestTurn | None:
    """The failed turn, if the CLI is not to make this retry itself."""
    status, wait = retry.status or 0, None
    if status == 401:
        why = "the API key was refused. Check ANTHROPIC_API_KEY or api_key="
    elif status == 403:
        why = "the API key may not make this request. Check its access to the model"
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
