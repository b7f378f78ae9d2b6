"""Saying whose input a file is, when the code that is running now reads one."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from niceeval_core.model.identity import InputLog

current_reader: ContextVar[InputLog | None] = ContextVar("current_reader")
"""None: reads are nobody's input. In a thread that a user started it is not set at all."""
is_importing = ContextVar("is_importing", default=False)


@contextmanager
def reading_for(log: InputLog | None) -> Iterator[None]:
    token = current_reader.set(log)
    try:
        yield
    finally:
        current_reader.reset(token)


@contextmanager
def reading_cases() -> Iterator[None]:
    """At import, each row counts by itself and the file does not. In an attempt it is any file."""
    with reading_for(None) if is_importing.get() else nullcontext():
        yield
