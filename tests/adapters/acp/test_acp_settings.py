"""Each setting is honoured or refused, and the identity covers it."""

import json
import os
import shutil

import pytest

import niceeval_core as ne
from niceeval_adapter_acp import AcpAgent
from niceeval_core.extend import TreatmentError
from support.acp_plays import END, hello, playing

REMOTE = {"url": "http://127.0.0.1:1/mcp", "headers": {"X-Team": "a"}}


def options(model="own/small", speed="low"):
    models = [{"value": f"own/{name}", "name": name.title()} for name in ("small", "big")]
    groups = [{"group": "own", "name": "Own", "options": models}]
    efforts = [{"value": name, "name": name} for name in ("low", "high")]
    listed = [
        {"id": "m", "category": "model", "currentValue": model, "options": groups},
        {"id": "e", "category": "thought_level", "currentValue": "low", "options": efforts},
        {"id": "s", "currentValue": speed, "options": efforts},
    ]
    selects = [{"type": "select", "name": "An option", **each} for each in listed]
    return [{"result": {"sessionId": "s", "configOptions": selects}}]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"command": "agent --acp"}, "list of strings"),
        ({"command": []}, "list of strings"),
        ({"api": "opnai"}, "openai, anthropic, gemini"),
        ({"gateway": "no"}, "True or False"),
        ({"options": {"fast": True}}, "map names to strings"),
        ({"skill": []}, "skills"),
        ({"skills_folder": "/etc"}, "inside the agent's home"),
        ({"instruction_files": "AGENTS.md"}, "list of paths"),
        ({"instruction_files": [], "instructions": False}, "cannot honour instructions="),
        ({"max_turns": 3}, "cannot honour max_turns="),
        ({"settings_file": "a.json"}, "cannot honour settings_file="),
        ({"plugins": ["./kit"]}, "cannot honour plugins="),
        ({"executable": "/bin/agent"}, "first in command="),
        ({"env": {"OPENAI_MODEL": "x"}}, "model="),
        ({"api": "gemini", "env": {"GEMINI_API_KEY": "x"}}, "api_key="),
        ({"mcp_servers": {"db": {"url": "ws://127.0.0.1:1", "type": "ws"}}}, "type='ws'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(settings, said):
    with pytest.raises(ne.ConfigError, match=said):
        ne.get_adapter("acp", **{"command": ["agent"], **settings})


def test_the_identity_covers_every_setting_and_holds_no_secret():
    changes = [
        {},
        {"command": ["agent", "--fast"]},
        {"command": ["agent", "--api-key", "sk-secret-value"]},
        {"api": "gemini"},
        {"gateway": False},
        {"skills_folder": ".x/skills"},
        {"instruction_files": ["X.md"]},
        {"version": "2"},
        {"options": {"mode": "plan"}},
        {"interactive": True},
    ]
    agents = [ne.get_adapter("acp", **{"command": ["agent"], **each}) for each in changes]
    identities = {json.dumps(agent.identity()) for agent in agents}

    assert len(identities) == len(changes)
    assert "sk-secret-value" not in str(identities)
    assert "sk-secret-value" in agents[2].secrets()
    assert [agent.needs_network for agent in agents[3:5]] == [False, True]


def test_a_subclass_takes_its_variables_from_its_api_and_only_the_settings_that_it_carries():
    class Acme(AcpAgent):
        name = title = program = "acme"
        api, key_variable = "anthropic", "ACME_KEY"
        launched_with = ("max_turns",)

    assert Acme(max_turns=2, api_key="k").model_access(None).url == "https://api.anthropic.com"
    assert (Acme.key_variable, Acme.url_variable) == ("ACME_KEY", "ANTHROPIC_BASE_URL")
    with pytest.raises(ne.ConfigError, match="settings_file"):
        Acme(settings_file="a.json")


async def test_the_url_key_and_model_go_to_the_variables_of_the_api_and_to_placeholders(tmp_path):
    names = ["ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CONFIG"]
    settings = {"env": {"CONFIG": '{"key": "{key}", "x": "${url}"}'}, "api": "anthropic"}
    words = ["--model={model}", "{effort}"]
    async with playing(
        tmp_path, model="big", effort="high", words=words, base_url="http://127.0.0.1:1", **settings
    ) as play:
        told = json.loads((await play.turn({"tell": names}, END)).reply)

    config = '{"key": "dummy-key", "x": "${url}"}'
    assert told == ["http://127.0.0.1:1", "dummy-key", None, config, "--model=big", "high"]


async def test_a_placeholder_with_nothing_for_it_halts_the_experiment(tmp_path):
    with pytest.raises(ne.ExperimentFatalError, match="Set the experiment's model="):
        async with playing(tmp_path, words=["{model}"]):
            pass


async def test_the_model_and_the_effort_are_chosen_among_the_sessions_options(tmp_path):
    steps = {"session/new": options(), "session/set_config_option": options("own/big")}
    async with playing(tmp_path, steps, model="big", effort="low") as play:
        await play.turn(END)

    chosen = {"sessionId": "s", "configId": "m", "value": "own/big"}
    assert play.sent("session/set_config_option") == [chosen]


async def test_other_options_are_set_and_a_mode_that_is_no_option_too(tmp_path):
    (session,) = options()
    modes = {"currentModeId": "ask", "availableModes": [{"id": "plan", "name": "Plan"}]}
    steps = {
        "session/new": [{"result": session["result"] | {"modes": modes}}],
        "session/set_config_option": options(speed="high"),
        "session/set_mode": [{"result": {}}],
    }
    async with playing(tmp_path, steps, options={"s": "high", "mode": "plan"}) as play:
        await play.turn(END)

    assert [each["value"] for each in play.sent("session/set_config_option")] == ["high"]
    assert play.sent("session/set_mode") == [{"sessionId": "s", "modeId": "plan"}]


@pytest.mark.parametrize(
    ("steps", "settings", "said"),
    [
        ({}, {"model": "big"}, "no such option.*{model}"),
        ({}, {"effort": "high"}, "no such option.*{effort}"),
        ({"session/new": options()}, {"model": "huge"}, "It offers: own/small, own/big"),
        (
            {"session/new": options(), "session/set_config_option": options()},
            {"effort": "high"},
            "kept its own",
        ),
        ({"session/new": options()}, {"options": {"mode": "x"}}, "Its options are: m, e, s"),
        ({"session/new": options()}, {"options": {"m": "own/big"}}, "the experiment's model="),
        (hello(agentInfo={"name": "x", "version": "2.0"}), {"version": "1.0"}, "is version 2.0"),
    ],
)
async def test_what_the_agent_does_not_take_halts_before_a_prompt(steps, settings, said, tmp_path):
    async with playing(tmp_path, steps, **settings) as play:
        with pytest.raises(ne.ExperimentFatalError, match=said):
            await play.turn(END)

    assert play.sent("session/prompt") == []


async def test_mcp_servers_go_to_the_session_and_without_a_gateway_are_said_to_be_unproved(
    tmp_path,
):
    servers = {"db": {"command": "env", "args": ["-0"], "env": {"A": "1"}}, "web": REMOTE}
    steps = hello(agentCapabilities={"mcpCapabilities": {"http": True}})
    async with playing(tmp_path, steps, mcp_servers=servers) as play:
        await play.turn(END)

    db, web = play.sent("session/new")[0]["mcpServers"]
    assert os.path.isabs(db["command"])
    assert os.path.samefile(db.pop("command"), shutil.which("env"))
    assert db == {"name": "db", "args": ["-0"], "env": [{"name": "A", "value": "1"}]}
    headers = [{"name": "X-Team", "value": "a"}]
    assert web == {"type": "http", "name": "web", "url": REMOTE["url"], "headers": headers}
    assert (
        "reached the model: MCP servers"
        in dict(it for it in play.stored if type(it) is tuple)["no-gateway"]
    )


@pytest.mark.parametrize(
    ("server", "said"),
    [(REMOTE, "no MCP server over HTTP"), ({"command": "no-such-server"}, "no no-such-server")],
)
async def test_an_mcp_server_that_cannot_arrive_is_a_missing_treatment(server, said, tmp_path):
    with pytest.raises(TreatmentError, match=said):
        async with playing(tmp_path, mcp_servers={"db": server}) as play:
            await play.turn(END)
