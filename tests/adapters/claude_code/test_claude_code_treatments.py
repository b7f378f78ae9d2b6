"""Settings files, MCP servers and plugins, on the real Claude Code against the scripted model."""

import subprocess
import sys

import pytest

import niceeval_core as ne
from niceeval_core.extend import TreatmentError
from niceeval_testkit import Call, Conversation, ScriptedModel
from support.claude_runs import (
    INIT,
    RESULT,
    SERVER,
    opened,
    real,
    stand_in,
    write,
    write_plugin,
)


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def test_an_mcp_server_of_the_project_is_copied_and_its_tools_are_allowed(ctx):
    server = {"command": sys.executable, "args": [write("mcp/s.py", SERVER)], "env": {"SUM": "5"}}
    script = Conversation(Call("mcp__calc__add", {}), "Five.")
    async with real(ctx, script, mcp_servers={"calc": server}) as (send, _model):
        assert await send("Add.") == ne.Turn("Five.")
        assert (await ctx.sandbox.run("ls", "-A")).stdout == ""

    assert ctx.of(ne.ToolCall)[0].common_name == "calc.add"
    assert [(r.output, r.status) for r in ctx.of(ne.ToolResult)] == [("5", "completed")]
    assert ctx.installed["mcp:calc"]["args"] == ["mcp/s.py"]


async def test_an_mcp_server_that_outlives_its_input_does_not_hold_the_turn(ctx):
    stays = "import signal, time\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
    file = write("s.py", f"{stays}{SERVER}time.sleep(600)")
    servers = {"calc": {"command": sys.executable, "args": [file]}}
    async with real(ctx, Conversation("Hello."), mcp_servers=servers) as (send, _model):
        assert await send("Go.") == ne.Turn("Hello.")


async def test_an_mcp_server_at_a_url_gets_its_headers_and_is_an_error_if_it_refuses(ctx):
    with ScriptedModel(Conversation("No MCP here.")) as other:
        servers = {"remote": {"url": f"{other.url}/v1/messages", "headers": {"X-Team": "blue"}}}
        async with real(ctx, Conversation("Hello."), mcp_servers=servers) as (send, _model):
            with pytest.raises(TreatmentError, match="remote is failed"):
                await send("Go.")
    assert other.requests[0].headers["x-team"] == "blue"


@pytest.mark.parametrize("interactive", [False, True])
async def test_an_mcp_server_that_exits_at_start_is_an_error_that_names_it(ctx, interactive):
    settings = {"mcp_servers": {"memory": {"command": "false"}}, "interactive": interactive}
    async with real(ctx, Conversation("Hello."), **settings) as (send, _model):
        with pytest.raises(TreatmentError, match="memory is failed"):
            await send("Go.")


async def test_plugins_come_from_a_folder_and_from_a_marketplace_in_a_repository(ctx):
    offered = [{"name": name, "source": f"./{name}"} for name in ("wanted", "other")]
    market = {"name": "shop", "owner": {"name": "tests"}, "plugins": offered}
    write("shop/.claude-plugin/marketplace.json", market)
    write_plugin("shop/wanted", "wanted")
    write_plugin("shop/other", "other")
    commit = "git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm m; git tag v1"
    subprocess.run(commit, shell=True, cwd="shop", check=True)
    plugins = [write_plugin("mine", "own"), {"repository": "shop", "ref": "v1", "name": "wanted"}]
    settings = write("settings.json", {"env": {"A": "b"}})
    calls = [Call(f"mcp__plugin_{name}_calc__add", {}) for name in ("own", "wanted")]
    script = Conversation(*calls, Call("Skill", {"skill": "wanted:greet"}), "Done.")
    async with real(ctx, script, plugins=plugins, settings_file=settings) as (send, model):
        assert await send("Go.") == ne.Turn("Done.")

    assert [result.output for result in ctx.of(ne.ToolResult)][:2] == ["own", "wanted"]
    assert ctx.of(ne.SkillLoaded) == [ne.SkillLoaded("wanted:greet")]
    assert "GREETING of own" in model.requests[0].text
    assert "GREETING of other" not in model.requests[0].text
    assert len(ctx.installed["plugin:shop@v1:.#wanted"]["commit"]) == 40


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("hooks/hooks.json", "{", "Hook load failed"),
        (".claude-plugin/plugin.json", "{", "manifest"),
        ("server.py", "", "plugin:own:calc is failed"),
    ],
)
async def test_a_plugin_with_a_broken_part_is_an_error(ctx, file, content, words):
    write(f"{write_plugin('mine', 'own')}/{file}", content)
    async with real(ctx, Conversation("Hello."), plugins=["mine"]) as (send, _model):
        with pytest.raises(TreatmentError, match=words):
            await send("Go.")


async def test_a_settings_file_takes_effect_and_its_hooks_run_only_for_turns(ctx):
    hook = {"hooks": [{"type": "command", "command": "echo started >> log"}]}
    settings = {"permissions": {"deny": ["Write"]}, "hooks": {"SessionStart": [hook]}}
    file = write("settings.json", settings)
    async with real(ctx, Conversation("Hello."), settings_file=file) as (send, model):
        await send("Go.")
        assert await ctx.sandbox.read_text("log") == "started\n"

    assert {"Write", "Edit"} & {tool["name"] for tool in model.requests[0].body["tools"]} == {
        "Edit"
    }
    assert (ctx.installed["settings_file"]["source"], ctx.notes) == (file, {})


@pytest.mark.parametrize(
    ("content", "kind", "words"),
    [
        ("{", ne.ConfigError, "line 1 column 2"),
        ({"permissions": {"deny": "WebFetch"}}, TreatmentError, "permissions.deny: Expected array"),
        ({"permissions": {"deny": ["Write", "bad("]}}, TreatmentError, "entry of permissions.deny"),
    ],
)
async def test_a_settings_file_that_would_be_ignored_is_an_error(ctx, content, kind, words):
    with pytest.raises(kind, match=words):
        async with real(ctx, Conversation("Hello."), settings_file=write("s.json", content)):
            pass


async def test_a_traced_turn_tells_the_cli_where_to_send_its_spans(ctx, tmp_path):
    agent = stand_in(
        tmp_path, INIT, RESULT, then='echo "$OTEL_EXPORTER_OTLP_TRACES_ENDPOINT" >> to'
    )
    async with opened(agent, ctx) as send:
        await send("Go.")
        ctx.otlp_endpoint = "the endpoint"
        await send("Go.")
        assert await ctx.sandbox.read_text("to") == "\nthe endpoint\n"
