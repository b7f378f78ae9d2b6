"""Which log gets the files that the running code reads, so that they count as its inputs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from niceeval_core.model.identity import InputLog

current_reader: ContextVar[InputLog | None] = ContextVar("current_reader")
"""None: reads are nobody's input. In a thread that a user started it is not set at all."""
is_importing = ContextVar("is_importing", default=False)


@contextmanager
def reading_for(log: InputLog | None) -> Iterator[None]:
    """Inside this block, the project's files that are read go into this log."""
    token = current_reader.set(log)
    try:
        yield
    finally:
        current_reader.reset(token)


def untracked_reads() -> AbstractContextManager[None]:
    """For niceeval's own work on a project's files: what is read inside is nobody's input."""
    return reading_for(None)


def reading_cases() -> AbstractContextManager[None]:
    """For a case file. At import its rows count, each by itself; in an attempt the file does."""
    return untracked_reads() if is_importing.get() else nullcontext()
