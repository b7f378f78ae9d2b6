"""`clean --superseded` frees space, and changes no answer about today's project."""

import os
import random
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import niceeval_core as ne
from support import processes

stage = processes.stage
CLEAN = ("clean", "--superseded")
# Its mood is in a variable of the test runner, so that it is no part of any identity.
EXPERIMENT = """
import subprocess

@ne.agent
def bot(prompt):
    mood = subprocess.check_output(["sh", "-c", "echo $PYTEST_MOOD"], text=True).strip()
    if mood == "broken":
        raise OSError(mood)
    return ("no" if mood == "wrong" else "yes") + " and so on" * 5000

experiment = ne.Experiment(agent=bot, flags={{"edition": {edition}}})
"""
EVAL = """
from pathlib import Path

@ne.evaluation
async def asks(t):
    turn = await t.send(Path("prompt.txt").read_text())
    t.check(turn.message, includes({wanted!r}))
"""
# It dies at the first statement that starts with the given words.
KILLED_AT = """
import os, signal, sqlite3, sys
from niceeval_core.cli.main import main

words, connect = sys.argv.pop(1), sqlite3.connect

def watched(*args, **options):
    connection = connect(*args, **options)
    connection.set_trace_callback(
        lambda statement: statement.startswith(words) and os.kill(os.getpid(), signal.SIGKILL)
    )
    return connection

sqlite3.connect = watched
main()
"""


class Lab:
    def __init__(self, project):
        self.project = project
        self.file = project.root / ".niceeval/record.sqlite"
        project.write("prompt.txt", "Well?")
        self.edit(1)
        self.grade("one", "yes")

    def edit(self, edition, name="main"):
        self.project.module(f"experiments/{name}.py", EXPERIMENT.format(edition=edition))

    def grade(self, name, wanted):
        self.project.module(f"evals/eval_{name}.py", EVAL.format(wanted=wanted))

    def run(self, *args, mood=""):
        """The locator of the last attempt."""
        finished = self.project.exp(*args, code=None, env={"PYTEST_MOOD": mood}).finished
        return finished[-1]["locator"] if finished else None

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.file)) as connection, connection:
            return connection.execute(statement, values).fetchall()

    def stored(self):
        return {locator for (locator,) in self.sql("SELECT locator FROM attempts")}

    def decisions(self):
        slots = self.project.json("exp", "--dry")["matrix"]
        return [(each["action"], each["reason"], each.get("locator")) for each in slots]

    def answers(self):
        return self.decisions(), self.project.json("show", code=None)

    def clean(self, *args):
        before = self.answers()
        done = self.project.json(*CLEAN, *args, "--yes")["superseded"]
        assert self.answers() == before
        return done

    def with_an_old_result(self):
        old = self.run()
        self.edit(2)
        return old, self.run()


@pytest.fixture
def lab(project):
    return Lab(project)


def test_it_lists_first_and_with_yes_the_file_shrinks(lab):
    old, new = lab.with_an_old_result()
    size = lab.file.stat().st_size

    listed = lab.project.run(*CLEAN, code=1).stdout
    expected = lab.project.json(*CLEAN, code=1)
    assert "superseded attempts of main: 1" in listed
    assert "That frees about" in listed
    assert (expected["cleaned"], lab.stored()) == (False, {old, new})

    done = lab.clean()
    assert lab.stored() == {new}
    assert (done["attempts"], len(done["removedRunIds"])) == (1, 1)
    assert done["bytes"] == size - lab.file.stat().st_size > expected["superseded"]["bytes"] / 2 > 0
    assert [len(lab.sql(f"SELECT * FROM {each}")) for each in ("identities", "runs")] == [1, 1]
    assert lab.project.run(*CLEAN).stdout == "Nothing to clean.\n"


def test_a_file_or_a_log_goes_only_with_the_last_attempt_that_names_it(lab):
    lab.run()
    lab.grade("one", "so on")
    lab.run()
    lab.edit(2)
    new = lab.run()
    lab.edit(1, "other")
    lab.run("other")
    (lab.project.root / "experiments/other.py").unlink()
    lab.sql("INSERT INTO inputs VALUES ('unread', 0, '[]'), ('spent', 0, '[]')")
    lab.sql("""UPDATE attempts SET inputs='{"unread": 1, "spent": 1}' WHERE number=1""")
    lab.sql("UPDATE attempts SET inputs='damaged' WHERE number=2")
    lab.sql("""UPDATE attempts SET inputs='{"unread": 0}' WHERE number=4""")

    assert lab.clean()["attempts"] == 2

    logs = {log for (log,) in lab.sql("SELECT log FROM inputs")}
    assert logs & {"unread", "spent"} == {"unread"}
    assert len(lab.sql("SELECT * FROM blobs")) == 1
    assert "so on" in lab.project.run("show", new, "--source").stdout


