"""A record of format 1 is brought to today's format by the first command that writes to it."""

import contextlib
import itertools
import shutil
import signal
import sqlite3
import subprocess
import sys

import pytest
from compatibility.freeze import HERE

from niceeval_core.record.database import FORMAT_VERSION
from support.projects import Project

# It kills itself just before its nth statement.
MIGRATES = """
import itertools, os, pathlib, signal, sys
from niceeval_core.record import database

connect, statements = database._connect, itertools.count()

def die_in_time(statement):
    if next(statements) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

def watched(*arguments):
    connection = connect(*arguments)
    connection.set_trace_callback(die_in_time)
    return connection

database._connect = watched
database.open_for_writing(pathlib.Path(sys.argv[1]))
"""


@pytest.fixture
def project(tmp_path):
    project = Project(shutil.copytree(HERE / "format_1/project", tmp_path / "project"))
    shutil.copytree(HERE / "format_1/record", project.root / ".niceeval")
    with contextlib.closing(sqlite3.connect(project.root / ".niceeval/record.sqlite")) as record:
        record.execute("PRAGMA journal_mode=WAL")  # as the release left it
    return project


def contents(folder):
    """Its version, whether it has the new table, and the rows that hold results."""
    with contextlib.closing(sqlite3.connect(folder / "record.sqlite")) as record:
        (version,) = record.execute("PRAGMA user_version").fetchone()
        tables = {name for (name,) in record.execute("SELECT name FROM sqlite_master")}
        held = ("runs", "attempts", "evidence", "blobs", "members", "inputs", "adoptions")
        rows = [record.execute(f"SELECT * FROM {table}").fetchall() for table in held]
    return version, "retirements" in tables, rows


def test_reading_leaves_it_as_it_is_and_a_run_migrates_it_and_reuses_its_results(project):
    before = contents(project.root / ".niceeval")
    project.run("show")
    assert project.json("exp", "--dry")["reused"] == 3
    assert contents(project.root / ".niceeval") == before

    assert project.exp(code=1).counts["carried"] == 3

    assert contents(project.root / ".niceeval")[:2] == (FORMAT_VERSION, True)


def test_a_kill_at_any_statement_leaves_the_old_format_whole(project, tmp_path):
    _version, _has_table, rows = before = contents(project.root / ".niceeval")

    for last in itertools.count():
        copy = shutil.copytree(project.root / ".niceeval", tmp_path / f"killed-{last}")
        ended = subprocess.run([sys.executable, "-c", MIGRATES, copy, str(last)])
        if ended.returncode == 0:
            break
        assert ended.returncode == -signal.SIGKILL
        assert contents(copy) == before

    assert last > 5
    assert contents(copy) == (FORMAT_VERSION, True, rows)
    assert project.exp("--record", tmp_path / f"killed-{last - 1}", code=1).counts["carried"] == 3
