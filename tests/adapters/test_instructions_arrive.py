"""The real CLIs send the model the text of `instructions=`, and none of the repository's."""

import json
import re

import pytest

import niceeval_core as ne
from niceeval_core.extend import AgentSession, TreatmentError
from niceeval_testkit import Call, Conversation, ScriptedModel
from support import bub
from support.claude import claude_binary
from support.claude_runs import Recorder, opened, stand_in
from support.codex import codex_binary

NAMES = ["AGENTS.md", "AGENTS.override.md", "CLAUDE.local.md", ".claude/CLAUDE.md"]
NAMES += [".claude/AGENTS.md", ".claude/rules/deep/rule.md"]
CLIS = {
    "claude-code": (claude_binary, "", "claude-sonnet-4-6", Call("Read", {"file_path": "sub/x"})),
    "codex": (codex_binary, "/v1", "gpt-5.5", Call("exec_command", {"cmd": "cat sub/x"})),
    "bub": (bub.executable, "/v1", "gpt-5.5", Call("bash", {"command": "cat sub/x"})),
}


async def marks_sent(name, sessions=1, **settings):
    """By request. In the repository, CLAUDE.md is a link to AGENTS.md."""
    ctx = Recorder()
    executable, path, ctx.model, read = CLIS[name]
    with ScriptedModel(Conversation(read, "Done.", "Again.")) as model:
        settings |= {"base_url": model.url + path, "api_key": model.api_key}
        async with opened(ne.get_adapter(name, executable=executable(), **settings), ctx) as send:
            for file in (f"{folder}{each}" for folder in ("", "sub/") for each in [*NAMES, "x"]):
                await ctx.sandbox.write_text(file, "" if file.endswith("x") else "MARK<theirs>")
            await ctx.sandbox.shell(
                "ln -s AGENTS.md CLAUDE.md; git init -q; git add -A", check=True
            )
            assert (await send("Go.")).message == "Done."
            if sessions > 1:
                assert (await send("More.")).message == "Again."
                ctx.session = AgentSession()
                assert (await send("Go.")).message == "Done."
    return [set(re.findall(r"MARK<(\w+)>", json.dumps(each.body))) for each in model.requests]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sessions", "interactive"),
    [
        ("claude-code", 2, False),
        ("claude-code", 1, True),
        ("codex", 2, False),
        ("codex", 1, True),
        ("bub", 1, False),
    ],
)
async def test_a_long_text_arrives_whole_in_every_request(name, sessions, interactive, tmp_path):
    (file := tmp_path / "ours.md").write_text("MARK<first>\n" + "Be brief.\n" * 4000 + "MARK<last>")
    settings = {"instructions": file, "interactive": interactive}
    if interactive and name == "codex":
        settings["settings_file"] = tmp_path / "config.toml"
        settings["settings_file"].write_text('approval_policy = "never"')

    sent = await marks_sent(name, sessions, **settings)

    assert sent == [{"first", "last"}] * (2 if sessions == 1 else 5)


@pytest.mark.slow
@pytest.mark.parametrize("name", CLIS)
async def test_false_sends_none(name):
    assert await marks_sent(name, instructions=False) == [set(), set()]


@pytest.mark.slow
async def test_by_default_the_repositorys_are_sent():
    assert await marks_sent("claude-code") == [{"theirs"}] * 2


async def test_a_setting_that_keeps_claude_code_from_reading_them_is_an_error(tmp_path):
    (file := tmp_path / "ours.md").write_text("Be brief.")
    ctx, off = Recorder(), {"CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1"}
    with pytest.raises(ne.ExperimentFatalError, match="would not read"):
        await stand_in(tmp_path, instructions=file, env=off).preflight(ctx)
    async with opened(stand_in(tmp_path, instructions=file), ctx) as send:
        for settings in ({"claudeMdExcludes": ["**/CLAUDE.md"]}, {"env": off}):
            await ctx.sandbox.write_text(".claude/settings.json", json.dumps(settings))
            with pytest.raises(TreatmentError, match="would not read"):
                await send("Go.")
