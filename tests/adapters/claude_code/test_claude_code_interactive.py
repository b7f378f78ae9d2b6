"""The real Claude Code as one long-lived process that can ask a person."""

import trio

import niceeval_core as ne
from niceeval_core.model.usage import total_usage
from niceeval_core.running.context.cleanup import Cleanups
from niceeval_testkit import Call, Conversation, HttpError, Queue, Reply, ScriptedModel
from support.claude import claude_binary
from support.claude_runs import INIT, RESULT, opened, real, stand_in, tokens


def question(text, *labels):
    options = [{"label": label, "description": label} for label in labels]
    return {"question": text, "header": "h", "multiSelect": False, "options": options}


def touch(name):
    return Call("Bash", {"command": f"touch {name}"})


def test_an_eval_answers_questions_and_allows_one_call_and_refuses_another(project):
    asking = {"questions": [question("Colour?", "Red", "Blue"), question("Size?", "S", "L")]}
    script = Conversation(Call("AskUserQuestion", asking), touch("a"), touch("b"), "Done.", "Bye.")
    project.module(
        "experiments/claude.py",
        f"""
        agent = ne.get_adapter("claude-code", executable={claude_binary()!r}, interactive=True)
        experiment = ne.Experiment(agent=agent, sandbox="local", model="claude-sonnet-4-6")
        """,
    )
    project.module(
        "evals/eval.py",
        """
        @ne.evaluation
        async def asks(t):
            (await t.send("Go.")).waiting()
            assert t.input_request(prompt="Colour?").options == ("Red", "Blue")
            await t.respond("Blue", "Huge")
            t.input_request(tool="Bash", prompt="touch a")
            await t.respond("allow")
            assert (await t.respond("Not that one.")).message == "Done."
            t.called_tool("shell", status="rejected", count=1)
            t.changed_paths(["a"])
            assert (await t.send("Thanks.")).message == "Bye."
        """,
    )
    with ScriptedModel(script) as model:
        env = {"ANTHROPIC_API_KEY": model.api_key, "ANTHROPIC_BASE_URL": model.url}
        [finished] = project.exp(env=env).finished

    for words in ('"Colour?"="Blue"', '"Size?"="Huge"', "Not that one."):
        assert words in model.requests[-1].text
    used = project.json("show", finished["locator"])["usage"]
    assert (used["inputTokens"], used["outputTokens"]) == (1500, 300)
    assert (model.usage.input_tokens, model.usage.output_tokens) == (1500, 300)


async def test_a_new_prompt_refuses_the_open_request(ctx):
    script = Conversation(Reply("May I?", touch("a")), "Very well.")
    async with real(ctx, script, interactive=True) as (send, model):
        assert await send("Go.") == ne.Turn("May I?", status="waiting")
        assert await send("Leave it.") == ne.Turn("Very well.")
        assert not await ctx.sandbox.exists("a")

    assert "Leave it." in model.requests[-1].text
    assert tokens(total_usage(ctx.usages)) == tokens(model.usage)
    assert (ctx.gaps, ctx.notes) == ([], {})


async def test_a_first_request_that_is_refused_can_be_sent_again_and_is_seen_once(ctx):
    async with real(ctx, Queue(HttpError(529), "Hello."), interactive=True) as (send, model):
        assert (await send("Only once.")).error.startswith("HTTP 529")
        assert await send("Only once.") == ne.Turn("Hello.")
    assert (model.requests[-1].prompt.count("Only once."), ctx.gaps) == (1, [])


async def test_a_turn_lasts_until_a_background_subagent_has_been_heard(ctx):
    task = {"description": "d", "prompt": "SUBTASK", "run_in_background": True}
    inner = Conversation(Call("Bash", {"command": "sleep 1"}), "Three.", prompt="SUBTASK")
    outer = Conversation(Call("Agent", task), "Started.", "Heard.")
    async with real(ctx, inner, outer, interactive=True) as (send, model):
        assert await send("Go.") == ne.Turn("Heard.")
    assert tokens(total_usage(ctx.usages)) == tokens(model.usage)


async def test_after_a_cancelled_turn_the_session_is_resumed_in_a_new_process(ctx):
    prompt = "- " + "'a' \"b\" $HOME `c` \u2028é\n" * 15_000 + "end"
    script = Queue("First.", Reply("Never.", cut="hang"), "Back.")
    async with real(ctx, script, interactive=True) as (send, model):
        await send(prompt)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send, "Hang.")
            while len(model.requests) < 2:
                await trio.sleep(0.02)
            nursery.cancel_scope.cancel()
        assert await send("Again.") == ne.Turn("Back.")
    assert prompt in model.requests[-1].prompt


async def test_a_crash_fails_the_turn_with_what_it_printed(ctx, tmp_path):
    agent = stand_in(tmp_path, INIT, then="echo no memory >&2; exit 3", interactive=True)
    async with opened(agent, ctx) as send:
        turn = await send("Go.")
    assert turn.error == "Claude Code exited with code 3 before its result: no memory"


async def test_an_attempt_that_is_cancelled_between_turns_still_tears_down(ctx, tmp_path):
    settings = {"interactive": True, "pre_teardown": f"touch {tmp_path}/ran"}
    agent = stand_in(tmp_path, INIT, RESULT, then="cat > /dev/null", **settings)
    warnings = []
    with trio.CancelScope() as attempt:
        async with Cleanups().guard(opened(agent, ctx), warnings.append, warnings.append) as send:
            await send("Go.")
            attempt.cancel()
            await trio.sleep_forever()
    assert ((tmp_path / "ran").exists(), warnings) == (True, [])
