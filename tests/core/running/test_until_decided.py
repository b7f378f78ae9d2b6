"""`--until-decided` in the real runner, on a mock clock."""

import contextlib
import random

import pytest
import trio

import niceeval_core as ne
from niceeval_core.expect import equals
from niceeval_core.interfaces.agent import Capabilities
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.run_events import DecisionUpdated
from niceeval_core.planning.pairing import random_order
from niceeval_core.project.project import Project
from niceeval_core.results.current import current_selection
from niceeval_core.results.statistics.comparing import compare
from niceeval_core.results.statistics.gate import Gate
from niceeval_core.text.redaction import Redactor
from support.arms import share
from support.simulation import A_DOLLAR, FakeAgent, World, always

EVALS = [f"e{n:02}" for n in range(40)]
ORDER = random_order(EVALS, ["a", "b"])


async def says_yes(t):
    t.check((await t.send("go")).message, equals("yes"))


def arrange(world, passes, seconds=lambda ctx: 1, evals=EVALS, **settings):
    async def send(ctx, _prompt):
        await trio.sleep(seconds(ctx))
        return ne.Turn("yes" if passes(ctx) else "no", usage=A_DOLLAR)

    world.script["send"] = send
    world.add_evals(*evals, body=says_yes)
    world.add_experiment("a", **settings)
    world.add_experiment("b", **settings)


def only_b(ctx):
    return ctx.experiment_id == "b"


def compared(world):
    """As `niceeval compare a b --gate` does."""
    project = Project(world.root, Redactor())
    project.evals, project.experiments = world.evals, lambda _selectors: world.experiments
    with contextlib.chdir(world.root), world.reader() as reader:
        result = compare(*current_selection(project, reader, ["a", "b"]).runs)
        return result, list(Gate().objections(result))


def sent(world):
    return [note.slot for note in world.reached("send")]


def test_it_runs_pairs_in_its_order_and_stops_when_the_answer_is_certain(world):
    arrange(world, only_b, attempts=2)

    receipt = world.run(until_decided=True, max_concurrency=1)

    decision, counts = receipt.decision, receipt.counts
    assert (decision.state, decision.verdict, receipt.completion) == (
        "certain",
        "better",
        "complete",
    )
    assert [id for _side, id, _attempt in sent(world)] == [
        id for id in ORDER[: decision.evals] for _slot in range(4)
    ]
    assert (counts.executed, counts.unstarted) == (4 * decision.evals, 0)
    assert counts.early_exit == 160 - counts.executed > 100
    live = [event.decision for event in world.heard(DecisionUpdated)]
    assert [each.evals for each in live] == list(range(decision.evals + 1))
    assert live[-1] == decision


@pytest.mark.parametrize("seed", range(6))
def test_compare_gives_the_same_verdict_and_a_second_run_pays_nothing(world, seed):
    def passes(ctx):
        chance = 0.4 + 0.1 * seed * only_b(ctx)
        return (
            random.Random(f"{seed} {ctx.experiment_id} {ctx.eval_id} {ctx.attempt}").random()
            < chance
        )

    arrange(world, passes, lambda ctx: random.Random(str(ctx.eval_id)).uniform(1, 9), attempts=2)
    decision = world.run(until_decided=True, seed=seed).decision
    result, objections = compared(world)

    assert (result.verdict, len(result.paired)) == (decision.verdict, decision.evals)
    assert decision.state != "open"
    assert objections == []
    again = world.run(until_decided=True)
    assert (again.counts.executed, again.decision) == (0, decision)


@pytest.mark.parametrize(("gain", "most"), [(0, 0.65), (0.2, 0.45)])
def test_the_share_that_whole_runs_pay_for(tmp_path, gain, most):
    def paid(trial):
        def chance(*about):
            return random.Random(str((trial, *about)))

        def passes(ctx):
            own = chance(ctx.eval_id).betavariate(1.2, 1.2)
            draw = chance(ctx.experiment_id, ctx.eval_id, ctx.attempt).random()
            return draw < own + (1 - own) * 2 * gain * only_b(ctx)

        def seconds(ctx):
            return chance("time", ctx.experiment_id, ctx.eval_id, ctx.attempt).uniform(1, 9)

        world = World(tmp_path / str(trial))
        arrange(world, passes, seconds, [f"e{n}" for n in range(100)], attempts=3)
        return world.run(until_decided=True, seed=trial).counts.executed / 600

    assert share(f"whole runs, gain {gain}, paid", map(paid, range(20))) <= most


def test_it_gives_up_on_agents_that_are_alike(world):
    arrange(world, lambda ctx: True)

    receipt = world.run(until_decided=True, max_concurrency=2)

    assert (receipt.decision.state, receipt.decision.verdict) == ("out-of-reach", "inconclusive")
    assert (receipt.completion, receipt.ok) == ("complete", True)
    assert receipt.counts.executed <= 40


def test_a_slow_attempt_does_not_let_the_rest_run_away(world):
    arrange(world, only_b, lambda ctx: 1000 if ctx.eval_id == ORDER[0] else 1, attempts=3)

    receipt = world.run(until_decided=True)

    assert len({id for _side, id, _attempt in sent(world)}) <= receipt.decision.evals + 2
    assert sum(time < 1000 for time in world.times("send")) == 18