def test_a_stale_result_stays_until_a_graded_one_has_replaced_it(lab):
    first, second = lab.with_an_old_result()
    lab.edit(3)
    assert lab.clean()["experiments"][0]["unreplaced"] == 2

    errored = lab.run(mood="broken")
    lab.clean()
    assert lab.stored() == {first, second, errored}


def test_the_tries_behind_a_rerolled_warning_stay(lab):
    lab.run(mood="wrong")
    lab.edit(2)
    tries = {lab.run(mood="wrong"), lab.run("--rerun", mood="broken"), lab.run("--rerun")}

    lab.clean()

    assert lab.stored() == tries
    assert "rerolled" in [each["code"] for each in lab.project.json("show")["warnings"]]


def test_a_pass_stays_as_the_first_try_of_a_slot_that_then_failed(lab):
    tries = {lab.run(), lab.run("--rerun", "all", mood="wrong")}

    assert (lab.clean()["attempts"], lab.stored()) == (0, tries)


@pytest.mark.parametrize(
    "mishap",
    [
        "UPDATE runs SET completion='interrupted' WHERE number=2",
        "UPDATE evidence SET checksum=0 WHERE attempt=2",
    ],
)
def test_the_last_complete_run_and_what_a_damaged_result_replaced_stay(lab, mishap):
    both = set(lab.with_an_old_result())
    lab.sql(mishap)

    assert (lab.clean()["attempts"], lab.stored()) == (0, both)


def test_the_original_of_a_regraded_result_stays_with_its_own_tries(lab):
    lab.run()
    lab.edit(2)
    tries = {lab.run(mood="wrong"), lab.run("--rerun")}
    lab.grade("one", "so on")
    before = lab.stored()
    regraded = lab.run("--regrade")
    (first_try_regraded,) = lab.stored() - before - {regraded}

    lab.clean()

    assert lab.stored() == {*tries, regraded, first_try_regraded}


def test_an_accepted_result_stays_and_does_not_outlive_what_replaced_it(lab):
    lab.run()
    lab.edit(2)
    passed, failed = lab.run(), lab.run("--rerun", "all", mood="wrong")
    lab.edit(3)
    lab.project.run("accept", passed)

    lab.clean()

    assert lab.stored() == {passed, failed}
    lab.edit(2)
    assert lab.decisions() == [("reuse", "unchanged", failed)]


def test_a_newer_result_goes_when_its_edit_is_undone(lab):
    old, _undone = lab.with_an_old_result()
    lab.edit(1)
    lab.run()

    lab.clean()

    assert lab.stored() == {old}


def test_a_run_that_loses_some_attempts_says_that_it_is_incomplete(lab):
    lab.grade("two", "never said")
    lab.run()
    lab.grade("two", "yes")
    lab.run()

    (thinned,) = lab.clean()["thinnedRunIds"]

    shown = lab.project.json("show", "--run", thinned, code=None)
    assert [each["code"] for each in shown["warnings"]] == ["run-incomplete"]
    lab.project.run("compare", "main", thinned, "--gate", code=1)


def test_the_attempts_of_an_eval_that_is_gone_are_counted_apart(lab):
    lab.grade("two", "yes")
    lab.run()
    (lab.project.root / "evals/eval_two.py").unlink()
    kept = lab.run()

    assert "of evals that it no longer has: 1" in lab.project.run(*CLEAN, code=1).stdout
    assert lab.clean()["experiments"][0]["ofGoneEvals"] == 1
    assert lab.stored() == {kept}


def test_what_the_project_cannot_judge_stays_unless_it_is_named(lab):
    lab.edit(1, "other")
    other = lab.run("other")
    (lab.project.root / "experiments/other.py").unlink()
    with ne.open_record(lab.file.parent) as record, record.writer(producer="theirs") as writer:
        run = writer.run(experiment_id="main", agent="old", started_at="2020-01-01")
        foreign = run.write_attempt(eval_id="one/asks", verdict="failed")
    _old, new = lab.with_an_old_result()

    assert lab.clean()["keptExperimentIds"] == ["other"]
    assert lab.stored() == {other, foreign, new}
    lab.project.run(*CLEAN, "--experiment", "oth", "--yes", code=1)
    assert lab.clean("--experiment", "other", "--older-than", "1d")["attempts"] == 0
    lab.clean("--experiment", "other")
    assert lab.stored() == {foreign, new}


