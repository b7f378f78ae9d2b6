"""One eval file on the real Claude Code, Codex and bub. Only the model is scripted."""

import json
from pathlib import Path

import pytest

from support import bub
from support.claude import claude_binary
from support.codex import codex_binary
from support.docker import IMAGE
from support.harbor import assert_valid_trajectories
from support.projects import Invocation

EVAL = """
    @ne.evaluation
    async def greets(t):
        first = await t.send("Fix the greeting in greeting.txt.")
        first.loaded_skill("house-style")
        first.called_tool("shell", output=includes("helo"), status="completed")
        first.called_tool("edit", count=1, status="completed")
        first.not_called_tool("stock.count")
        t.check(first.message, equals("Fixed."))

        second = await t.send("How many pears are left?")
        second.called_tool(
            "stock.count", input={"item": "pears"}, output=includes("42 pears"), count=1
        )
        second.not_called_tool("edit")
        t.check(second.message, equals("There are 42."))

        t.succeeded()
        t.no_failed_actions()
        # bub's edit tool drops the newline that ends a file.
        t.check((await t.sandbox.read_text("greeting.txt")).splitlines(), equals(["hello"]))
        t.check((await t.sandbox.run("ls")).stdout, equals("greeting.txt\\n"))
"""
SKILL = """
    ---
    name: house-style
    description: How greetings are spelled here.
    ---
    Spell it with two ells.
"""
# In sh, which every image has.
MCP_SERVER = r"""
    field() { printf '%s\n' "$line" | sed -nE "s/.*\"$1\": *(\"[^\"]*\"|[0-9]+).*/\1/p"; }
    while read -r line; do
      case $(field method) in
        '"initialize"') answer='"result":{"protocolVersion":'$(field protocolVersion)',
          "capabilities":{"tools":{}},"serverInfo":{"name":"stock","version":"1"}}';;
        '"tools/list"') answer='"result":{"tools":[{"name":"count","description":"Count an item.",
          "inputSchema":{"type":"object","properties":{"item":{"type":"string"}}}}]}';;
        '"tools/call"') answer='"result":{"content":[{"type":"text",
          "text":"'"$LEFT $(field item | tr -d '"')"'"}]}';;
        *) answer='"error":{"code":-32601,"message":"Method not found"}';;
      esac
      id=$(field id)
      [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'"$id,$(echo "$answer" | tr -d '\n')}"
    done
"""
# Each CLI's model, and its own way to load a skill, run a command, edit, and call the MCP tool.
DIALECTS = {
    "claude-code": (
        "claude-sonnet-4-6",
        """
        Call("Skill", {"skill": "house-style"}),
        Call("Bash", {"command": "cat greeting.txt"}),
        Call("Read", {"file_path": "greeting.txt"}),
        Call("Edit", {"file_path": "greeting.txt", "old_string": "helo", "new_string": "hello"}),
        "Fixed.",
        Call("mcp__stock__count", {"item": "pears"}),
        """,
    ),
    "codex": (
        "gpt-5.5",
        r"""
        Call("exec_command", {"cmd": "cat $HOME/.agents/skills/house-style/SKILL.md"}),
        Call("exec_command", {"cmd": "cat greeting.txt"}),
        Call(
            "apply_patch",
            "*** Begin Patch\n*** Update File: greeting.txt\n@@\n-helo\n+hello\n*** End Patch",
        ),
        "Fixed.",
        Call("count", {"item": "pears"}, namespace="mcp__stock"),
        """,
    ),
    "bub": (
        "gpt-5.5",
        """
        Call("skill", {"name": "house-style"}),
        Call("bash", {"command": "cat greeting.txt"}),
        Call("fs_edit", {"path": "greeting.txt", "old": "helo", "new": "hello"}),
        "Fixed.",
        Call("mcp_stock_count", {"item": "pears"}),
        """,
    ),
}
EXPERIMENT = """
import json
import attrs
from niceeval_testkit import Call, Conversation, ScriptedModel

def note(request):
    with open("requests.jsonl", "a") as file:
        usage = request.usage and attrs.asdict(request.usage)
        print(json.dumps({{"usage": usage, "text": request.text}}, default=str), file=file)

async def copy_cli(sandbox, ctx):
    await sandbox.upload({folder!r}, "/opt/cli")

model = ScriptedModel(Conversation({steps} "There are 42."), host={host!r}, on_request=note)
experiment = ne.Experiment(
    agent=ne.get_adapter(
        {name!r},
        executable={executable!r},
        base_url=model.url + {suffix!r},
        api_key=model.api_key,
        skills=["skills/house-style"],
        mcp_servers={{"stock": {{"command": "sh", "args": ["stock.sh"], "env": {{"LEFT": "42"}}}}}},
    ),
    sandbox={sandbox}.prepare("echo helo > greeting.txt"),
    model={model!r},
    plugins=[model],
)
"""
EXECUTABLES = {"claude-code": claude_binary, "codex": codex_binary, "bub": bub.executable}
TOKENS = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "cacheReadTokens": "cache_read_tokens",
    "cacheWriteTokens": "cache_write_tokens",
    "reasoningTokens": "reasoning_tokens",
}


def write(project, name, gateway=None):
    executable = Path(EXECUTABLES[name]())
    model, steps = DIALECTS[name]
    docker = f'ne.get_sandbox("docker", image="{IMAGE}").setup(copy_cli)'
    project.module("evals/eval_it.py", EVAL)
    project.write("skills/house-style/SKILL.md", SKILL)
    project.write("stock.sh", MCP_SERVER)
    experiment = EXPERIMENT.format(
        name=name,
        model=model,
        steps=steps,
        suffix="" if name == "claude-code" else "/v1",
        folder=str(executable.parent),
        executable=f"/opt/cli/{executable.name}" if gateway else str(executable),
        host=gateway or "127.0.0.1",
        sandbox=docker if gateway else 'ne.get_sandbox("local")',
    )
    project.module("experiments/main.py", experiment)


def assert_passed_with_the_servers_totals(project, run):
    (attempt,) = run.finished
    requests = [json.loads(line) for line in project.read("requests.jsonl").splitlines()]
    reported = {
        key: sum(each["usage"][field] or 0 for each in requests) for key, field in TOKENS.items()
    }

    assert attempt["verdict"] == "passed"
    assert {key: attempt["usage"][key] or 0 for key in TOKENS} == reported
    assert min(reported[key] for key in ("inputTokens", "outputTokens", "cacheReadTokens")) > 0
    assert "two ells" not in requests[0]["text"]
    assert "two ells" in requests[-1]["text"]


@pytest.mark.parametrize("name", DIALECTS)
def test_one_eval_passes_on_every_cli(project, name):
    write(project, name)

    assert_passed_with_the_servers_totals(project, project.exp())
    project.run("export", "out", "--format", "atif")
    (trajectory,) = assert_valid_trajectories(project.root / "out")
    assert trajectory["steps"][-1]["message"] == "There are 42."
    assert trajectory["agent"]["version"][0].isdigit()


@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_the_same_eval_passes_in_a_container(engine, project, name):
    write(project, name, engine.gateway)

    run = Invocation(engine.niceeval(project, "exp", "--json").stdout)

    assert_passed_with_the_servers_totals(project, run)
