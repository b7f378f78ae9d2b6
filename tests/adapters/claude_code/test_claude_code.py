"""The real Claude Code against the scripted model, and stand-ins where it must misbehave."""

import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio

import niceeval_core as ne
from niceeval_adapter_claude_code import ClaudeCode
from niceeval_core.extend import AgentSession, SandboxError, TreatmentError
from niceeval_core.model.usage import total_usage
from niceeval_testkit import Call, Conversation, HttpError, Queue, Reply, Think
from support.claude_runs import (
    INIT,
    NO_RETRIES,
    RESULT,
    opened,
    real,
    stand_in,
    tokens,
    write_skill,
)
from support.harbor import valid_trajectory


async def test_two_turns_share_a_session_and_use_what_the_server_reported(ctx):
    ctx.reasoning_effort = "low"
    shell = Call("Bash", {"command": 'echo "sandbox=$IS_SANDBOX $GREETING" | tee out.txt'})
    script = Conversation(Reply(Think("Hm."), "Writing.", shell), "Written.", "Still here.")
    async with real(ctx, script, env={"GREETING": "hello"}) as (send, model):
        assert await send("Write it.") == ne.Turn("Written.")
        assert await send("And now?") == ne.Turn("Still here.")
        assert await ctx.sandbox.read_text("out.txt") == "sandbox= hello\n"
        ctx.session = AgentSession()
        assert await send("Write it.") == ne.Turn("Written.")

    kinds = ["thinking", "message", "tool_call", "tool_result", "message", "message"]
    assert [event.type for event in ctx.events[:6]] == kinds
    assert tokens(total_usage(ctx.usages)) == tokens(model.usage) == (900, 9000, 90, 180)
    assert {usage.model for usage in ctx.usages} == {None}
    request = model.requests[0]
    assert (request.body["model"], request.body["output_config"]["effort"]) == (ctx.model, "low")
    assert request.headers["x-api-key"] == model.api_key
    assert ctx.installed["claude"]["version"].startswith("2.")
    assert (ctx.gaps, ctx.notes) == ([], {})


async def test_the_tokens_of_a_subagent_count_under_its_own_model(ctx):
    task = {"description": "d", "prompt": "SUBTASK", "model": "haiku", "run_in_background": False}
    work = (Call("Bash", {"command": "true"}), "Three.")
    replies = (Reply(block, usage=ne.Usage(input_tokens=400)) for block in work)
    inner = Conversation(*replies, prompt="SUBTASK")
    steps = (Reply(block, usage=ne.Usage(input_tokens=100)) for block in (Call("Agent", task), "3"))
    async with real(ctx, inner, Conversation(*steps)) as (send, model):
        assert await send("Count.") == ne.Turn("3")

    other = model.requests[1].body["model"]
    assert {usage.model: usage.input_tokens for usage in ctx.usages} == {None: 200, other: 800}
    assert len(valid_trajectory(ctx.events)["subagent_trajectories"]) == 1


async def test_a_rate_limit_after_a_tool_call_fails_the_turn(ctx):
    script = Conversation(Call("Bash", {"command": "true"}), HttpError(429))
    async with real(ctx, script, env=NO_RETRIES) as (send, _model):
        turn = await send("Go.")

    assert (turn.status, turn.message) == ("failed", "")
    assert turn.error.startswith("HTTP 429")
    assert len(ctx.of(ne.ToolResult)) == 1


async def test_a_prompt_that_is_sent_again_after_a_refusal_is_seen_once(ctx):
    async with real(ctx, Queue(HttpError(529), "Hello."), env=NO_RETRIES) as (send, model):
        assert (await send("Only once.")).status == "failed"
        assert await send("Only once.") == ne.Turn("Hello.")
    assert model.requests[-1].prompt.count("Only once.") == 1


async def test_a_refused_key_is_not_retried_and_halts_the_experiment(ctx):
    async with real(ctx, Conversation(HttpError(401))) as (send, model):
        turn = await send("Go.")

    assert turn.status == "failed"
    assert len(model.requests) < 4
    failure = ne.Failure(text=turn.error, phase="agent.run")
    assert ClaudeCode().classify(failure).scope == "experiment"


async def test_reaching_max_turns_stops_the_turn(ctx):
    script = Conversation(*[Reply("Again.", Call("Bash", {"command": "true"}))] * 3)
    async with real(ctx, script, max_turns=1) as (send, _model):
        turn = await send("Go.")
    assert (turn.status, turn.message) == ("stopped", "Again.")


