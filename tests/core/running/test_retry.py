import itertools
from pathlib import Path

import pytest
import trio

import niceeval_core as ne
from niceeval_core.model.errors import SandboxError
from niceeval_core.model.run_events import AttemptRetrying
from niceeval_core.sandbox.git import checkout
from support.simulation import (
    A_DOLLAR,
    FakeAgent,
    FakeGrader,
    FakePlugin,
    always,
    fails,
    refusals,
    takes,
)


def answers(asked=None, name=None, **answer):
    def classifier(failure):
        if asked is not None:
            asked.append(name)
        return ne.FailureClass(**answer) if answer else None

    return classifier


def wait_for(seconds):
    return [answers(retryable=True, reason="busy", retry_after_seconds=seconds)]


def one_attempt(world, body=None, **settings):
    world.add_evals("e", body=body)
    world.add_experiment(**settings)
    world.run()
    [result] = world.results
    return result


def evidence_of(world, result):
    with world.reader() as reader:
        return reader.evidence(result.locator)


def agent_with(world, classifier):
    agent = FakeAgent(world)
    agent.classify = classifier
    return agent


@pytest.mark.parametrize("decider", ["first", "second", "adapter", "rate_limit"])
def test_the_experiments_classifiers_go_first_then_the_adapters_then_the_default(world, decider):
    asked, names = [], ["first", "second", "adapter"]
    *own, adapters = (
        answers(asked, name, **({"retryable": True, "reason": name} if name == decider else {}))
        for name in names
    )
    world.script["send"] = fails(*refusals(1))
    one_attempt(world, classifiers=own, agent=agent_with(world, adapters))
    assert [event.reason for event in world.heard(AttemptRetrying)] == [decider]
    assert asked == names[: [*names, "rate_limit"].index(decider) + 1]


def test_a_class_that_a_cause_carries_goes_before_every_classifier(world):
    class Foreign(Exception):
        failure_class = ne.FailureClass(scope="experiment")

    error = RuntimeError("rate limit")
    error.__cause__ = Foreign()
    world.script["send"] = fails(error)
    one_attempt(world, classifiers=wait_for(1), attempts=2, max_concurrency=1)
    assert len(world.reached("send")) == 1
    assert world.receipt.counts.unstarted == 1


@pytest.mark.parametrize("kind", [KeyError, SystemExit])
def test_a_classifier_that_raises_has_no_opinion(world, kind):
    def broken(failure):
        raise kind

    world.script["send"] = fails(*refusals(1))
    result = one_attempt(world, classifiers=[broken], agent=agent_with(world, broken))
    assert (result.verdict, result.retries) == ("passed", 1)


def test_a_failure_that_is_no_refusal_is_not_retried(world):
    world.script["send"] = always("connection reset")
    assert one_attempt(world).verdict == "errored"
    assert len(world.reached("send")) == 1


def test_outside_a_send_the_adapters_classifier_is_not_asked(world):
    world.script["agent open"] = always("broken")
    world.add_evals("e")
    world.add_experiment("own", classifiers=[answers(scope="eval")], attempts=2)
    world.add_experiment("adapters", agent=agent_with(world, answers(scope="eval")), attempts=2)
    assert [run.counts.unstarted for run in world.run(max_concurrency=1).runs] == [1, 0]


@pytest.mark.parametrize(
    "event", [ne.Message("so"), ne.Thinking("hm"), ne.ToolCall("c1", "pay", {}), "a file"]
)
def test_a_send_that_acted_is_not_repeated_whatever_the_classifiers_say(world, event):
    @world.on("send")
    async def send(ctx, prompt):
        if event == "a file":
            Path(prompt.sandbox.workdir, "new.txt").write_text("changed")
        else:
            ctx.emit(event)
        raise RuntimeError("rate limit")

    assert one_attempt(world, sandbox=world.layer(), classifiers=wait_for(1)).verdict == "errored"
    assert len(world.reached("send")) == 1


def test_a_send_is_not_repeated_when_another_session_may_have_been_given_its_change(world):
    @world.on("send")
    async def send(ctx, prompt):
        if prompt.text == "quick":
            return await trio.sleep(1)
        Path(prompt.sandbox.workdir, "new.txt").write_text("changed")
        await trio.sleep(2)
        raise RuntimeError("rate limit")

    async def body(t):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(t.new_session().send, "quick")
            nursery.start_soon(t.new_session().send, "writes")

    one_attempt(world, body, sandbox=world.layer())
    assert sorted(note.detail.text for note in world.reached("send")) == ["quick", "writes"]


