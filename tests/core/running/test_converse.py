"""`t.converse` and `t.state`, on a mock clock, with stand-ins for the agent and the user."""

import contextlib

import pytest
import trio

import niceeval_core as ne
from niceeval_core.expect import equals

DOLLAR = ne.Usage(input_tokens=1_000_000, output_tokens=0)


class User:
    """Says or raises each of its steps in turn, and then ends the conversation."""

    def __init__(self, *steps, usage=None):
        self.steps, self.usage, self.seen = list(steps), usage, []

    async def __call__(self, transcript, ctx):
        self.seen.append(str(transcript))
        await trio.sleep(7)
        if self.usage:
            ctx.add_usage(self.usage)
        step = self.steps.pop(0) if self.steps else None
        if isinstance(step, Exception):
            raise step
        return step


def talk(world, user, **options):
    async def body(t):
        await t.converse(user, **options)
        t.succeeded()

    world.add_evals("e", body=body)
    world.add_experiment()
    world.run()
    (result,) = world.results
    return result


def prompts(world):
    return [note.detail.text for note in world.reached("send")]


def test_the_user_sees_the_conversation_and_its_cost_and_time_are_not_the_agents(world):
    @world.on("send")
    async def send(ctx, _prompt):
        await trio.sleep(1)
        ctx.add_usage(DOLLAR)

    result = talk(world, user := User("hi", "more", usage=DOLLAR))

    assert user.seen == [
        "",
        "User: hi\nAgent: done",
        "User: hi\nAgent: done\nUser: more\nAgent: done",
    ]
    assert (result.verdict, result.agent_seconds) == ("passed", 2)
    assert (result.cost.usd, result.agent_cost.usd, result.user_cost.usd) == (5, 2, 3)
    assert (result.usage.input_tokens, result.user_usage.input_tokens) == (2e6, 3e6)
    assert world.codes == []


def test_max_turns_ends_a_conversation_and_says_so(world):
    result = talk(world, User(*"abcd"), max_turns=2)

    assert (result.verdict, prompts(world), world.codes) == ("passed", ["a", "b"], ["max-turns"])


def test_a_user_answers_what_the_agent_stopped_to_ask(world):
    answers = []

    @world.on("send")
    async def send(ctx, _prompt):
        answers.append(dict(ctx.responses))
        if not ctx.responses:
            ctx.emit(ne.InputRequested("q", "Go ahead?", ["yes", "no"]))

    result = talk(world, user := User("refund it", "**Yes.**"))

    assert (result.verdict, answers) == ("passed", [{}, {"q": "yes"}])
    assert "Agent: Go ahead? (yes / no)" in user.seen[1]


def test_a_user_that_fails_is_asked_again_and_every_try_is_paid_for(world):
    steps = ("hi", RuntimeError("HTTP 429"), TimeoutError(), "more")
    result = talk(world, User(*steps, usage=DOLLAR))

    assert (result.verdict, result.retries, result.user_cost.usd) == ("passed", 2, 5)
    assert prompts(world) == ["hi", "more"]


@pytest.mark.parametrize(
    ("steps", "retries", "words"),
    [
        (["hi", *[OSError("down")] * 4], 3, "OSError: down; retries exhausted (4 attempts"),
        (["hi", AssertionError("odd")], 0, "AssertionError: odd"),
        (["hi", 42], 0, "it returned 42"),
        (["hi", " "], 0, "it returned ' '"),
        ([], 0, "before it began"),
    ],
)
def test_a_users_failure_is_an_error_of_its_own_even_if_the_eval_catches_it(
    world, steps, retries, words
):
    async def body(t):
        with contextlib.suppress(Exception):
            await t.converse(User(*steps))
        t.called_tool("refund")

    world.add_evals("e", body=body)
    world.add_experiment()
    world.run()

    (result,) = world.results
    assert (result.verdict, result.retries) == ("errored", retries)
    assert (result.error.code, result.error.phase) == ("user-failed", "user")
    assert words in result.error.message


def test_a_user_makes_no_check_since_a_regrading_would_lose_it(world):
    async def body(t):
        class Checking:
            async def __call__(self, transcript, ctx):
                t.check(t.reply, equals("rude"))

        await t.converse(Checking())

    world.add_evals("e", body=body)
    world.add_experiment()
    world.run()

    assert world.results[0].error.code == "user-failed"
    assert "`t.turns`" in world.results[0].error.fix


def test_a_users_spending_counts_in_a_budget(world):
    async def body(t):
        await t.converse(User("hi", usage=DOLLAR))
        t.succeeded()

    world.add_evals(*"abcde", body=body)
    world.add_experiment(budget=4)
    world.run()

    assert len(world.results) == 2
    assert "budget-exhausted" in world.codes


def test_each_attempt_has_a_state_of_its_own_which_the_agent_sees(world):
    async def body(t):
        t.state.setdefault("seen", []).append(t.eval_id)
        await t.send("go")
        t.check(t.state, equals({"seen": [t.eval_id, "agent"]}))

    @world.on("send")
    async def send(ctx, _prompt):
        ctx.state["seen"].append("agent")

    world.add_evals("a", "b", body=body)
    world.add_experiment(attempts=2)
    world.run()

    assert [each.verdict for each in world.results] == ["passed"] * 4


def eval_that_shares_its_order():
    order = {"refunded": False}

    async def body(t):
        t.state["order"] = order
        await t.send("go")
        t.check(order["refunded"], equals(True))

    return body


def test_an_object_that_another_attempt_changed_is_an_error_and_not_a_pass(world):
    @world.on("send")
    async def send(ctx, _prompt):
        if ctx.attempt == 0:
            ctx.state["order"]["refunded"] = True

    world.add_evals("e", body=eval_that_shares_its_order())
    world.add_experiment(attempts=2, max_concurrency=1)
    world.run()

    assert [each.verdict for each in world.results] == ["passed", "errored"]
    assert "copy.deepcopy" in world.results[1].error.fix


def test_of_two_attempts_that_share_an_object_at_once_neither_passes(world):
    @world.on("send")
    async def send(ctx, _prompt):
        await trio.sleep(1)
        if ctx.attempt == 0:
            ctx.state["order"]["refunded"] = True
        await trio.sleep(2 - ctx.attempt)

    world.add_evals("e", body=eval_that_shares_its_order())
    world.add_experiment(attempts=2)
    world.run()

    assert [(it.verdict, bool(it.no_reuse_reason)) for it in world.results] == [
        ("errored", True)
    ] * 2


@pytest.mark.parametrize(
    ("held", "acts", "sends"), [([], False, 2), ([], True, 1), ([object()], False, 1)]
)
def test_a_turn_that_may_have_changed_the_state_is_not_sent_again(world, held, acts, sends):
    async def body(t):
        t.state["refunds"] = list(held)
        (await t.send("go")).succeeded()

    @world.on("send")
    async def send(ctx, _prompt):
        if len(world.reached("send")) == 1:
            ctx.state["refunds"] += [1] if acts else []
            raise RuntimeError("HTTP 429")

    world.add_evals("e", body=body)
    world.add_experiment()
    world.run()

    assert len(world.reached("send")) == sends
    assert world.results[0].verdict == ("passed" if sends == 2 else "errored")
