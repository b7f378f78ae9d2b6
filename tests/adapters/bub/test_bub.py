"""The real bub against the scripted model."""

import sys
import uuid
from contextlib import asynccontextmanager

import pytest
import trio

import niceeval_core as ne
from niceeval_adapter_bub import Bub
from niceeval_core.builtin.local import LocalProvider
from niceeval_core.extend import AgentSession, SandboxSpec, TreatmentError
from niceeval_core.model.usage import total_usage
from niceeval_testkit import Call, Conversation, HttpError, Queue, Reply, ScriptedModel, Think
from support import bub
from support.harbor import valid_trajectory

CALCULATOR = """
import json, sys
for request in map(json.loads, sys.stdin):
    params = request.get("params", {})
    if request["method"] == "initialize":
        info = {"name": "calc", "version": "1"}
        result = {**params, "serverInfo": info, "capabilities": {"tools": {}}}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "add", "inputSchema": {"type": "object"}}]}
    elif request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": str(sum(params["arguments"].values()))}]}
    else:
        result = None
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
MEMORY = """
from bub import hookimpl
from bub.hooks.interception import ToolCallDecision

@hookimpl
def system_prompt():
    print("noise from a plugin")
    return "Remember the walrus."

@hookimpl
def before_tool_call(call):
    return ToolCallDecision.deny("No writing.") if call.tool == "fs_write" else None
