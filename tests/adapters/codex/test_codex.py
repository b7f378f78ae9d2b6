"""The real Codex against the scripted model, and stand-ins where it must misbehave."""

import json
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
import trio

import niceeval_core as ne
from niceeval_adapter_codex import Codex
from niceeval_core.extend import TreatmentError
from niceeval_core.model.usage import total_usage
from niceeval_testkit import Call, Conversation, HttpError, Queue, Reply, Think
from support import needs
from support.codex import (
    CALC,
    Recorder,
    both_modes,
    codex_binary,
    opened,
    real,
    shell,
    write,
    write_skill,
)
from support.harbor import valid_trajectory
from support.projects import NICEEVAL

ADD = Call("add", {"a": 2, "b": 3}, namespace="mcp__calc")
PATCH = Call("apply_patch", "*** Begin Patch\n*** Add File: new.txt\n+new\n*** End Patch\n")
SAYS_HELLO = "@ne.evaluation\nasync def a(t):\n    (await t.send('Hello.')).succeeded()"
STARTED = {"type": "thread.started", "thread_id": "t"}


def stand_in(folder, *outputs):
    """A program that prints the next of `outputs` each time it is run."""
    for number, records in enumerate(outputs):
        lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        write(folder / "outputs" / str(number), lines)
    program = write(
        folder / "codex",
        '#!/bin/sh\n[ "$1" = --version ] && echo 1.0 && exit\n'
        f'set -- {shlex.quote(str(folder))}/outputs/*; cat "$1"; rm "$1"',
    )
    program.chmod(0o755)
    return Codex(executable=program, api_key="dummy")


def tokens(*usages):
    usage = total_usage(usages)
    return usage.input_tokens, usage.cache_read_tokens, usage.output_tokens, usage.requests


def completed(**usage):
    return {"type": "turn.completed", "usage": usage}


def said(text):
    return {"type": "item.completed", "item": {"type": "agent_message", "text": text}}


async def test_two_turns_share_a_thread_and_use_what_the_server_reported(ctx, tmp_path):
    ctx.reasoning_effort = "low"
    write(tmp_path / "greet", '#!/bin/sh\necho "$GREETING"').chmod(0o755)
    script = Conversation(
        Reply(Think("Hm."), shell("greet | tee 'out.txt'")), PATCH, ADD, "Done.", "Still here."
    )
    settings = {"env": {"GREETING": "hello"}, "path_prepend": [tmp_path], "mcp_servers": CALC}
    async with real(ctx, script, **settings) as (send, model):
        assert await send("First.") == ne.Turn("Done.")
        assert tokens(*ctx.usages) == tokens(model.usage)
        assert await send("Second.") == ne.Turn("Still here.")
        assert await ctx.sandbox.read_text("out.txt") == "hello\n"

    assert tokens(*ctx.usages) == tokens(model.usage) == (1500, 15000, 300, 5)
    assert [call.common_name for call in ctx.of(ne.ToolCall)] == ["shell", "write", "calc.add"]
    assert ctx.of(ne.ToolCall)[0].command == "greet | tee 'out.txt'"
    assert [result.output for result in ctx.of(ne.ToolResult)] == ["hello\n", None, "5"]
    assert ctx.of(ne.Thinking) == [ne.Thinking("Hm.")]
    assert model.requests[0].body["reasoning"]["effort"] == "low"
    assert ctx.installed["codex"]["version"] == "0.169.0"
    assert (ctx.gaps, ctx.notes, ctx.of(ne.ErrorReported)) == ([], {}, [])


@both_modes
async def test_sessions_at_the_same_time_keep_their_prompts_and_usage_apart(ctx, interactive):
    other = Recorder()
    async with real(ctx, Conversation("One.", "Two."), interactive=interactive) as (send, model):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send, "apple")
            nursery.start_soon(send, "quince", other)
        assert await send("again") == ne.Turn("Two.")

    assert "quince" not in model.requests[-1].prompt
    assert (tokens(*ctx.usages), tokens(*other.usages)) == ((300, 3000, 60, 2), (100, 1000, 20, 1))


