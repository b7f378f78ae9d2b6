"""Approvals and questions."""

import json

import pytest

import niceeval_core as ne
from niceeval_adapter_zcode.questions import default_reply
from niceeval_testkit import Call, Conversation, Queue, ScriptedModel
from support.claude_runs import tokens


def touch(name):
    return Call("Bash", {"command": f"touch {name}"})


def test_an_eval_answers_a_question_and_allows_one_call_and_refuses_another(project, define):
    options = [{"label": label, "description": label} for label in ("Red", "Blue")]
    question = {"question": "Colour?", "header": "h", "multiSelect": False, "options": options}
    asking = Call("AskUserQuestion", {"questions": [question]})
    project.module(
        "evals/eval.py",
        """
        @ne.evaluation
        async def asks(t):
            (await t.send("Go.")).waiting()
            assert t.input_request(prompt="Colour?").options == ("Red", "Blue")
            await t.respond("Blue")
            t.input_request(tool="Bash", prompt="touch a")
            await t.respond("allow")
            assert (await t.respond("Not that one.")).message == "Done."
            t.called_tool("shell", status="rejected", count=1)
            t.changed_paths(["a"])
            assert (await t.send("Thanks.")).message == "Bye."
        """,
    )
    with ScriptedModel(Conversation(asking, touch("a"), touch("b"), "Done.", "Bye.")) as model:
        define(model.url, settings={"interactive": True})
        assert project.exp().counts["passed"] == 1
    assert "Blue" in str(model.requests[1].body["messages"][-1])
    assert "Not that one." in model.requests[-1].text


async def test_a_request_that_repeats_is_asked_once(zcode, cli):
    cli.plant(repeat_at_once=True)
    serving = zcode.serving(Conversation(touch("a"), "Done."), interactive=True)
    async with serving, zcode.attempt() as ctx:
        assert (await ctx.say("Go.")).status == "waiting"
        assert not await ctx.sandbox.exists("a")
        [request] = ctx.of(ne.InputRequested)
        assert (await ctx.say("allow", {request.id: "allow"})).message == "Done."
        assert await ctx.sandbox.exists("a")
    assert ctx.of(ne.InputRequested) == [request]
    assert tokens(ctx.usage) == tokens(zcode.model.usage)


async def test_an_attempt_may_end_with_a_request_open(zcode):
    async with zcode.serving(Conversation(touch("a"), "Done."), interactive=True):
        for _ in range(2):
            assert (await zcode.once()).turn.status == "waiting"


@pytest.mark.parametrize("later_prompts", [[], ["Never mind."]], ids=["left open", "abandoned"])
async def test_a_turn_that_gets_no_answer_is_still_paid_for(zcode, later_prompts):
    serving = zcode.serving(Queue(touch("a"), "Done."), interactive=True)
    async with serving, zcode.attempt() as ctx:
        assert (await ctx.say("Go.")).status == "waiting"
        for prompt in later_prompts:
            assert (await ctx.say(prompt)).message == "Done."
    assert tokens(ctx.usage) == tokens(zcode.model.usage)


async def test_each_of_several_questions_gets_its_own_answer(zcode):
    questions = [{"question": text, "options": []} for text in ("Colour?", "Size?")]
    script = Conversation(Call("AskUserQuestion", {"questions": questions}), "Done.")
    async with zcode.serving(script, interactive=True), zcode.attempt() as ctx:
        await ctx.say("Go.")
        colour, size = ctx.of(ne.InputRequested)
        await ctx.say("", {colour.id: "Blue", size.id: "Large"})
    [result] = ctx.of(ne.ToolResult)
    assert json.loads(result.output) == {"Colour?": "Blue", "Size?": "Large"}


@pytest.mark.parametrize(("answer", "status"), [("Yes", "completed"), ("Shorter.", "failed")])
async def test_a_plan_is_approved_by_any_word_of_approval(zcode, answer, status):
    script = Conversation(Call("ExitPlanMode", {"plan": "Do it."}), "Done.")
    async with zcode.serving(script, interactive=True), zcode.attempt() as ctx:
        [request] = (await ctx.say("Go.")).events
        await ctx.say("", {request.id: answer})
    assert [result.status for result in ctx.of(ne.ToolResult)] == [status]


def test_zcode_is_told_never_to_answer_a_question_itself():
    preferences = default_reply("session/requestRuntimePreferences")["result"]
    assert preferences["askUserQuestionAutoResolutionEnabled"] is False
