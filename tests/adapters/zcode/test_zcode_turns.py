"""Turns that go well, and what is reported of them."""

import pytest
import trio

import niceeval_core as ne
from niceeval_core.usercode.background import open_invocation_nursery
from niceeval_testkit import Call, Conversation, Queue, Reply, Think
from support.claude_runs import tokens
from support.harbor import valid_trajectory


def bash(command):
    return Call("Bash", {"command": command})


async def test_a_conversation_has_its_replies_calls_and_usage(zcode, generation, mode):
    work = Reply(Think("Hmm."), "Looking.", bash("echo one > a; cat a"), bash("exit 3"))
    serving = zcode.serving(Conversation(work, "Done.", "Again."), mode=mode)
    async with serving, zcode.attempt() as ctx:
        turns = [await ctx.say("Go, 北京."), await ctx.say("More.")]
        assert await ctx.sandbox.read_text("a") == "one\n"

    assert [(turn.status, turn.message) for turn in turns] == [
        ("completed", "Done."),
        ("completed", "Again."),
    ]
    assert [call.command for call in ctx.of(ne.ToolCall)] == ["echo one > a; cat a", "exit 3"]
    assert [result.status for result in ctx.of(ne.ToolResult)] == ["completed", "failed"]
    assert [each.text for each in ctx.of(ne.Message)] == ["Looking.", "Done.", "Again."]
    assert [each.text for each in ctx.of(ne.Thinking)] == ["Hmm."]
    assert tokens(ctx.usage) == tokens(zcode.model.usage)
    assert (ctx.gaps, ctx.ran_as) == ([], (mode, None))
    assert valid_trajectory(ctx.events)["steps"][1]["reasoning_content"] == "Hmm."


async def test_fifty_attempts_share_one_server_and_no_event(zcode, cli, tmp_path):
    names = [f"attempt-{number:02}" for number in range(50)]
    gate, done = tmp_path / "gate", {}

    def script(name):
        wait = f"until [ -e {gate} ]; do sleep 0.5; done; echo {name} $PWD"
        return Conversation(Reply(Think(name), bash(wait)), name, prompt=name)

    async def play(name):
        done[name] = await zcode.once(name)

    async with zcode.serving(*map(script, names)), trio.open_nursery() as nursery:
        for name in names:
            nursery.start_soon(play, name)
        await zcode.until(lambda: done or len(zcode.model.requests) == 50)
        gate.touch()

    for name, ctx in done.items():
        assert ctx.turn.message == name, ctx.turn
        assert [other for other in names if other in repr(ctx.events)] == [name]
        [result] = ctx.of(ne.ToolResult)
        assert f"{name} {ctx.sandbox.workdir}" in str(result.output)
        assert ctx.usage.output_tokens == 60
    assert len(cli.workers()) == 1
    sent, closed = (
        {each["sessionId"] for each in cli.requests(f"session/{name}")}
        for name in ("send", "close")
    )
    assert len(sent) == 50
    assert sent <= closed


async def test_isolated_attempts_have_a_server_and_a_home_each(zcode, cli):
    async with zcode.serving(Conversation("Done."), isolate=True):
        for _ in range(2):
            assert (await zcode.once()).turn.message == "Done."
    assert len({each["home"] for each in cli.workers()}) == 2


async def test_a_line_of_fifteen_megabytes_is_read(zcode, cli, mode):
    cli.plant(no_deltas=True, no_database=True)
    reply = "0123456789" * 1_600_000
    async with zcode.serving(Conversation(reply), mode=mode):
        ctx = await zcode.once()
    assert (ctx.turn.status, len(ctx.turn.message)) == ("completed", len(reply))


@pytest.mark.parametrize("habit", ["answer_late", "release_early", "no_deltas", "no_usage"])
async def test_the_habits_of_some_builds_change_nothing(zcode, cli, habit):
    cli.plant(**{habit: True})
    async with zcode.serving(Conversation(bash("echo hi"), "Done.")):
        ctx = await zcode.once()
    assert (ctx.turn.status, ctx.turn.message) == ("completed", "Done.")
    assert len(ctx.of(ne.ToolResult)) == 1
    assert tokens(ctx.usage) == tokens(zcode.model.usage)


