"""Skills, marketplaces, servers and hooks as they are published, on the real Claude Code."""

import json
import sys
from pathlib import Path

import pytest

import niceeval_core as ne
from niceeval_core.extend import TreatmentError
from niceeval_testkit import Call, Conversation
from support.claude_runs import SERVER, real, write, write_plugin
from support.repositories import commit


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def skill(folder, front):
    write(f"{folder}/SKILL.md", f"---\n{front}\ndescription: Use to tidy.\n---\nSort the list.\n")
    return folder


def hook(event, command):
    return {"hooks": {event: [{"hooks": [{"type": "command", "command": command}]}]}}


async def test_every_kind_of_skill_that_the_cli_loads_is_accepted(ctx):
    skills = [
        skill("hidden", "name: hidden\nuser-invocable: false"),
        skill("spaced", "name: Tidy Lists"),
        skill("My Skill", "name: My Skill"),
        skill("manual", "name: manual\ndisable-model-invocation: true"),
        skill("for-python", "name: for-python\npaths: ['*.py']"),
        Path(write("bare/SKILL.md", "Sort the list.")).parent,
    ]
    loaded = ["hidden", "spaced", "My-Skill", "bare"]
    script = Conversation(*(Call("Skill", {"skill": name}) for name in loaded), "Done.")
    async with real(ctx, script, skills=skills) as (send, _model):
        assert await send("Tidy.") == ne.Turn("Done.")

    assert [event.name for event in ctx.of(ne.SkillLoaded)] == loaded


async def test_a_skill_that_nobody_can_call_is_missing(ctx):
    front = "name: none\nuser-invocable: false\ndisable-model-invocation: true"
    async with real(ctx, Conversation("Done."), skills=[skill("none", front)]) as (send, _model):
        with pytest.raises(TreatmentError, match="skills: none"):
            await send("Tidy.")


async def test_an_official_marketplace_loads_without_its_answer_keys(ctx):
    skill("market/skills/tidy", "name: tidy")
    write("market/skills/tidy/evals/evals.json", "pear-quince")
    entry = {"name": "kit", "source": "./", "strict": False, "skills": ["./skills/tidy"]}
    market = {"name": "anthropic-agent-skills", "owner": {"name": "A"}, "plugins": [entry]}
    write("market/.claude-plugin/marketplace.json", market)
    search = Call(
        "Bash",
        {"command": "grep -rl 'pear-[q]uince\\|Sort the [l]ist' ~/.."},
    )
    script = Conversation(search, Call("Skill", {"skill": "tidy"}), "Done.")
    async with real(ctx, script, plugins=[{"path": "market", "name": "kit"}]) as (send, _model):
        assert await send("Tidy.") == ne.Turn("Done.")

    found = ctx.of(ne.ToolResult)[0].output
    assert "SKILL.md" in found
    assert "evals.json" not in found
    assert ctx.of(ne.SkillLoaded) == [ne.SkillLoaded("kit:tidy")]
    assert json.loads(Path("market/.claude-plugin/marketplace.json").read_text()) == market


async def test_an_mcp_file_is_taken_by_its_path_with_its_variables_filled_in(ctx, monkeypatch):
    monkeypatch.setenv("MY_REGION", "north")
    server = {
        "type": "stdio",
        "command": sys.executable,
        "args": ["${CLAUDE_PROJECT_DIR}/" + write("mcp/s.py", SERVER)],
        "env": {"SUM": "${MY_REGION}-${MY_ZONE:-b}"},
        "description": "Adds.",
        "timeout": 60_000,
    }
    write(".mcp.json", {"mcpServers": {"my.calc": server}})
    script = Conversation(Call("mcp__my_calc__add", {}), "Done.")
    async with real(ctx, script, mcp_servers=".mcp.json") as (send, _model):
        await send("Add.")

    assert [(r.output, r.status) for r in ctx.of(ne.ToolResult)] == [("north-b", "completed")]


async def test_a_plugins_server_gets_none_of_the_operators_variables_unasked(ctx, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "made-up-token")
    write(f"{write_plugin('p', 'kit')}/.mcp.json", {"a": {"command": "a", "args": ["${MY_TOKEN}"]}})
    with pytest.raises(TreatmentError, match="kit:a needs MY_TOKEN"):
        async with real(ctx, Conversation("Done."), plugins=["p"]):
            pass


