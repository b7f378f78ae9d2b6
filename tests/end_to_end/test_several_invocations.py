import itertools
import os
import signal
import sqlite3
from contextlib import closing

import pytest

from support import processes
from support.processes import until

stage = processes.stage
PLAIN = "experiment = ne.Experiment(agent=bot)"
LEASED = "experiment = ne.Experiment(agent=bot, shared_state='db', **steps)"


def slots(ran):
    return {(each["evalId"], each["attempt"]): each["locator"] for each in ran.finished}


@pytest.mark.parametrize(("evals", "attempts"), [(200, 1), (50, 4)])
def test_three_invocations_share_200_attempts_and_each_ends_with_all(stage, evals, attempts):
    stage.define(PLAIN, evals)
    three = [stage.start("--attempts", attempts, hold="call") for _ in range(3)]
    for each in three:
        each.reaches("call")
    ran = [each.finish() for each in [each.go() for each in three]]

    assert len(stage.calls()) == len(set(stage.calls())) == 200
    assert [each.counts["passed"] for each in ran] == [200] * 3
    assert [each.counts["executed"] for each in ran] == [len(stage.calls(x.pid)) for x in three]
    assert len(slots(ran[0])) == 200
    assert slots(ran[0]) == slots(ran[1]) == slots(ran[2])
    for each in ran:
        shown = stage.project.json("show", "--run", each.receipt["runIds"][0])
        assert {row["locator"] for row in shown["rows"]} == set(slots(each).values())
    assert stage.rows("owners") == stage.rows("locks") == []


def test_an_experiments_own_limit_holds_across_invocations(stage):
    stage.define("experiment = ne.Experiment(agent=bot, max_concurrency=2, **steps)", 30)
    first = stage.start(hold="call").reaches("call", 2)
    others = [stage.start(), stage.start()]
    for each in others:
        each.wait_for(lambda each=each: each.events("plan"))
    stage.project.run("exp", "--dry")  # time enough for the others to overstep, if they would
    assert len(stage.calls()) == 2
    for each in (first.go(), *others):
        assert each.finish().counts["passed"] == 30

    changes = [{"call": 1, "return": -1}.get(word.split()[0], 0) for word in stage.log()]
    assert max(itertools.accumulate(changes)) == 2
    assert len(stage.calls()) == 30


def test_a_dry_run_marks_only_what_is_dispatched_as_locked(stage):
    stage.define(PLAIN, 3)
    owner = stage.start("--max-concurrency", 1, hold="call").reaches("call")

    def locked():
        lines = stage.project.run("exp", "--dry").stdout.splitlines()
        return [word for line in lines if "locked" in line for word in line.split() if "/" in word]

    assert locked() == ["echo/0"]
    owner.kill()
    assert locked() == []


def test_a_paused_owner_is_not_robbed(stage):
    stage.define(PLAIN, 4)
    paused = stage.start("--max-concurrency", 1, hold="call", fork=False).reaches("call")
    paused.pause()
    with closing(sqlite3.connect(stage.record)) as connection, connection:
        connection.execute("UPDATE owners SET beat_at=beat_at-3600")
    other = stage.start()
    other.wait_for(lambda: len(other.events("attempt.finished")) == 3)
    assert stage.project.json("clean", "--yes")["deadOwners"] == []
    assert (other.process.poll(), len(stage.calls())) == (None, 4)

    paused.go().process.send_signal(signal.SIGCONT)
    assert slots(paused.finish()) == slots(other.finish())
    assert sorted(stage.calls()) == [f"echo/{n}#0" for n in range(4)]


def test_a_dead_owner_is_replaced_without_waiting_for_its_beat_even_if_unreaped(stage):
    stage.define(PLAIN, 2)
    doomed = stage.start("--max-concurrency", 1, hold="call", fork=False).reaches("call")
    heir = stage.start()
    heir.wait_for(lambda: heir.events("attempt.finished"))
    doomed.pause()
    with closing(sqlite3.connect(stage.record, timeout=60)) as connection, connection:
        connection.execute("UPDATE owners SET beat_at=beat_at+3600")
    os.kill(doomed.pid, signal.SIGKILL)

    assert heir.finish().counts["passed"] == 2
    assert stage.calls(heir.pid) == ["echo/1#0", "echo/0#0"]


def test_an_interrupted_invocation_leaves_its_work_to_the_other(stage):
    stage.define(PLAIN, 2)
    leaving = stage.start("--max-concurrency", 1, hold="call").reaches("call")
    staying = stage.start()
    staying.wait_for(lambda: staying.events("attempt.finished"))
    leaving.process.terminate()

    assert leaving.finish(130).receipt["completion"] == "interrupted"
    assert staying.finish().counts["passed"] == 2


def test_a_lease_lasts_until_teardown_ends_and_who_waited_for_it_pays_for_nothing(stage):
    stage.define(LEASED, 2)
    holder = stage.start(hold="setup").reaches("setup")
    waiter = stage.start()
    waiter.wait_for(lambda: "shared-state-waiting" in waiter.codes())
    holder.go().finish()

    assert waiter.finish().counts["carried"] == 2
    assert waiter.codes().count("shared-state-waiting") == 1
    assert stage.steps() == ["setup", "call", "call", "teardown"]
    assert stage.rows("leases") == stage.rows("duties") == []


def test_experiments_with_one_key_take_turns_within_and_across_invocations(stage):
    stage.define(
        "experiments = {n: ne.Experiment(agent=bot, shared_state='db', **steps) for n in 'abc'}"
    )
    holder = stage.start("main/a", hold="teardown").reaches("teardown")
    waiter = stage.start("main/b,main/c")
    waiter.wait_for(lambda: waiter.codes().count("shared-state-waiting") == 2)
    assert stage.steps(waiter.pid) == []
    holder.go().finish()
    waiter.finish()

    assert stage.steps() == ["setup", "call", "teardown"] * 3


def test_an_interruption_gives_the_lease_back_and_ends_a_wait_for_it(stage):
    stage.define(LEASED)
    holder = stage.start(hold="call").reaches("call")
    waiter = stage.start()
    until(lambda: "shared-state-waiting" in waiter.codes())
    waiter.process.terminate()
    waiter.finish(130)
    assert len(stage.rows("leases")) == 1

    holder.process.terminate()
    holder.finish(130)
    assert stage.steps() == ["setup", "call", "teardown"]
    assert stage.rows("leases") == []
