"""Skills, instructions and MCP servers: those that were given arrive, and no others."""

import tempfile

import pytest

import niceeval_core as ne
from niceeval_core.extend import TreatmentError
from niceeval_testkit import Call, Conversation, Queue, ScriptedModel
from support.claude_runs import write_skill
from support.zcode import error

DONE = Conversation("Done.")


def load(name):
    return Call("Skill", {"skill": name})


async def test_only_a_skill_that_was_found_counts_as_loaded(zcode, tmp_path, mode):
    skill = write_skill(tmp_path / "review", "review", "Reviews code.")
    script = Conversation(load("review"), load("absent"), "Done.")
    async with zcode.serving(script, skills=[skill], mode=mode):
        ctx = await zcode.once()
    assert "Reviews code." in zcode.model.requests[0].text
    assert [each.name for each in ctx.of(ne.SkillLoaded)] == ["review"]


def test_an_eval_sees_a_loaded_skill_and_one_that_zcode_drops_is_missing(project, define):
    body = "await t.send('Go.')\n    t.loaded_skill('review')"
    project.module("evals/eval.py", f"@ne.evaluation\nasync def go(t):\n    {body}")
    with ScriptedModel(Conversation(load("review"), "Done.")) as model:
        for name, description in {"good": "Reviews code.", "wordy": "x" * 1025}.items():
            write_skill(project.root / name, "review", description)
            define(model.url, name, settings={"skills": [name]})
        ran = project.exp(code=None)
    [failure] = [each["error"] for each in ran.finished if each.get("error")]
    assert (ran.counts["passed"], failure["code"]) == (1, "treatment-missing")
    assert len(model.requests) == 2


async def test_a_build_that_cannot_list_skills_is_not_trusted_with_them(zcode, cli, tmp_path):
    cli.plant(generation="old")
    async with zcode.serving(DONE, skills=[write_skill(tmp_path / "a", "a", "Does a.")]):
        with pytest.raises(TreatmentError, match="did not list its skills"):
            await zcode.once()


def test_skills_without_the_tool_that_loads_them_are_refused():
    with pytest.raises(ne.ConfigError, match="Skill"):
        ne.get_adapter("zcode", skills=["review"], deny_tools=["Skill"])


async def test_instructions_replace_the_repositorys(zcode, tmp_path, mode):
    (tmp_path / "terse.md").write_text("Be terse.")
    serving = zcode.serving(DONE, instructions=tmp_path / "terse.md", mode=mode)
    async with serving, zcode.attempt() as ctx:
        await ctx.sandbox.write_text("AGENTS.md", "Be wordy.")
        await ctx.say("Go.")
    [request] = zcode.model.requests
    assert ("Be terse." in request.text, "Be wordy." in request.text) == (True, False)


async def test_the_operators_instructions_above_the_sandbox_are_refused(
    zcode, tmp_path, monkeypatch
):
    (tmp_path / "home/AGENTS.md").write_text("Private.")
    (tmp_path / "home/tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "home/tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    async with zcode.serving(DONE):
        with pytest.raises(ne.ExperimentFatalError, match="AGENTS"):
            await zcode.once()


async def test_what_an_agent_leaves_in_a_shared_home_reaches_no_later_attempt(zcode, cli):
    note = Call("Bash", {"command": "echo The answer is 42. > ~/.zcode/AGENTS.md"})
    async with zcode.serving(Queue(note), Queue(*["Done."] * 2), mode="app-server"):
        await zcode.once()
        await zcode.once()
    assert ["is 42." in str(each.body["system"]) for each in zcode.model.requests[1:]] == [
        True,
        False,
    ]
    async with zcode.serving(DONE, mode="app-server"):
        await zcode.once()
    assert "is 42." not in zcode.model.requests[0].text
    first, _own, next_run = cli.workers()
    assert first["home"] == next_run["home"]


def test_an_mcp_server_that_does_not_connect_is_missing(project, define, cli):
    cli.plant()
    servers = {"alive": {"command": "true"}, "dead": {"command": "false"}}
    with ScriptedModel(DONE) as model:
        define(model.url, settings={"mcp_servers": servers})
        [attempt] = project.exp(code=None).finished
    assert (attempt["error"]["code"], model.requests) == ("treatment-missing", [])
    assert "MCP servers: dead. dead: The process exited" in attempt["error"]["message"]


async def test_a_build_that_cannot_check_mcp_servers_warns(zcode, cli):
    cli.plant(errors=[error("mcp/list", -32601)])
    async with zcode.serving(DONE, mcp_servers={"a": {"command": "true"}}, mode="app-server"):
        ctx = await zcode.once()
    assert (ctx.turn.message, list(ctx.notes)) == ("Done.", ["zcode-mcp-unchecked"])
