"""Approvals and questions."""

import niceeval_core as ne
from niceeval_testkit import Call, Conversation, ScriptedModel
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