"""


class Recorder:
    """A context that keeps what it is given."""

    model = "scripted"
    reasoning_effort = otlp_endpoint = traceparent = None
    files = ()

    def __init__(self):
        self.session = AgentSession()
        self.events, self.usages, self.gaps, self.installed, self.notes = [], [], [], {}, {}
        self.emit, self.add_usage = self.events.append, self.usages.append
        self.mark_gap, self.progress = self.gaps.append, lambda text: None
        self.record_installed, self.diagnostic = self.installed.__setitem__, self.notes.__setitem__

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


@pytest.fixture
def ctx():
    return Recorder()


@pytest.fixture(autouse=True)
def in_an_empty_project(monkeypatch, tmp_path):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.chdir(tmp_path)


@asynccontextmanager
async def real(ctx, *scripts, path="/v1", **settings):
    provider, name = LocalProvider(), f"test-{uuid.uuid4().hex}"
    with ScriptedModel(*scripts) as model:
        url, key = model.url + path, model.api_key
        agent = Bub(executable=bub.executable(), base_url=url, api_key=key, **settings)
        try:
            sandbox = ne.Sandbox(await provider.create(name, SandboxSpec(), {}))
            await agent.preflight(ctx)
            async with agent.open(sandbox, ctx) as send:
                yield lambda prompt: send(prompt, ctx), model
        finally:
            with trio.CancelScope(shield=True):
                await provider.destroy(name)


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def write_skill(folder, description):
    write(folder / "SKILL.md", f"---\nname: {folder.name}\ndescription: {description}\n---\nBody.")
    return folder


def write_plugin(folder, code):
    write(folder / "src/memory.py", code)
    manifest = '[project]\nname = "My_Memory"\n[project.entry-points.bub]\nmemory = "memory"\n'
    write(folder / "pyproject.toml", manifest)
    return folder


def tokens(usage):
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    return usage.input_tokens, read, written or 0, usage.output_tokens


async def test_turns_share_a_session_and_use_what_the_server_reported(ctx):
    ctx.reasoning_effort = "low"
    script = 'echo "$GREETING, $PYTHONPATH"'
    steps = Conversation(Reply("Looking.", Call("bash", {"command": script})), "Seen.", "Again.")
    huge = "- 'a' \"b\" $HOME `date` é\u2028\n" * 12_000 + "end"
    env = {"GREETING": "hello", "PYTHONPATH": "lib"}
    async with real(ctx, steps, env=env, version=bub.VERSION) as (send, model):
        first, second = await send(",echo not a command"), await send(huge)

    assert (first, second) == (ne.Turn("Seen."), ne.Turn("Again."))
    call = ctx.events[1]
    assert (call.name, call.common_name, call.command) == ("bash", "shell", script)
    assert ctx.events == [
        ne.Message("Looking."),
        call,
        ne.ToolResult(call.id, "hello, lib"),
        ne.Message("Seen."),
        ne.Message("Again."),
    ]
    prompts = [m["content"] for m in model.requests[-1].body["messages"] if m["role"] == "user"]
    assert [prompt.split("\n", 2)[2] for prompt in prompts] == [",echo not a command", huge]
    assert {request.body["reasoning_effort"] for request in model.requests} == {"low"}
    usage = total_usage(ctx.usages)
    assert (tokens(usage), usage.requests, usage.model) == (tokens(model.usage), 3, None)
    assert (ctx.gaps, ctx.notes, ctx.installed["bub"]["version"]) == ([], {}, bub.VERSION)


async def test_the_treatments_arrive_and_nothing_of_the_operators_does(ctx, tmp_path, monkeypatch):
    home = tmp_path / "operator"
    write_skill(home / ".agents/skills/private", "OPERATOR skill")
    write(home / "AGENTS.md", "OPERATOR instructions")
    write(home / ".bub/config.yml", "model: openai:OPERATOR\ncompletion_args: {user: OPERATOR}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("BUB_COMPLETION_ARGS", '{"user": "OPERATOR"}')
    server = write(tmp_path / "calc.py", CALCULATOR)
    calls = Reply(
        Call("skill", {"name": "review"}),
        Call("mcp_calc_add", {"a": 2, "b": 3}),
        Call("fs_write", {"path": "a.txt", "content": "a"}),
        Call("fs_read", {"path": "absent.txt"}),
    )
    async with real(
        ctx,
        Conversation(calls, "Done."),
        skills=[write_skill(tmp_path / "skills/review", "Reviews a patch")],
        mcp_servers={"calc": {"command": sys.executable, "args": [server]}},
        plugins=[write_plugin(tmp_path / "plugins/memory", MEMORY)],
        settings_file=write(tmp_path / "bub.yml", "max_tokens: 777"),
        post_setup='mkdir "$HOME/.agents/skills/late" && cd "$HOME/.agents/skills" && '
        "sed 's/review/late/; s/Reviews/Added/' review/SKILL.md > late/SKILL.md",
    ) as (send, model):
        assert await send("Go.") == ne.Turn("Done.")

    body = str(model.requests[0].body)
    assert "OPERATOR" not in body
    assert all(text in body for text in ("Reviews a patch", "Added a patch", "the walrus"))
    assert "777" in str([v for k, v in model.requests[0].body.items() if k.startswith("max_")])
    names = [call.common_name for call in ctx.of(ne.ToolCall)]
    statuses = [result.status for result in ctx.of(ne.ToolResult)]
    assert names == ["skill", "calc.add", "write", "read"]
    assert statuses == ["completed", "completed", "rejected", "failed"]
    assert ctx.of(ne.ToolResult)[1].output == "5"
    assert (ctx.of(ne.SkillLoaded), ctx.gaps) == ([ne.SkillLoaded("review")], [])


async def test_a_dead_mcp_server_is_named_and_nothing_is_spent(ctx):
    servers = {"calc": {"command": "false"}}
    async with real(ctx, Conversation("Hello."), mcp_servers=servers) as (send, model):
        with pytest.raises(TreatmentError, match="MCP servers: calc"):
            await send("Go.")

    assert list(model.requests) == []


async def test_a_plugin_that_does_not_load_is_named_with_its_error(ctx, tmp_path):
    plugin = write_plugin(tmp_path / "memory", "import no_such_module")
    async with real(ctx, Conversation("Hello."), plugins=[plugin]) as (send, model):
        with pytest.raises(TreatmentError, match=r"my-memory.*no_such_module"):
            await send("Go.")

    assert list(model.requests) == []


async def test_subagents_are_reported_and_counted_once(ctx):
    ctx.model = "anthropic:claude-sonnet-4-6"
    spawn = [Call("subagent", {"prompt": "SUBTASK", "session": s}) for s in ("temp", "inherit")]
    child = Conversation(Call("bash", {"command": "echo 1"}), "One.", prompt="SUBTASK")
    main_loop = Conversation(Reply(Think("Delegate."), *spawn), "Both said one.", prompt="Go.")
    async with real(ctx, child, main_loop, path="") as (send, model):
        turn = await send("Go.")

    assert turn == ne.Turn("Both said one.")
    assert ctx.events[0] == ne.Thinking("Delegate.")
    subagents = [call.id for call in ctx.of(ne.ToolCall) if call.kind == "subagent"]
    assert len(subagents) == 2
    for parent_id in subagents:
        inside = [event.type for event in ctx.events if event.parent == parent_id]
        assert inside == ["tool_call", "tool_result", "message"]
    assert len(valid_trajectory(ctx.events)["subagent_trajectories"]) == 2
    assert tokens(total_usage(ctx.usages)) == tokens(model.usage)
    assert (ctx.gaps, ctx.notes) == ([], {})


async def test_a_refused_send_can_be_repeated_and_a_cut_reply_is_a_failure(ctx):
    script = Queue(HttpError(429), Reply("Half a sentence is", cut="eof"))
    async with real(ctx, script, env={"BUB_CLIENT_ARGS": '{"max_retries":0}'}) as (send, model):
        refused = await send("Go.")
        assert (ctx.gaps, [event.type for event in ctx.events]) == ([], ["error_reported"])
        cut = await send("Go.")

    failure = Bub().classify(ne.Failure(text=refused.error, phase="agent.run"))
    assert (refused.status, failure.retryable, failure.reason) == ("failed", True, "rate_limit")
    assert (cut.status, "usage-partial" in ctx.notes) == ("failed", True)
    assert [m["role"] for m in model.requests[-1].body["messages"]] == ["system", "user"]


async def test_the_step_limit_stops_a_turn(ctx):
    script = Conversation(Call("bash", {"command": "true"}), "Never said.")
    async with real(ctx, script, max_turns=1) as (send, model):
        turn = await send("Go.")

    assert (turn.status, len(model.requests), ctx.gaps) == ("stopped", 1, [])


async def test_a_cancelled_turn_keeps_the_running_call_and_its_usage(ctx):
    async with real(ctx, Conversation(Call("bash", {"command": "sleep 600"}))) as (send, model):
        with trio.CancelScope() as scope:
            ctx.add_usage = lambda usage: (ctx.usages.append(usage), scope.cancel())
            await send("Go.")

    assert [call.command for call in ctx.events] == ["sleep 600"]
    assert tokens(total_usage(ctx.usages)) == tokens(model.usage)
    assert ctx.gaps == ["bub's output ended before its turn did"]


def test_an_experiment_passes_and_is_then_reused(project):
    project.module(
        "experiments/bub.py",
        f"""
        from niceeval_testkit import Call, Conversation, ScriptedModel

        model = ScriptedModel(Conversation(Call("bash", {{"command": "touch a.txt"}}), "Made."))
        agent = ne.get_adapter(
            "bub",
            path_prepend=[{bub.executable().removesuffix("/bub")!r}],
            base_url=model.url + "/v1",
            api_key=model.api_key,
        )
        experiment = ne.Experiment(agent=agent, sandbox="local", model="scripted", plugins=[model])
        """,
    )
    project.module(
        "evals/eval_file.py",
        """
        @ne.evaluation
        async def made(t):
            (await t.send("Make it.")).called_tool(command("touch"))
            t.changed_paths(["a.txt"])
        """,
    )

    assert project.exp().verdicts == {"file/made": "passed"}
    assert project.exp().counts["carried"] == 1


@pytest.mark.parametrize(
    ("settings", "model", "said"),
    [
        ({"interactive": True}, "m", "cannot honour interactive"),
        ({"env": {"BUB_MODEL": "openai:other"}}, "m", "cannot set BUB_MODEL"),
        ({"skills": ["skills/absent"]}, "m", "skills/absent"),
        ({"plugins": ["./empty"]}, "m", "not a plugin"),
        ({"plugins": ["git+https://example.invalid/plugin"]}, "m", "NAME @ URL"),
        ({"settings_file": "list.yml"}, "m", "not a YAML mapping"),
        ({}, None, "needs a model"),
        ({}, "anthropic:m", "would send OPENAI_API_KEY"),
    ],
)
async def test_what_cannot_work_is_refused_before_the_run(
    ctx, tmp_path, monkeypatch, settings, model, said
):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    write(tmp_path / "list.yml", "- a")
    (tmp_path / "empty").mkdir()
    ctx.model = model

    with pytest.raises((ne.ConfigError, ne.ExperimentFatalError), match=said):
        await Bub(**settings).preflight(ctx)
