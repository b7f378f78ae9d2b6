"""Every sandbox that may exist. A row is written before its sandbox, and removed after it."""

import contextlib
import json
import sqlite3
import time
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import attrs

from niceeval_core.model.identity import Input
from niceeval_core.model.values import Json
from niceeval_core.record.coordination.copies import is_fresh_copy
from niceeval_core.record.coordination.owners import OwnerProcess, live_owners, this_process

State: TypeAlias = Literal["running", "kept", "orphan", "unverified"]


@attrs.frozen(kw_only=True)
class Origin:
    """The provider and the attempt that a sandbox came from.

    `settings` make the provider again. They are None if some are secret, or are not JSON.
    """

    provider: str
    settings: Mapping[str, Json] | None
    experiment_id: str
    eval_id: str
    attempt: int


@attrs.frozen(kw_only=True)
class StoredSandbox:
    """A sandbox that the record lists. Its `id` is known once it is kept.

    It is `unverified` if its owner is on another host and has fallen silent.
    """

    name: str
    origin: Origin
    state: State
    id: str | None
    host: str
    created_at: float


def register(
    connection: sqlite3.Connection, name: str, origin: Origin, owner: str
) -> dict[str, str]:
    """List a sandbox that is about to be made, and return the labels to create it with."""
    row = (name, json.dumps(attrs.asdict(origin)), owner, this_process().encode(), time.time())
    connection.execute("INSERT INTO sandboxes VALUES (?, ?, ?, ?, ?, NULL)", row)
    (record_id,) = connection.execute("SELECT value FROM meta WHERE key='id'").fetchone()
    return {"niceeval.record": record_id, "niceeval.owner": owner}


def keep(connection: sqlite3.Connection, name: str, id: str) -> None:
    connection.execute("UPDATE sandboxes SET kept_id=? WHERE name=?", (id, name))


def forget(connection: sqlite3.Connection, names: list[str]) -> None:
    connection.executemany("DELETE FROM sandboxes WHERE name=?", [(name,) for name in names])


def stored(connection: sqlite3.Connection) -> list[StoredSandbox]:
    statement = "SELECT * FROM sandboxes ORDER BY created_at"
    rows = [] if is_fresh_copy(connection) else connection.execute(statement).fetchall()
    live = live_owners(connection) if rows else set()
    found = []
    for name, origin, owner, encoded, created_at, kept_id in rows:
        process = OwnerProcess.decode(encoded)
        state: State = "unverified" if process.is_running() is None else "orphan"
        if kept_id is not None or owner in live:
            state = "running" if kept_id is None else "kept"
        with contextlib.suppress(ValueError, TypeError):
            found.append(
                StoredSandbox(
                    name=name,
                    origin=Origin(**json.loads(origin)),
                    state=state,
                    id=kept_id,
                    host=process.host,
                    created_at=created_at,
                )
            )
    return found


def snapshot_inputs(connection: sqlite3.Connection, recipe: str) -> list[Input] | None:
    """What cached steps used when they last ran. An attempt that skips them depends on it too."""
    for (text,) in connection.execute("SELECT inputs FROM snapshots WHERE recipe=?", (recipe,)):
        with contextlib.suppress(ValueError, TypeError):
            return [
                Input(kind, path, tuple(more), sum) for kind, path, more, sum in json.loads(text)
            ]
    return None


def note_snapshot(connection: sqlite3.Connection, recipe: str, inputs: Sequence[Input]) -> None:
    connection.execute(
        "INSERT OR REPLACE INTO snapshots VALUES (?, ?)", (recipe, json.dumps(inputs))
    )
