import pytest

import niceeval_core as ne
from niceeval_core.model.run_events import Diagnosed
from support.simulation import FakePlugin, takes


def notes(world):
    return [event.diagnostic.message for event in world.heard(Diagnosed)]


@pytest.mark.parametrize(
    ("point", "named"), [("setup", "function()"), ("plugin enter", "FakePlugin")]
)
@pytest.mark.parametrize("seconds", [4, 3600])
def test_a_slow_step_is_named_once_and_has_no_limit_by_default(world, point, named, seconds):
    world.add_evals("a")
    world.add_experiment(setup=world.function("setup"), plugins=[FakePlugin(world, "p")])
    world.script[point] = takes(seconds)

    assert world.run(timeout=10_000).counts.passed == 1
    assert world.codes == (["setup-slow"] if seconds > 5 else [])
    assert all(named in note for note in notes(world))


def test_setup_timeout_errors_that_experiment_and_tears_it_down(world):
    world.add_evals("a")
    steps = {"setup": world.function("setup"), "teardown": world.function("teardown")}
    world.add_experiment("short", setup_timeout=60, **steps)
    world.add_experiment("long", setup_timeout=200, **steps)
    world.script["setup"] = takes(100)

    counts = world.run().counts

    assert (counts.errored, counts.passed, world.times("teardown")) == (1, 1, [60, 100])
    error = world.results[0].error
    assert error.code == "experiment-setup-failed"
    assert "after 1m 00s: the experiment's `setup_timeout`" in error.message


def test_setup_timeout_must_be_positive():
    with pytest.raises(ne.ConfigError, match="setup_timeout"):
        ne.Experiment(agent="any", setup_timeout=0)
