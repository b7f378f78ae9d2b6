"""A suspended process, a blocked loop, a full disk, too few files: none is the agent's failure."""

# ruff: noqa: F811
import os
import resource
import shutil
import signal
import subprocess
from collections import Counter

import pytest

from support.docker import IMAGE
from support.processes import ECHOES, stage, until  # noqa: F401
from support.projects import NICEEVAL, Invocation

BUILDS = """
@ne.evaluation(cases={cases!r})
async def builds(t, case):
    await t.send("hi")
    t.check(await t.sandbox.shell(case), succeeded())
"""
FILLS = "head -c 3000000 /dev/zero > build.o"
SCORES = f"""
@ne.evaluation
async def scores(t):
    t.score(0 if (await t.sandbox.shell({FILLS!r})).exit_code else 10)
"""
SCRIPTS = {
    "fills": f"{FILLS} 2>/dev/null",
    "fills-and-tidies": f"{FILLS} || {{ rm build.o; exit 1; }}",
    "inodes": "for n in $(seq 300); do touch $n 2>/dev/null || exit 1; done",
    "wrong": "exit 1",
}
ON_A_FULL_DISK = {
    "fills": "disk-full",
    "fills-and-tidies": "disk-full",
    "inodes": "disk-full",
    "wrong": "failed",
}


def outcomes(ran):
    """By case: the code of its error, or else its verdict."""
    return {
        name.rpartition("/")[2]: (each.get("error") or {}).get("code", each["verdict"])
        for name, each in ran.by_eval.items()
    }


def clock_passes(seconds):
    """A stall is made of real time."""
    signal.sigtimedwait([], seconds)


def test_a_suspended_run_reaches_no_limit_and_reuses_only_its_passes(stage):
    stage.define(
        """
@ne.agent
def half(prompt, ctx):
    return bot(prompt, ctx) if prompt == "0" else "not " + bot(prompt, ctx)

experiment = ne.Experiment(agent=half, timeout=3, turn_timeout=3)
""",
        evals=2,
    )
    running = stage.start(hold="call", fork=False).reaches("call", times=2)
    running.pause()
    clock_passes(3.2)
    running.process.send_signal(signal.SIGCONT)

    assert outcomes(running.go().finish(code=1)) == {"0": "passed", "1": "failed"}
    matrix = stage.project.json("exp", "--dry")["matrix"]
    assert [slot["reason"] for slot in matrix] == ["unchanged", "not-reusable"]


def test_only_the_agent_that_blocks_the_shared_loop_reaches_its_limit(project):
    project.module("evals/eval.py", ECHOES.format(count=3))
    project.module(
        "experiments/main.py",
        """
        import asyncio, time

        arrived, everyone = [], asyncio.Event()

        @ne.agent
        async def bot(prompt):
            arrived.append(prompt)
            if len(arrived) == 3:
                everyone.set()
            await everyone.wait()
            if prompt == "0":
                time.sleep(1.6)
            await asyncio.sleep(0.001)
            return prompt

        experiment = ne.Experiment(agent=bot, turn_timeout=1)
        """,
    )
    ran = project.exp(code=1)

    assert outcomes(ran) == {"0": "failed", "1": "passed", "2": "passed"}
    assert {each["code"] for each in ran.diagnostics} == {"loop-blocked"}


def test_an_agent_whose_own_timer_goes_off_while_another_blocks_is_not_reused(project):
    project.module("evals/eval.py", ECHOES.format(count=2))
    project.module(
        "experiments/main.py",
        """
        import asyncio, time

        asked = asyncio.Event()

        @ne.agent
        async def bot(prompt):
            if prompt == "0":
                await asked.wait()
                time.sleep(1.4)
                return "wrong by itself"
            asked.set()
            await asyncio.sleep(0.2)
            return "Sorry, the model timed out"

        experiment = ne.Experiment(agent=bot)
        """,
    )

    assert "will not be reused: other code blocked" in " ".join(
        project.run("exp", code=1).stdout.split()
    )
    matrix = project.json("exp", "--dry")["matrix"]
    assert [slot["reason"] for slot in matrix] == ["unchanged", "not-reusable"]


def test_agents_that_run_out_of_time_in_sharing_the_processor_are_not_reused(project):
    project.module("evals/eval.py", ECHOES.format(count=4))
    project.module(
        "experiments/main.py",
        """
        import time

        @ne.agent
        def bot(prompt):
            began = time.monotonic()
            while time.monotonic() - began < 1.2:
                sum(range(1000))
            return prompt

        # As if the process had a whole core, whatever else the machine is doing.
        time.process_time = time.monotonic
        experiment = ne.Experiment(agent=bot, turn_timeout=1)
        """,
    )
    project.exp(code=1)

    assert {slot["reason"] for slot in project.json("exp", "--dry")["matrix"]} == {"not-reusable"}


