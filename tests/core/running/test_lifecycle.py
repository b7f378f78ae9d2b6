import math

import pytest
import trio

import niceeval_core as ne
from support.simulation import FakePlugin, FakeReporter, always, takes


def with_every_lifecycle(world, **settings):
    plugins = [FakePlugin(world, name) for name in "pq"]
    world.add_evals("a", group=ne.Group("g"))
    world.add_experiment(
        sandbox=world.layer(),
        setup=world.function("setup"),
        teardown=world.function("teardown"),
        plugins=plugins,
        **settings,
    )


def story(world):
    return [
        f"{note.point[7:]} {note.detail[0]} {note.detail[1]}"
        if "plugin" in note.point
        else note.point
        for note in world.notes
        if not note.point.endswith(("ended", "entered"))
    ]


def test_lifecycles_nest_and_plugins_enter_in_order_and_leave_in_reverse(world):
    with_every_lifecycle(world)
    world.run()
    assert story(world) == [
        *("enter experiment p", "enter experiment q", "setup", "enter group p", "enter group q"),
        *("create", "sandbox setup", "enter sandbox p", "enter sandbox q", "prepare"),
        *("enter attempt p", "enter attempt q", "agent open", "send", "agent close"),
        *("leave attempt q", "leave attempt p", "leave sandbox q", "leave sandbox p"),
        *("sandbox teardown", "destroy", "leave group q", "leave group p", "teardown"),
        *("leave experiment q", "leave experiment p"),
    ]


def test_nothing_is_set_up_when_everything_is_carried(world):
    with_every_lifecycle(world)
    world.run()
    assert (world.run().counts.carried, world.notes) == (1, [])


def test_a_failed_set_up_errors_its_own_attempts_and_is_torn_down(world):
    world.script["setup"] = always("no database")
    with_every_lifecycle(world, attempts=2)
    world.add_experiment("other")
    world.run()
    outcomes = sorted((r.experiment_id, r.error and r.error.code) for r in world.results)
    assert outcomes == [("other", None), *[("x", "experiment-setup-failed")] * 2]
    assert len(world.reached("teardown")) == 1


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_each_clean_up_gets_thirty_seconds_and_leaves_the_verdict_alone(world, is_interrupted):
    points = ["agent close", "plugin leave", "sandbox teardown", "destroy", "teardown"]

    async def hang(ctx, detail):
        if is_interrupted:
            world.interruption.cancel()
        await trio.sleep_forever()

    world.script |= dict.fromkeys(points, hang)
    with_every_lifecycle(world, timeout=10)
    receipt = world.run()
    assert [note.time for note in world.notes if note.point in points] == list(range(0, 360, 30))
    assert (receipt.counts.passed, receipt.duration_seconds) == (1, 360)
    assert sorted(world.codes) == ["sandbox-leaked", *["teardown-failed"] * 11]


def test_an_interruption_between_any_two_steps_leaves_nothing_behind(world):
    with_every_lifecycle(world)
    world.run()
    for step in range(1, world.steps.taken):
        world.run(interrupt_at_step=step, rerun="all")
        told = story(world)
        assert world.sandboxes == set()
        assert told.count("setup") <= told.count("teardown") <= 1
        assert len(world.reached("plugin entered")) == len(world.reached("plugin leave"))


@pytest.mark.parametrize("fault", [always("disk full"), takes(math.inf)], ids=["raises", "hangs"])
@pytest.mark.parametrize("at", [-1, 0, 2, None])
@pytest.mark.parametrize(("required", "completion"), [(True, "incomplete"), (False, "complete")])
def test_a_failed_reporter_warns_and_a_required_one_makes_the_run_incomplete(
    world, fault, at, required, completion
):
    world.add_evals("a")
    world.add_experiment()
    receipt = world.run(reporters=[FakeReporter(fault, at, required=required)])
    assert (receipt.completion, world.codes) == (completion, ["reporter-failed"])
    assert (world.events[0].type, world.events[-1]) == ("plan", receipt)


def test_nothing_is_set_up_or_spent_when_a_required_reporter_cannot_open(world):
    with_every_lifecycle(world)
    receipt = world.run(reporters=[FakeReporter(always("disk full"), -1, required=True)])
    assert (receipt.counts.unstarted, world.notes) == (1, [])
