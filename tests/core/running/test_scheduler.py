import gc
import weakref
from collections import Counter

import pytest
import trio

import niceeval_core as ne
from niceeval_core.expect import satisfies
from niceeval_core.running.dispatch import slots
from support.simulation import takes


def test_attempt_i_of_every_eval_goes_before_attempt_i_plus_one(world):
    world.script["send"] = takes(1)
    world.add_evals(*"abcde")
    for id in "xy":
        world.add_experiment(id, attempts=3)
    world.run(max_concurrency=3)
    in_time = sorted((note.time, note.slot[2]) for note in world.reached("send"))
    assert [attempt for _time, attempt in in_time] == sorted([0, 1, 2] * 10)


def test_experiments_share_the_slots_evenly(world):
    world.script["send"] = takes(1)
    world.add_evals(*map(str, range(12)))
    for id in "xyz":
        world.add_experiment(id)
    world.run(max_concurrency=3)
    for second in range(1, 11):
        at_work = Counter(note.slot[0] for note in world.reached("send") if note.time == second)
        assert at_work == Counter("xyz")


def test_an_experiments_limit_never_slows_another(world):
    world.script["send"] = takes(1)
    world.add_evals(*"abcdef")
    world.add_experiment("narrow", max_concurrency=1, attempts=2)
    world.add_experiment("wide", attempts=2)
    world.run(max_concurrency=4)
    assert world.times("send", "narrow")[:4] == [0, 1, 2, 3]
    assert world.times("send", "wide") == sorted([0, 1, 2, 3] * 3)


def test_a_slow_set_up_holds_no_slot(world):
    world.script |= {"send": takes(1), "setup": takes(100)}
    world.add_evals("a", "b")
    world.add_experiment("slow", setup=world.function("setup"))
    world.add_experiment("quick", attempts=2)
    world.run(max_concurrency=1)
    assert world.times("send", "quick") == [0, 1, 2, 3]
    assert world.times("send", "slow") == [100, 101]


def test_waiting_for_a_slot_is_not_timed(world):
    world.script["send"] = takes(9)
    world.add_evals(*"abc")
    world.add_experiment(timeout=10)
    assert world.run(max_concurrency=1).ok
    assert [result.duration_seconds for result in world.results] == [9, 9, 9]


@pytest.mark.parametrize("early_exit", [False, True])
def test_slots_and_tasks_follow_the_concurrency_not_the_plan(world, monkeypatch, early_exit):
    made, seen, make = [], [], slots.Slot.__init__

    @world.on("send")
    async def send(ctx, prompt):
        await trio.sleep(1)
        seen.append((len(made), trio.lowlevel.current_statistics().tasks_living))
        world.interruption.cancel()

    monkeypatch.setattr(slots.Slot, "__init__", lambda *args: made.append(make(*args)))
    world.add_evals(*"abc")
    world.add_experiment(attempts=100_000, early_exit=early_exit)
    assert world.run(max_concurrency=4).counts.total == 300_000
    assert max(seen[0]) < 30


def test_slots_that_wait_for_a_group_do_not_follow_the_plan(world, monkeypatch):
    made, make = [], slots.Slot.__init__

    @world.on("send")
    async def send(ctx, prompt):
        if ctx.eval_id == "slow":
            await trio.sleep(1)
            world.interruption.cancel()

    monkeypatch.setattr(slots, "_LOOK_AHEAD", 10)
    monkeypatch.setattr(slots.Slot, "__init__", lambda *args: made.append(make(*args)))
    world.add_evals("slow", group=ne.Group("g"))
    world.add_evals("quick")
    world.add_experiment(attempts=1000, sandbox=world.layer())
    world.run(max_concurrency=4)
    assert 20 < len(made) < 40


def run_with_no_collector(world):
    """What only the cycle collector would free then stays alive."""
    gc.disable()
    try:
        world.run(max_concurrency=1)
    finally:
        gc.enable()


def test_a_failed_attempt_is_freed_without_the_cycle_collector(world):
    class Output:
        pass

    alive, counts = weakref.WeakSet(), []

    async def body(t):
        counts.append(len(alive))
        alive.add(output := Output())
        await t.send("Hi")
        t.check(output, satisfies(lambda _: False), stop=True)

    world.add_evals(*map(str, range(10)), body=body)
    world.add_experiment()
    run_with_no_collector(world)
    assert (len(counts), max(counts) <= 2) == (10, True)


def test_so_is_all_that_its_agent_reported(world):
    class Output:
        pass

    alive, counts = weakref.WeakSet(), []

    @ne.agent
    async def agent(prompt, ctx):
        counts.append(len(alive))
        alive.add(output := Output())
        ctx.emit(ne.ToolCall("call", "read", {}))
        ctx.emit(ne.ToolResult("call", output))
        return prompt

    world.add_evals(*map(str, range(10)))
    world.add_experiment(agent=agent)
    run_with_no_collector(world)
    assert (len(counts), max(counts) <= 2) == (10, True)
