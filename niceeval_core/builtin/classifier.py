"""The default classifier of failures, which is asked after all others."""

import re

from niceeval_core.model.failures import Failure, FailureClass, is_out_of_credit

# Only signs that a request was refused outright: after anything else, work may have been done.
_STATUS = r"(?:status|code|http|error)\W{0,4}(?:code\W{0,4})?"
_REFUSALS = {
    "rate_limit": rf"(?<![a-z])rate[ _-]?limit|too many requests|{_STATUS}429\b",
    "overloaded": rf"overloaded|at capacity|service unavailable|{_STATUS}(?:503|529)\b",
    "no_connection": (
        r"connection ?refused|\b(?:econnrefused|enotfound|eai_again)\b"
        r"|(?<!dis)connect(?:error|timeout)"
        r"|all connection attempts failed|name or service not known|could not resolve host"
        r"|temporary failure in name resolution|failed to connect to|network is unreachable"
    ),
}


class DefaultClassifier:
    """The classifier that retries a refused request. It never widens a failure's scope."""

    def __call__(self, failure: Failure, /) -> FailureClass | None:
        if is_out_of_credit(failure.text):
            return FailureClass(reason="quota")
        for reason, signs in _REFUSALS.items():
            if re.search(signs, failure.text, re.IGNORECASE):
                return FailureClass(retryable=True, reason=reason)
        return None
