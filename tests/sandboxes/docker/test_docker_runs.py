"""Whole invocations on a real engine."""

import shutil
import signal
import time
import uuid

from support.claude import claude_binary
from support.docker import IMAGE
from support.projects import CHECKOUT, Invocation

DOCKER = f'ne.get_sandbox("docker", image="{IMAGE}")'
WAITS = """
    import pathlib

    @ne.evaluation
    async def waits(t):
        pathlib.Path(t.sandbox.id).touch()
        await t.sandbox.run("sleep", "600")
"""


def write(project, evals, sandbox=DOCKER):
    project.module("evals/eval_it.py", evals)
    project.module(
        "experiments/main.py",
        f'experiment = ne.Experiment(agent=ne.CommandAgent(["sh"]), sandbox={sandbox})',
    )


def announced(project, process, count):
    """The names of the sandboxes, once this many evals have written theirs."""
    while len(names := {file.name for file in project.root.glob("niceeval-*")}) < count:
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    return names


def test_without_an_engine_there_is_one_clear_error(project, tmp_path):
    write(project, WAITS)
    env = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}

    run = project.exp("--attempts", 20, "--max-concurrency", 1, code=None, env=env)
    doctor = project.run("doctor", code=1, env=env)

    (only,) = run.finished
    assert only["verdict"] == "errored"
    assert "no Docker engine answers" in str(only)
    assert "sandbox-leaked" not in str(run.diagnostics)
    assert "fix: start Docker" in doctor.stdout


def test_a_killed_container_errors_the_attempt_which_is_then_executed_again(engine, project):
    evals = """
        import subprocess, trio

        def kill(t):
            subprocess.run(["docker", "kill", t.sandbox.id], capture_output=True)

        @ne.evaluation
        async def before(t):
            kill(t)
            t.check(await t.sandbox.run("true"), succeeded())

        @ne.evaluation
        async def during(t):
            done = await t.sandbox.shell("echo; sleep 600", on_stdout=lambda text: kill(t))
            t.check(done, succeeded())
    """
    write(project, evals)

    for _ in range(2):
        run = project.exp(code=None)
        assert [each["verdict"] for each in run.finished] == ["errored", "errored"]
        assert all("sandbox-lost" in str(each) for each in run.finished)


def test_a_timeout_kills_the_whole_tree_and_a_server_outlives_its_turn(engine, project):
    evals = """
        SERVER = '''perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalPort => 80, Listen => 5);
          open F, ">/up"; while ($c = $s->accept) { print $c "hello"; close $c }' &
          until [ -e /up ]; do sleep 0.05; done'''

        @ne.evaluation
        async def timeout(t):
            script = "(trap '' TERM; while :; do echo >>log; sleep 0.01; done) & wait"
            t.check((await t.sandbox.shell(script, timeout=1)).timed_out, equals(True))
            still = "cp log was; sleep 0.3; cmp log was && ! pgrep -f 'tra[p] .. TERM'"
            t.check(await t.sandbox.shell(still), succeeded())

        @ne.evaluation(timeout=60)
        async def server(t):
            await t.send(SERVER)
            t.check((await t.sandbox.shell("cat </dev/tcp/127.0.0.1/80")).stdout, equals("hello"))
    """
    write(project, evals)

    assert [*project.exp().verdicts.values()] == ["passed", "passed"]


def test_cached_set_up_runs_once_and_leaves_no_secret_in_the_image(engine, project):
    secret, word = f"sk-{uuid.uuid4().hex}", uuid.uuid4().hex
    evals = f"""
        @ne.evaluation
        async def made(t):
            t.check((await t.sandbox.shell("echo $API_KEY")).stdout, includes("{secret}"))
            with open("seen", "a") as file:
                file.write(await t.sandbox.read_text("/{word}") + " ")
                file.write((await t.sandbox.run("cat", "/etc/hostname")).stdout)
    """
    layer = f'ne.get_sandbox("docker", image="{IMAGE}", env={{"API_KEY": "{secret}"}})'
    write(project, evals, f'{layer}.setup("printf %s $(hostname) >/{word}", cache=True)')

    project.exp("--attempts", 2)
    project.exp("--attempts", 3)

    set_up_in, ran_in = zip(*map(str.split, project.read("seen").splitlines()), strict=True)
    assert (len(set(set_up_in)), len(set(ran_in))) == (1, 3)
    images = engine.run("images", "-q", "niceeval-snapshot").split()
    described = {image: engine.run("inspect", image, check=False) for image in images}
    (ours,) = (image for image, text in described.items() if set_up_in[0] in text)
    assert secret not in described[ours] + engine.run("history", "--no-trunc", ours)
    engine.run("rmi", ours)


