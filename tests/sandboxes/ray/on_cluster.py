"""The provider on a real cluster. Give pytest this file alone: conftest.py then isolates it."""

import contextlib
import os
import shutil
import signal
import uuid
from pathlib import Path

import psutil
import pytest
import ray_standins
import trio

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxLostError, SandboxSpec
from niceeval_testkit import SANDBOX_CHECKS
from support import ray_namespaces
from support.processes import until
from support.projects import CHECKOUT, Invocation, Project

if not ray_namespaces.is_inside():
    pytest.exit("Ray reaches out by default: run `make test-ray`, which isolates this file")

HOME = Path.home()
MEMORY_MB = {"head": 1024, "worker": 4096}
# What `local` does not offer, and what would be on another machine.
NOT_OFFERED = {
    "a_command_runs_as_its_user",
    "the_specs_user_runs_commands_and_owns_files",
    "the_specs_workdir_is_made_and_used",
    "an_unknown_snapshot_is_not_found",
    "a_snapshot_keeps_files_but_not_env_or_labels",
    "a_terminal_command_is_a_list_of_words",
    "the_host_folder_holds_the_workdir_and_goes_with_it",
    "destroy_ends_what_runs_on_the_host",
}


class Nodes:
    """Two nodes of two cpus. Each has a temporary folder of its own, as on separate machines."""

    def __init__(self):
        from ray.cluster_utils import Cluster

        self.cluster = Cluster()
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
        self.add("head", include_dashboard=False, _system_config=quick)
        self.worker = self.add("worker")
        self.address = self.cluster.address

    def add(self, name, **options):
        (HOME / name).mkdir()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TMPDIR", str(HOME / name))
            memory = MEMORY_MB[name] * 2**20
            return self.cluster.add_node(
                num_cpus=2, memory=memory, node_ip_address="127.0.0.1", **options
            )

    def kill_worker(self):
        self.cluster.remove_node(self.worker, allow_graceful=False)

    def replace_worker(self):
        shutil.rmtree(HOME / "worker")
        self.worker = self.add("worker")

    def provider(self, inner="local"):
        return ne.get_sandbox("ray", inner=inner, address=self.address).provider


@pytest.fixture(scope="module")
def nodes():
    import ray

    made = Nodes()
    yield made
    ray.shutdown()
    made.cluster.shutdown()


@pytest.fixture
def provider(nodes):
    return nodes.provider()


def isolated(project, address):
    ray_settings = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
    project.env |= ray_settings | {"HOME": str(HOME), "PYTHONPATH": os.environ["PYTHONPATH"]}
    project.env["RAY_ADDRESS"] = address
    return project


@pytest.fixture
def project(tmp_path, nodes):
    return isolated(Project(tmp_path / "project"), nodes.address)


def experiment(project, inner='"local"', agent='ne.CommandAgent(["sh"])', settings=""):
    project.module(
        "experiments/main.py",
        f"""
        import ray_standins
        experiment = ne.Experiment(
            agent={agent}, sandbox=ne.get_sandbox("ray", inner={inner}, {settings})
        )
        """,
    )


def folders():
    return [path.parent for path in HOME.glob("*/niceeval-*/*/workdir")]


def node_of(sandbox):
    return Path(sandbox.workdir).relative_to(HOME).parts[0]


def reservations():
    import ray

    return [it for it in ray.util.placement_group_table().values() if it["state"] != "REMOVED"]


@contextlib.asynccontextmanager
async def making(provider):
    names = []

    async def make(name=None, **spec):
        names.append(name or uuid.uuid4().hex)
        return await provider.create(names[-1], SandboxSpec(**spec), {})

    try:
        yield make
    finally:
        with trio.CancelScope(shield=True):
            for name in names:
                await provider.destroy(name)


def start(sandbox, script):
    return sandbox.open_process(["sh", "-c", script], cwd=sandbox.workdir, env={}, user=None)


async def output(sandbox, script):
    async with start(sandbox, script) as process:
        return b"".join([chunk async for chunk in process.stdout]).decode().strip()


async def eventually(condition):
    await trio.to_thread.run_sync(until, condition, 30)


# First, because no cluster may be running yet.
@pytest.mark.parametrize("address", ["127.0.0.1:1", "auto"])
def test_without_a_cluster_there_is_one_error_and_none_is_started(address, tmp_path):
    project = isolated(Project(tmp_path / "project"), address)
    experiment(project)
    project.module("evals/eval.py", ECHO)

    run = project.exp(code=1)

    assert run.counts["passed"] == run.counts["failed"] == 0
    assert sum("cannot join a Ray cluster" in str(it) for it in run.diagnostics) == 1, run.events
    assert [*HOME.glob("ray/session*")] == []


@pytest.mark.parametrize("check", SANDBOX_CHECKS, ids=lambda check: check.name)
async def test_the_conformance_kit_passes(provider, check):
    applies = await check.run(provider, SandboxSpec(cpus=0.25))

    assert applies == (check.name not in NOT_OFFERED)