def test_an_eval_that_blocks_trio_does_not_time_out_its_siblings_command(project):
    project.module("experiments/main.py", "experiment = ne.Experiment(agent=ne.agent(str.upper))")
    project.module(
        "evals/eval.py",
        """
        import time, trio

        started = trio.Event()

        @ne.evaluation
        async def blocks(t):
            await started.wait()
            time.sleep(1.3)
            assert started.is_set()

        @ne.evaluation(sandbox="local")
        async def waits(t):
            script = "echo ready; sleep 0.1"
            ran = await t.sandbox.shell(script, timeout=1, on_stdout=lambda _: started.set())
            t.check(ran, succeeded())
        """,
    )
    assert project.exp().counts["passed"] == 2


def test_a_loop_that_is_never_given_back_errors_those_who_wait_for_it(project):
    project.module("evals/eval.py", ECHOES.format(count=2))
    project.module(
        "experiments/main.py",
        """
        import threading
        from niceeval_core.usercode import bridge, stalls

        stalls.PATIENCE_SECONDS = bridge.GRACE_SECONDS = 0

        @ne.agent
        async def bot(prompt):
            threading.Event().wait()

        experiment = ne.Experiment(agent=bot, turn_timeout=0.4, max_concurrency=1)
        """,
    )
    assert outcomes(project.exp(code=1)) == {"0": "failed", "1": "loop-blocked"}


def test_a_failure_on_a_full_disk_is_an_error_and_on_a_merely_small_one_is_not(project):
    project.module("evals/eval.py", BUILDS.format(cases=SCRIPTS) + SCORES)
    agent = 'agent=ne.CommandAgent(["cat"]), sandbox="local", max_concurrency=1'
    project.module("experiments/main.py", f"experiment = ne.Experiment({agent})")
    (small := project.root.parent / "small").mkdir()
    mount = f"mount -t tmpfs -o size=2m,nr_inodes=200 none {small}"
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*unshare, mount]).returncode:
        pytest.skip("mounting in a private namespace is not allowed here")

    done = subprocess.run(
        [*unshare, f'{mount} && "$0" exp --json', NICEEVAL],
        cwd=project.root,
        env=project.env | {"TMPDIR": str(small)},
        capture_output=True,
        text=True,
    )

    assert outcomes(Invocation(done.stdout)) == ON_A_FULL_DISK | {"scores": "disk-full"}
    assert project.json("exp", "--dry")["reused"] == 1


def test_a_failure_on_a_containers_full_disk_is_an_error(project, engine):
    cases = {name: f'cd "$TMPDIR"; {script}' for name, script in SCRIPTS.items()}
    project.module("evals/eval.py", BUILDS.format(cases=cases))
    project.write(
        "compose.yaml",
        f"""
        services:
          main:
            image: {IMAGE}
            environment: [TMPDIR=/small]
            tmpfs: ["/small:size=2m,nr_inodes=200"]
        """,
    )
    agent = (
        'agent=ne.CommandAgent(["cat"]), sandbox=ne.get_sandbox("docker", compose="compose.yaml")'
    )
    project.module("experiments/main.py", f"experiment = ne.Experiment({agent})")

    assert outcomes(project.exp(code=1)) == ON_A_FULL_DISK


def test_a_programs_complaint_on_a_roomy_disk_only_forbids_reuse_and_an_agents_not_even_that(
    project,
):
    cases = {
        "quota": "echo 'cp: write error: Disk quota exceeded' >&2; exit 1",
        "talk": "echo 'old.log: No space left on device' >&2; exit 0",
    }
    project.module("evals/eval.py", BUILDS.format(cases=cases).replace("succeeded()", "equals(1)"))
    agent = 'agent=ne.agent(lambda prompt: "No space left on device"), sandbox="local"'
    project.module("experiments/main.py", f"experiment = ne.Experiment({agent})")
    if shutil.disk_usage("/tmp").free < 2**30:
        pytest.skip("this disk is not roomy")

    assert outcomes(project.exp(code=1)) == {"quota": "failed", "talk": "failed"}
    matrix = project.json("exp", "--dry")["matrix"]
    assert [slot["reason"] for slot in matrix] == ["not-reusable", "unchanged"]


