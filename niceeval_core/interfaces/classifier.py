"""The classifier interface, and what an exception can say of itself."""

from typing import Protocol, runtime_checkable

from niceeval_core.model.failures import Failure, FailureClass
from niceeval_core.model.usage import Usage


class Classifier(Protocol):
    """A function that says whether a failure is worth a retry, and how far it reaches."""

    def __call__(self, failure: Failure, /) -> FailureClass | None:
        """Return None for no opinion; raising means the same. It must not block."""


@runtime_checkable
class HasFailureClass(Protocol):
    """An exception that classifies itself. It is believed before any classifier is asked."""

    @property
    def failure_class(self) -> FailureClass | None: ...


@runtime_checkable
class HasUsage(Protocol):
    """An exception from a grader that had already spent something, which is then counted."""

    @property
    def usage(self) -> Usage | None: ...