async def test_sandboxes_go_where_their_cpus_and_memory_fit(provider):
    async with making(provider) as make:
        large = await make(cpus=2, memory_mb=2048)
        small = [await make(), await make()]

        assert [node_of(it) for it in (large, *small)] == ["worker", "head", "head"]
    assert (folders(), reservations()) == ([], [])


async def test_a_full_cluster_makes_a_sandbox_wait_until_there_is_room(provider):
    made = []

    async def wait_for_room():
        made.append(await make(cpus=2))

    async with making(provider) as make:
        first, _second = await make("first", cpus=2), await make(cpus=2)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(wait_for_room)
            await eventually(lambda: "PENDING" in [it["state"] for it in reservations()])
            assert made == []
            await provider.destroy("first")

        assert node_of(made[0]) == node_of(first)


async def test_giving_up_the_wait_leaves_no_reservation(provider):
    async with making(provider) as make, trio.open_nursery() as nursery:
        await make(memory_mb=4096)
        nursery.start_soon(lambda: make(memory_mb=4096))
        await eventually(lambda: len(reservations()) == 2)
        nursery.cancel_scope.cancel()

    assert (folders(), reservations()) == ([], [])


@pytest.mark.parametrize("size", [{"cpus": 3}, {"memory_mb": 5000}])
async def test_a_size_that_no_node_has_is_refused_at_once(provider, size):
    async with making(provider) as make:
        with pytest.raises(ne.EvalFatalError, match="its nodes have cpus=2, memory_mb=1024; "):
            await make(**size)


async def test_a_cancelled_read_loses_no_output(provider):
    async with making(provider) as make, start(await make(), "cat") as process:
        with trio.move_on_after(0.05):
            await process.stdout.receive_some()
        await process.stdin.send_all(b"\xff\0")

        assert [await process.stdout.receive_some(1) for _ in range(2)] == [b"\xff", b"\0"]


async def test_a_process_that_does_not_read_holds_the_writer_back(provider):
    async with making(provider) as make, start(await make(), "sleep 300") as process:
        with trio.move_on_after(0.5) as waiting:
            await process.stdin.send_all(bytes(2**20))

        assert waiting.cancelled_caught


async def test_a_build_context_reaches_each_node_once(nodes, tmp_path, monkeypatch):
    provider, context = nodes.provider(ray_standins.Builds()), tmp_path / "image"
    context.mkdir()
    for name, text in {"Dockerfile": "FROM a", ".dockerignore": "[.D]*\nbig", "big": ""}.items():
        (context / name).write_text(text)
    (context / "run").touch(0o700)
    (context / "to-sh").symlink_to("/bin/sh")
    monkeypatch.chdir(tmp_path)
    spec = {"dockerfile": "image/Dockerfile", "cpus": 2}

    await provider.prepare(SandboxSpec(**spec), print)
    async with making(provider) as make:
        both = [await make(**spec), await make("second", **spec)]
        seen = {node_of(it): await output(it, 'echo "$IMAGE, $CPUS"') for it in both}
        assert seen == dict.fromkeys(MEMORY_MB, "FROM a run:700 to-sh->/bin/sh 1, 2")

        state = Path(both[1].workdir, "state")
        id = await provider.suspend(both[1].id)
        assert (state.read_text(), len(reservations())) == ("suspended", 1)
        await provider.resume(id)
        assert state.read_text() == "resumed"

        (context / "Dockerfile").write_text("FROM b")
        assert await output(await make(**spec), "echo $IMAGE") == "FROM b run:700 to-sh->/bin/sh 2"
    assert [*HOME.glob("*/niceeval-context-*")] == []


async def test_an_error_that_cannot_travel_keeps_its_text_and_class(nodes):
    async with making(nodes.provider(ray_standins.Unwell())) as make:
        with pytest.raises(SandboxError, match="OSError: the engine is busy") as caught:
            await make()

    assert caught.value.failure_class.retryable


async def test_doctor_is_told_each_node_and_its_size(provider):
    found = await provider.examine()

    assert sorted((it.level, it.message.partition(": ")[2]) for it in found) == [
        ("info", f"cpus=2, memory_mb={size}") for size in MEMORY_MB.values()
    ]


ECHO = """
@ne.evaluation(cases={"a": 1, "b": 2})
async def echo(t, case):
    t.check((await t.send("echo hi")).message, includes("hi"))
"""
HAZARDS = """
import os

@ne.evaluation
async def lost(t):
    await t.send("true")
    os.rename(t.sandbox.workdir, t.sandbox.workdir + ".gone")
    t.check(await t.sandbox.run("true"), succeeded())

@ne.evaluation
async def stubborn(t):
    child = "trap '' TERM; echo $$ >pid; while :; do echo >>log; sleep 0.01; done"
    result = await t.sandbox.run("sh", "-c", 'sh -c "$0" & wait', child, timeout=1)
    assert result.timed_out
    size = len(await t.sandbox.read_bytes("log"))
    state = await t.sandbox.shell("ps -o stat= -p $(cat pid); sleep 0.1")
    assert state.stdout.strip()[:1] in ("", "Z")
    assert len(await t.sandbox.read_bytes("log")) == size > 0

@ne.evaluation
async def server(t):
    await t.send("mkfifo in out; sh -c 'while :; do cat in >out; done' ray-test-server & echo up")
    answer = await t.sandbox.shell("echo ping >in & head -n 1 out", timeout=20, check=True)
    t.check(answer.stdout, equals("ping\\n"))
"""


