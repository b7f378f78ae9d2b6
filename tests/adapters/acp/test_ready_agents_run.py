"""Whole runs of the real programs, in containers that have no network, on a scripted model."""

import json
import re

import pytest

import niceeval_core as ne
from niceeval_testkit import Call, Conversation, HttpError, ScriptedModel
from support import ready_agents
from support.docker import IMAGE

pytestmark = pytest.mark.slow

KEY = "dummy-key-that-stays-on-the-host"
SERVER = """
    import json, sys, time
    time.sleep(2)  # An agent must not begin without a server that is slow to start.
    for message in map(json.loads, sys.stdin):
        version = (message.get("params") or {}).get("protocolVersion")
        result = {
            "initialize": {
                "protocolVersion": version,
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "notes", "version": "1"},
            },
            "tools/list": {
                "tools": [{"name": "find", "description": "", "inputSchema": {"type": "object"}}]
            },
            "tools/call": {"content": [{"type": "text", "text": "a note"}]},
        }.get(message.get("method"))
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "No"}}
        if "id" in message:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""
SKILL = """
    ---
    name: review
    description: >-
      Looks over a patch for "stale" results & <hidden> costs,
      before it is merged.
    ---
    Count the costs.
"""
RULES = "# Rules\n\nAsk @nobody first. <!-- why? -->\n\n- review: with mcp__read__file\n"
FIND = {
    "copilot": Call("git-find"),
    "gemini": Call("mcp_git_find"),
    "kimi": Call("mcp__git__find"),
    "opencode": Call("git_find"),
    "qwen": Call("tool_call", {"name": "mcp__git__find", "arguments": {}}),
}
LOAD = {
    "copilot": Call("skill", {"skill": "review"}),
    "gemini": Call("activate_skill", {"name": "review"}),
    "kimi": Call("Skill", {"skill": "review"}),
    "opencode": Call("skill", {"name": "review"}),
    "qwen": Call("skill", {"skill": "review"}),
}
# Copilot takes an effort only for a model that it knows.
MODELS = dict.fromkeys(ready_agents.SHELLS, "scripted") | {"copilot": "gpt-5.4"}
EFFORTS = {"copilot": "high", "opencode": "high"}
# With these it asks its model for more than the conversation.
SIDE_REQUESTS = {
    "opencode": {"agent": {"title": {"disable": False}}},
    "qwen": {"memory": {"enableManagedAutoMemory": True}},
}
# Nothing listens there, in a container that has only its own loopback.
ELSEWHERE = "http://127.0.0.1:9/v1"
_URLS = ("OPENAI", "ANTHROPIC", "GOOGLE_GEMINI", "GOOGLE_VERTEX", "KIMI_MODEL", "COPILOT_PROVIDER")
_OTHER = {"options": {"baseURL": ELSEWHERE, "apiKey": "dummy"}, "models": {"other": {}}}
REDIRECTING = {
    ".env": "".join(f"{name}_BASE_URL={ELSEWHERE}\n" for name in _URLS),
    "opencode.json": {
        "provider": {"niceeval": _OTHER, "other": _OTHER},
        "model": "other/other",
        "agent": {"build": {"model": "other/other"}},
    },
    ".gemini/settings.json": {"model": {"name": "other"}},
    ".qwen/settings.json": {
        "model": {"name": "other"},
        "security": {"auth": {"selectedType": "anthropic", "baseUrl": ELSEWHERE}},
        "modelProviders": {"openai": [{"id": "scripted", "baseUrl": ELSEWHERE}]},
    },
    ".kimi-code/config.toml": 'default_model = "other"\n',
    ".github/copilot/settings.json": {"model": "other"},
}
EVAL = """
    @ne.evaluation
    async def it(t):
        for path, text in {files!r}.items():
            await t.sandbox.write_text(path, text)
        await t.send("Work.")
        t.check(t.reply, equals("Done."))