async def test_text_from_a_stream_that_broke_is_void(zcode, mode):
    async with zcode.serving(Queue(Reply("Void text", cut="abort"), "Whole."), mode=mode):
        ctx = await zcode.once()
    assert [each.text for each in ctx.of(ne.Message)] == [ctx.turn.message] == ["Whole."]


async def test_the_model_persona_and_denied_tools_reach_the_provider(zcode, generation, mode):
    settings = {"persona": "You are a pirate.", "deny_tools": ["WebSearch"], "mode": mode}
    async with zcode.serving(Conversation("Done."), **settings):
        await zcode.once()
    [request] = zcode.model.requests
    offered = {tool["name"] for tool in request.body["tools"]}
    assert request.body["model"] == "GLM-5.3"
    assert "You are a pirate." in request.text
    assert offered & {"Bash", "WebSearch", "AskUserQuestion", "EnterPlanMode"} == {"Bash"}


async def test_each_session_has_its_own_effort(zcode, cli):
    cli.plant()
    async with zcode.serving(Conversation("Done.")):
        for effort in ("max", "low"):
            assert (await zcode.once(reasoning_effort=effort)).notes == {}
    efforts = [each.body["output_config"]["effort"] for each in zcode.model.requests]
    assert efforts == ["max", "low"]


async def test_an_effort_that_the_model_lacks_is_never_skipped_in_silence(zcode):
    async with zcode.serving(Conversation("Done.")):
        ctx = await zcode.once(reasoning_effort="medium")
    assert "medium" in (ctx.turn.error or ctx.notes["zcode-setting-dropped"])


async def test_mcp_servers_are_given_to_the_session(zcode, cli):
    cli.plant()
    servers = {
        "files": {"command": "true", "args": ["-v"], "env": {"A": "1"}},
        "bare": {"command": "true"},
        "web": {"url": "http://127.0.0.1:1/mcp", "headers": {"B": "2"}},
    }
    async with zcode.serving(Conversation("Done."), mcp_servers=servers):
        assert (await zcode.once()).ran_as == ("app-server", None)
    given = {each["name"]: each for each in cli.requests("session/create")[-1]["mcpServers"]}
    assert given.keys() == servers.keys()
    assert given["files"]["env"] == [{"name": "A", "value": "1"}]
    assert given["web"]["headers"] == [{"name": "B", "value": "2"}]


async def test_a_prompt_that_starts_with_a_dash_is_no_option(zcode, generation):
    async with zcode.serving(Conversation("Done."), mode="spawn"):
        assert (await zcode.once("--version 'a' $HOME")).turn.message == "Done."
    assert "--version 'a' $HOME" in zcode.model.requests[0].prompt


async def test_a_prompt_that_starts_with_a_slash_is_no_command(zcode):
    async with zcode.serving(Conversation("Done."), mode="spawn"):
        assert (await zcode.once("/etc/hosts is what?")).turn.message == "Done."


async def test_a_prompt_too_long_for_an_argument_is_refused_before_any_process(zcode, cli):
    async with zcode.serving(Conversation("Done."), mode="spawn"):
        ctx = await zcode.once("北" * 44_000)
    assert ctx.turn.status == "failed"
    assert "app-server" in ctx.turn.error
    assert cli.spawns() == []


async def test_calls_that_cannot_be_known_are_a_gap(zcode, cli):
    cli.plant(generation="old", no_database=True)
    async with zcode.serving(Conversation(bash("true"), "Done."), mode="spawn"):
        ctx = await zcode.once()
    assert (ctx.turn.message, ctx.of(ne.ToolCall)) == ("Done.", [])
    assert ctx.gaps


async def test_this_machines_proxy_does_not_cost_each_attempt_a_server(zcode, cli, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    async with zcode.serving(Conversation("Done.")):
        for _each in range(2):
            assert (await zcode.once("Go.")).turn.message == "Done."
    assert len(cli.workers()) == 1


async def test_a_shared_server_outlives_the_experiment_that_started_it(zcode, cli):
    async with open_invocation_nursery(), zcode.serving(Conversation("Done.")):
        staying = zcode.agent
        settings = {"api_key": staying.settings.api_key, "base_url": zcode.model.url}
        zcode.agent = ne.get_adapter("zcode", executable=cli.executable, **settings)
        async with zcode.agent.open_invocation():
            await zcode.once()
            zcode.agent = staying
            await zcode.once()
        last = await zcode.once()

    assert (last.turn.message, len(cli.workers())) == ("Done.", 1)
