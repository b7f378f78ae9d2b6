"""The sole right to use the state that a `shared_state` key names. No lease ever expires."""

import os
import shlex
import sqlite3
import time

import attrs

from niceeval_core.i18n import _
from niceeval_core.record.coordination.copies import is_fresh_copy
from niceeval_core.record.coordination.owners import OwnerProcess, live_owners, this_process

_NOBODY = ""


@attrs.frozen(kw_only=True)
class Lease:
    """An experiment's hold on a key. One that is not `in_use` stays until it is recovered."""

    key: str
    token: str
    experiment_id: str
    owner: str
    process: OwnerProcess
    taken_at: float
    in_use: bool

    @property
    def is_abandoned(self) -> bool:
        return self.owner == _NOBODY

    def describe(self) -> str:
        if self.in_use:
            state = _("which is still running")
        else:
            state = _("whose clean-up failed") if self.is_abandoned else _("which is gone")
        return _(
            "the shared state {key!r} is leased to {experiment} "
            "(pid {pid} on {host}, since {time}), {state}"
        ).format(
            key=self.key,
            experiment=self.experiment_id,
            pid=self.process.pid,
            host=self.process.host,
            time=time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(self.taken_at)),
            state=state,
        )

    def recovery_command(self, command: str = "niceeval") -> str:
        words = ["exp", self.experiment_id, "--teardown", "--recover-shared-state", self.key]
        return f"{command} {shlex.join(words)}"


def new_token() -> str:
    return os.urandom(12).hex()


def standing(connection: sqlite3.Connection) -> dict[str, Lease]:
    """The leases that are held, by key."""
    statement = "SELECT key, token, experiment_id, owner, process, taken_at FROM leases"
    rows = [] if is_fresh_copy(connection) else connection.execute(statement).fetchall()
    live = live_owners(connection) if rows else set()
    return {
        key: Lease(
            key=key,
            token=token,
            experiment_id=experiment_id,
            owner=owner,
            process=OwnerProcess.decode(process),
            taken_at=taken_at,
            in_use=owner in live,
        )
        for key, token, experiment_id, owner, process, taken_at in rows
    }


def take(
    connection: sqlite3.Connection, key: str, token: str, experiment_id: str, owner: str
) -> Lease | None:
    """Take a lease. If another is in the way, return that one instead."""
    if other := standing(connection).get(key):
        return other
    row = (key, token, experiment_id, owner, this_process().encode(), time.time())
    connection.execute("INSERT INTO leases VALUES (?, ?, ?, ?, ?, ?)", row)
    return None


def recover(connection: sqlite3.Connection, shown: Lease, token: str, owner: str) -> bool:
    """Take it over if it is still as shown. The token changes, so only one recovery wins."""
    now = standing(connection).get(shown.key)
    if now is None or now.token != shown.token or now.in_use:
        return False
    release(connection, shown.token)
    return take(connection, shown.key, token, shown.experiment_id, owner) is None


def release(connection: sqlite3.Connection, token: str) -> None:
    connection.execute("DELETE FROM leases WHERE token=?", (token,))


def abandon(connection: sqlite3.Connection, token: str) -> None:
    """Leave it to be recovered. Nobody waits for it then, though its invocation goes on."""
    connection.execute("UPDATE leases SET owner=? WHERE token=?", (_NOBODY, token))