def test_clean_keeps_the_snapshots_while_a_run_uses_one(engine, project):
    layer = DOCKER.replace(")", f', workdir="/{(word := uuid.uuid4().hex)}")')
    write(project, WAITS, f'{layer}.setup("true", cache=True)')

    with project.start("exp") as process:
        announced(project, process, 1)
        listed = project.json("clean", "--caches", code=None)["caches"]
        process.send_signal(signal.SIGINT)
        process.communicate()

    kept = {cache["name"]: cache["kept"] for cache in listed}
    assert kept["docker snapshots"] == "a run is using it"
    images = engine.run("images", "-q", "niceeval-snapshot").split()
    (ours,) = (image for image in images if word in engine.run("inspect", image, check=False))
    engine.run("rmi", ours)


def test_ctrl_c_leaves_nothing_whether_running_or_half_made(engine, project):
    write(project, WAITS, DOCKER.replace(")", f', workdir="/{(word := uuid.uuid4().hex)}")'))

    with project.start("exp", "--attempts", 6, "--max-concurrency", 6) as process:
        announced(project, process, 1)
        process.send_signal(signal.SIGINT)
        process.communicate()

    assert process.returncode == 130
    assert word not in engine.run("inspect", *engine.run("ps", "-aq").split(), check=False)
    assert project.json("sandbox", "list", "--all")["sandboxes"] == []


def test_after_kill_9_prune_removes_exactly_the_orphans(engine, project):
    write(project, WAITS)
    shutil.copy(project.root / "experiments/main.py", project.root / "experiments/other.py")

    with project.start("exp", "main", "--attempts", 2) as dead:
        orphans = announced(project, dead, 2)
        dead.kill()
    with project.start("exp", "other") as alive:
        try:
            (in_use,) = announced(project, alive, 3) - orphans
            listed = project.json("sandbox", "list", "--orphans")["sandboxes"]
            pruned = project.json("sandbox", "prune")["destroyed"]
            left = [name for name in (*orphans, in_use) if engine.exists(name)]
        finally:
            alive.send_signal(signal.SIGINT)
            alive.communicate()

    assert {each["name"] for each in listed} == set(pruned) == orphans
    assert left == [in_use]


def test_a_kept_container_is_stopped_and_can_be_entered(engine, project):
    evals = """
        @ne.evaluation
        async def fails(t):
            t.check(await t.sandbox.run("false"), succeeded())
    """
    write(project, evals)

    project.exp("--keep-sandbox", code=1)
    (kept,) = project.json("sandbox", "list")["sandboxes"]
    try:
        assert engine.run("inspect", "-f", "{{.State.Status}}", kept["id"]) == "exited"
        project.run("sandbox", "enter", kept["name"], "--leave-running")
        assert engine.run("inspect", "-f", "{{.State.Status}}", kept["id"]) == "running"
    finally:
        project.run("sandbox", "stop", "--all")
    assert not engine.exists(kept["id"])


def test_the_real_claude_code_does_the_demos_tasks_in_a_container(engine, project):
    demo = CHECKOUT / "docs/examples/bugfix"
    for name in ("evals", "tasks", "skills"):
        shutil.copytree(demo / name, project.root / name)
    project.write("experiments/_script.py", (demo / "experiments/_script.py").read_text())
    project.write("image/Dockerfile", f"FROM {IMAGE}\nCOPY claude /usr/local/bin/\nUSER nobody")
    binary = shutil.copy(claude_binary(), project.root / "image")
    project.module(
        "experiments/main.py",
        """
        from experiments._script import model
        from niceeval_adapter_claude_code import ClaudeCode

        experiment = ne.Experiment(
            agent=ClaudeCode(
                skills=["skills/root-cause"], base_url=model.url, api_key=model.api_key
            ),
            sandbox=ne.get_sandbox("docker", dockerfile="image/Dockerfile"),
            model="claude-sonnet-4-6",
            plugins=[model],
        )
        """,
    )

    run = Invocation(engine.niceeval(project, "exp", "--json").stdout)

    assert [*run.verdicts.values()] == ["passed"] * 3
    (project.root / binary).unlink()
