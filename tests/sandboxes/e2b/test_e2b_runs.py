"""`niceeval exp` with sandbox="e2b", against the stand-in."""

import shutil
import signal
import socket

import pytest

from support.processes import until
from support.projects import CHECKOUT

FIXER = """
sed -i 's|total // per_page|-(-total // per_page)|' pagination.py
sed -i 's|int(float|round(float|' prices.py
echo done
"""


@pytest.fixture
def define(project, service):
    project.env |= service.env

    def define(body="", agent="cat", sandbox=""):
        project.module(
            "experiments/main.py",
            f"experiment = ne.Experiment(agent=ne.CommandAgent(['sh', '-c', {agent!r}]),\n"
            f"    sandbox=ne.get_sandbox('e2b', plan='pro'){sandbox})",
        )
        if body:
            project.module("evals/eval.py", f"@ne.evaluation\nasync def task(t):{body}")

    return define


SAY_HELLO = """
    t.check((await t.send("hello")).message, includes("hello"))
"""


def test_the_demos_tasks_run_unchanged(project, service, define):
    for folder in ("evals", "tasks"):
        shutil.copytree(CHECKOUT / "docs/examples/bugfix" / folder, project.root / folder)
    define(agent=FIXER)

    assert project.exp(code=1).verdicts == {
        "bugs/fix/pagination": "passed",
        "bugs/fix/prices": "passed",
        "bugs/fix/versions": "failed",
    }
    assert service.machines == {}


def test_a_lost_sandbox_errors_the_attempt_and_it_runs_again(project, service, define):
    define("""
    await t.send("hello")
    t.check(await t.sandbox.shell("[ -e ~/../go ] || { touch ~/../go; sleep 60; }"), succeeded())
    """)

    with project.start("exp", "--json") as process:
        until(lambda: process.poll() is not None or (service.root / "go").exists())
        service.crash(next(iter(service.machines)))
        output = process.communicate()[0]

    assert '"errored"' in output.split('"attempt.finished"')[1].splitlines()[0]
    assert "sandbox-lost" in output
    assert list(project.exp().verdicts.values()) == ["passed"]
    assert len(service.creates) == 2


def test_a_timeout_kills_a_stubborn_child_and_a_server_lives_as_long_as_its_sandbox(
    project, service, define, tmp_path
):
    server = (
        "import socket; s = socket.create_server(('127.0.0.1', 0)); "
        f"open('{tmp_path}/port', 'w').write(str(s.getsockname()[1])); "
        "[(print('hit', flush=True), s.accept()[0].send(b'up')) for _ in range(99)]"
    )
    client = f"import socket; print(socket.create_connection(('127.0.0.1', open('{tmp_path}/port').read())).recv(2))"  # noqa: E501
    define(
        f"""
    await t.send("start the server")
    for _ in range(2):
        t.check((await t.sandbox.run("python3", "-c", {client!r})).stdout, includes("up"))
    stubborn = "(trap '' TERM; while :; do echo x >> log; sleep 0.01; done) & wait"
    t.check((await t.sandbox.shell(stubborn, timeout=1)).timed_out, equals(True))
    t.check(await t.sandbox.shell("cp log before; sleep 0.2; cmp log before"), succeeded())
    """,
        agent=f'python3 -c "{server}" & until [ -s {tmp_path}/port ]; do sleep 0.01; done; echo ok',
    )

    assert list(project.exp().verdicts.values()) == ["passed"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int((tmp_path / "port").read_text())))


def test_ctrl_c_before_create_has_returned_leaves_nothing(project, service, define):
    define(SAY_HELLO)
    service.may_answer.clear()

    with project.start("exp") as process:
        until(lambda: process.poll() is not None or service.machines)
        process.send_signal(signal.SIGINT)
        process.communicate()

    assert (process.returncode, service.machines) == (130, {})


def test_after_kill_9_during_create_the_orphan_is_listed_and_pruned(project, service, define):
    define(SAY_HELLO)
    service.may_answer.clear()

    with project.start("exp") as process:
        until(lambda: process.poll() is not None or service.machines)
        process.kill()

    [orphan] = project.json("sandbox", "list", "--orphans")["sandboxes"]
    assert project.json("sandbox", "prune")["destroyed"] == [orphan["name"]]
    assert service.machines == {}


def test_cached_set_up_runs_once_and_a_kept_sandbox_is_paused(project, service, define):
    step = "echo ran >> ~/../steps; echo hello > made"
    define(SAY_HELLO, agent="cat made", sandbox=f".setup({step!r}, cache=True)")

    project.exp("--attempts", 2, "--keep-sandbox=all")

    assert (service.root / "steps").read_text() == "ran\n"
    assert [each.state for each in service.machines.values()] == ["paused"] * 2


def test_with_no_key_nothing_starts_and_the_fix_is_named(project, service, define):
    define(SAY_HELLO)

    done = project.run("exp", code=None, env={"E2B_API_KEY": ""})

    assert done.returncode != 0
    assert "set E2B_API_KEY" in done.stdout + done.stderr
    assert service.creates == []