async def test_a_refusal_stops_the_turn(ctx):
    async with real(ctx, Conversation(*[Reply("No.", stop_reason="refusal")] * 3)) as (
        send,
        _model,
    ):
        assert (await send("Go.")).status == "stopped"


async def test_a_cancelled_turn_keeps_its_events_and_its_input_tokens(ctx):
    script = Conversation(Call("Bash", {"command": "true"}), Reply("Never.", cut="hang"))
    async with real(ctx, script) as (send, _model), trio.open_nursery() as nursery:
        nursery.start_soon(send, "Go.")
        while not ctx.of(ne.ToolResult):
            await trio.sleep(0.02)
        nursery.cancel_scope.cancel()

    assert tokens(total_usage(ctx.usages)) == (100, 1000, 10, None)
    assert "usage-partial" in ctx.notes
    assert ctx.gaps


async def test_only_the_skills_that_were_given_reach_the_model(ctx, tmp_path, monkeypatch):
    own = tmp_path / "home" / ".claude"
    write_skill(own / "skills" / "private", "private", "OPERATOR skill")
    (own / "CLAUDE.md").write_text("OPERATOR instructions")
    hook = {"hooks": [{"type": "command", "command": "echo OPERATOR hook"}]}
    settings = {"model": "OPERATOR-model", "hooks": {"UserPromptSubmit": [hook]}}
    (own / "settings.json").write_text(json.dumps(settings))
    monkeypatch.setenv("HOME", str(own.parent))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(own))
    monkeypatch.setenv("ANTHROPIC_MODEL", "OPERATOR-model")
    ctx.model = None
    skill = write_skill(tmp_path / "review-v2", "review", "GIVEN skill")
    script = Conversation(Call("Skill", {"skill": "review"}), "Loaded.", when="GIVEN skill")
    async with real(ctx, script, skills=[skill]) as (send, model):
        assert await send("Go.") == ne.Turn("Loaded.")
        assert (await ctx.sandbox.run("ls", "-A")).stdout == ""

    assert not any("OPERATOR" in request.text for request in model.requests)
    assert ctx.of(ne.SkillLoaded) == [ne.SkillLoaded("review")]
    assert ctx.installed["skill:review"]["source"] == "review-v2"


async def test_it_refuses_to_run_below_the_operators_instructions(ctx, tmp_path, monkeypatch):
    (tmp_path / "CLAUDE.md").write_text("OPERATOR instructions")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(ne.ExperimentFatalError, match="TMPDIR"):
        async with opened(stand_in(tmp_path), ctx):
            pass


async def test_a_large_awkward_prompt_arrives_unchanged(ctx):
    prompt = "- " + "'a' \"b\" $HOME `c` é\n" * 15_000 + "end"
    async with real(ctx, Conversation("Got it.")) as (send, model):
        await send(prompt)
    assert prompt in model.requests[0].prompt


async def test_a_server_that_the_agent_leaves_running_does_not_hold_the_turn(ctx):
    serve = Call("Bash", {"command": "sleep 600 & echo $! > pid"})
    env = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}
    async with real(ctx, Conversation(serve, "Started."), env=env) as (send, model):
        assert await send("Go.") == ne.Turn("Started.")
        assert (await ctx.sandbox.shell('kill -0 "$(cat pid)"')).exit_code == 0
    [bash] = [tool for tool in model.requests[0].body["tools"] if tool["name"] == "Bash"]
    assert "run_in_background" not in bash["input_schema"]["properties"]


async def test_a_huge_line_and_unusual_line_breaks_are_one_event_each(ctx, tmp_path):
    texts = ["x" * 5_000_000, "a\u2028b\x85c"]
    said = [{"type": "assistant", "message": {"content": [{"text": text}]}} for text in texts]
    async with opened(stand_in(tmp_path, INIT, *said, RESULT), ctx) as send:
        await send("Go.")
    assert [event.text for event in ctx.events] == texts


@pytest.mark.parametrize("then", ["sleep 600", "exec >&-; sleep 600"])
async def test_a_cli_that_never_exits_after_its_result_completes(ctx, tmp_path, monkeypatch, then):
    monkeypatch.setattr("niceeval_core.kits.cli_agent.home.EXIT_GRACE_SECONDS", 0.1)
    async with opened(stand_in(tmp_path, INIT, RESULT, then=then), ctx) as send:
        assert await send("Go.") == ne.Turn("Done.")


