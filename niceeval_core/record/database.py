"""Opening the record's SQLite file, and saying plainly what is wrong with it."""

import errno
import os
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError

FORMAT_VERSION = 2
FILE_NAME = "record.sqlite"
SUMMARY = "summary.json"
_BUSY_SECONDS = 60.0
_MOST_VARIABLES = 30_000
_WITHOUT_WRITING = "mode=ro&readonly_shm=1"
# A process's connections share the log's index: one opened during a read-only look could not write.
_opening = threading.Lock()
# A quota, a file size limit or a full disk can reach SQLite as a failed write.
_SIGNS_OF_NO_SPACE = ("SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")

_SCHEMA = """
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE runs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    experiment_id TEXT NOT NULL,
    completion TEXT,
    finished_at REAL,
    info BLOB NOT NULL,
    eval_ids BLOB NOT NULL
);
CREATE TABLE attempts (
    number INTEGER PRIMARY KEY,
    locator TEXT NOT NULL UNIQUE,
    run_id TEXT NOT NULL,
    experiment_id TEXT NOT NULL,
    eval_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    verdict TEXT NOT NULL,
    started_at REAL NOT NULL,
    duration_seconds REAL NOT NULL,
    details BLOB,
    identity TEXT,
    case_digest TEXT,
    inputs TEXT
);
CREATE INDEX attempts_by_eval ON attempts (experiment_id, eval_id);
CREATE TABLE evidence (attempt INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, body BLOB NOT NULL);
CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE members (
    run_id TEXT NOT NULL,
    eval_id TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    locator TEXT
);
CREATE INDEX members_by_run ON members (run_id);
CREATE TABLE identities (digest TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE inputs (
    log TEXT NOT NULL,
    position INTEGER NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (log, position)
) WITHOUT ROWID;
CREATE TABLE adoptions (
    attempt INTEGER NOT NULL,
    run_id TEXT NOT NULL,
    newest_attempt INTEGER NOT NULL,
    identity TEXT NOT NULL,
    case_digest TEXT,
    inputs TEXT
);
CREATE TABLE owners (id TEXT PRIMARY KEY, process TEXT NOT NULL, beat_at REAL NOT NULL);
CREATE TABLE locks (
    owner TEXT NOT NULL,
    ticket INTEGER NOT NULL,
    experiment_id TEXT NOT NULL,
    eval_id TEXT NOT NULL,
    PRIMARY KEY (owner, ticket)
) WITHOUT ROWID;
CREATE TABLE sandboxes (
    name TEXT PRIMARY KEY,
    origin TEXT NOT NULL,
    owner TEXT NOT NULL,
    process TEXT NOT NULL,
    created_at REAL NOT NULL,
    kept_id TEXT
);
CREATE TABLE snapshots (recipe TEXT PRIMARY KEY, inputs TEXT NOT NULL);
CREATE TABLE duties (id TEXT PRIMARY KEY, experiment_id TEXT NOT NULL, owner TEXT NOT NULL);
CREATE TABLE leases (
    key TEXT PRIMARY KEY,
    token TEXT NOT NULL,
    experiment_id TEXT NOT NULL,
    owner TEXT NOT NULL,
    process TEXT NOT NULL,
    taken_at REAL NOT NULL
)
"""
# What each later format adds. `stamped_by` is the run that executed or accepted the attempt.
_MIGRATIONS = {
    2: """CREATE TABLE retirements (
        locator TEXT NOT NULL, stamped_by TEXT NOT NULL, PRIMARY KEY (locator, stamped_by)
    ) WITHOUT ROWID"""
}


class RecordError(ConfigError):
    """The record cannot be read or written."""


def open_for_writing(folder: Path) -> sqlite3.Connection:
    """Create the record if there is none, and bring an older one up to this format."""
    with explained(folder):
        # A record beside the summary would hide the export's results from then on.
        if (folder / SUMMARY).exists() and not (folder / FILE_NAME).exists():
            raise only_read(folder)
        folder.mkdir(parents=True, exist_ok=True)
        connection, version = _open(folder, "mode=rwc")
        try:
            if version == 0:
                _create(connection, folder)
            connection.execute("PRAGMA synchronous=NORMAL")
            if version < FORMAT_VERSION:
                _migrate(connection, folder)
        except BaseException:
            connection.close()
            raise
        return connection


def only_read(export: Path) -> ConfigError:
    return ConfigError(
        where=export,
        cause=_("this is an export, which is only read"),
        fix=_("`niceeval import` it into a record, and write to that"),
    )


def open_for_reading(folder: Path) -> sqlite3.Connection:
    """A read-only connection. A record that does not exist reads as empty, and is not created."""
    with explained(folder):
        if (folder / FILE_NAME).exists():
            connection, version = _open_even_if_unwritable(folder)
            if version != 0:
                connection.execute("PRAGMA query_only=ON")
                return connection
            connection.close()
        empty = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        empty.executescript(";".join((_SCHEMA, *_MIGRATIONS.values())))
        return empty


@contextmanager
def snapshot(folder: Path) -> Iterator[sqlite3.Connection]:
    """Read the record as it is at one moment, so that a run which ends cannot look killed."""
    with closing(open_for_reading(folder)) as connection, explained(folder):
        connection.execute("BEGIN")
        yield connection


@contextmanager
def writing(folder: Path) -> Iterator[sqlite3.Connection]:
    """Open the record for one transaction, outside a run."""
    with explained(folder), closing(open_for_writing(folder)) as opened, transaction(opened):
        yield opened


