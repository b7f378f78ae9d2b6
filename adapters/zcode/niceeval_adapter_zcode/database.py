"""The messages that ZCode has stored in a HOME, wherever that is."""

import json
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import trio

import niceeval_core as ne
from niceeval_core.extend import json_fields as fields

Messages = dict[str, list[dict[str, Any]]]
_ORDER = "ORDER BY sequence IS NULL, sequence, time_created"


async def read_sessions(sandbox: ne.Sandbox, home: str) -> Messages | None:
    """By session id, in the shape that `session/read` gives. None if they cannot be read."""
    files = {}
    # The log first: what a checkpoint moves out of it meanwhile is then in the database.
    for name in ("db.sqlite-wal", "db.sqlite"):
        with suppress(OSError):
            files[name] = await sandbox.read_bytes(f"{home}/.zcode/cli/db/{name}")
    try:
        return await trio.to_thread.run_sync(_read, files) if "db.sqlite" in files else None
    except (sqlite3.Error, ValueError, TypeError, RecursionError):
        return None


def _read(files: dict[str, bytes]) -> Messages:
    sessions: Messages = {}
    parts: Messages = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        with closing(sqlite3.connect(Path(folder, "db.sqlite"))) as database:
            for message, text in database.execute(f"SELECT message_id, data FROM part {_ORDER}"):
                part = fields.mapping(json.loads(text))
                if isinstance(part.get("state"), str):
                    part["state"] = json.loads(part["state"])
                parts.setdefault(message, []).append(part)
            rows = database.execute(f"SELECT id, session_id, data FROM message {_ORDER}")
            for message, session, text in rows:
                found = {"info": json.loads(text), "parts": parts.get(message, [])}
                sessions.setdefault(session, []).append(found)
    return sessions