def test_a_lost_sandbox_errors_and_no_child_outlives_its_time(project):
    experiment(project)
    project.module("evals/eval.py", HAZARDS)

    run = project.exp(code=1)

    assert run.verdicts == {"lost": "errored", "stubborn": "passed", "server": "passed"}
    assert project.json("show", run.by_eval["lost"]["locator"])["error"]["code"] == "sandbox-lost"
    commands = [it.info["cmdline"] or () for it in psutil.process_iter(["cmdline"])]
    assert [words for words in commands if "ray-test-server" in words] == []
    # The same task on another cluster is the same task.
    experiment(project, settings='address="127.0.0.1:1"')
    again = project.json("exp", "--dry")["matrix"]
    assert [it["evalId"] for it in again if it["action"] == "execute"] == ["lost"]


@contextlib.contextmanager
def half_created(project):
    experiment(project, inner="ray_standins.SlowToReturn()")
    project.module("evals/eval.py", ECHO)
    before = len(folders())
    with project.start("exp", "--json") as process:
        try:
            until(lambda: len(folders()) == before + 2 or process.poll() is not None)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_during_create_destroys_the_sandbox(project, number):
    with half_created(project) as process:
        process.send_signal(number)
        out, err = process.communicate(timeout=60)

    assert process.returncode == 130, err
    assert Invocation(out).receipt["completion"] == "interrupted"
    assert folders() == []


async def test_after_kill_9_prune_removes_exactly_the_orphans(project, provider):
    async with making(provider) as make:
        bystander = await make()
        with half_created(project):
            assert len(reservations()) == 3
        await eventually(lambda: len(reservations()) == 1)

        assert len(project.json("sandbox", "list", "--orphans")["sandboxes"]) == 2
        project.run("sandbox", "prune")

        assert folders() == [Path(bystander.workdir).parent]


def test_the_tasks_of_the_demo_run_unchanged_with_a_command_agent(nodes, tmp_path):
    left_out = shutil.ignore_patterns(".niceeval", ".env", "__pycache__", "experiments")
    copy = shutil.copytree(CHECKOUT / "docs/examples/bugfix", tmp_path / "bugfix", ignore=left_out)
    project = isolated(Project(copy), nodes.address)
    experiment(project, 'ne.get_sandbox("local")', "ray_standins.Fixer()")

    run = project.exp("--keep-sandbox", code=1)

    assert run.verdicts == {
        "bugs/fix/pagination": "passed",
        "bugs/fix/prices": "passed",
        "bugs/fix/versions": "failed",
    }
    assert [(it / "workdir/versions.py").exists() for it in folders()] == [True]
    project.run("sandbox", "stop", "--all")
    assert folders() == []


STRANDED = """
@ne.evaluation(cases={"a": 1, "b": 2})
async def wait(t, case):
    await t.send("touch waiting; until [ -e " + GO + " ]; do sleep 0.05; done")
    t.check(await t.sandbox.run("true"), succeeded())
"""


def test_a_dead_node_errors_only_its_own_attempts_and_they_run_again(nodes, project, tmp_path):
    experiment(project, settings="cpus=2")
    project.module("evals/eval.py", f"GO = '{tmp_path}/go'\n{STRANDED}")
    with project.start("exp", "--json") as process:
        try:
            until(lambda: sum((it / "workdir/waiting").exists() for it in folders()) == 2)
            nodes.kill_worker()
            lines = []
            for line in process.stdout:
                lines.append(line)
                if "attempt.finished" in line:
                    (tmp_path / "go").touch()
            run = Invocation("".join(lines))
        finally:
            process.kill()
    nodes.replace_worker()

    assert sorted(run.verdicts.values()) == ["errored", "passed"]
    assert [it["error"]["code"] for it in run.finished if it["error"]] == ["sandbox-lost"]
    assert "sandbox-leaked" not in [it["code"] for it in run.diagnostics]
    again = project.exp(env={"RAY_ADDRESS": "auto"})
    assert (again.counts["executed"], again.counts["passed"]) == (1, 2)


# Last, because the cluster has one node afterwards.
async def test_a_dead_node_loses_its_own_sandboxes_and_no_others(nodes, provider):
    async with making(provider) as make:
        doomed, safe = await make(cpus=2, memory_mb=2048), await make("safe")
        async with start(doomed, "sleep 300") as sleeper, start(safe, "cat") as echo:
            nodes.kill_worker()

            with pytest.raises(SandboxLostError):
                await sleeper.wait()
            await echo.stdin.send_all(b"still here")
            assert await echo.stdout.receive_some() == b"still here"
        assert [it.name for it in await provider.list({})] == ["safe"]
        for call in (lambda: doomed.read_bytes("/etc/hosts"), lambda: provider.attach(doomed.id)):
            with pytest.raises(SandboxLostError):
                await call()
        assert node_of(await make()) == "head"
    assert reservations() == []
