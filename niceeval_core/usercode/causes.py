"""Finding what really went wrong in an exception."""

from collections.abc import Iterable, Iterator

import trio


def innermost(error: BaseException) -> BaseException:
    """Look through the groups that nurseries wrap an exception in."""
    while isinstance(error, BaseExceptionGroup):
        members = [innermost(each) for each in error.exceptions]
        error = next((each for each in members if not isinstance(each, trio.Cancelled)), members[0])
    return error


def is_cancellation(error: BaseException | None) -> bool:
    return error is not None and isinstance(innermost(error), trio.Cancelled)


def causes(error: BaseException) -> Iterator[BaseException]:
    """The exception, then what it was raised from, and so on."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link := innermost(link)) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)


def drop_tracebacks(errors: Iterable[BaseException]) -> None:
    """Free their frames now. A frame that names its own exception is in a cycle with it."""
    left = list(errors)
    while left:
        if (error := left.pop()).__traceback__ is not None:
            error.__traceback__ = None
            left += filter(None, (error.__cause__, error.__context__))
            left += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