async def test_a_rate_limit_labelled_a_success_fails_the_turn_even_with_exit_code_0(ctx, tmp_path):
    capture = Path(__file__).with_name("captures") / "fail-after-tool.jsonl"
    records = map(json.loads, capture.read_bytes().splitlines())
    async with opened(stand_in(tmp_path, *records, then="exit 0"), ctx) as send:
        assert (await send("Go.")).status == "failed"


async def test_a_crash_fails_the_turn_with_what_it_printed(ctx, tmp_path):
    async with opened(stand_in(tmp_path, INIT, then="echo no memory >&2; exit 3"), ctx) as send:
        turn = await send("Go.")
    assert turn.status == "failed"
    assert turn.error == "Claude Code exited with code 3 before its result: no memory"


@pytest.mark.parametrize("records", [(INIT, RESULT), (RESULT,)])
async def test_a_skill_that_the_cli_does_not_list_is_an_error(ctx, tmp_path, records):
    agent = stand_in(tmp_path, *records, skills=[write_skill(tmp_path / "s", "review", "d")])
    async with opened(agent, ctx) as send:
        with pytest.raises(TreatmentError, match="review"):
            await send("Go.")


async def test_what_cannot_work_is_said_before_a_turn_with_its_fix(ctx, tmp_path):
    skills = [write_skill(tmp_path / folder, "same", "d") for folder in "ab"]
    for agent, kind, words in [
        (ClaudeCode(), ne.ExperimentFatalError, "Set ANTHROPIC_API_KEY"),
        (stand_in(tmp_path, base_url="localhost:80"), ne.ExperimentFatalError, "not a URL"),
        (stand_in(tmp_path, skills=[tmp_path / "none"]), ne.ConfigError, "SKILL.md"),
        (stand_in(tmp_path, skills=skills), ne.ConfigError, "'same' too"),
        (
            stand_in(tmp_path, skills=[write_skill(tmp_path / "+", "a/b", "d")]),
            ne.ConfigError,
            "a/b",
        ),
        (stand_in(tmp_path, version="2.0"), SandboxError, "is version 9.0"),
        (ClaudeCode(api_key="dummy", executable=tmp_path / "no"), SandboxError, "no program"),
    ]:
        with pytest.raises(kind, match=words):
            async with opened(agent, ctx):
                pass


@pytest.mark.parametrize(
    "settings",
    [{"skills": "skills/a"}, {"env": {"PATH": "/x"}}, {"env": {"A": 1}}, {"max_turns": 0}],
)
def test_a_bad_setting_is_refused(settings):
    with pytest.raises(ne.ConfigError, match=next(iter(settings))):
        ClaudeCode(**settings)


def test_the_identity_has_the_host_but_no_key_port_or_absolute_path():
    def agent(n, host="localhost", mode="fast"):
        return ClaudeCode(
            executable=f"/opt/{n}/claude",
            api_key=f"key-{n}",
            base_url=f"http://user:password-{n}@{host}:800{n}",
            env={"MODE": mode, "SERVICE_TOKEN": f"long-token-{n}", "DB_PASSWORD": str(n)},
            skills=[Path("skills/review").absolute()],
            inputs=["prompts/*"],
        )

    assert agent(1).identity() == agent(2).identity()
    assert agent(1).identity() not in (
        agent(1, host="other").identity(),
        agent(1, mode="").identity(),
    )
    assert agent(1).inputs == ("prompts/*", "skills/review")
    assert set(agent(1).secrets()) == {"key-1", "long-token-1", "password-1"}


async def test_permissions_are_skipped_only_where_the_sandbox_isolates(ctx, tmp_path):
    def isolating(local):
        names = ("id", "workdir", "open_process", "read_bytes", "write_bytes")
        return SimpleNamespace(**{name: getattr(local, name) for name in names})

    async def started_with(**options):
        agent = stand_in(tmp_path, INIT, RESULT, then='echo "IS_SANDBOX=$IS_SANDBOX $*" > started')
        async with opened(agent, ctx, **options) as send:
            await send("Go.")
            return set((await ctx.sandbox.read_text("started")).split())

    signs = {"IS_SANDBOX=1", "--dangerously-skip-permissions"}
    assert not signs & await started_with()
    assert signs <= await started_with(seen_as=isolating)