def test_after_an_interruption_it_goes_on_in_the_same_order(world):
    arrange(world, only_b)
    cut = world.run(until_decided=True, max_concurrency=2, interrupt_at_step=250)
    done = {(each.experiment_id, each.eval_id) for each in world.results}
    assert (cut.completion, cut.decision.state, bool(done)) == ("interrupted", "open", True)
    assert compared(world)[1] == ["missing-results"]

    decision = world.run(until_decided=True, max_concurrency=2).decision

    assert done.isdisjoint(slot[:2] for slot in sent(world))
    assert {each.eval_id for each in world.results} >= set(ORDER[: decision.evals])
    assert decision.verdict == "better"


def test_stored_results_decide_it_with_no_set_up(world):
    arrange(world, only_b, setup=world.function("setup"))
    world.run(evals=ORDER[:20])

    receipt = world.run(until_decided=True)

    assert (receipt.decision.verdict, receipt.completion) == ("better", "complete")
    assert (world.reached("setup"), receipt.counts.early_exit) == ([], 40)


def test_a_rerolled_result_counts_as_it_first_did(world):
    is_lucky = False
    arrange(world, lambda ctx: is_lucky and only_b(ctx))
    world.run(evals=ORDER[:15])
    is_lucky = True
    world.run(evals=ORDER[:15], rerun="failed")
    is_lucky = False

    decision = world.run(until_decided=True).decision

    assert (decision.verdict, decision.wins) == ("inconclusive", 0)
    assert world.heard(DecisionUpdated)[-1].decision == decision


def test_more_attempts_than_the_experiments_own_give_one_verdict_too(world):
    arrange(world, only_b)

    decision = world.run(until_decided=True, attempts=3).decision

    assert (decision.verdict, compared(world)[0].verdict) == ("better", "better")


def test_with_every_result_at_hand_none_is_left_out(world):
    arrange(world, lambda ctx: only_b(ctx) == (ctx.eval_id in ORDER[:20]))
    world.run()

    decision = world.run(until_decided=True).decision

    assert (decision.verdict, decision.wins, decision.losses) == ("inconclusive", 20, 20)


def test_a_later_run_of_one_side_ends_the_pairing(world):
    arrange(world, only_b)
    world.run(until_decided=True, max_concurrency=1)
    base = world.experiments.pop(0)
    world.run()
    world.experiments.append(base)

    result, objections = compared(world)

    assert (result.sequential, objections) == (None, ["missing-results"])


def test_the_side_with_the_lower_limit_sets_the_pace(world):
    arrange(world, only_b, max_concurrency=1)

    receipt = world.run(until_decided=True, max_concurrency=64)

    assert receipt.counts.executed <= 2 * (receipt.decision.evals + 1)


@pytest.mark.parametrize("options", [{"until_decided": True}, {"evals": EVALS[1:]}])
def test_an_agent_that_changed_unseen_is_judged_by_its_newest_results(world, monkeypatch, options):
    monkeypatch.setattr(FakeAgent, "capabilities", Capabilities(opaque=True))
    ahead = "b"
    arrange(world, lambda ctx: ctx.experiment_id == ahead)
    world.run()
    ahead = "a"
    world.run(**options)

    result, objections = compared(world)

    assert (result.verdict, objections) == ("worse", ["worse"])


def test_an_outage_of_the_base_is_no_win(world):
    arrange(world, lambda ctx: only_b(ctx) or 1 / 0)

    decision = world.run(until_decided=True).decision

    assert (decision.verdict, decision.depends_on_errors) == ("inconclusive", True)


@pytest.mark.parametrize("trouble", ["fatal", "set-up", "budget", "one eval"])
def test_when_one_side_cannot_go_on_the_other_stops_too(world, trouble):
    def passes(ctx):
        if trouble == "fatal" and only_b(ctx):
            raise ne.ExperimentFatalError("no key")
        if trouble == "one eval" and (ctx.experiment_id, ctx.eval_id) == ("b", ORDER[1]):
            raise ne.EvalFatalError("no fixture")
        return True

    async def set_up(ctx, _detail):
        if trouble == "set-up" and only_b(ctx):
            await always("no database")()

    world.script["setup"] = set_up
    arrange(world, passes, attempts=3, setup=world.function("setup"))

    budget = 5 if trouble == "budget" else None
    receipt = world.run(until_decided=True, max_concurrency=2, budget=budget)

    assert (receipt.completion, receipt.decision.state) == ("incomplete", "open")
    assert (len(sent(world)) <= 12, receipt.counts.early_exit) == (True, 0)
    assert "missing-results" in compared(world)[1]


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({"attempts": 2}, {}, "have 1 and 2 attempts"),
        ({"evals": ["e0"]}, {}, "only one of the experiments has the eval e10"),
        ({}, {"evals": EVALS[:5]}, "fewer than 6 evals"),
        ({}, {"attempts": 2, "early_exit": True}, "flatters"),
        ({"judge": {"model": "lax"}}, {}, "different judges"),
        ({}, {"rerun": "failed"}, "does not go with"),
    ],
)
def test_what_cannot_be_paired_is_refused(world, settings, options, cause):
    world.add_evals(*EVALS)
    world.add_experiment("a")
    world.add_experiment("b", **settings)

    with pytest.raises(ConfigError, match=cause):
        world.run(until_decided=True, **options)