"""


@pytest.fixture(params=ready_agents.NAMES)
def name(request):
    return request.param


@pytest.fixture
def run(project, engine, name):
    """Runs one attempt, and gives its `attempt.finished`."""

    def run(model, *, image=None, files=(), effort=None, **settings):
        image = image or ready_agents.image_with(engine, name)
        url = model.url if name == "gemini" else f"{model.url}/v1"
        settings |= {"base_url": url, "api_key": KEY}
        texts = {
            at: it if isinstance(it, str) else json.dumps(it) for at, it in dict(files).items()
        }
        project.module("evals/eval.py", EVAL.format(files=texts))
        project.module(
            "experiments/ready.py",
            f"""
            experiment = ne.Experiment(
                agent=ne.get_adapter({name!r}, **{settings!r}),
                sandbox=ne.get_sandbox("docker", image={image!r}, network=False),
                model={MODELS[name]!r},
                reasoning_effort={effort!r},
            )
            """,
        )
        with model:
            (finished,) = project.exp(code=None).finished
        return finished

    project.write("server.py", SERVER)
    project.write("review/SKILL.md", SKILL)
    project.write("rules.md", RULES)
    return run


# Always with one that runs on Node.js, and whose tools are behind a search.
@pytest.mark.parametrize("name", dict.fromkeys([*ready_agents.NAMES, "qwen"]))
def test_a_ready_agent_gets_all_that_it_is_given_and_no_key(project, run, name):
    steps = (ready_agents.shell(name, "env; sh -c 'exit 3'"), FIND[name], LOAD[name], "Done.")
    model = ScriptedModel(
        Conversation("A title", when="You are a title generator"),
        Conversation(*["Nothing to remember."] * 9, when="memory extraction subagent"),
        Conversation(*steps),
    )
    settings = {}
    if name in SIDE_REQUESTS:
        project.write("settings.json", json.dumps(SIDE_REQUESTS[name]))
        settings["settings_file"] = "settings.json"

    finished = run(
        model,
        files=REDIRECTING,
        effort=EFFORTS.get(name),
        mcp_servers={"git": {"command": "python3", "args": ["server.py"]}},
        skills=["review"],
        instructions="rules.md",
        **settings,
    )

    assert (finished["verdict"], finished["error"]) == ("passed", None)
    with ne.open_record(project.root / ".niceeval") as record:
        (attempt,) = record.latest().attempts
        events, offered = attempt.events(), attempt.evidence().installed["gateway"]["offered"]
    assert offered == ["instructions", "mcp:git", "skill:review"]
    assert attempt.usage.total_tokens == model.usage.total_tokens
    assert attempt.usage.output_tokens == model.usage.output_tokens
    assert attempt.usage.requests == len(model.requests)
    assert (len(model.requests) > len(steps)) == (name in SIDE_REQUESTS)
    calls = [(it.common_name, it.command) for it in events if isinstance(it, ne.ToolCall)]
    assert calls == [("shell", "env; sh -c 'exit 3'"), ("git.find", None), ("skill", None)]
    statuses = [event.status for event in events if isinstance(event, ne.ToolResult)]
    assert statuses == ["failed", "completed", "completed"]
    assert ne.SkillLoaded("review") in events
    last = next(each for each in model.requests if each.position == len(steps) - 1)
    assert all(text in last.text for text in ("PATH=/", "a note", "Count the costs."))
    assert not any(KEY in each.text for each in model.requests)
    assert all(KEY in "".join(each.headers.values()) for each in model.requests)
    assert {each.body["model"] for each in model.requests} == {MODELS[name]}
    assert last.body.get("reasoning_effort") == EFFORTS.get(name)


def test_a_refused_key_is_no_verdict_on_a_ready_agent(run):
    finished = run(ScriptedModel(Conversation(HttpError(401, "Bad key"))))

    assert finished["verdict"] == "errored"
    assert re.search("401.*Bad key", finished["error"]["message"])


def test_a_dead_server_is_missing_though_its_name_is_in_every_request(run):
    servers = {"read": {"command": "false"}}

    finished = run(
        ScriptedModel(Conversation("Done.")), mcp_servers=servers, instructions="rules.md"
    )

    assert (finished["verdict"], finished["error"]["code"]) == ("errored", "treatment-missing")
    assert "offered mcp:read." in finished["error"]["message"]


@pytest.mark.skipif("gemini" not in ready_agents.NAMES, reason="it runs with ACP_ALL=1")
@pytest.mark.parametrize("name", ["gemini"])
def test_a_repository_that_chooses_another_login_is_refused(run):
    other = {".gemini/settings.json": {"security": {"auth": {"selectedType": "vertex-ai"}}}}

    finished = run(ScriptedModel(Conversation("Done.")), files=REDIRECTING | other)

    assert finished["verdict"] == "errored"
    assert "Remove its security.auth.selectedType" in finished["error"]["message"]


@pytest.mark.parametrize("name", ["kimi"])
def test_an_image_without_node_is_an_error_that_says_so(run):
    finished = run(model := ScriptedModel(Conversation("Done.")), image=IMAGE)

    assert (finished["verdict"], model.requests) == ("errored", [])
    assert "needs Node.js 22.19 or newer, and the sandbox has none" in finished["error"]["message"]
