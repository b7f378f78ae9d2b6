"""The table of HTTP statuses and the reader of Retry-After, which adapters and graders share."""

import email.utils
import time

import pytest

import niceeval_core as ne
from niceeval_core.extend import classify_status, retry_after_seconds


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (429, "slow down", ne.FailureClass(retryable=True, reason="rate_limit")),
        (429, "insufficient_quota", ne.FailureClass(reason="quota", scope="experiment")),
        (400, "Credit balance is too low", ne.FailureClass(reason="quota", scope="experiment")),
        (503, "insufficient_quota", ne.FailureClass(retryable=True, reason="overloaded")),
        (407, "", ne.FailureClass(reason="authentication", scope="experiment")),
        *((status, "", None) for status in (200, 307, 400, 404, 409, 500, 502)),
    ],
)
def test_a_status_has_a_class_only_if_it_means_the_same_to_every_caller(status, body, expected):
    assert classify_status(status, body) == expected


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after": 7}, 7),
        ({"retry-after": "2", "Retry-After-Ms": "1500"}, 1.5),
        ({"retry-after": "2", "retry-after-ms": "soon"}, 2),
        ({}, None),
        *(({"retry-after": text}, None) for text in ("", "soon", "0", "-1", "inf", "nan")),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, None),
        ({"retry-after": f"Wed, 21 Oct {'9' * 30} 07:28:00 GMT"}, None),
    ],
)
def test_a_wait_is_read_or_ignored(headers, seconds):
    assert retry_after_seconds(headers) == seconds


def test_a_date_is_a_wait_from_now():
    date = email.utils.formatdate(time.time() + 600, usegmt=True)

    assert 500 < retry_after_seconds({"retry-after": date}) <= 600