def _open_even_if_unwritable(folder: Path) -> tuple[sqlite3.Connection, int]:
    if os.access(folder, os.W_OK) and os.access(folder / FILE_NAME, os.W_OK):
        try:
            # Unlike "ro", this tidies away the write-ahead log when it closes.
            return _open(folder, "mode=rw")
        except sqlite3.OperationalError as error:
            # Even a reader makes an index of the log, for which a full disk has no room.
            if explain(folder, error).code != "record-full":
                raise
    return _open(folder, _WITHOUT_WRITING if _has_log(folder) else "immutable=1")


def _has_log(folder: Path) -> bool:
    try:
        return (folder / f"{FILE_NAME}-wal").stat().st_size > 0
    except FileNotFoundError:
        return False


def _open(folder: Path, mode: str) -> tuple[sqlite3.Connection, int]:
    """A connection and the format version, which is 0 for an empty file."""
    with _opening:
        if _has_log(folder):
            # Closing a writable connection would fold a killed run's log into the file, so a
            # record that is refused must be refused before there is one.
            with suppress(sqlite3.Error), closing(_connect(folder, _WITHOUT_WRITING)) as look:
                _version(look, folder)
        connection = _connect(folder, mode)
        try:
            return connection, _version(connection, folder)
        except BaseException:
            connection.close()
            raise


def _connect(folder: Path, mode: str) -> sqlite3.Connection:
    uri = f"{(folder / FILE_NAME).absolute().as_uri()}?{mode}"
    return sqlite3.connect(
        uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )


def _version(connection: sqlite3.Connection, folder: Path) -> int:
    # One statement, so that a record that another invocation is creating is seen whole or not yet.
    version, tables, has_meta = connection.execute(
        "SELECT (SELECT user_version FROM pragma_user_version), count(*), max(name='meta')"
        " FROM sqlite_master"
    ).fetchone()
    if (version == 0 and not tables) or (0 < version <= FORMAT_VERSION and has_meta):
        return int(version)
    if version <= FORMAT_VERSION:
        raise RecordError(
            where=folder,
            cause=_("{file} is some other database, not a record").format(file=FILE_NAME),
            fix=_("move it aside, or use another record with `--record DIR`; it was not touched"),
            code="record-damaged",
        )
    try:
        (producer,) = connection.execute("SELECT value FROM meta WHERE key='producer'").fetchone()
    except (sqlite3.Error, TypeError):
        producer = _("an unknown producer")
    cause = _("the record has format version {found}, from {producer}; this niceeval reads {ours}")
    raise RecordError(
        where=folder,
        cause=cause.format(found=version, producer=producer, ours=FORMAT_VERSION),
        fix=_("upgrade niceeval, or use another record with `--record DIR`; it was not touched"),
        code="record-newer",
    )


def _create(connection: sqlite3.Connection, folder: Path) -> None:
    # Only in a folder of our own: `--record .` must not hide a whole project from git.
    if all(entry.name.startswith(FILE_NAME) for entry in folder.iterdir()):
        (folder / ".gitignore").write_text("*\n")
    give_up = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            break
        except sqlite3.OperationalError as error:
            # When several invocations create one record, this does not wait as other writes do.
            if not is_busy(error) or time.monotonic() > give_up:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous=NORMAL")
    with transaction(connection):
        if _version(connection, folder) == 0:
            for statement in _SCHEMA.split(";"):
                connection.execute(statement)
            insert(connection, "meta", [("id", uuid.uuid4().hex)])
            connection.execute("PRAGMA user_version=1")


def _migrate(connection: sqlite3.Connection, folder: Path) -> None:
    """In one transaction, so that a record whose migration is killed is as it was."""
    with transaction(connection):
        for number in range(_version(connection, folder) + 1, FORMAT_VERSION + 1):
            connection.execute(_MIGRATIONS[number])
            connection.execute(f"PRAGMA user_version={number}")
        producer = f"niceeval {version('niceeval-core')}"
        insert(connection, "meta", [("producer", producer)], verb="OR REPLACE")


def is_busy(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        connection.execute("COMMIT")
    except BaseException:
        if connection.in_transaction:
            connection.execute("ROLLBACK")
        raise


def insert(
    connection: sqlite3.Connection, table: str, rows: Sequence[Sequence[object]], *, verb: str = ""
) -> None:
    """Many rows a statement: `executemany` would give up the GIL, and queue for it, at each row."""
    if not rows:
        return
    marks = f"({','.join('?' * len(rows[0]))})"
    most = min(500, _MOST_VARIABLES // len(rows[0]))
    for start in range(0, len(rows), most):
        chunk = rows[start : start + most]
        connection.execute(
            f"INSERT {verb} INTO {table} VALUES {','.join([marks] * len(chunk))}",
            [value for row in chunk for value in row],
        )


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise explain(folder, error) from error


def explain(folder: Path, error: Exception) -> RecordError:
    number = error.errno if isinstance(error, OSError) else None
    name = errno.errorcode.get(number, "") if number else getattr(error, "sqlite_errorname", "")
    if name.startswith(("SQLITE_FULL", "ENOSPC", "EDQUOT", "EFBIG", *_SIGNS_OF_NO_SPACE)):
        code, cause = "record-full", _("the disk is full, so the record cannot be written")
        fix = _("free some space and run again; all that was reported is stored")
    elif name.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN", "EACCES", "EPERM", "EROFS")):
        code, cause = "record-read-only", _("the record is read-only, or cannot be opened")
        fix = _("make its folder and files writable, or use another with `--record DIR`")
    elif name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        code, cause = "record-damaged", _("the record's file is damaged, or is not a record")
        fix = _("restore it, or move it aside; `sqlite3 {file} .recover` may save most of it")
    else:
        code, cause = "record-error", _("the record cannot be used")
        fix = _("check that it is a folder on a local disk, or use another with `--record DIR`")
    return RecordError(
        where=folder, cause=f"{cause} ({error})", fix=fix.format(file=FILE_NAME), code=code
    )
