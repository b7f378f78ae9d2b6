"""Owners are judged rightly in a record that was copied or moved, and after the clock is set."""

import shutil
import time
from contextlib import closing

import attrs
import pytest

from niceeval_core.record import database
from niceeval_core.record.coordination import leases, locks, owners, sandboxes, teardowns
from niceeval_core.record.writer import open_writer

ORIGIN = sandboxes.Origin(provider="local", settings={}, experiment_id="x", eval_id="e", attempt=0)
BUSY = ([("x", "e")], ["key"], ["running", "kept"])


def start_work(connection):
    owners.register(connection, "first")
    connection.execute("INSERT INTO locks VALUES ('first', 1, 'x', 'e')")
    leases.take(connection, "key", "token", "x", "first")
    teardowns.owe(connection, "x", "first")
    sandboxes.register(connection, "in use", ORIGIN, "first")
    sandboxes.register(connection, "kept", ORIGIN, "first")
    sandboxes.keep(connection, "kept", "id")


def seen_in(folder):
    with database.snapshot(folder) as connection:
        states = [each.state for each in sandboxes.stored(connection)]
        return locks.held_by_others(connection), list(leases.standing(connection)), states


@pytest.fixture
def original(tmp_path):
    with closing(database.open_for_writing(tmp_path / "original")) as connection:
        start_work(connection)
    return tmp_path / "original"


def test_a_copy_has_none_of_its_originals_locks_leases_duties_or_sandboxes(original, tmp_path):
    copy = shutil.copytree(original, tmp_path / "copy")

    assert seen_in(copy) == ([], [], [])
    with closing(database.open_for_writing(copy)) as connection:
        assert teardowns.orphaned(connection) == []
        owners.register(connection, "second")
        assert teardowns.adopt(connection, "x", "second") == 0
        assert owners.live_owners(connection) == {"second"}
    assert (seen_in(copy), seen_in(original)) == (([], [], []), BUSY)


@pytest.mark.parametrize("way", ["link", "move", "restore"])
def test_the_same_record_by_another_path_keeps_them(original, tmp_path, way):
    other = tmp_path / "other"
    if way == "link":
        other.symlink_to(original)
    elif way == "move":
        original.rename(other)
        database.open_for_writing(original).close()
    else:
        shutil.copytree(original, other)
        shutil.rmtree(original)

    with closing(database.open_for_writing(other)) as connection:
        owners.register(connection, "second")
    assert seen_in(other) == BUSY


@pytest.mark.parametrize("step", [-3600, 3600])
@pytest.mark.parametrize(("silent_for", "live"), [(20, {"contained"}), (40, set())])
def test_setting_the_clock_neither_kills_nor_revives_an_owner_in_another_container(
    tmp_path, monkeypatch, step, silent_for, live
):
    with closing(database.open_for_writing(tmp_path)) as connection:
        owners.register(connection, "contained")
        process = attrs.evolve(owners.this_process(), space="another namespace").encode()
        connection.execute("UPDATE owners SET process=?", (process,))
        wall, steady = time.time() + silent_for + step, time.monotonic() + silent_for
        monkeypatch.setattr(time, "time", lambda: wall)
        monkeypatch.setattr(time, "monotonic", lambda: steady)

        assert owners.live_owners(connection) == live
        owners.remove(connection, "contained")
        assert not connection.execute("SELECT * FROM meta WHERE key LIKE '%contained'").fetchall()


async def test_no_lock_is_granted_in_a_record_that_was_replaced(tmp_path):
    folder = tmp_path / "record"
    async with open_writer(folder) as writer:
        own = locks.Locks(writer, "me")
        assert await own.claim(locks.Claim(0, "x", "e", 0, None, 0)) == "granted"
        shutil.rmtree(folder)
        database.open_for_writing(folder).close()

        with pytest.raises(database.RecordError, match="deleted, replaced or moved"):
            await own.claim(locks.Claim(1, "x", "e", 1, None, 0))
