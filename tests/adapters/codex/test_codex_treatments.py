"""Skills, plugins, hooks, MCP servers and settings files, as people publish them."""

import json
import sys

import pytest
import tomli_w
import trio

import niceeval_core as ne
from niceeval_adapter_codex import Codex, mcp
from niceeval_core.extend import TreatmentError
from niceeval_testkit import Conversation
from support.codex import CALC, both_modes, real, shell, write, write_skill


def hooks(event, *commands, **options):
    return {event: [{"hooks": [{"type": "command", "command": c, **options} for c in commands]}]}


def settings_with(folder, declared):
    return write(folder / "c.toml", tomli_w.dumps({"hooks": declared}))


def with_plugins(ctx, backend, script, *plugins):
    """With plugins on, Codex looks for its makers' catalogue, and finds only our server."""
    return real(ctx, script, plugins=plugins, env=backend.env)


async def test_skills_with_spaces_or_hidden_from_the_model_arrive(ctx, tmp_path):
    write(tmp_path / "notes/SKILL.md", "---\nname: Take Notes\ndescription: a: b\n---\nBody.")
    hidden = write_skill(tmp_path / "deploy", "description: Deploys")
    write(hidden / "agents/openai.yaml", "policy:\n  allow_implicit_invocation: false\n")
    script = Conversation(shell("cat ~/.agents/skills/notes/SKILL.md"), "Done.")
    async with real(ctx, script, skills=[tmp_path / "notes", hidden]) as (send, model):
        await send("Use $deploy.")
    assert "Deploys" not in model.requests[0].text.replace("description: Deploys", "")
    assert [event.name for event in ctx.of(ne.SkillLoaded)] == ["notes", "Take Notes", "deploy"]


@pytest.mark.slow
async def test_a_skill_that_the_settings_turn_off_is_missing(ctx, tmp_path):
    file = write(tmp_path / "c.toml", 'skills.config = [{name = "review", enabled = false}]')
    skills = [write_skill(tmp_path / "review", "description: Reviews")]
    with pytest.raises(TreatmentError, match="skills: review"):
        async with real(ctx, Conversation("?"), skills=skills, settings_file=file):
            pass


@pytest.mark.slow
@both_modes
async def test_skills_that_do_not_fit_in_the_context_are_missing(ctx, tmp_path, interactive):
    settings = {
        "settings_file": write(tmp_path / "c.toml", "skills.max_context_tokens = 10"),
        "skills": [write_skill(tmp_path / "review", "description: Reviews")],
    }
    async with real(ctx, Conversation("?"), interactive=interactive, **settings) as (send, _model):
        with pytest.raises(TreatmentError, match="every skill"):
            await send("Go.")


@pytest.mark.slow
async def test_a_reserved_marketplace_and_a_plugin_without_a_manifest_arrive(
    ctx, backend, tmp_path
):
    withdrawn = {"name": "old", "source": "./old", "policy": {"installation": "NOT_AVAILABLE"}}
    entries = [{"name": "kit", "source": "./kit"}, withdrawn]
    market = json.dumps({"name": "openai-curated", "plugins": entries})
    write(tmp_path / "market/.agents/plugins/marketplace.json", market)
    manifest = json.dumps({"name": "kit", "skills": "./lore/"})
    write(tmp_path / "market/kit/.codex-plugin/plugin.json", manifest)
    write(tmp_path / "market/kit/lore/a/SKILL.md", "---\nname: Wave Back\ndescription: d\n---\n")
    write_skill(tmp_path / "bare/skills/bow", "description: Bows")
    script = Conversation(shell("cat ~/.codex/plugins/cache/*/kit/*/lore/a/SKILL.md"), "Done.")
    plugins = (tmp_path / "market", tmp_path / "bare")
    async with with_plugins(ctx, backend, script, *plugins) as (send, model):
        await send("Go.")
    assert "bare:bow" in model.requests[0].text
    assert ne.SkillLoaded("kit:Wave Back") in ctx.events


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "text", "reason"),
    [
        ("README.md", "Not a plugin.", "has no"),
        ("skills/a/SKILL.md", "---\nname: a\n---\n", "kit:a: missing field"),
        ("hooks/hooks.json", "{", "cannot run these hooks"),
    ],
)
async def test_a_plugin_that_arrives_in_part_is_missing(ctx, backend, tmp_path, file, text, reason):
    write(tmp_path / "kit" / file, text)
    with pytest.raises(TreatmentError, match=reason):
        async with with_plugins(ctx, backend, Conversation("?"), tmp_path / "kit"):
            pass


