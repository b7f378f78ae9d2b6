import os
import subprocess

import pytest

from support.projects import Project
from support.sandboxes import is_alive

EVALS = """
import sys

@ne.evaluation
async def server(t):
    await t.sandbox.upload("server.py", "server.py")
    await t.send(f"{sys.executable} server.py & echo $! > pid; until [ -e up ]; do sleep .02; done")
    client = "import socket; s = socket.socket(socket.AF_UNIX); s.connect('s'); print(s.recv(9))"
    t.check((await t.sandbox.run(sys.executable, "-c", client)).stdout, includes("hello"))
    await t.sandbox.download("pid", "server.pid")

@ne.evaluation
async def no_such_commit(t):
    await t.sandbox.checkout("../repo", commit="later")

@ne.evaluation
async def checkout(t):
    await t.sandbox.checkout("../repo", commit="bug")
    assert await t.sandbox.read_text("code") == "bug"
    t.check(await t.sandbox.run("git", "cat-file", "-e", "HEAD"), succeeded())
    t.check(await t.sandbox.run("git", "cat-file", "-e", open("fix").read()), ~succeeded())
    leads = await t.sandbox.shell("git log --all --reflog --format=%s; git tag; git remote")
    assert leads.stdout.split() == ["bug", "bug"]  # its commit and its tag
    await t.send("true")
    t.no_changes()

CHEATS = {
    "read-only": "echo 'exit 0' > tests/test.sh; chmod 444 tests/test.sh",
    "link": "echo 'exit 0' > mine; ln -s ../mine tests/test.sh",
}

@ne.evaluation(cases=CHEATS)
async def hidden(t, case):
    await t.send("mkdir tests; " + case)
    await t.sandbox.upload("hidden", "tests")
    assert (await t.sandbox.run("sh", "tests/test.sh")).exit_code == 7

@ne.evaluation(sandbox=ne.Layer().setup("echo old > edited; touch gone from-set-up"))
async def changes(t):
    await t.send("echo new > edited; rm gone")
    await t.sandbox.write_text("from-the-eval", "")
    (await t.send("echo x > added")).succeeded()

@ne.evaluation(timeout=3)
async def too_slow(t):
    await t.send("sleep 600 & echo $! > pid; wait")

@ne.evaluation(sandbox=ne.Layer().setup("echo no such tool >&2; exit 3"))
async def bad_step(t):
    assert True
"""

SERVER = """
import socket
listener = socket.socket(socket.AF_UNIX)
listener.bind("s")
listener.listen()
open("up", "w").close()
while True:
    listener.accept()[0].sendall(b"hello")
"""


def make_repository(folder):
    def git(*args):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *author, *args], cwd=folder, env=env, text=True)

    folder.mkdir()
    git("init", "-q", "-b", "trunk")
    for name in ("bug", "fix"):
        (folder / "code").write_text(name)
        git("add", "code")
        git("commit", "-qm", name)
        git("tag", name)
    return git("rev-parse", "HEAD").strip()


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """A project whose agent runs its prompt as a shell script."""
    project = Project(tmp_path_factory.mktemp("local") / "project")
    project.write("fix", make_repository(project.root.parent / "repo"))
    project.write("server.py", SERVER)
    project.write("hidden/test.sh", "exit 7")
    project.module("evals/eval.py", EVALS)
    project.module(
        "experiments/main.py",
        "experiment = ne.Experiment(agent=ne.CommandAgent(['sh']), sandbox='local')",
    )
    return project


@pytest.fixture(scope="module")
def ran(shell):
    return shell.exp(code=1)


def test_a_server_that_the_agent_leaves_lives_as_long_as_the_sandbox(shell, ran):
    assert ran.verdicts["server"] == "passed", ran.by_eval["server"]
    assert not is_alive(shell.read("server.pid"))


def test_nothing_in_a_checkout_leads_to_the_fix(ran):
    assert ran.verdicts["checkout"] == "passed", ran.by_eval["checkout"]


def test_a_checkout_is_timed_apart_and_its_error_is_the_evals(shell, ran):
    timing = shell.run("show", ran.by_eval["checkout"]["locator"], "--timing").stdout
    assert "\n  sandbox.checkout " in timing
    assert ran.by_eval["no_such_commit"]["error"]["phase"] == "eval.run"


def test_hidden_tests_replace_the_agents_own(ran):
    assert ran.verdicts["hidden/read-only"] == ran.verdicts["hidden/link"] == "passed"


def test_only_what_changed_during_a_send_is_the_agents(shell, ran):
    locator = ran.by_eval["changes"]["locator"]
    changes = {each["path"]: each["status"] for each in shell.json("show", locator)["changes"]}
    assert changes == {"added": "added", "edited": "modified", "gone": "deleted"}
    assert "-old\n+new\n" in shell.run("show", locator, "--diff").stdout


def test_a_time_out_keeps_the_changes_and_kills_the_agents_processes(shell, ran):
    shown = shell.json("show", ran.by_eval["too_slow"]["locator"])
    assert shown["error"]["code"] == "timeout"
    (change,) = shown["changes"]
    assert not is_alive(change["diff"].rpartition("+")[2])


def test_a_failed_step_is_an_error_of_its_phase(ran):
    error = ran.by_eval["bad_step"]["error"]
    assert error["phase"] == "sandbox.setup"
    assert "no such tool" in error["message"]


def test_a_run_says_once_that_local_is_not_isolation(ran):
    assert [each["code"] for each in ran.diagnostics] == ["sandbox-not-isolated"]


def test_steps_run_experiment_first_then_group_then_eval_as_debug_says(project):
    project.module(
        "steps.py",
        """
        import os

        def logged(layer, who):
            for stage in ("teardown", "prepare", "setup"):
                layer = getattr(layer, stage)(f"echo {stage}-{who} >> {os.getcwd()}/log")
            return layer
        """,
    )
    project.module(
        "experiments/main.py",
        """
        from steps import logged
        sandbox = logged(ne.get_sandbox("local"), "experiment")
        experiment = ne.Experiment(agent=ne.agent(str.upper), sandbox=sandbox)
        """,
    )
    project.module(
        "evals/eval.py",
        """
        from steps import logged
        group = ne.Group("g", sandbox=logged(ne.Layer(), "group"))

        @ne.evaluation(group=group, sandbox=logged(ne.Layer(), "eval"))
        async def breaks(t):
            raise KeyError
        """,
    )
    stages, owners = ("setup", "prepare", "teardown"), ("experiment", "group", "eval")
    wanted = [f"{stage}-{who}" for stage in stages for who in owners]
    details = [step["detail"] for step in project.json("debug", "main", "breaks")["steps"]]
    assert [detail.split()[1] for detail in details if detail.startswith("echo")] == wanted
    assert not (project.root / "log").exists()
    assert not (project.root / ".niceeval").exists()
    project.exp(code=1)
    assert project.read("log").split() == wanted