@both_modes
async def test_a_subagents_calls_and_tokens_are_counted(ctx, tmp_path, interactive):
    spawn = Call("spawn_agent", {"message": "CHILD"}, namespace="multi_agent_v1")
    finished = 'until grep -rq "task_[c]omplete" "$CODEX_HOME/sessions"; do sleep 0.1; done'
    scripts = (
        Conversation(Reply(Think("Hm."), shell("echo kid")), PATCH, "Child.", prompt="CHILD"),
        Conversation(spawn, shell(finished), "Parent."),
    )
    file = write(tmp_path / "c.toml", 'approval_policy = "never"')
    async with real(ctx, *scripts, interactive=interactive, settings_file=file) as (send, model):
        assert await send("Go.") == ne.Turn("Parent.")

    started = ctx.of(ne.ToolCall)[0]
    inside = [event for event in ctx.events if getattr(event, "parent", None) == started.id]
    assert started.kind == "subagent"
    assert [event.type for event in inside] == [
        *("thinking", "tool_call", "tool_result", "tool_call", "tool_result", "message")
    ]
    assert (inside[1].command, inside[2].output) == ("echo kid", "kid\n")
    assert tokens(*ctx.usages) == tokens(model.usage) == (1200, 12000, 240, 6)
    assert len(valid_trajectory(ctx.events)["subagent_trajectories"]) == 1
    assert ctx.gaps == []


async def test_a_subagent_left_at_work_leaves_a_gap(ctx):
    spawn = Call("spawn_agent", {"message": "CHILD"}, namespace="multi_agent_v1")
    scripts = (
        Conversation(shell("touch begun; sleep 60"), prompt="CHILD"),
        Conversation(spawn, shell("until [ -e begun ]; do sleep 0.1; done"), "Parent."),
    )
    async with real(ctx, *scripts) as (send, _model):
        assert await send("Go.") == ne.Turn("Parent.")
    assert ctx.gaps == ["a subagent was still at work when the turn ended"]


async def test_calls_that_codex_never_starts_are_failed_calls(ctx):
    script = Conversation(Call("apply_patch", "nonsense"), Call("missing", {}), "Oh.")
    async with real(ctx, script) as (send, _model):
        assert await send("Go.") == ne.Turn("Oh.")
    assert [call.name for call in ctx.of(ne.ToolCall)] == ["apply_patch", "missing"]
    assert [result.status for result in ctx.of(ne.ToolResult)] == ["failed", "failed"]


@both_modes
async def test_a_turn_that_reconnects_twice_and_then_finishes_is_completed(ctx, interactive):
    cut = Reply("Hal", cut="abort")
    async with real(ctx, Queue(cut, cut, "Recovered."), interactive=interactive) as (send, _model):
        assert await send("Go.") == ne.Turn("Recovered.")
    assert len(ctx.of(ne.ErrorReported)) == 2
    assert ctx.gaps == []


@both_modes
async def test_a_failed_turns_tokens_are_counted_once_and_its_thread_goes_on(ctx, interactive):
    script = Queue(Call("missing", {}), HttpError(429), "Back.")
    async with real(ctx, script, interactive=interactive) as (send, model):
        turn = await send("apple")
        assert (turn.status, turn.message) == ("failed", "")
        assert tokens(*ctx.usages) == (100, 1000, 20, 1)
        assert await send("Again.") == ne.Turn("Back.")
    assert "429" in turn.error
    assert "apple" in model.requests[-1].prompt
    assert tokens(*ctx.usages) == tokens(model.usage)


@both_modes
async def test_a_refused_first_prompt_can_be_sent_again_and_is_seen_once(ctx, interactive):
    async with real(ctx, Queue(HttpError(429), "Hi."), interactive=interactive) as (send, model):
        refused = await send("quince")
        assert await send("quince") == ne.Turn("Hi.")
    assert Codex().classify(ne.Failure(text=refused.error, phase="agent.run")).retryable
    assert model.requests[-1].prompt.count("quince") == 1
    assert (ctx.gaps, ctx.notes) == ([], {})


