import pytest

import niceeval_core as ne


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("RateLimitError: Error code: 429", "rate_limit"),
        ("HTTP 529: overloaded_error", "overloaded"),
        ("getaddrinfo ENOTFOUND models.example", "no_connection"),
        ("ConnectError: All connection attempts failed", "no_connection"),
        ("FileNotFoundError: prompt.txt", None),
        ("ModuleNotFoundError: No module named 'x'", None),
        ("DisconnectError: the peer left", None),
        ("ValueError: moderate limit exceeded", None),
        ("IndexError: there are only 429 rows", None),
        ("Error code: 429 - insufficient_quota", None),
    ],
)
def test_only_a_refused_request_is_retryable(text, reason):
    found = ne.get_classifier("default")(ne.Failure(text=text, phase="agent.run"))
    assert (found.reason if found and found.retryable else None) == reason
