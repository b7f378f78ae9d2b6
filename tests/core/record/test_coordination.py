import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import attrs
import psutil
import pytest
import trio

from niceeval_core.record.coordination import leases, leftovers, owners, teardowns
from niceeval_core.record.coordination.locks import open_ownership
from niceeval_core.record.database import RecordError, open_for_reading, open_for_writing
from niceeval_core.record.writer import open_writer


@pytest.fixture
def record(tmp_path):
    with closing(open_for_writing(tmp_path)) as connection:
        yield connection


def add_owner(record, id, *, silent_for=0, **changes):
    process = attrs.evolve(owners.this_process(), **changes).encode()
    record.execute("INSERT INTO owners VALUES (?, ?, ?)", (id, process, time.time() - silent_for))


def test_an_owner_here_lives_as_long_as_its_process_paused_but_not_as_a_zombie(record, tmp_path):
    script = (
        "import pathlib, sys; from niceeval_core.record import database;"
        "from niceeval_core.record.coordination import owners;"
        "owners.register(database.open_for_writing(pathlib.Path(sys.argv[1])), 'child');"
        "print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as child:
        try:
            child.stdout.readline()
            child.send_signal(signal.SIGSTOP)
            os.waitpid(child.pid, os.WUNTRACED)
            record.execute("UPDATE owners SET beat_at=0")
            with closing(open_for_reading(tmp_path)) as reading:
                assert owners.live_owners(reading) == {"child"}
            assert owners._start_time_by_psutil(child.pid) is not None
        finally:
            child.kill()
        record.execute("UPDATE owners SET beat_at=?", (time.time(),))
        while owners._start_time_by_psutil(child.pid):
            time.sleep(0.005)
        assert owners.live_owners(record) == set()
    assert owners.live_owners(record) == set()


def test_the_start_time_that_psutil_gives_stays_when_the_clock_is_set(monkeypatch):
    before, shown = owners._start_time_by_psutil(os.getpid()), psutil.Process().create_time()
    booted = psutil.boot_time()

    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: booted + 2)

    assert psutil.Process().create_time() != shown
    assert owners._start_time_by_psutil(os.getpid()) == before


def test_a_pid_that_another_process_now_has_is_no_owner(record):
    add_owner(record, "earlier", started="1")
    assert owners.live_owners(record) == set()


@pytest.mark.parametrize("space", ["another boot or namespace", None])
def test_an_owner_elsewhere_is_dead_after_thirty_silent_seconds(record, space):
    add_owner(record, "beating", space=space, silent_for=20, started="1")
    add_owner(record, "silent", space=space, silent_for=31)
    assert owners.live_owners(record) == {"beating"}


@pytest.mark.parametrize("damaged", ["", "[]", '{"pid": 1}'])
def test_an_owner_with_a_damaged_description_is_judged_by_its_beat(record, damaged):
    rows = [("beating", damaged, time.time()), ("silent", damaged, 0)]
    record.executemany("INSERT INTO owners VALUES (?, ?, ?)", rows)
    assert owners.live_owners(record) == {"beating"}


async def test_an_owner_leaves_with_its_own_locks_even_when_cancelled(record, tmp_path):
    async with open_writer(tmp_path) as writer:
        with trio.CancelScope() as scope:
            async with open_ownership(writer, "me"):
                assert owners.live_owners(record) == {"me"}
                record.execute("INSERT INTO locks VALUES ('me', 1, 'x', 'a'), ('you', 1, 'x', 'b')")
                scope.cancel()
                await trio.sleep_forever()
    assert owners.live_owners(record) == set()
    assert record.execute("SELECT owner FROM locks").fetchall() == [("you",)]


class FillingWriter:
    """A stand-in, whose disk is full after some writes."""

    def __init__(self, room):
        self.room, self.tried = room, []

    async def run(self, work, *args):
        self.tried.append((trio.current_time(), work.__name__))
        if len(self.tried) > self.room:
            raise RecordError(where="", cause="full", fix="")


async def test_an_owner_beats_every_ten_seconds_and_only_registering_may_fail(autojump_clock):
    writer = FillingWriter(room=1)
    async with open_ownership(writer, "me"):
        await trio.sleep(25)
    assert writer.tried == [(0, "register"), (10, "register"), (20, "register"), (25, "remove")]
    with pytest.raises(RecordError):
        await open_ownership(FillingWriter(room=0), "me").__aenter__()


def test_only_dead_owners_duties_are_adopted_and_by_one_heir_at_a_time(record):
    for owner in ("live", "heir", "late"):
        add_owner(record, owner)
    for experiment_id, owner in [("x", "live"), ("x", "dead"), ("x", "gone"), ("y", "dead")]:
        teardowns.owe(record, experiment_id, owner)

    assert teardowns.adopt(record, "x", "heir") == 2
    assert teardowns.adopt(record, "x", "late") is None
    owners.remove(record, "heir")
    assert teardowns.adopt(record, "x", "late") == 2
    teardowns.clear(record, "x", "late")
    assert teardowns.adopt(record, "x", "late") == 0
    assert teardowns.orphaned(record) == ["y"]


def test_a_lease_is_never_taken_from_anyone_and_only_its_token_releases_it(record):
    add_owner(record, "first")
    assert leases.take(record, "db", "t1", "x", "first") is None
    assert leases.take(record, "other", "t2", "x", "first") is None
    assert leases.take(record, "db", "t3", "y", "first").in_use
    owners.remove(record, "first")
    leases.release(record, "t3")
    assert not leases.take(record, "db", "t3", "x", "second").in_use
    leases.release(record, "t1")
    assert list(leases.standing(record)) == ["other"]


def test_a_lease_is_recovered_once_and_never_from_an_owner_that_came_back(record):
    leases.take(record, "db", "t1", "x", "first")
    shown = leases.standing(record)["db"]
    add_owner(record, "first")
    assert not leases.recover(record, shown, "t2", "second")
    leases.abandon(record, "t1")
    assert leases.recover(record, shown, "t2", "second")
    assert not leases.recover(record, shown, "t3", "third")
    assert leases.standing(record)["db"].owner == "second"


def test_only_leftovers_that_were_listed_and_still_are_such_are_removed(record):
    add_owner(record, "back", space=None, silent_for=60)
    record.execute("INSERT INTO locks VALUES ('back', 1, 'x', 'a'), ('dead', 1, 'x', 'b')")
    listed = leftovers.find(record)
    assert listed.owners == {"back": 1, "dead": 1}
    owners.register(record, "back")
    add_owner(record, "unlisted", started="1")

    assert leftovers.remove(record, listed).owners == {"dead": 1}
    assert leftovers.find(record).owners == {"unlisted": 0}
    assert record.execute("SELECT owner FROM locks").fetchall() == [("back",)]
