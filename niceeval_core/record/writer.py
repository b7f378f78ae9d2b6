"""The one thread that writes to the record. It commits together whatever is waiting."""

import os
import queue
import sqlite3
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from niceeval_core.i18n import _
from niceeval_core.record.database import (
    FILE_NAME,
    RecordError,
    explain,
    is_busy,
    open_for_writing,
    transaction,
)
from niceeval_core.usercode.reads import untracked_reads
from niceeval_core.usercode.threads import Future

T = TypeVar("T")
Item = TypeVar("Item")
Batch: TypeAlias = Callable[[sqlite3.Connection, list[Item]], Sequence[T] | None]
"""Writes many items of one kind, and returns a result for each, or None."""
_Write: TypeAlias = tuple[Batch[Any, Any], Any, Future[Any] | None]


class Writer:
    """The queue of writes to the record, and the work of the thread that commits them."""

    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self._folder = folder
        self._connection = connection
        self._queue: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._places: dict[Path, os.stat_result] = {}
        self.depend_on(folder / FILE_NAME)

    def depend_on(self, path: Path) -> None:
        with untracked_reads():
            self._places[path] = os.stat(path)

    def missing_place(self) -> Path | None:
        """The record's file, or a path that it depends on, if that is no longer what it was.

        SQLite does not notice. Writes still succeed, so a record that was moved loses nothing.
        """
        for path, before in self._places.items():
            with suppress(OSError), untracked_reads():
                if os.path.samestat(before, os.stat(path)):
                    continue
            return path
        return None

    def check_places(self) -> None:
        if path := self.missing_place():
            raise RecordError(
                where=path,
                cause=_("this was deleted, replaced or moved during the run, so the run stops"),
                fix=_("run again; a record that was only moved holds every finished attempt"),
                code="record-moved",
            )

    async def write(self, batch: Batch[Item, T], item: Item) -> T:
        """Return once it is committed. That cannot be cancelled, so the caller always knows.

        Raises:
            RecordError: Nothing of the item was written.
        """
        future: Future[T] = Future()
        self._queue.put((batch, item, future))
        return await future.shielded_result()

    def write_soon(self, batch: Batch[Any, Any], item: object) -> None:
        """For what may be lost without harm. It is still ordered with all other writes."""
        self._queue.put((batch, item, None))

    async def run(self, work: Callable[..., T], *args: Any) -> T:
        """Commit `work(connection, *args)`, for what is too rare to batch."""
        return await self.write(lambda connection, _items: [work(connection, *args)], None)

    def _serve(self, closed: Future[None]) -> None:
        closing = False
        while not closing:
            waiting = [self._queue.get()]
            while not self._queue.empty():
                waiting.append(self._queue.get_nowait())
            closing = waiting[-1] is None
            self._commit([write for write in waiting if write is not None])
        self._connection.close()
        closed.set_result(None)

    def _commit(self, writes: list[_Write]) -> None:
        while writes:
            try:
                outcomes = self._try(writes)
            except Exception as error:
                if is_busy(error):
                    continue  # another invocation is paused in a write; paid work can wait
                self._isolate(writes, error)
            else:
                for future, result in outcomes:
                    if future is not None:
                        future.set_result(result)
            return

    def _isolate(self, writes: list[_Write], error: Exception) -> None:
        """One write that cannot be done must not take the others with it."""
        if len(writes) > 1:
            for write in writes:
                self._commit([write])
        elif future := writes[0][2]:
            is_storage = isinstance(error, sqlite3.Error | OSError)
            future.set_exception(explain(self._folder, error) if is_storage else error)

    def _try(self, writes: list[_Write]) -> list[tuple[Future[Any] | None, Any]]:
        by_batch: dict[Batch[Any, Any], list[_Write]] = {}
        for write in writes:
            by_batch.setdefault(write[0], []).append(write)
        outcomes: list[tuple[Future[Any] | None, Any]] = []
        with transaction(self._connection):
            for batch, group in by_batch.items():
                results = batch(self._connection, [write[1] for write in group])
                futures = [write[2] for write in group]
                outcomes += zip(futures, results or [None] * len(group), strict=True)
        return outcomes


@asynccontextmanager
async def open_writer(folder: Path) -> AsyncIterator[Writer]:
    writer = Writer(folder, open_for_writing(folder))
    closed: Future[None] = Future()
    threading.Thread(
        target=writer._serve, args=(closed,), name="niceeval-record", daemon=True
    ).start()
    try:
        yield writer
    finally:
        writer._queue.put(None)
        await closed.shielded_result()
