"""Which of a failed request's retries are left to the CLI."""

from niceeval_adapter_claude_code.parser import Retrying


def cut_short(retry: Retrying, *, can_be_sent_again: bool) -> str | None:
    """The turn's error, if the CLI is not to make this retry itself."""
    status = retry.status or 0
    if status == 401:
        return "HTTP 401: the API key was refused. Check ANTHROPIC_API_KEY or api_key="
    if status == 403:
        return "HTTP 403: the API key may not make this request. Check its access to the model"
    if can_be_sent_again and (status == 429 or status >= 500):
        # The CLI's delay is the server's retry-after, where there is one. Its own first delay
        # is shorter, and random, so it would make equal errors look different.
        seconds = retry.delay_seconds
        wait = f"; retry after {seconds:.0f} s" if seconds >= 1 else ""
        return f"HTTP {status}: the API refused the request ({retry.reason}){wait}"
    return None
