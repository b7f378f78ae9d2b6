"""The classifier interface."""

from typing import Protocol

from niceeval_core.model.failures import Failure, FailureClass


class Classifier(Protocol):
    """Says whether a failure is worth a retry, and how far it reaches."""

    def __call__(self, failure: Failure, /) -> FailureClass | None:
        """Return None for no opinion; raising means the same. It must not block."""