def test_older_than_spares_what_is_recent(lab):
    old, recent = lab.with_an_old_result()
    lab.edit(3)
    new = lab.run()
    month_ago = "json_set(CAST(info AS TEXT), '$.startedAt', unixepoch() - 31 * 86400.0)"
    lab.sql(f"UPDATE runs SET info=CAST({month_ago} AS BLOB) WHERE number=1")
    lab.sql("UPDATE attempts SET started_at=started_at - 31 * 86400 WHERE locator=?", old)

    assert lab.clean("--older-than", "32d")["attempts"] == 0
    lab.clean("--older-than", "30d")
    assert lab.stored() == {recent, new}


def test_it_refuses_a_bad_age_a_broken_project_and_no_project(lab, tmp_path):
    both = set(lab.with_an_old_result())
    for age in ("30", "0d", "-1d", "1month", ""):
        refusal = lab.project.run(*CLEAN, f"--older-than={age}", "--yes", code=1)
        assert "such as 30d" in refusal.stderr
    lab.project.run("clean", "--older-than=30d", "--yes", code=1)
    lab.project.run("-C", tmp_path, *CLEAN, "--record", lab.file.parent, "--yes", code=1)
    lab.project.write("evals/eval_broken.py", "import nowhere")
    assert "nowhere" in lab.project.run(*CLEAN, "--yes", code=1).stderr

    assert lab.stored() == both


def test_it_makes_no_record_where_there_is_none(lab):
    assert lab.project.run(*CLEAN, "--yes").stdout == "Nothing to clean.\n"
    assert not lab.file.parent.exists()


def test_it_removes_nothing_beside_a_live_run(stage):
    stage.define("experiment = ne.Experiment(agent=bot)")
    stage.project.exp()
    stage.project.exp("--rerun", "all")
    live = stage.start("--attempts", 2, hold="call").reaches("call")

    assert stage.project.json(*CLEAN, "--yes", code=1)["code"] == "record-in-use"
    assert len(stage.rows("attempts")) == 2
    live.go().finish()
    assert stage.project.json(*CLEAN, "--yes")["superseded"]["attempts"] == 1


@pytest.mark.parametrize(("words", "left"), [("DELETE FROM runs", 2), ("VACUUM", 1)])
def test_a_kill_leaves_all_or_nothing_and_the_next_clean_finishes(lab, words, left):
    _old, new = lab.with_an_old_result()
    before, size = lab.answers(), lab.file.stat().st_size
    argv = [sys.executable, "-c", KILLED_AT, words, *CLEAN, "--yes"]

    killed = subprocess.run(argv, cwd=lab.project.root, env=lab.project.env, stdout=subprocess.PIPE)

    assert killed.returncode == -signal.SIGKILL
    assert (lab.answers(), len(lab.stored())) == (before, left)
    lab.project.run(*CLEAN, "--yes")
    assert lab.stored() == {new}
    assert lab.file.stat().st_size < size


@pytest.mark.parametrize("seed", range(int(os.environ.get("NICEEVAL_TEST_CLEAN_SEEDS", "2"))))
def test_after_any_history_no_state_of_the_project_gains_another_result(lab, seed):
    chance, locators = random.Random(seed), []
    states = [(edition, wanted) for edition in (1, 2) for wanted in ("yes", "so on")]

    def enter(state):
        lab.edit(state[0])
        lab.grade("one", state[1])

    def reused():
        for state in states:
            enter(state)
            ((action, _reason, locator),) = lab.decisions()
            yield locator if action == "reuse" else None

    for _ in range(9):
        enter(today := chance.choice(states))
        step = chance.choice(["", "--rerun", "--rerun all", "--rerun all", "--regrade", "accept"])
        if step == "accept" and locators:
            lab.project.run("accept", chance.choice(locators), code=None)
        elif step != "accept":
            mood = chance.choice(["", "", "", "wrong", "broken"])
            locators += filter(None, [lab.run(*step.split(), mood=mood)])
    before = list(reused())
    enter(today)

    lab.clean()

    assert all(after in (None, was) for was, after in zip(before, reused(), strict=True))