@pytest.mark.parametrize("seed", range(3))
def test_a_turn_that_starts_as_others_end_loses_none_of_their_changes(world, seed):
    @world.on("send")
    async def send(ctx, prompt):
        Path(prompt.sandbox.workdir, prompt.text).write_text("changed")

    async def converse(session, name):
        for number in range(3):
            await session.send(f"{name}{number}")

    async def body(t):
        async with trio.open_nursery() as nursery:
            for name in "abc":
                nursery.start_soon(converse, t.new_session(), name)

    world.add_evals("e", body=body)
    world.add_experiment(sandbox=world.layer())
    world.run(seed=seed)
    exchanges = evidence_of(world, world.results[0]).exchanges
    assert len({change.path for each in exchanges for change in each.changes}) == 9


def test_a_send_gets_four_tries_and_then_says_so(world):
    world.script["send"] = always("rate limit")
    result = one_attempt(world)
    assert (len(world.reached("send")), result.retries) == (4, 3)
    assert "rate limit" in result.error.message
    assert "retries exhausted (4 attempts, rate_limit)" in result.error.message


def test_the_last_error_stays_the_cause_of_an_exhausted_retry(world):
    errors, caught = refusals(4), []

    async def body(t):
        try:
            await t.send("go")
        except Exception as error:
            caught.append(error)

    world.script["send"] = fails(*errors)
    one_attempt(world, body)
    assert "retries exhausted" in str(caught[0])
    assert errors[-1] in (caught[0].__cause__, caught[0].__cause__.__cause__)


def test_an_attempt_gets_eight_retries(world):
    async def body(t):
        for number in range(5):
            await t.send(str(number))

    world.script["send"] = fails(*refusals(3), None, *refusals(3), None, *refusals(9))
    result = one_attempt(world, body)
    assert "".join(note.detail.text for note in world.reached("send")) == "00001111222"
    assert (result.verdict, result.retries) == ("errored", 8)
    assert "retries exhausted" in result.error.message
    assert [event.retry for event in world.heard(AttemptRetrying)] == list(range(1, 9))


def test_retry_n_sleeps_anywhere_up_to_five_seconds_doubled_n_minus_one_times(world):
    world.script["send"] = always("rate limit")
    world.add_evals(*map(str, range(60)))
    world.add_experiment(max_concurrency=60)
    world.run()
    times = {}
    for note in world.reached("send"):
        times.setdefault(note.slot, []).append(note.time)
    gaps = ([b - a for a, b in itertools.pairwise(each)] for each in times.values())
    for most, sleeps in zip((5, 10, 20), zip(*gaps, strict=True), strict=True):
        assert 0 <= min(sleeps) < 0.2 * most
        assert 0.8 * most < max(sleeps) <= most


def test_a_servers_retry_after_is_a_lower_bound(world):
    world.script["send"] = fails(*refusals(1))
    one_attempt(world, classifiers=wait_for(90))
    first, second = world.times("send")
    assert 90 <= second - first <= 95


def test_a_retry_sleeps_within_the_attempts_timeout(world):
    world.script["send"] = fails(*refusals(1))
    result = one_attempt(world, classifiers=wait_for(90), timeout=60)
    assert result.verdict == "errored"
    assert world.receipt.duration_seconds <= 60


def sleeper_and_rival(world, **settings):
    """One global slot. The sleeper's first send is refused for 10 s; the rival's takes 100 s."""
    refuse_once = fails(*refusals(1))

    @world.on("send")
    async def send(ctx, prompt):
        await (refuse_once if ctx.experiment_id == "sleeper" else takes(100))(ctx, prompt)

    world.script["setup"] = takes(1)
    world.add_evals("a", "b")
    world.add_experiment("sleeper", classifiers=wait_for(10), **settings)
    world.add_experiment("rival", evals=["a"], setup=world.function("setup"))
    world.run(max_concurrency=1)


def test_a_sleeper_gives_up_its_global_slot_and_keeps_its_experiments(world):
    sleeper_and_rival(world)
    assert [(note.time, *note.slot[:2]) for note in world.reached("send")] == [
        (0, "sleeper", "a"),
        (1, "rival", "a"),
        (101, "sleeper", "a"),
        (101, "sleeper", "b"),
    ]


def test_waiting_to_get_a_slot_back_is_not_timed(world):
    sleeper_and_rival(world, timeout=30)
    result = next(result for result in world.results if result.retries)
    assert result.verdict == "passed"
    assert 10 <= result.duration_seconds <= 15