@pytest.mark.slow
async def test_a_plugins_hook_runs_from_its_folder_until_it_cannot_start(ctx, backend, tmp_path):
    write(tmp_path / "kit/hooks/once.sh", '#!/bin/sh\necho HOOKED; rm "$0"').chmod(0o755)
    declared = hooks("UserPromptSubmit", "${CLAUDE_PLUGIN_ROOT}/hooks/once.sh")
    write(tmp_path / "kit/hooks/hooks.json", json.dumps({"hooks": declared}))
    script = Conversation("One.", "Two.")
    async with with_plugins(ctx, backend, script, tmp_path / "kit") as (send, model):
        assert await send("Go.") == ne.Turn("One.")
        assert "HOOKED" in model.requests[0].text
        with pytest.raises(TreatmentError, match=r"UserPromptSubmit hook .*once\.sh"):
            await send("Again.")


@pytest.mark.parametrize(
    ("command", "interactive"),
    # Python's exit code is the one that blocks a prompt, so the agent would seem to do nothing.
    [("no-such-program", False), (f"{sys.executable} no_such.py", True)],
    ids=["program", "script"],
)
async def test_a_hook_that_cannot_start_is_missing(ctx, tmp_path, command, interactive):
    file = settings_with(tmp_path, hooks("UserPromptSubmit", command))
    settings = {"settings_file": file, "interactive": interactive}
    async with real(ctx, Conversation("?"), **settings) as (send, _model):
        with pytest.raises(TreatmentError, match=r"could not start: .*no.such"):
            await send("Go.")


@pytest.mark.slow
async def test_a_stop_hook_that_lacks_its_script_does_not_keep_the_model_running(ctx, tmp_path):
    file = settings_with(tmp_path, hooks("Stop", f"{sys.executable} no_such.py"))
    async with real(ctx, Conversation("One.", "Two."), settings_file=file) as (send, model):
        with pytest.raises(TreatmentError, match="could not start"):
            await send("Go.")
    assert len(model.requests) == 1


@pytest.mark.slow
async def test_a_dead_hook_in_a_turn_that_is_cut_short_forbids_reuse(ctx, tmp_path):
    file = settings_with(tmp_path, hooks("UserPromptSubmit", "no-such-program"))
    async with real(ctx, Conversation(shell("sleep 60")), settings_file=file) as (send, _model):
        with trio.CancelScope() as scope:
            ctx.progress = lambda text: ctx.of(ne.ToolCall) and scope.cancel()
            await send("Go.")
    assert "could not start" in ctx.notes["not-reusable"][0]


@pytest.mark.slow
async def test_a_kind_of_hook_that_codex_skips_is_missing(ctx, tmp_path):
    file = settings_with(tmp_path, {"Stop": [{"hooks": [{"type": "prompt", "prompt": "Done?"}]}]})
    with pytest.raises(TreatmentError, match="prompt hooks"):
        async with real(ctx, Conversation("?"), settings_file=file):
            pass