@both_modes
async def test_a_refused_key_ends_the_turn_at_once_and_halts_the_experiment(ctx, interactive):
    async with real(ctx, Conversation(HttpError(401)), interactive=interactive) as (send, model):
        turn = await send("Go.")
    assert Codex().classify(ne.Failure(text=turn.error, phase="agent.run")).scope == "experiment"
    assert "OPENAI_API_KEY" in turn.error
    assert len(model.requests) < 6


async def test_a_limit_of_the_models_own_stops_the_turn(ctx, tmp_path):
    file = write(tmp_path / "c.toml", "model_providers.niceeval.stream_max_retries = 0")
    script = Conversation(Reply("Lon", stop_reason="max_output_tokens"))
    async with real(ctx, script, settings_file=file) as (send, _model):
        assert (await send("Go.")).status == "stopped"


async def test_a_cancelled_turn_keeps_its_events_and_tokens(ctx):
    script = Conversation(shell("true"), shell("sleep 60"))
    async with real(ctx, script) as (send, _model):
        with trio.CancelScope() as scope:
            ctx.progress = lambda text: len(ctx.of(ne.ToolCall)) == 2 and scope.cancel()
            await send("Go.")
    assert scope.cancelled_caught
    assert total_usage(ctx.usages).input_tokens >= 100
    assert ctx.gaps == ["Codex's output ended before its result"]


async def test_a_compaction_is_an_event_and_its_request_is_counted(ctx, tmp_path):
    file = write(tmp_path / "c.toml", "model_auto_compact_token_limit = 30000")
    full = Reply(shell("true"), usage=ne.Usage(input_tokens=50000, output_tokens=1))
    async with real(ctx, Queue(full, "Summary.", "Done."), settings_file=file) as (send, model):
        assert await send("Go.") == ne.Turn("Done.")
    assert len(ctx.of(ne.Compaction)) == 1
    assert tokens(*ctx.usages) == tokens(model.usage)


async def test_without_rollouts_a_running_total_is_counted_once(ctx, tmp_path):
    agent = stand_in(
        tmp_path,
        [STARTED, said("1"), completed(input_tokens=1000, cached_input_tokens=600)],
        [STARTED, said("2"), completed(input_tokens=2500, cached_input_tokens=1600)],
        [STARTED, {"type": "turn.failed", "error": {"message": "no"}}],
    )
    async with opened(agent, ctx) as send:
        await send("One.")
        await send("Two.")
        assert (tokens(*ctx.usages)[:2], ctx.notes) == ((900, 1600), {})
        await send("Three.")
    assert list(ctx.notes) == ["usage-partial"]


async def test_long_lines_and_odd_line_breaks_arrive_unchanged(ctx, tmp_path):
    texts = ["x" * 5_000_000, "a\u2028b\u0085c"]
    async with opened(stand_in(tmp_path, [STARTED, *map(said, texts), completed()]), ctx) as send:
        assert (await send("Go.")).status == "completed"
    assert ctx.events == [ne.Message(text) for text in texts]


async def test_output_without_a_result_is_a_failure_though_the_exit_code_is_0(ctx, tmp_path):
    async with opened(stand_in(tmp_path, [STARTED, said("Half")]), ctx) as send:
        assert (await send("Go.")).status == "failed"
    assert ctx.gaps


@both_modes
async def test_a_large_awkward_prompt_arrives_unchanged(ctx, interactive):
    prompt = "- " + "\"a\" 'b' $HOME `c` \u2028é\n" * 14000
    async with real(ctx, Conversation("Read."), interactive=interactive) as (send, model):
        assert await send(prompt) == ne.Turn("Read.")
    assert model.requests[0].prompt.endswith(prompt)


