"""`instructions=`, with an agent that runs its prompt as a shell script."""

import subprocess

import pytest
import trio

import niceeval_core as ne
from niceeval_core.extend import CliAgent, TreatmentError
from support.claude_runs import Recorder, opened

GIT = "git -c user.name=A -c user.email=a@example.com"
REPOSITORY = f"""mkdir -p "it's" .sh/rules; echo theirs | tee REAL.md "it's/SH.md" .sh/rules/a >code
ln -s REAL.md SH.md; git init -q; git add -A; {GIT} commit -qm first"""
STATE = """find . -name .git -prune -o -type l -print -o -type f -exec cksum {} + | sort
git ls-files -t; git status --short; cat .git/info/exclude"""
AGENT = """
from niceeval_core.extend import CliAgent

class Shell(CliAgent):
    name = title = program = "sh"
    key_variable, url_variable, needs_key = "SH_KEY", "SH_URL", False
    instruction_files = ("SH.md", ".sh/rules")

    def environment(self, home, ctx):
        return {}

    async def locate(self, home, ctx):
        return "sh"

    async def start(self, home, ctx):
        async def send(prompt, ctx):
            return (await home.sandbox.shell(prompt, env=home.env)).stdout

        return send
"""
exec(AGENT, defined := {})
Shell = defined["Shell"]


@pytest.fixture
def ctx():
    return Recorder()


@pytest.fixture
def file(tmp_path):
    (tmp_path / "ours.md").write_text("ours\n")
    return tmp_path / "ours.md"


async def output(ctx, script):
    return (await ctx.sandbox.shell(script, check=True)).stdout


@pytest.mark.parametrize("is_tracked", [True, False])
async def test_the_agent_and_its_git_see_only_ours_and_all_is_put_back(ctx, file, is_tracked):
    async with opened(Shell(instructions=file), ctx) as send:
        await output(
            ctx, REPOSITORY + ("" if is_tracked else f"; git rm -q SH.md; {GIT} commit -qm b")
        )
        before = await output(ctx, STATE)
        undoing = f"echo x >code; {GIT} stash -qu; git checkout -q .; git reset -q --hard"
        look = "cat SH.md REAL.md */SH.md .sh/rules/*; git status --short; git diff"
        assert await send(f"{undoing}; {look}") == "ours\ntheirs\n"
        assert await output(ctx, STATE) == before
        assert await send(look) == "ours\ntheirs\n"
        assert await output(ctx, STATE) == before
    assert ctx.installed["instructions"]["source"] == "ours.md"
    assert ctx.notes == {}


async def test_false_leaves_none_and_what_the_agent_writes_stays(ctx):
    async with opened(Shell(instructions=False), ctx) as send:
        await output(ctx, REPOSITORY)
        assert await send("cat SH.md */SH.md; echo mine >SH.md; rm -r .sh") == ""
        assert await send("cat SH.md */SH.md") == "mine\n"
        assert await output(ctx, "git status --short") == " D .sh/rules/a\n T SH.md\n"


async def test_an_edit_of_ours_is_the_agents_change(ctx, file):
    async with opened(Shell(instructions=file), ctx) as send:
        await output(ctx, REPOSITORY)
        await send("echo more >>SH.md")
        assert await send("cat SH.md") == "ours\nmore\n"
        assert await output(ctx, "cat SH.md REAL.md; git checkout -q .") == "ours\nmore\ntheirs\n"
        assert await send("cat SH.md") == "ours\n"
    assert list(ctx.notes) == ["instructions-edited"]


async def test_a_second_turn_is_refused_meanwhile_and_cancelling_puts_all_back(ctx, file):
    async with opened(Shell(instructions=file), ctx) as send:
        await output(ctx, REPOSITORY)
        before = await output(ctx, STATE)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send, "touch .git/started; sleep 600")
            await output(ctx, "until [ -e .git/started ]; do sleep 0.01; done")
            with pytest.raises(ne.ConfigError, match="may not overlap"):
                await send("true")
            nursery.cancel_scope.cancel()
        assert await output(ctx, STATE) == before


