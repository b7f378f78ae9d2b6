"""What an eval or a step puts into a container is the agent's to edit."""

import uuid

import pytest

from support.docker import IMAGE
from support.repositories import LFS, commit, gitmodules, pointer, store_lfs

pytestmark = pytest.mark.slow
WORK = """set -e; test -z "$(git status --short)"; echo b >src/a; echo b >v/file; touch new
git -C v add file; git add -A; git -c user.name=a -c user.email=a@example.invalid commit -qm it"""


@pytest.fixture
def top(tmp_path):
    pinned = commit(tmp_path / "lib", {"file": "x"})
    files = {"src/a": "a", ".gitattributes": LFS, "a.dat": pointer("rows")}
    commit(tmp_path / "top", files | gitmodules("v", "../lib"), {"v": pinned})
    store_lfs(tmp_path / "top/.git", "rows")
    return str(tmp_path / "top")


def write(project, evals, layer=")", code="", options=""):
    project.module("evals/eval_it.py", evals)
    sandbox = f'ne.get_sandbox("docker", image="{IMAGE}", network=False{layer}'
    agent = 'ne.CommandAgent(["sh"])'
    experiment = f"experiment = ne.Experiment(agent={agent}, sandbox={sandbox}, {options})"
    project.module("experiments/main.py", f"{code}\n{experiment}")


def test_both_users_can_work_in_what_the_eval_gave(engine, project, top):
    project.write("given/src/b", "b")
    write(
        project,
        f"""
        async def work(t):
            await t.sandbox.checkout({top!r})
            await t.sandbox.shell("git tag mine; git gc -q", check=True)
            await t.send({WORK!r})
            t.file_changed("src/a")
            await t.sandbox.upload("given")
            await t.sandbox.write_text("notes/c", "c")
            await t.send("set -e; echo >src/b; echo >notes/c; touch notes/d")
            await t.sandbox.upload("given", "hidden")
            agent = t.sandbox.as_user("nobody")
            assert (await agent.shell("echo >hidden/src/b")).exit_code != 0
            t.check(await t.sandbox.shell("git status && git -C v log"), succeeded())

        @ne.evaluation(sandbox=ne.Layer(agent_user="nobody"))
        async def root(t):
            await work(t)
            assert (await t.sandbox.shell("stat -c %U . src v/.git")).stdout == "nobody\\n" * 3

        @ne.evaluation(sandbox=ne.Layer(agent_user="nobody", user="daemon"))
        async def daemon(t):
            await work(t)

        @ne.evaluation(sandbox=ne.Layer(agent_user="nobody"))
        async def named(t):
            await t.sandbox.as_user("root").upload("given")
            await t.send("true")
            assert (await t.sandbox.shell("stat -c %U . src/b")).stdout == "root\\n" * 2

        @ne.evaluation(sandbox=ne.Layer(agent_user="nobody"))
        async def taken_back(t):
            await t.sandbox.upload("given")
            await t.sandbox.shell("rm src/b; echo >src/b")
            await t.send("true")
            t.no_changes()
        """,
    )

    run = project.exp(code=None)

    assert set(run.verdicts.values()) == {"passed"}, run.finished
    [warning] = run.diagnostics
    assert warning["evalId"] == "it/taken_back"
    assert "nobody, may be unable to edit src/b" in warning["message"]


def test_a_steps_checkout_is_the_agents_in_a_snapshot_and_a_reused_sandbox(engine, project, top):
    evals = f"""
        @ne.evaluation(sandbox=ne.Layer(agent_user="nobody"))
        async def it(t):
            await t.send({WORK!r})
            t.file_changed("src/a")
    """
    steps = f"""
async def fetch(sandbox, ctx):
    await sandbox.write_text("src/a", "mine")
    await sandbox.checkout({top!r})
"""
    options = "reuse_sandbox=True, attempts=2, max_concurrency=1"
    word = uuid.uuid4().hex
    write(project, evals, f', workdir="/{word}").setup(fetch, cache=True)', steps, options)

    runs = [project.exp("--rerun", "all") for _ in range(2)]

    for image in engine.run("images", "-q").split():
        if word in engine.run("inspect", image, check=False):
            engine.run("rmi", image, check=False)
    for run in runs:
        assert [each["verdict"] for each in run.finished] == ["passed"] * 2
        assert {each["code"] for each in run.diagnostics} == {"checkout-replaced-files"}
