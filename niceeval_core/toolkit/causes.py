"""Finding what really went wrong in an exception."""

from collections.abc import Iterator

import trio


def innermost(error: BaseException) -> BaseException:
    """Look through the groups that nurseries wrap an exception in."""
    while isinstance(error, BaseExceptionGroup):
        members = [innermost(each) for each in error.exceptions]
        error = next((each for each in members if not isinstance(each, trio.Cancelled)), members[0])
    return error


def causes(error: BaseException) -> Iterator[BaseException]:
    """The exception, then what it was raised from, and so on."""
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link := innermost(link)) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