async def test_the_operators_files_are_not_moved_through_a_link(ctx, file, tmp_path):
    (tmp_path / "rules").write_text("the operator's")
    async with opened(Shell(instructions=file), ctx) as send:
        await ctx.sandbox.run("ln", "-s", tmp_path, ".sh", check=True)
        with pytest.raises(TreatmentError, match="outside the sandbox"):
            await send("true")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_the_text_is_the_same_however_it_was_saved(ctx, file, encoding):
    file.write_text("café\nline\n", encoding=encoding, newline="\r\n")
    async with opened(Shell(instructions=file), ctx) as send:
        assert await send("cat SH.md") == "café\nline\n"


async def test_what_cannot_be_honoured_is_refused_before_the_run(ctx, file):
    class Older(Shell):
        instruction_files = CliAgent.instruction_files

    assert "instructions" not in Older().identity()
    assert Shell(instructions=False).identity()["instructions"] is False
    for given in (file, False):
        with pytest.raises(ne.ConfigError, match="cannot honour instructions="):
            Older(instructions=given)
    with pytest.raises(ne.ConfigError, match="a path"):
        Shell(instructions=True)
    with pytest.raises(ne.ConfigError, match="instructions= cannot use this path"):
        await Shell(instructions=file.with_name("absent.md")).preflight(ctx)
    file.write_bytes(b"caf\xe9")
    with pytest.raises(ne.ConfigError, match="UTF-8"):
        await Shell(instructions=file).preflight(ctx)
    file.write_text("x" * 200_000)
    zcode = ne.get_adapter("zcode", instructions=file, api_key="k", base_url="http://127.0.0.1:1")
    with pytest.raises(ne.ConfigError, match="100 KiB"):
        await zcode.preflight(ctx)


def test_a_run_has_no_diff_is_compared_regraded_and_made_stale_by_an_edit(project):
    repository = project.root.parent / "repository"
    repository.mkdir()
    subprocess.run(REPOSITORY, shell=True, cwd=repository, env=project.env, check=True)
    project.write("shell.py", AGENT)
    for name in "ab":
        project.write(f"{name}.md", f"ours {name}")
        agent = f"Shell(instructions='{name}.md')"
        text = f"experiment = ne.Experiment(agent={agent}, sandbox='local')"
        project.module(f"experiments/{name}.py", f"from shell import Shell\n{text}")
    calls = project.root.parent / "calls"
    body = f"""
        @ne.evaluation
        async def it(t):
            await t.sandbox.checkout("../repository")
            t.check((await t.send("echo >>{calls}; cat SH.md")).message, includes("ours"))
            t.no_changes()
            t.check((await t.new_session().send("cat SH.md | tee out")).message, includes("ours"))
            t.not_in_diff("theirs")
        """
    project.module("evals/eval.py", body)
    assert project.exp().counts["passed"] == 2
    assert "agent.instructions" in project.run("compare", "a", "b").stdout.split("What differs")[1]

    project.module("evals/eval.py", body + "    t.file_changed('out')")
    regraded = project.exp("--regrade")
    assert ([e["verdict"] for e in regraded.executed], calls.read_text()) == (
        ["passed"] * 2,
        "\n\n",
    )

    project.write("a.md", "ours, edited")
    plan = project.json("exp", "--dry")["matrix"]
    assert [slot["experimentId"] for slot in plan if slot["action"] == "execute"] == ["a"]


@pytest.mark.slow
def test_an_agent_user_gets_them_in_a_repository_of_roots(engine, project):
    project.write("shell.py", AGENT)
    project.write("ours.md", "ours")
    project.module(
        "experiments/it.py",
        """
        from shell import Shell
        box = ne.get_sandbox("docker", image="testbase:local", network=False)
        experiment = ne.Experiment(agent=Shell(instructions="ours.md"), sandbox=box)
        """,
    )
    project.module(
        "evals/eval.py",
        f"""
        @ne.evaluation(sandbox=ne.Layer(agent_user="nobody"))
        async def it(t):
            await t.sandbox.shell({REPOSITORY + "; echo above >/SH.md"!r}, check=True)
            turn = await t.send("cat /SH.md */SH.md SH.md; id -un")
            t.check(turn.message.strip(), equals("oursnobody"))
            t.no_changes()
            t.check((await t.sandbox.run("cat", "/SH.md")).stdout, includes("above"))
        """,
    )
    assert project.exp().counts["passed"] == 1
