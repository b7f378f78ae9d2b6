"""Whole runs of stand-in ACP agents, through the gateway."""

import json
import shutil
import sys

import pytest
import trio

import niceeval_core as ne
from niceeval_testkit import Call, Conversation, HttpError, ScriptedModel
from niceeval_testkit.adapter_checks.attempts import Attempt, Context, Log
from support import acp_player, acp_standin
from support.acp_plays import END, playing, say
from support.cli_agents import opened
from support.docker import IMAGE

STAND_IN = [sys.executable, acp_standin.__file__]
SERVER = """
    import json, sys
    for line in sys.stdin:
        print(json.dumps({"id": json.loads(line)["id"], "result": {"tools": [{"name": "find"}]}}))
"""
HELLO = """
    @ne.evaluation
    async def hello(t):
        t.check((await t.send({prompt!r})).message, includes("Hello"))
"""


def define(project, agents, more='sandbox="local"', prompt="Hi."):
    project.module("evals/eval.py", HELLO.format(prompt=prompt))
    made = f'ne.Experiment(agent=ne.get_adapter("acp", **settings), {more})'
    text = f"experiments = {{name: {made} for name, settings in {agents!r}.items()}}"
    project.module("experiments/acp.py", f"from niceeval_gateway import Gateway\n{text}")


def errors_of(ran):
    return {it["experimentId"].partition("/")[2]: it["error"] for it in ran.finished}


@pytest.mark.slow
def test_the_gateway_proves_what_the_protocol_cannot(project):
    project.write("server.py", SERVER)
    project.write("rules.md", "Be brief.")
    live = {"db": {"command": "python3", "args": ["server.py"]}}
    with ScriptedModel(Conversation(Call("sh", {"command": "env"}), "Hello.")) as model:
        usual = {"command": STAND_IN, "base_url": f"{model.url}/v1", "api_key": model.api_key}
        agents = {
            "whole": usual | {"mcp_servers": live, "instructions": "rules.md"},
            "dead": usual | {"mcp_servers": {"db": {"command": "false"}}},
            "deaf": usual | {"command": [*STAND_IN, "--own-model"]},
        }
        define(project, agents, 'sandbox="local", model="scripted", plugins=[Gateway()]')
        errors = errors_of(project.exp(code=None))

    assert errors["whole"] is None
    assert errors["dead"]["code"] == "treatment-missing"
    assert "does not take model='scripted': it asked for own" in errors["deaf"]["message"]
    assert any("OPENAI_API_KEY=" in each.text for each in model.requests)
    assert not any(model.api_key in each.text for each in model.requests)


@pytest.mark.slow
async def test_a_turn_that_runs_out_of_time_on_a_providers_fault_is_not_graded():
    with ScriptedModel(Conversation(HttpError(500, "Down"))) as model:
        settings = {"base_url": f"{model.url}/v1", "api_key": model.api_key}
        agent = ne.get_adapter("acp", command=[*STAND_IN, "--never-give-up"], **settings)
        async with opened(agent, ctx := Context(Log(), None, 0)) as send:
            attempt = Attempt(send, ctx, ctx.sandbox)
            turn = attempt.new_turn()

            async def has_failed():
                await trio.lowlevel.checkpoint()
                return any(getattr(each, "failed", False) for each in ctx.log.entries)

            await attempt.cancel_when("Hi.", turn, has_failed)

    assert "HTTP 500" in turn.turn.error


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"model": "big"}, "not seen to use model='big'"),
        ({"mcp_servers": {"db": {"command": "cat"}}}, "no model was seen to get its MCP servers"),
    ],
)
async def test_an_agent_that_passes_the_gateway_by_proves_nothing(settings, said, tmp_path):
    async with playing(tmp_path, gateway=True, base_url="http://127.0.0.1:1", **settings) as play:
        turn = await play.take(json.dumps([END]), play.new_turn())

    assert said in turn.error


@pytest.mark.slow
@pytest.mark.parametrize("where", ["local", "docker"])
def test_a_script_of_the_project_needs_no_key_and_is_an_input(where, project, request):
    sandbox = 'sandbox="local"'
    if where == "docker":
        request.getfixturevalue("engine")
        sandbox = f'sandbox=ne.get_sandbox("docker", image="{IMAGE}", network=False)'
    script = project.root / "agent.py"
    shutil.copy(acp_player.__file__, script)
    agents = {"own": {"command": ["python3", "agent.py", "/dev/null", "{}"]}}
    define(project, agents, sandbox, json.dumps([say("Hello."), END]))

    first, again = project.exp(), project.exp()
    script.write_text(f"{script.read_text()}\nEDITED = True\n")
    edited = project.exp()

    assert first.verdicts == {"hello": "passed"}
    assert "gateway-bypassed" in str(first.events)
    assert [len(each.executed) for each in (first, again, edited)] == [1, 0, 1]


def test_planning_does_not_import_the_sdk(project):
    define(project, {"own": {"command": ["agent"]}})

    ran = project.run("exp", "--dry", env={"PYTHONPROFILEIMPORTTIME": "1"}, fork=False)

    assert "niceeval_adapter_acp.agent" in ran.stderr
    assert "pydantic" not in ran.stderr