@pytest.mark.slow
@both_modes
async def test_a_hook_that_fails_is_a_warning_and_one_that_blocks_is_not(
    ctx, tmp_path, interactive
):
    blocks = "grep -q forbidden || exit 0; echo \"Cannot find module './app'\" >&2; exit 2"
    write(tmp_path / "guard.sh", blocks)
    declared = (
        hooks("UserPromptSubmit", "echo 'it broke' >&2; exit 3", "true # all is well")
        | hooks("PreToolUse", f"sh {tmp_path}/guard.sh")
        | hooks("Notification", "true")
    )
    file = settings_with(tmp_path, declared)
    script = Conversation(shell("touch forbidden"), "Fine.")
    async with real(ctx, script, settings_file=file, interactive=interactive) as (send, model):
        assert await send("Go.") == ne.Turn("Fine.")
        assert not await ctx.sandbox.exists("forbidden")
    assert "Cannot find module" in model.requests[-1].text
    never, failed = ctx.notes["hook-failed"]
    assert "Notification hook `true` never runs" in never
    assert failed.endswith("exited with code 3: it broke")


@pytest.mark.slow
async def test_a_hook_that_times_out_is_a_warning(ctx, tmp_path):
    file = settings_with(tmp_path, hooks("SessionStart", "tail -f /dev/null", timeout=1))
    async with real(ctx, Conversation("Hi."), settings_file=file) as (send, _model):
        assert await send("Go.") == ne.Turn("Hi.")
    assert "timed out" in ctx.notes["hook-failed"][0]


@pytest.mark.slow
async def test_settings_that_have_no_effect_are_named_and_the_rest_apply(ctx, tmp_path):
    text = """
        model_provider = "openai"
        developer_instructions = "Talk like a pirate."
        developer_instuctions = "x"
        sandbox_mode = "read-only"
        approval_policy = "on-request"
        profiles.fast.model = "other"
        plugins."github@openai-curated".enabled = true
    """
    file = write(tmp_path / "c.toml", text)
    script = Conversation(shell("touch made"), "Arr.")
    async with real(ctx, script, settings_file=file) as (send, model):
        assert await send("Go.") == ne.Turn("Arr.")
        assert await ctx.sandbox.exists("made")
    assert "like a pirate" in model.requests[0].text
    for name in ("developer_instuctions", "sandbox_mode", "approval_policy", "github@"):
        assert name in " ".join(ctx.notes["setting-ignored"])
    assert ctx.of(ne.ErrorReported) == []


@pytest.mark.slow
async def test_a_setting_that_codex_refuses_is_an_error_that_names_it(ctx, tmp_path):
    file = write(tmp_path / "c.toml", "model_verbosity = 3")
    with pytest.raises(TreatmentError, match=r"config\.toml|model_verbosity"):
        async with real(ctx, Conversation("?"), settings_file=file, interactive=True):
            pass


@pytest.mark.slow
async def test_an_mcp_file_written_for_claude_code_works(ctx, tmp_path):
    servers = {"calc": CALC["calc"] | {"type": "stdio", "timeout": 30000}}
    file = write(tmp_path / ".mcp.json", json.dumps({"mcpServers": servers}))
    script = Conversation(shell("cat ~/.codex/config.toml"), "Hi.")
    async with real(ctx, script, mcp_servers=file) as (send, _model):
        assert await send("Go.") == ne.Turn("Hi.")
    assert "tool_timeout_sec = 30.0" in ctx.of(ne.ToolResult)[0].output


def test_a_servers_headers_take_codexs_names():
    table = mcp.table_for({"url": "u", "headers": {"A": "b"}, "headersHelper": "sign"})
    assert (table["http_headers"], table["http_headers_helper"]) == ({"A": "b"}, "sign")


@pytest.mark.parametrize("option", [{"type": "sse"}, {"oauth": {"clientId": "a"}}, {"timeout": 0}])
def test_a_server_that_codex_cannot_use_is_refused_with_the_reason(option):
    with pytest.raises(ne.ConfigError, match=r"'web': .*(sse|oauth|timeout)"):
        Codex(mcp_servers={"web": {"url": "http://127.0.0.1:9/mcp", **option}})
