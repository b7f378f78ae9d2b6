"""A run whose record or project goes away, that is copied, or that leaves children behind."""

# ruff: noqa: F811
import shutil
import subprocess

import psutil
import pytest

from support.processes import ECHOES, stage  # noqa: F401
from support.projects import NICEEVAL, Project


def replace(record):
    shutil.copy(record, record.with_name("backup"))
    record.with_name("backup").replace(record)


@pytest.mark.parametrize(
    ("upset", "evals"), [(lambda record: shutil.rmtree(record.parent), 3), (replace, 1)]
)
def test_a_record_that_goes_away_stops_the_run_even_in_its_last_attempt(stage, upset, evals):
    stage.define("experiment = ne.Experiment(agent=bot, max_concurrency=1, **steps)", evals)
    running = stage.start(hold="call").reaches("call")
    upset(stage.record)

    ran = running.go().finish(code=1)

    assert (running.codes(), ran.receipt["completion"]) == (["record-moved"], "incomplete")
    assert stage.steps() == ["setup", "call", "teardown"]


@pytest.mark.parametrize("record", [".niceeval", "../record"])
def test_a_moved_project_stops_the_run_and_keeps_the_pass_in_flight(stage, record):
    stage.define(
        """
@ne.agent
def half(prompt, ctx):
    return bot(prompt, ctx) if prompt == "0" else "not " + bot(prompt, ctx)

experiment = ne.Experiment(agent=half, max_concurrency=2)
""",
        evals=3,
    )
    folder = (stage.project.root / record).resolve()
    running = stage.start("--record", folder, hold="call").reaches("call", times=2)
    moved = Project(stage.project.root.rename(stage.project.root.with_name("moved")))
    moved.env = stage.project.env

    ran = running.go().finish(code=1)

    assert (running.codes(), ran.counts["unstarted"]) == (["not-reused", "record-moved"], 1)
    assert "Traceback" not in running._printed()
    matrix = moved.json("exp", "--dry", "--record", record)["matrix"]
    assert [slot["reason"] for slot in matrix] == ["unchanged", "not-reusable", "new"]


def test_a_copy_runs_at_once_and_leaves_its_originals_sandbox_and_teardown_alone(stage):
    settings = 'sandbox="local", shared_state="db", max_concurrency=1'
    stage.define(f"experiment = ne.Experiment(agent=bot, {settings}, **steps)")
    original = stage.start(hold="call").reaches("call")
    copy = Project(shutil.copytree(stage.project.root, stage.project.root.with_name("copy")))
    copy.env = stage.project.env

    assert copy.json("sandbox", "prune", "--force")["destroyed"] == []
    ran = copy.exp()

    assert (ran.counts["executed"], ran.diagnostics) == (1, [])
    assert stage.steps() == ["setup", "call", "setup", "call", "teardown"]
    assert original.go().finish().counts["passed"] == 1


LEAKS = {
    "subprocess": 'subprocess.Popen("sleep 600; echo", shell=True)',
    "multiprocessing": "multiprocessing.Process(target=time.sleep, args=[600]).start()",
    "thread": "threading.Thread(target=time.sleep, args=[600], daemon=False).start()",
    "thread pool": "futures.ThreadPoolExecutor().submit(time.sleep, 600)",
    "process pool": "pools[:] = [futures.ProcessPoolExecutor(1)]; pools[0].submit(time.sleep, 600)",
}


def define(project, body):
    project.module("evals/eval.py", ECHOES.format(count=1))
    project.module(
        "experiments/main.py",
        f"""
        import atexit, multiprocessing, subprocess, threading, time
        from concurrent import futures
        import niceeval_core.cli.main

        niceeval_core.cli.main._PATIENCE_WITH_THREADS_SECONDS = 0.3
        pools = []

        @ne.agent
        def bot(prompt):
            {body}
            return prompt

        experiment = ne.Experiment(agent=bot)
        """,
    )


@pytest.mark.parametrize("leak", LEAKS)
def test_what_an_agent_leaves_running_holds_neither_the_exit_nor_the_output(project, leak):
    define(project, LEAKS[leak])
    assert project.exp(fork=False).counts["passed"] == 1


def test_a_slow_exit_handler_a_daemon_and_the_shells_own_child_are_left_alone(project):
    quiet = "stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL"
    define(
        project,
        f'print(subprocess.Popen(["sleep", "600"], start_new_session=True, {quiet}).pid);'
        ' atexit.register(lambda: time.sleep(0.6) or print("handled"))',
    )
    script = 'sleep 600 >&- 2>&- & echo $! >&2; exec "$0" exp --json'

    done = subprocess.run(
        ["sh", "-c", script, NICEEVAL],
        cwd=project.root,
        env=project.env,
        capture_output=True,
        text=True,
    )

    *pids, last = done.stderr.split()
    for process in [psutil.Process(int(pid)) for pid in pids]:
        status = process.status()
        process.kill()
        assert status != psutil.STATUS_ZOMBIE
    assert (done.returncode, len(pids), last) == (0, 2, "handled")
