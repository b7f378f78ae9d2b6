"""The agent's own time, on a mock clock."""

import pytest
import trio

import niceeval_core as ne
from niceeval_core.results.statistics.comparing import compare
from niceeval_core.results.statistics.metrics import Metric
from support.simulation import FakeGrader, takes


def test_a_faster_agent_wins_on_agent_time_although_its_reply_takes_longer_to_judge(world):
    async def judged(t):
        turn = await t.send("go")
        t.metric("turn", turn.seconds)
        await t.judge(turn, FakeGrader(world), at_least=1)

    @world.on("send")
    async def send(ctx, _prompt):
        await trio.sleep(1 if ctx.experiment_id == "fast" else 4)

    @world.on("grade")
    async def grade(ctx, _detail):
        await trio.sleep(10 if ctx.experiment_id == "fast" else 0)

    world.script["agent open"] = takes(20)
    world.add_evals(*"abcdef", body=judged)
    world.add_experiment("slow")
    world.add_experiment("fast")
    world.run()

    with ne.open_record(world.root / ".niceeval") as record:
        runs = record.latest(["slow", "fast"]).runs
        found = {name: compare(*runs, Metric(name)) for name in ("duration", "agent-time", "turn")}
    assert (found["duration"].verdict, found["agent-time"].verdict) == ("worse", "better")
    assert found["agent-time"].means == found["turn"].means == pytest.approx((4, 1))


def test_a_metric_that_one_turn_lost_stays_lost_when_it_is_regraded(world):
    async def two_turns(t):
        for prompt in ("nan", "5"):
            (await t.send(prompt)).succeeded()

    @world.on("send")
    async def send(ctx, prompt):
        ctx.metric("steps", float(prompt.text))

    world.add_evals("e", body=two_turns)
    world.add_experiment()
    world.run()
    world.run(regrade=True, rerun="all")

    assert [(bool(each.regraded), each.metrics) for each in world.results] == [(True, {})]


def test_a_try_that_was_refused_adds_neither_time_nor_metrics(world):
    @world.on("send")
    async def send(ctx, _prompt):
        ctx.metric("requests", 1)
        await trio.sleep(3)
        if len(world.reached("send")) == 1:
            raise ConnectionRefusedError

    world.add_evals("e")
    world.add_experiment(classifiers=[lambda failure: ne.FailureClass(retryable=True)])
    world.run()

    (result,) = world.results
    assert (result.retries, result.metrics) == (1, {"requests": 1})
    assert result.agent_seconds == pytest.approx(3)