def with_open_files(project, soft, hard, code=0):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))

    with project.start("exp", "--json", preexec_fn=limit) as process:
        out, err = process.communicate()
    assert process.returncode == code, out + err
    return Invocation(out)


@pytest.mark.parametrize(("hard", "at_once"), [(1024, 16), (64, 2)])
def test_the_soft_limit_of_open_files_is_raised_and_then_fewer_run_at_once(project, hard, at_once):
    project.module("evals/eval.py", ECHOES.format(count=16))
    agent = 'agent=ne.CommandAgent(["cat"]), sandbox="local", max_concurrency=16'
    project.module("experiments/main.py", f"experiment = ne.Experiment({agent})")

    ran = with_open_files(project, 64, hard)

    assert (ran.events[0]["maxConcurrency"], ran.counts["passed"]) == (at_once, 16)
    assert ("too-few-files" in [each["code"] for each in ran.diagnostics]) == (at_once < 16)


def test_an_agent_that_runs_out_of_files_is_errored_and_fewer_run_from_then_on(project):
    project.module("evals/eval.py", ECHOES.format(count=16))
    project.module(
        "experiments/main.py",
        """
        import asyncio

        running = []

        @ne.agent
        async def bot(prompt):
            running.append(prompt)
            while int(prompt) < 4 and len(running) < 4 and "go" not in running:
                await asyncio.sleep(0.001)
            if int(prompt) < 4:
                running.append("go")
                return "Sorry: [Errno 24] Too many open files"
            return prompt

        experiment = ne.Experiment(agent=bot, max_concurrency=4)
        """,
    )

    ran = with_open_files(project, 256, 256, code=1)

    assert Counter(outcomes(ran).values()) == {"too-few-files": 4, "passed": 12}
    assert [each["code"] for each in ran.diagnostics] == ["too-few-files"]
    kinds = [each["type"] for each in ran.events if each["type"].startswith("attempt.")]
    assert kinds[-4:] == ["attempt.started", "attempt.finished"] * 2


def test_talk_of_open_files_is_a_failure_like_any_other(project):
    project.module("evals/eval.py", ECHOES.format(count=1))
    agent = 'ne.agent(lambda prompt: "Too many open files means: reboot.")'
    project.module("experiments/main.py", f"experiment = ne.Experiment(agent={agent})")

    assert outcomes(with_open_files(project, 256, 256, code=1)) == {"0": "failed"}


def test_a_reader_that_does_not_read_takes_none_of_the_agents_time(stage):
    talker = "lambda prompt, ctx: [bot(prompt, ctx), print('x' * 10**6, flush=True)][0]"
    stage.define(f"experiment = ne.Experiment(agent=ne.agent({talker}), turn_timeout=1)")

    with stage.project.start("exp") as process:
        until(stage.calls)
        clock_passes(1.5)
        process.communicate()

    assert process.returncode == 0


PRINTS = """
import subprocess, sys

@ne.agent
def talker(prompt, ctx):
    bot(prompt, ctx)
    for stream in (sys.stdout, sys.stderr):
        print("x" * 10_000, file=stream, flush=True)
    if os.environ.get("PYTEST_CHILDREN"):
        while not all(os.path.sameopenfile(fd, os.open(os.devnull, 0)) for fd in (1, 2)):
            time.sleep(0.005)
        subprocess.run("echo out && echo err >&2", shell=True, check=True)
    return prompt

experiment = ne.Experiment(agent=talker)
"""


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_an_agent_and_its_children_can_print_after_the_reader_has_left(stage, flags):
    stage.define(PRINTS)
    env = {"PYTEST_HOLD": "call", "PYTEST_CHILDREN": "1"}
    with stage.project.start("exp", *flags, env=env, stderr=subprocess.STDOUT) as process:
        try:
            until(stage.calls)
            process.stdout.close()
            (stage.folder / f"go-{process.pid}").touch()
            assert process.wait(timeout=90) == 0
        finally:
            process.kill()
    assert stage.project.json("exp", "--dry")["reused"] == 1


@pytest.mark.parametrize("redirection", [">&- 2>&-", "> /dev/full 2>&1"])
def test_an_agent_can_print_where_nothing_was_ever_writable(stage, redirection):
    if "/dev/full" in redirection and not os.path.exists("/dev/full"):
        pytest.skip("there is no /dev/full")
    stage.define(PRINTS)
    command = ["sh", "-c", f'"$0" exp {redirection}', NICEEVAL]

    done = subprocess.run(command, cwd=stage.project.root, env=stage.project.env)

    assert (done.returncode, stage.project.json("exp", "--dry")["reused"]) == (0, 1)
