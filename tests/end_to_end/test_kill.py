import random
import re
import shlex
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from support import processes
from support.processes import until
from support.sandboxes import is_alive

stage = processes.stage
OWING = "experiment = ne.Experiment(agent=bot, **steps)"
LEASED = "experiment = ne.Experiment(agent=bot, shared_state='db', **steps)"
RECOVER = ("main", "--teardown", "--recover-shared-state", "db")
CONFIRMED = ("--confirm-owner-terminated", "--confirm-remote-quiesced")
RATIONED = """
import itertools, random, threading

numbers = itertools.count()

@ne.agent
def rationed(prompt, ctx):
    note(f"call {ctx.eval_id}")
    if next(numbers) >= int(os.environ.get("PYTEST_RATION", "1000000")):
        threading.Event().wait()
    time.sleep(random.Random(prompt).random() / 100)
    return prompt

experiment = ne.Experiment(agent=rationed)
"""


def stored_in_a_copy(stage):
    """A copy, so that it is the next run that meets the files as the kill left them."""
    copy = stage.folder / "copy"
    shutil.rmtree(copy, ignore_errors=True)
    if not stage.record.exists():
        return {}
    shutil.copytree(stage.record.parent, copy)
    with closing(sqlite3.connect(copy / stage.record.name)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        if connection.execute("PRAGMA user_version").fetchone() == (0,):
            return {}
        rows = connection.execute("SELECT eval_id, locator FROM attempts").fetchall()
        assert connection.execute("SELECT count(*) FROM evidence").fetchone() == (len(rows),)
    assert len(rows) == len(dict(rows))
    return dict(rows)


def test_thirty_kills_lose_nothing_reported_and_repeat_only_what_was_in_flight(stage):
    stage.define(RATIONED, 700)
    chance, stored, seats = random.Random(9), {}, 4
    for _ in range(30):
        moment, count = chance.choice(["start", "call", "call", "report"]), chance.randint(1, 12)
        env = {"PYTEST_RATION": str(count + 8)}
        run = stage.start("--max-concurrency", seats, env=env, fork=moment != "start")
        if moment == "start":
            time.sleep(chance.random() / 2)
        elif moment == "call":
            run.reaches("call", count)
        else:
            run.wait_for(
                lambda run=run, before=stored, count=count: (
                    sum(e["evalId"] not in before for e in run.events("attempt.finished")) >= count
                )
            )
        run.kill()

        before, stored, called = stored, stored_in_a_copy(stage), stage.calls(run.pid)
        reported = {each["evalId"]: each["locator"] for each in run.events("attempt.finished")}
        assert reported.items() <= stored.items()
        assert before.items() <= stored.items()
        assert len(called) == len(set(called) - set(before))
        assert len(set(called) - set(stored)) <= seats

    last = stage.start()
    ran = last.finish()
    assert 60 < len(stored) < 700
    assert (ran.counts["passed"], ran.counts["carried"]) == (700, len(stored))
    assert len(stage.calls(last.pid)) == 700 - len(stored)
    assert stored.items() <= {name: e["locator"] for name, e in ran.by_eval.items()}.items()


def test_a_newer_killed_run_hides_nothing_and_an_error_never_counts_as_done(stage):
    stage.define("experiment = ne.Experiment(agent=bot)", 10)
    first = stage.project.exp(code=1, env={"PYTEST_BREAK": "call echo/3#0,call echo/7#0"})
    assert (first.counts["passed"], first.counts["errored"]) == (8, 2)
    stage.start(hold="call").reaches("call").kill()

    third = stage.start()
    counts = third.finish().counts
    assert (counts["carried"], counts["executed"], counts["passed"]) == (8, 2, 10)
    assert sorted(stage.calls(third.pid)) == ["echo/3#0", "echo/7#0"]


def test_the_processes_of_a_local_sandbox_die_with_niceeval(stage):
    stage.define("experiment = ne.Experiment(agent=bot, sandbox='local')")
    pids = stage.folder / "pids"
    stage.project.module(
        "evals/eval.py",
        f"""
        @ne.evaluation
        async def spends(t):
            await t.sandbox.shell("sleep 300 >/dev/null 2>&1 & echo $! >> {pids}")
            await t.sandbox.shell("trap '' TERM HUP; sleep 300 & echo $! $$ >> {pids}; wait")
        """,
    )
    run = stage.start(env={"TMPDIR": str(stage.folder)})
    run.wait_for(lambda: pids.exists() and len(pids.read_text().split()) == 3)
    assert all(map(is_alive, pids.read_text().split()))
    run.kill()

    until(lambda: not any(map(is_alive, pids.read_text().split())))


@pytest.mark.parametrize("step", ["setup", "call", "teardown"])
def test_the_next_run_does_a_killed_runs_teardown_once_and_first(stage, step):
    stage.define(OWING)
    stage.start(hold=step).reaches(step).kill()
    second = stage.start()
    second.finish()
    third = stage.start()
    third.finish()

    own = [] if step == "teardown" else ["setup", "call", "teardown"]
    assert stage.steps(second.pid) == ["teardown", *own]
    assert second.codes() == ["orphaned-teardown"]
    assert stage.steps(third.pid) == stage.rows("duties") == []


def test_a_duty_outlives_a_kill_of_its_heir_and_nobody_sets_up_while_it_is_performed(stage):
    stage.define(OWING)
    stage.start(hold="setup").reaches("setup").kill()
    stage.start(hold="teardown").reaches("teardown").kill()
    heir = stage.start(hold="teardown").reaches("teardown")
    other = stage.start()
    other.wait_for(lambda: other.events("plan"))
    stage.project.run("exp", "--dry")  # time enough for it to overstep, if it would
    assert stage.steps(other.pid) == []

    heir.go().finish()
    other.finish()
    assert ["orphaned-teardown" in each.codes() for each in (heir, other)] == [True, False]


def test_teardown_by_hand_runs_once_with_or_without_a_duty_and_needs_no_eval(stage):
    stage.define(OWING)
    stage.start(hold="call").reaches("call").kill()
    stage.project.write("evals/eval.py", "broken(")
    for _ in range(2):
        assert stage.project.run("exp", "main", "--teardown").stdout == "main: torn down\n"
    failed = stage.project.run(
        "exp", "main", "--teardown", env={"PYTEST_BREAK": "teardown"}, code=1
    )

    assert "teardown broke" in failed.stderr
    assert stage.steps() == ["setup", "call", "teardown", "teardown", "teardown"]
    assert (len(stage.rows("runs")), stage.rows("duties")) == (1, [])


def test_a_teardown_by_hand_has_the_usual_ctx_and_keeps_secrets(stage):
    stage.define(
        "async def teardown(ctx):\n"
        "    ctx.add_secret('hunter2-hunter2')\n"
        "    ctx.progress('closing')\n"
        "    ctx.diagnostic('mine', f'{ctx.flags[\"port\"]} {ctx.eval_id} hunter2-hunter2')\n"
        "experiment = ne.Experiment(agent=bot, flags={'port': 80}, teardown=teardown)"
    )
    run = stage.start("--teardown")
    run.ends()

    assert run.codes() == ["mine", "torn-down"]
    said = run.events("diagnostic")[0]["message"]
    assert said.startswith("80 None ")
    assert "hunter2" not in said


def test_a_signal_lets_a_teardown_by_hand_finish_and_starts_no_other(stage):
    stage.define("experiments = {name: ne.Experiment(agent=bot, **steps) for name in 'ab'}")
    run = stage.start("--teardown", hold="teardown").reaches("teardown")
    run.process.terminate()
    stage.project.run("exp", "list")  # time enough for the signal to arrive
    run.go().ends(130)

    assert (stage.steps(), run.codes()) == (["teardown"], ["torn-down"])


@pytest.mark.parametrize(
    "args", [("--teardown", "--owner-token", "x"), RECOVER[2:], ("main", "echo", "--teardown")]
)
def test_flags_that_make_no_sense_together_tear_nothing_down(stage, args):
    stage.define(LEASED)
    assert "Traceback" not in stage.project.run("exp", *args, code=1).stderr
    assert stage.steps() == []


def shown_token(stage):
    return re.search(r"--owner-token (\w+)", stage.project.run("exp", *RECOVER, code=1).stderr)[1]


def refusal(stage, *args):
    return stage.project.json("exp", *args, code=1)["code"]


def test_a_dead_owners_lease_is_taken_only_with_its_token_and_both_confirmations(stage):
    stage.define(LEASED)
    owner = stage.start(hold="call").reaches("call")
    waiter = stage.start()
    waiter.wait_for(lambda: "shared-state-waiting" in waiter.codes())
    owner.kill()
    for ran in (waiter.finish(1), stage.project.exp(code=1)):
        assert (ran.receipt["completion"], ran.counts["unstarted"]) == ("incomplete", 1)
        assert f"pid {owner.pid}" in ran.diagnostics[-1]["message"]
        assert shlex.join(RECOVER) in ran.diagnostics[-1]["message"]
    lease, token = stage.rows("leases"), ("--owner-token", shown_token(stage))

    assert refusal(stage, "main", "--teardown") == "shared-state-held"
    assert refusal(stage, *RECOVER[:-1], "other", *token, *CONFIRMED) == "lease-not-found"
    assert refusal(stage, *RECOVER, "--owner-token", "wrong", *CONFIRMED) == "lease-changed"
    for partial in (CONFIRMED, (*token, CONFIRMED[0]), (*token, CONFIRMED[1])):
        assert refusal(stage, *RECOVER, *partial) == "recovery-unconfirmed"
    assert (stage.rows("leases"), stage.steps()) == (lease, ["setup", "call"])

    offered = re.search("niceeval exp .*", stage.project.run("exp", *RECOVER, code=1).stderr)[0]
    stage.project.run(*shlex.split(offered)[1:])
    stage.project.exp()
    assert stage.steps()[2:] == ["teardown", "setup", "call", "teardown"]


def test_a_paused_owners_lease_cannot_be_recovered(stage):
    stage.define(LEASED)
    stage.start(hold="call", fork=False).reaches("call").pause()
    (lease,) = stage.rows("leases")

    assert refusal(stage, *RECOVER, "--owner-token", lease[1], *CONFIRMED) == "lease-owner-alive"
    assert refusal(stage, "main", "--teardown") == "shared-state-held"
    assert (stage.rows("leases"), stage.steps()) == ([lease], ["setup", "call"])


def test_one_of_several_racing_recoveries_wins(stage):
    stage.define(LEASED)
    stage.start(hold="call").reaches("call").kill()
    args = (*RECOVER, "--owner-token", shown_token(stage), *CONFIRMED)
    racers = [stage.start(*args, hold="teardown") for _ in range(4)]
    until(lambda: sum(each.process.poll() == 1 for each in racers) == 3)
    (winner,) = [each for each in racers if each.process.poll() is None]
    winner.go().ends()

    assert stage.steps() == ["setup", "call", "teardown"]
    assert stage.rows("leases") == stage.rows("duties") == []


def test_a_failed_recovery_keeps_the_lease_under_a_new_token(stage):
    stage.define(LEASED)
    stage.start(hold="call").reaches("call").kill()
    old = (*RECOVER, "--owner-token", shown_token(stage), *CONFIRMED)
    stage.project.run("exp", *old, env={"PYTEST_BREAK": "teardown"}, code=1)

    assert refusal(stage, *old) == "lease-changed"
    stage.project.run("exp", *RECOVER, "--owner-token", shown_token(stage), *CONFIRMED)
    assert stage.rows("leases") == []


def test_another_experiment_recovers_a_lease_only_once_its_own_is_gone(stage):
    stage.define(LEASED)
    stage.start(hold="call").reaches("call").kill()
    args = ("renamed", *RECOVER[1:], "--owner-token", shown_token(stage), *CONFIRMED)
    stage.project.write("experiments/renamed.py", stage.project.read("experiments/main.py"))
    assert refusal(stage, *args) == "lease-of-another-experiment"

    (stage.project.root / "experiments/main.py").unlink()
    stage.project.run("exp", *args)
    assert stage.rows("leases") == stage.rows("duties") == []


@pytest.mark.parametrize(
    "failing", ["teardown=lambda ctx: 1 / 0", "sandbox=ne.get_sandbox('local').teardown('false')"]
)
def test_a_failed_clean_up_keeps_the_lease_and_halts_who_waits_for_it(stage, failing):
    stage.define(
        f"experiments = {{n: ne.Experiment(agent=bot, shared_state='db', {failing}) for n in 'ab'}}"
    )
    ran = stage.project.exp(code=1)

    assert (ran.counts["passed"], ran.counts["unstarted"]) == (1, 1)
    assert "shared-state-kept" in [each["code"] for each in ran.diagnostics]
    assert [each["key"] for each in stage.project.json("clean")["leases"]] == ["db"]


def test_clean_lists_first_and_leaves_results_duties_leases_and_the_living(stage):
    stage.define(
        "experiments = {'dead': ne.Experiment(agent=bot, shared_state='db', **steps),"
        " 'live': ne.Experiment(agent=bot)}",
        2,
    )
    assert stage.project.run("clean").stdout == "Nothing to clean.\n"
    assert not stage.record.exists()
    stage.project.exp("main/dead", "echo/0")
    dead = stage.start("main/dead", hold="call").reaches("call")
    live = stage.start("main/live", hold="call").reaches("call")
    dead.kill()
    (plan,) = dead.events("plan")
    kept = [stage.rows(table) for table in ("attempts", "evidence", "duties", "leases")]

    listed = stage.project.run("clean", code=1).stdout
    assert plan["invocationId"] in listed
    assert "--recover-shared-state db" in listed
    assert len(stage.rows("owners")) == 2
    cleaned = stage.project.json("clean", "--yes")
    assert cleaned["deadOwners"] == [{"invocationId": plan["invocationId"], "locks": 1}]
    assert cleaned["killedRunIds"] == [plan["runs"][0]["runId"]]
    assert [run[3] for run in stage.rows("runs")] == ["complete", "incomplete", None]
    assert [stage.rows(table) for table in ("attempts", "evidence", "duties", "leases")] == kept
    assert all(kept)
    assert stage.project.run("clean").stdout.endswith("Nothing to clean.\n")
    assert live.go().finish().counts["passed"] == 2
