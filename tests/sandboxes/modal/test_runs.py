"""Whole runs through the command line, on the stand-in."""

import shutil
import signal
import threading
import time

import pytest
from grpclib import Status

from support.projects import CHECKOUT, Project

FIXES = """
case $(cat) in
*"last five"*) sed -i 's|total // per_page|(total + per_page - 1) // per_page|' pagination.py;;
*"1998 cents"*) sed -i 's|int(float(price)|round(float(price)|' prices.py;;
esac
"""


def experiment(project, standin, agent="cat", chain=""):
    project.env |= standin.env
    project.module(
        "experiments/cloud.py",
        f"experiment = ne.Experiment(agent=ne.CommandAgent(['sh', '-c', {agent!r}]), "
        f"sandbox=ne.get_sandbox('modal'){chain})",
    )


def evaluation(project, *lines):
    body = "".join(f"    {line}\n" for line in lines or ["(await t.send('hi')).succeeded()"])
    project.module("evals/eval_a.py", f"@ne.evaluation\nasync def task(t):\n{body}")


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_demos_tasks_run_unchanged_with_a_command_agent(tmp_path, standin):
    for part in ("evals", "tasks"):
        shutil.copytree(CHECKOUT / "docs/examples/bugfix" / part, tmp_path / "bugfix" / part)
    project = Project(tmp_path / "bugfix")
    experiment(project, standin, FIXES)
    standin.refuse["SandboxCreateV2"] = [Status.RESOURCE_EXHAUSTED]

    assert project.exp(code=1).verdicts == {
        "bugs/fix/pagination": "passed",
        "bugs/fix/prices": "passed",
        "bugs/fix/versions": "failed",
    }
    # One is refused. Each task has a clean copy too, and the two that changed a copy of the base.
    assert len(standin.requests["SandboxCreateV2"]) == 1 + 3 + 3 + 2
    assert standin.running == []


def test_a_kept_sandbox_costs_no_container_and_stop_removes_it(project, standin):
    experiment(project, standin)
    evaluation(project, "t.check(await t.sandbox.run('false'), succeeded())")

    project.exp("--keep-sandbox", code=1)

    assert standin.running == []
    assert len(project.json("sandbox", "list")["sandboxes"]) == 1
    project.run("sandbox", "stop", "--all")
    assert not any(standin.dicts.values())


def test_a_sandbox_that_dies_errors_its_attempt_which_runs_again(project, standin):
    experiment(project, standin)
    evaluation(
        project,
        "import os, trio",
        "open('ready', 'w').close()",
        "while not os.path.exists('go'): await trio.sleep(0.01)",
        "t.check(await t.sandbox.run('true'), succeeded())",
    )
    with project.start("exp", "--json") as process:
        until((project.root / "ready").exists)
        standin.do(standin.end(*standin.running))
        project.write("go", "")
        out = process.communicate()[0].replace(" ", "")

    assert '"verdict":"errored"' in out
    assert "sandbox-lost" in out
    assert project.exp().verdicts == {"a/task": "passed"}


def test_a_timed_out_command_dies_whole_and_an_agents_server_lives_on(project, standin):
    serve = "python3 -m http.server -b 127.0.0.1 8000 & echo started"
    reach = "until bash -c ': < /dev/tcp/127.0.0.1/8000'; do sleep 0.05; done"
    stubborn = "(trap '' TERM; while :; do echo >> /tmp/grows; sleep 0.01; done) & wait"
    still = "cp /tmp/grows /tmp/was && sleep 0.2 && cmp /tmp/grows /tmp/was"
    experiment(project, standin, serve)
    evaluation(
        project,
        "t.check((await t.send('serve', timeout=60)).message, includes('started'))",
        f"t.check((await t.sandbox.shell({stubborn!r}, timeout=1)).timed_out, equals(True))",
        f"t.check(await t.sandbox.shell({still!r}), succeeded())",
        f"t.check(await t.sandbox.shell({reach!r}, timeout=60), succeeded())",
    )

    assert project.exp().verdicts == {"a/task": "passed"}
    assert standin.running == []
    assert all(each.ended == [True, True] for each in standin.execs.values())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_a_sandbox_whose_create_never_returned_is_not_left_behind(project, standin, number):
    experiment(project, standin)
    evaluation(project)
    standin.gates["after create"] = threading.Event()
    with project.start("exp") as process:
        until(lambda: standin.running)
        process.send_signal(number)
        process.communicate()

    if number == signal.SIGKILL:
        [box] = standin.running
        assert box.request.tags[0].tag_value in project.run("sandbox", "list", "--orphans").stdout
        project.run("sandbox", "prune")
    else:
        assert process.returncode == 130
    assert standin.running == []


def test_a_cached_set_up_is_found_by_the_next_invocation(project, standin):
    experiment(project, standin, chain=".setup('echo made-once > /made', cache=True)")
    evaluation(project, "t.check(await t.sandbox.read_text('/made'), includes('made-once'))")

    runs = [project.exp(), project.exp("--rerun", "all")]

    assert [run.verdicts for run in runs] == [{"a/task": "passed"}] * 2
    starts = standin.requests["TaskExecStart"]
    assert sum("made-once" in "".join(start.command_args) for start in starts) == 1


def test_without_a_token_the_run_stops_and_says_what_to_set(project, standin):
    experiment(project, standin)
    evaluation(project)
    del project.env["MODAL_TOKEN_ID"], project.env["MODAL_TOKEN_SECRET"]

    done = project.run("exp", code=1)

    assert "MODAL_TOKEN_ID" in done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    assert not standin.requests