@both_modes
async def test_a_dead_mcp_server_is_an_error_that_names_it(ctx, interactive):
    servers = CALC | {"broken": {"command": "false"}}
    async with real(ctx, Queue("?"), mcp_servers=servers, interactive=interactive) as (send, model):
        with pytest.raises(TreatmentError, match="broken"):
            await send("Go.")
    assert not model.requests


async def test_only_the_skills_given_reach_the_model(ctx, tmp_path, monkeypatch):
    home = tmp_path / "operator"
    write_skill(home / ".agents/skills/own", "description: LEAKED")
    write(home / ".codex/config.toml", 'model = "LEAKED"')
    for name in ("AGENTS.md", ".codex/AGENTS.md", ".git/HEAD", "tmp/keep"):
        write(home / name, "LEAKED")
    for name, value in {"HOME": home, "CODEX_HOME": home / ".codex"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(tempfile, "tempdir", str(home / "tmp"))
    skills = [write_skill(tmp_path / n, f"description: All about {n}") for n in ("review", "greet")]
    ctx.model = None
    script = Conversation(shell("cat ~/.agents/skills/review/SKILL.md"), "Done.")
    async with real(ctx, script, skills=skills, mcp_servers=CALC) as (send, model):
        await send("Use $greet.")
        assert home in Path(ctx.sandbox.workdir).parents

    assert "All about review" in model.requests[0].text
    assert "LEAKED" not in model.requests[0].text
    assert ctx.of(ne.SkillLoaded) == [ne.SkillLoaded("review"), ne.SkillLoaded("greet")]
    assert ctx.usages[0].model == model.requests[0].body["model"]


async def test_a_skill_that_codex_skips_is_an_error(ctx, tmp_path):
    with pytest.raises(TreatmentError, match="skills: review"):
        async with real(ctx, Queue("?"), skills=[write_skill(tmp_path / "review", "")]):
            pass


@both_modes
async def test_a_settings_file_applies_and_its_hooks_run(ctx, tmp_path, interactive):
    text = """
        model = "overridden"
        developer_instructions = "Talk like a pirate."
        hooks.UserPromptSubmit = [{hooks = [{type = "command", command = "echo HOOKED"}]}]
    """
    settings = {"settings_file": write(tmp_path / "c.toml", text), "interactive": interactive}
    async with real(ctx, Conversation("Arr."), **settings) as (send, model):
        await send("Go.")
    assert model.requests[0].body["model"] == "gpt-5.5"
    assert "like a pirate" in model.requests[0].text
    assert "HOOKED" in model.requests[0].text
    assert ctx.of(ne.ErrorReported) == []


@pytest.mark.parametrize(
    "text", ["= 1", 'model_provider = "x"', 'profile = "fast"', "mcp_servers = 1"]
)
async def test_an_unusable_settings_file_is_refused_before_the_run(ctx, tmp_path, text):
    with pytest.raises(ne.ConfigError, match=r"c\.toml"):
        await Codex(api_key="dummy", settings_file=write(tmp_path / "c.toml", text)).preflight(ctx)


@pytest.mark.parametrize("settings", [{"max_turns": 3}, {"env": {"CODEX_HOME": "x"}}])
def test_what_codex_cannot_honour_is_refused_by_name(settings):
    with pytest.raises(ne.ConfigError, match=r"max_turns|CODEX_HOME"):
        Codex(**settings)


async def test_a_new_prompt_abandons_a_waiting_turn(ctx):
    async with real(ctx, Queue(shell("touch a"), "Fine."), interactive=True) as (send, model):
        assert (await send("quince")).status == "waiting"
        assert await send("Never mind.") == ne.Turn("Fine.")
        assert not await ctx.sandbox.exists("a")
    assert "quince" in model.requests[-1].prompt


def experiment(project, steps, settings, plugins=""):
    project.module(
        "experiments/main.py",
        f"""
        from niceeval_otel import Otel
        from niceeval_testkit import Call, Conversation, ScriptedModel
        model = ScriptedModel({steps})
        agent = ne.get_adapter(
            "codex", executable={codex_binary()!r}, base_url=model.url + "/v1",
            api_key=model.api_key, **{settings!r},
        )
        experiment = ne.Experiment(
            agent=agent, sandbox="local", model="gpt-5.5", plugins=[model, {plugins}]
        )
        """,
    )


def test_an_eval_answers_questions_and_approvals(project):
    options = [{"label": label, "description": label} for label in ("teal", "mauve")]
    question = {"id": "colour", "header": "Colour", "question": "Which?", "options": options}
    ask = Call("request_user_input", {"questions": [question]})
    steps = (ask, shell("touch yes"), shell("touch no"), PATCH, ADD, ADD, "Done.")
    script = f'Conversation(*{steps!r}, when=\'"answers":["mauve"]\'), Conversation({ask!r})'
    experiment(project, script, {"interactive": True, "mcp_servers": CALC})
    project.module(
        "evals/eval_ask.py",
        """
        @ne.evaluation
        async def ask(t):
            (await t.send("Go.")).waiting()
            assert t.input_request(prompt="Which?").options == ("teal", "mauve")
            await t.respond("mauve")
            assert t.input_request(tool="shell").prompt == "Run touch yes?"
            await t.respond("allow")
            await t.respond("deny")
            assert "new.txt" in t.input_request(tool="write").prompt
            await t.respond("deny")
            await t.respond(t.input_request(tool="calc.add").answer("deny"))
            assert (await t.respond("allow")).message == "Done."
            t.called_tool(command("touch", "yes"), status="completed", count=1)
            t.called_tool(command("touch", "no"), status="rejected", count=1)
            t.called_tool("write", status="rejected", count=1)
            t.called_tool("calc.add", status="rejected", count=1)
            t.called_tool("calc.add", status="completed", output="5", count=1)
            t.changed_paths(["yes"])
            assert (t.usage.input_tokens, t.usage.requests) == (2800, 7)
        """,
    )
    assert project.exp("main").verdicts == {"ask/ask": "passed"}


def test_plugins_arrive_from_a_marketplace_or_alone(project):
    # With plugins on, Codex looks for its makers' catalogue, so it gets no way out.
    offline = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run(["env", *offline, "true"], capture_output=True).returncode:
        needs.missing("cannot make a network namespace")
    for folder in ("market/demo", "solo"):
        name = Path(folder).name
        manifest = {"name": name, "version": "1.0.0", "skills": "./skills/"}
        project.write(f"{folder}/.codex-plugin/plugin.json", json.dumps(manifest))
        write_skill(project.root / folder / "skills/wave", "description: Waves")
    entry = {"name": "demo", "source": {"source": "local", "path": "./demo"}}
    market = json.dumps({"name": "mk", "plugins": [entry]})
    project.write("market/.agents/plugins/marketplace.json", market)
    project.write("solo/.mcp.json", json.dumps({"mcpServers": CALC}))
    script = "Conversation('Hi.', when=['demo:wave', 'solo:wave'])"
    experiment(project, script, {"plugins": ["market", "solo"]})
    project.module("evals/eval_a.py", SAYS_HELLO)

    def run():
        argv = [*offline, NICEEVAL, "exp", "main", "--json"]
        return subprocess.run(argv, cwd=project.root, env=project.env, capture_output=True)

    assert (good := run()).returncode == 0, good.stdout
    project.write("solo/.mcp.json", json.dumps({"mcpServers": {"dead": {"command": "false"}}}))
    assert b"could not start these MCP servers: dead" in run().stdout
    project.write("market/demo/.codex-plugin/plugin.json", "{")
    assert b"treatment-missing" in (broken := run()).stdout
    assert b"demo@mk" in broken.stdout


def test_codexs_spans_reach_the_attempt(project):
    experiment(project, "Conversation('Hi.')", {}, plugins="Otel()")
    project.module("evals/eval_a.py", SAYS_HELLO)
    [attempt] = project.exp("main").finished
    assert project.json("show", attempt["locator"])["spans"]
