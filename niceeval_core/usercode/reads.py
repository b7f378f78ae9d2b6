"""For whom the running code works, so that what it reads counts among that one's inputs."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

ANYONE = object()
"""The reader in a thread that a user started, which may be working for any attempt."""
IMPORT = object()
"""The reader while eval and experiment files are imported."""

HOST_COMMAND = "niceeval.host_command"
"""The audit event of `note_host_command`."""

current_reader: ContextVar[object] = ContextVar("current_reader", default=ANYONE)
"""One of those two, an agent or an attempt. With None, reads are nobody's input."""


@contextmanager
def reading_for(reader: object) -> Iterator[None]:
    """Inside this block, what is read is an input of `reader`."""
    token = current_reader.set(reader)
    try:
        yield
    finally:
        current_reader.reset(token)


def untracked_reads() -> AbstractContextManager[None]:
    """For niceeval's own work on a project's files: what is read inside is nobody's input."""
    return reading_for(None)


def note_host_command(words: Sequence[str], *, is_the_users: bool = False) -> None:
    """Say that a sandbox on this machine runs a command, which may name files here.

    It counts if it `is_the_users`, or if a user's code is what calls this.
    """
    sys.audit(HOST_COMMAND, words, is_the_users)


def reading_cases() -> AbstractContextManager[None]:
    """For a case file. At import its rows count, each by itself; in an attempt the file does."""
    return untracked_reads() if current_reader.get() is IMPORT else nullcontext()
