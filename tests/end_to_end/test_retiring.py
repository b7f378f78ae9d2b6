"""`--rerun all` retires what it replaces, and a slot's newest attempt decides."""

import sqlite3
from contextlib import closing

import pytest

import niceeval_core as ne
from support.one_edit import define

FOUR_CASES = """
    @ne.evaluation(cases={name: name for name in "abcd"})
    async def says_old(t, case):
        t.check((await t.send(case)).message, includes("OLD"))
"""
# What a child process reads is not seen, so it stands for a remote service.
ASKS_A_SERVICE = """
    @ne.agent
    def bot(prompt):
        reply = subprocess.check_output("cat $HOME/service", shell=True, text=True)
        if reply == "down":
            raise ne.ExperimentFatalError("the service is down")
        return reply
"""


@pytest.fixture
def passed(project):
    project.module("evals/eval.py", FOUR_CASES)
    define(project, ASKS_A_SERVICE, {"../home/service": "OLD"}, "max_concurrency=1")
    project.exp()
    return project


def shown(project):
    return [row["verdict"] for row in project.json("show")["rows"]]


def cut_short(project):
    project.write("../home/service", "down")
    counts = project.exp("--rerun", "all", code=1).counts
    assert (counts["errored"], counts["unstarted"]) == (1, 3)


def test_no_older_pass_hides_an_error_and_a_plain_run_finishes_the_rest(passed):
    cut_short(passed)

    assert shown(passed) == ["errored", None, None, None]
    reasons = [slot["reason"] for slot in passed.json("exp", "--dry")["matrix"]]
    assert reasons == ["errored", "retired", "retired", "retired"]
    passed.write("../home/service", "NEW")
    assert passed.exp(code=1).counts["executed"] == 4
    assert shown(passed) == ["failed"] * 4


def test_an_older_pass_does_not_return_when_the_cause_of_the_errors_goes(project):
    define(project, "bot = ne.agent(lambda p: {None: 'OLD'}[os.getenv('BROKEN')])")
    project.exp()
    project.exp("--rerun", "all", env={"BROKEN": "1"}, code=1)

    assert project.exp().counts["executed"] == 1


def test_accept_brings_a_retired_result_back(passed):
    first, second, *_rest = (row["locator"] for row in passed.json("show")["rows"])
    cut_short(passed)

    passed.run("accept", first, second)

    assert shown(passed) == ["passed", "passed", None, None]
    assert passed.json("exp", "--dry")["reused"] == 2


def test_the_extra_attempts_of_an_earlier_run_are_retired_too(passed):
    passed.exp("--attempts", 2)
    passed.write("../home/service", "NEW")

    passed.exp("--rerun", "all", code=1)

    assert shown(passed) == ["failed"] * 4


def test_a_result_from_the_future_does_not_hide_its_replacement(passed):
    with closing(sqlite3.connect(passed.root / ".niceeval/record.sqlite")) as record, record:
        record.execute("UPDATE attempts SET started_at = started_at + 3600")

    passed.exp("--rerun", "all")

    assert passed.json("exp", "--dry")["reused"] == 4


def test_only_what_is_selected_is_retired_and_a_dry_run_retires_nothing(passed):
    passed.run("exp", "--rerun", "all", "--dry")
    passed.write("../home/service", "down")

    passed.exp("main", "says_old/a", "--rerun", "all", code=1)

    assert shown(passed) == ["errored", "passed", "passed", "passed"]


def test_a_result_stays_retired_through_export_and_import(passed, tmp_path):
    cut_short(passed)
    with ne.open_record(passed.root / ".niceeval") as record:
        runs = [word for run in record.runs for word in ("--run", run.id)]
    passed.run("export", tmp_path / "export", *runs)

    passed.run("import", tmp_path / "export", "--record", tmp_path / "copy")

    assert passed.json("exp", "--dry", "--record", tmp_path / "copy")["reused"] == 0
