"""Chains with the real CLIs and a scripted model."""

import pytest

from support.claude import claude_binary
from support.codex import codex_binary

pytestmark = pytest.mark.slow
EXPERIMENT = """
from niceeval_testkit import Call, Conversation, ScriptedModel

model = ScriptedModel(
    *(Conversation({call}, "ok", prompt=name) for name, script in {scripts!r}.items()),
    Conversation("ok"),
)
agent = ne.get_adapter(
    {adapter!r}, base_url=model.url + {api!r}, api_key=model.api_key, **{settings!r}
)
experiment = ne.Experiment(agent=agent, model={model!r}, sandbox="local", plugins=[model])
"""
EVAL = """
@ne.evaluation(group=ne.Group("g", chain=True))
async def it(t):
    turn = await t.send({name!r})
    assert {seen!r} in str(turn.events)
"""
CLIS = {
    "codex": {"call": 'Call("exec_command", {"cmd": script})', "api": "/v1", "model": "gpt-5.5"},
    "claude-code": {
        "call": 'Call("Bash", {"command": script})',
        "api": "",
        "model": "claude-sonnet-4-6",
    },
}
HOMES = {"codex": "~/.codex", "claude-code": "~/.claude"}


def experiment(project, adapter, persist, **scripts):
    binary = codex_binary() if adapter == "codex" else claude_binary()
    settings = {"executable": str(binary), "persist": persist}
    text = EXPERIMENT.format(adapter=adapter, scripts=scripts, settings=settings, **CLIS[adapter])
    project.module("experiments/e.py", text)


def add_eval(project, name, seen=""):
    project.module(f"evals/eval_{name}.py", EVAL.format(name=name, seen=seen))


def codes(run):
    return {each["code"] for each in run.diagnostics if each["code"].startswith("persist-")}


@pytest.mark.parametrize("adapter", CLIS)
def test_a_chain_goes_on_from_what_the_shell_wrote(project, adapter):
    save = "mkdir ~/.memo; echo harbour > ~/.memo/note"
    experiment(project, adapter, ["~/.memo"], AAA=save, BBB="cat ~/.memo/note")
    add_eval(project, "AAA")
    assert codes(project.exp()) == set()
    add_eval(project, "BBB", "harbour")

    assert [each["evalId"] for each in project.exp().executed] == ["BBB/it"]


@pytest.mark.parametrize("adapter", CLIS)
def test_a_clis_own_files_are_no_memory(project, adapter):
    experiment(project, adapter, [HOMES[adapter]], AAA="true", BBB="true")
    add_eval(project, "AAA")
    add_eval(project, "BBB")

    assert codes(project.exp()) == {"persist-empty"}
    assert "persist-empty" in [each["code"] for each in project.json("show")["warnings"]]


def test_claude_codes_refusal_to_write_in_its_own_folder_is_warned_of(project):
    experiment(project, "claude-code", ["~/.claude"], AAA="echo hi > ~/.claude/CLAUDE.md")
    add_eval(project, "AAA")

    assert codes(project.exp()) == {"persist-empty", "persist-rejected"}
