"""What model APIs say when an account is empty, and when it only has to wait."""

import pytest

from niceeval_core.builtin.classifier import DefaultClassifier
from niceeval_core.model.failures import Failure
from niceeval_core.running.context.failures import _retry_after

PER_MINUTE = "You exceeded your current quota.\n* limit: 15\nPlease retry in 45.5s."


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        ("You exceeded your current quota, please check your plan", "quota"),
        ("credit_balance_exhausted", "quota"),
        ("project_spend_limit_exceeded", "quota"),
        ("organization_usage_limit_exceeded", "quota"),
        ("rate_limit_error: enforced_spend_limit_reached", "quota"),
        ("You have reached your specified workspace API usage limits", "quota"),
        ("rate_limit_exceeded", "rate_limit"),
        (PER_MINUTE, "rate_limit"),
    ],
)
def test_a_spending_limit_is_told_from_a_rate_limit(said, reason):
    found = DefaultClassifier()(Failure(text=f"HTTP 429: {said}", phase="agent.run"))
    assert (found.reason, found.retryable) == (reason, reason == "rate_limit")


@pytest.mark.parametrize(
    ("said", "seconds"),
    [(PER_MINUTE, 45.5), ("Please try again in 250ms.", 0.25), ("Later.", None)],
)
def test_a_wait_that_only_the_message_gives_is_read(said, seconds):
    assert _retry_after([], said) == seconds


class Attributes(dict):
    __getattr__ = dict.__getitem__


def test_a_response_that_raises_when_asked_for_its_headers_is_passed_over():
    error = RuntimeError("rate limit")
    error.response = Attributes(status=429)
    error.headers = {"Retry-After": "7"}

    assert _retry_after([error], str(error)) == 7