def test_an_absorbed_failure_leaves_no_events_and_halts_nothing_but_its_cost_counts(world):
    refuse_twice = fails(*refusals(2))

    @world.on("send")
    async def send(ctx, prompt):
        ctx.add_usage(A_DOLLAR)
        if len(world.reached("send")) <= 2:
            ctx.emit(ne.ErrorReported("rate limit"))
        await refuse_twice(ctx, prompt)

    world.add_evals("e")
    world.add_experiment(classifiers=[answers(retryable=True, scope="experiment")], attempts=2)
    receipt = world.run(max_concurrency=1)
    assert (receipt.ok, receipt.cost.usd, world.codes) == (True, 4, [])
    result = world.results[0]
    assert (result.cost.usd, result.usage.input_tokens) == (3, 3_000_000)
    assert [each.events for each in evidence_of(world, result).exchanges] == [(ne.Message("done"),)]


def test_the_cost_of_an_absorbed_failure_counts_when_time_runs_out_in_the_sleep(world):
    @world.on("send")
    async def send(ctx, prompt):
        ctx.add_usage(A_DOLLAR)
        raise RuntimeError("rate limit")

    assert one_attempt(world, classifiers=wait_for(20), timeout=30).cost.usd == 2


@pytest.mark.parametrize(("refused", "status"), [(3, "completed"), (4, "failed")])
def test_an_unchecked_send_is_retried_too_and_returns_its_last_turn(world, refused, status):
    async def body(t):
        t.score(int((await t.send("go", check=False)).status == status))

    world.script["send"] = fails(*refusals(refused))
    result = one_attempt(world, body)
    assert (result.error, result.score, result.retries) == (None, 1, 3)


def test_creating_a_sandbox_is_retried_and_the_half_made_ones_are_destroyed(world):
    world.script["create"] = fails(SandboxError("rate limit"), SandboxError("HTTP 503"))
    result = one_attempt(world, sandbox=world.layer())
    assert (result.verdict, result.retries) == ("passed", 2)
    assert (len(world.reached("destroy")), world.sandboxes) == (3, set())


def test_fetching_a_checkout_is_retried(world, monkeypatch):
    async def fake_check_out(provided, repository, ref, target, outcome):
        return await world.reach("fetch")

    async def body(t):
        await t.sandbox.checkout("https://git.invalid/repo")
        t.score(1)

    monkeypatch.setattr(checkout, "check_out", fake_check_out)
    world.script["fetch"] = fails(SandboxError("could not resolve host"), then="0" * 40)
    result = one_attempt(world, body, sandbox=world.layer())
    assert (result.verdict, result.retries) == ("passed", 1)


@pytest.mark.parametrize(("refused", "verdict"), [(3, "passed"), (4, "errored")])
def test_calling_a_grader_is_retried(world, refused, verdict):
    async def body(t):
        await t.judge("text", FakeGrader(world), at_least=0.5)

    world.script["grade"] = fails(*refusals(refused))
    assert one_attempt(world, body).verdict == verdict
    assert len(world.reached("grade")) == 4


@pytest.mark.parametrize(
    "point", ["setup", "plugin enter", "sandbox setup", "prepare", "agent open", "body"]
)
def test_nothing_else_is_retried(world, point):
    async def body(t):
        await world.reach("body")

    world.script[point] = always("rate limit")
    settings = {"setup": world.function("setup"), "plugins": [FakePlugin(world, "p")]}
    result = one_attempt(world, body, sandbox=world.layer(), classifiers=wait_for(1), **settings)
    assert (result.verdict, result.retries, len(world.reached(point))) == ("errored", 0, 1)


def test_a_sandbox_that_outlives_its_attempt_takes_no_permit_for_it(world, monkeypatch):
    async def fake_check_out(*_arguments):
        return "0" * 40

    async def teardown(sandbox, ctx):
        world.note("checked out", detail=await sandbox.checkout("https://git.invalid/repo"))

    @world.on("send")
    async def refuse_the_first_eval_late(ctx, _prompt):
        if ctx.eval_id == "first":
            await trio.sleep(9.99)
            raise RuntimeError("rate limit")

    # The first eval times out while it waits to retry, and so ends without its permit.
    monkeypatch.setattr(checkout, "check_out", fake_check_out)
    world.add_evals("first", "second", group=ne.Group("shared"))
    world.add_evals("third")
    world.add_experiment(sandbox=world.layer().teardown(teardown), timeout=10)
    world.run(max_concurrency=1)

    verdicts = {result.eval_id: result.verdict for result in world.results}
    assert verdicts == {"first": "errored", "second": "passed", "third": "passed"}
    assert len(world.reached("checked out")) == 2
    assert "teardown-failed" not in world.codes