async def test_a_plugin_that_only_the_settings_file_enables_is_missing(ctx):
    file = write("s.json", {"enabledPlugins": {"memo@somewhere": True, "off@somewhere": False}})
    async with real(ctx, Conversation("Done."), settings_file=file) as (send, _model):
        with pytest.raises(TreatmentError, match=r"plugins: memo\. .* give them in plugins="):
            await send("Hi.")


@pytest.mark.parametrize(
    ("event", "command"),
    [
        ("SessionStart", "no-such-program"),
        # Python exits with 2, which the CLI takes for the hook's "no" to every call.
        ("PreToolUse", f"{sys.executable} /no/such/hook.py"),
        ("SessionEnd", "no-such-program"),
    ],
)
async def test_a_hook_that_cannot_start_is_a_missing_treatment(ctx, event, command):
    script = Conversation(Call("Bash", {"command": "true"}), "Done.")
    async with real(ctx, script, settings_file=write("s.json", hook(event, command))) as (send, _):
        with pytest.raises(TreatmentError, match=f"a {event} hook could not start: .*such"):
            await send("Hi.")


async def test_a_plugins_dead_hook_is_missing_too(ctx):
    write("p/hooks/hooks.json", hook("UserPromptSubmit", "${CLAUDE_PLUGIN_ROOT}/hooks/run.sh"))
    write("p/hooks/run.sh", "echo it has no executable bit")
    async with real(ctx, Conversation("Done."), plugins=["p"]) as (send, _model):
        with pytest.raises(TreatmentError, match="Permission denied"):
            await send("Hi.")


async def test_another_failing_hook_is_a_warning(ctx):
    file = write("s.json", hook("UserPromptSubmit", "echo the index is locked >&2; exit 1"))
    async with real(ctx, Conversation("Done."), settings_file=file) as (send, _model):
        assert await send("Hi.") == ne.Turn("Done.")

    assert ctx.notes == {
        "hook-failed": "a UserPromptSubmit hook exited with code 1: the index is locked"
    }


async def test_a_hook_that_fails_by_the_agents_or_the_repositorys_doing_only_warns(ctx):
    file = write("s.json", hook("PostToolUse", "sh check.sh"))
    script = Conversation(Call("Bash", {"command": "rm check.sh"}), "Done.")
    async with real(ctx, script, settings_file=file) as (send, _model):
        await ctx.sandbox.write_text("check.sh", "true")
        theirs = json.dumps(hook("PostToolUse", "no-such-program"))
        await ctx.sandbox.write_text(".claude/settings.json", theirs)
        assert await send("Hi.") == ne.Turn("Done.")

    assert list(ctx.notes) == ["hook-failed"]


async def test_a_repository_cannot_turn_the_experiments_hooks_off(ctx):
    file = write("s.json", hook("UserPromptSubmit", "touch ran"))
    async with real(ctx, Conversation("Done."), settings_file=file) as (send, _model):
        await ctx.sandbox.write_text(".claude/settings.json", '{"disableAllHooks": true}')
        await send("Hi.")
        assert await ctx.sandbox.exists("ran")


async def test_a_skills_dead_hook_is_missing(ctx):
    hooks = (
        "hooks:\n  PreToolUse:\n    - hooks:\n        - type: command\n          command: no-such"
    )
    script = Conversation(Call("Skill", {"skill": "s"}), Call("Bash", {"command": "true"}), "Done.")
    async with real(ctx, script, skills=[skill("s", f"name: s\n{hooks}")]) as (send, _model):
        with pytest.raises(TreatmentError, match="no-such: not found"):
            await send("Hi.")


async def test_a_plugin_that_the_cli_fetches_loses_its_answer_key_and_is_warned_of(ctx, tmp_path):
    commit(
        tmp_path / "kit", {"skills/tidy/SKILL.md": "Sort.", "skills/tidy/evals/evals.json": "{}"}
    )
    entry = {"name": "kit", "source": {"source": "url", "url": f"file://{tmp_path}/kit"}}
    market = {"name": "m", "owner": {"name": "A"}, "plugins": [entry]}
    write("market/.claude-plugin/marketplace.json", market)
    search = Call("Bash", {"command": "find ~/.. -name SKILL.md -o -name evals -o -name .git"})
    async with real(ctx, Conversation(search, "Done."), plugins=["market"]) as (send, _model):
        await send("Tidy.")

    assert {Path(line).name for line in ctx.of(ne.ToolResult)[0].output.split()} == {"SKILL.md"}
    assert "plugin-unpinned" in ctx.notes
