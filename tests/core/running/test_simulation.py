"""What holds for every run, whatever goes wrong in it. `RandomWorld(folder, seed)` replays one."""

from collections import Counter, defaultdict

import pytest

from niceeval_core.model.run_events import (
    AttemptFinished,
    AttemptRetrying,
    AttemptStarted,
    Diagnosed,
    Planned,
    SlotsDropped,
)
from niceeval_core.running import invocation
from niceeval_core.running.context.cleanup import Cleanups
from niceeval_core.running.dispatch.scheduler import Scheduler
from niceeval_core.running.dispatch.tally import Tally
from niceeval_core.running.lifecycle import Lifecycle
from niceeval_core.running.sandboxes.provisioning import Provisioner
from niceeval_core.sandbox.workspace.changes import Workspace
from support.simulation_plans import RandomWorld

SEEDS = range(250)
WORK = ("create", "sandbox setup", "prepare", "agent open", "send", "grade")
HALTS = ("dispatch-halted", "fail-fast", "budget-exhausted")


def slot_of(event):
    subject = getattr(event, "result", event)
    return subject.experiment_id, subject.eval_id, subject.attempt


def executed(world):
    return [event.result for event in world.heard(AttemptFinished) if not event.carried]


def the_counts_add_up_and_agree_with_the_events(world):
    receipt, finished = world.receipt, world.heard(AttemptFinished)
    assert isinstance(world.events[0], Planned)
    assert world.events[-1] == receipt
    assert len(set(map(slot_of, finished))) == len(finished)
    assert receipt.counts.total == world.plan.total
    for run in receipt.runs:
        counts = run.counts
        own = [event for event in finished if slot_of(event)[0] == run.experiment_id]
        verdicts = {v: getattr(counts, v) for v in ("passed", "failed", "errored", "skipped")}
        assert Counter(event.result.verdict for event in own) == Counter(verdicts)
        assert counts.carried == sum(event.carried for event in own)
        assert counts.executed + counts.carried == len(own)
        assert min(counts.unstarted, counts.early_exit) >= 0
        assert counts.total == len(own) + counts.unstarted + counts.early_exit
        dropped = [
            e.count for e in world.heard(SlotsDropped) if e.experiment_id == run.experiment_id
        ]
        assert sum(dropped) <= counts.unstarted + counts.early_exit


def the_record_agrees_with_the_events(world):
    started = Counter(map(slot_of, world.heard(AttemptStarted)))
    assert set(started.values()) <= {1}
    with world.reader() as reader:
        for run in world.receipt.runs:
            expected = dict.fromkeys(started, ("interrupted", None))
            for event in world.heard(AttemptFinished):
                assert event.carried != (slot_of(event) in started)
                outcome = "carried" if event.carried else "executed"
                expected[slot_of(event)] = (outcome, event.result.locator)
                assert reader.find(event.result.locator).verdict == event.result.verdict
            own = [each for each in reader.rows(run.experiment_id) if each.run_id == run.run_id]
            stored = {slot_of(result): ("executed", result.locator) for result in own}
            for member in reader.members(run.run_id):
                slot = (run.experiment_id, member.eval_id, member.attempt)
                assert slot not in stored
                stored[slot] = (member.outcome, member.locator)
            assert stored == {s: v for s, v in expected.items() if s[0] == run.experiment_id}
            assert reader.run(run.run_id).completion == run.completion
        for table in ("locks", "owners", "duties"):
            assert reader.query(f"SELECT * FROM {table}") == []


def the_completion_is_honest(world):
    receipt = world.receipt
    if receipt.completion == "interrupted":
        assert world.interruption.cancel_called
        return
    assert len(world.heard(AttemptStarted)) == receipt.counts.executed
    lost_a_reporter = any(each.required and each.has_failed for each in world.reporters)
    is_whole = not (receipt.counts.unstarted or lost_a_reporter or "dispatch-halted" in world.codes)
    assert receipt.completion == ("complete" if is_whole else "incomplete")
    if receipt.counts.unstarted and not lost_a_reporter:
        assert set(world.codes) & set(HALTS)


def all_that_was_spent_is_counted(world):
    spent = Counter(note.slot for note in world.reached("spent"))
    for result in executed(world):
        assert (result.cost.usd or 0) == spent[slot_of(result)]
    assert (world.receipt.cost.usd or 0) >= sum(spent[slot_of(r)] for r in executed(world))


def no_limit_is_exceeded(world):
    limits = {plan.experiment.id: plan.max_concurrency for plan in world.plan.experiments}
    in_flight = Counter()
    for event in world.events:
        if isinstance(event, AttemptStarted):
            in_flight[event.experiment_id] += 1
            assert in_flight[event.experiment_id] <= limits[event.experiment_id]
        elif isinstance(event, AttemptFinished) and not event.carried:
            in_flight[event.result.experiment_id] -= 1
    working = Counter()
    for note in world.notes:
        if note.point.removesuffix(" ended") in WORK:
            working[note.slot or note.detail] += -1 if note.point.endswith(" ended") else 1
            assert len(+working) <= world.plan.max_concurrency
    tries = Counter((note.slot, note.detail.text) for note in world.reached("send"))
    assert max(tries.values(), default=0) <= 4
    assert max(Counter(map(slot_of, world.heard(AttemptRetrying))).values(), default=0) <= 8


def no_send_that_acted_is_repeated(world):
    acted = set()
    for note in world.notes:
        if note.point == "acted":
            acted.add((note.slot, note.detail.text))
        elif note.point == "send":
            assert (note.slot, note.detail.text) not in acted


def nothing_starts_after_a_halt_or_an_early_exit(world):
    exits_early = {plan.experiment.id for plan in world.plan.experiments if plan.early_exit}
    closed = set()
    for event in world.events:
        if isinstance(event, Diagnosed) and event.diagnostic.code in HALTS:
            closed.add((event.experiment_id, event.eval_id))
        elif isinstance(event, AttemptFinished) and event.result.verdict == "passed":
            if event.result.experiment_id in exits_early:
                closed.add(slot_of(event)[:2])
        elif isinstance(event, AttemptStarted):
            assert not closed & {(None, None), (event.experiment_id, None), slot_of(event)[:2]}


def every_teardown_runs_once(world):
    def tally(point, field):
        return Counter(getattr(note, field) for note in world.reached(point))

    assert tally("setup", "slot") <= tally("teardown", "slot")
    assert tally("sandbox setup", "detail") == tally("sandbox teardown", "detail")
    assert tally("agent close", "slot") <= tally("agent open", "slot")
    assert tally("send", "slot").keys() <= tally("agent close", "slot").keys()
    for point, field in [("teardown", "slot"), ("sandbox teardown", "detail")]:
        assert set(tally(point, field).values()) <= {1}
    torn_down = set()
    for note in world.notes:
        if note.point == "teardown":
            torn_down.add(note.slot[:1])
        elif note.point.removesuffix(" ended") in WORK:
            assert note.slot[:1] not in torn_down


def plugins_leave_in_reverse_order(world):
    stacks = defaultdict(list)
    for note in world.notes:
        if note.point in ("plugin entered", "plugin leave"):
            is_wide = note.detail[0] in ("experiment", "group")
            stack = stacks[note.slot[0] if is_wide else note.slot]
            if note.point == "plugin entered":
                stack.append(note.detail)
            else:
                assert stack.pop() == note.detail
    assert not any(stacks.values())


def no_sandbox_is_left_unless_that_is_said(world):
    created, destroyed = (
        Counter(n.detail for n in world.reached(p)) for p in ("create", "destroy")
    )
    assert created == destroyed
    leaks = [e.diagnostic for e in world.heard(Diagnosed) if e.diagnostic.code == "sandbox-leaked"]
    assert len(world.sandboxes) == world.failed_destroys
    for name in world.sandboxes:
        assert any(name in leak.message for leak in leaks)


RULES = [
    the_counts_add_up_and_agree_with_the_events,
    the_record_agrees_with_the_events,
    the_completion_is_honest,
    all_that_was_spent_is_counted,
    no_limit_is_exceeded,
    no_send_that_acted_is_repeated,
    nothing_starts_after_a_halt_or_an_early_exit,
    every_teardown_runs_once,
    plugins_leave_in_reverse_order,
    no_sandbox_is_left_unless_that_is_said,
]


def situations_in(world):
    counts = world.receipt.counts
    yield from world.codes
    yield world.receipt.completion
    yield from (name for name in ("carried", "early_exit", "skipped") if getattr(counts, name))
    for result in executed(world):
        yield result.error.code if result.error else result.verdict
        if result.error and "retries exhausted" in result.error.message:
            yield "retries exhausted"
        if result.retries and result.verdict == "passed":
            yield "passed after a retry"
    yield from (f"{note.detail[0]} plugin" for note in world.reached("plugin leave"))
    if any(event.retry == 8 for event in world.heard(AttemptRetrying)):
        yield "eighth retry"
    acted = set()
    for note in world.notes:
        if note.point == "acted":
            acted.add((note.slot, note.detail.text))
        elif note.point == "refused" and (note.slot, note.detail.text) in acted:
            yield "refused after acting"
    if len(world.heard(AttemptStarted)) > counts.executed:
        yield "interrupted in an attempt"


def simulate(folder, seed, rules=RULES):
    world = RandomWorld(folder / str(seed), seed)
    try:
        for _receipt in world.runs():
            for rule in rules:
                rule(world)
            world.situations.update(set(situations_in(world)))
    except Exception as error:
        error.add_note(f"with seed {seed}")
        raise
    return world


# It computes for most of a minute, which a busy machine stretches past the usual limit.
@pytest.mark.timeout(900)
def test_the_rules_hold_in_hundreds_of_random_runs_that_meet_every_kind_of_trouble(tmp_path):
    met = Counter()
    for seed in SEEDS:
        met.update(simulate(tmp_path, seed).situations.keys())
    points = [*WORK, "setup", "teardown", "sandbox teardown", "destroy", "agent close"]
    points += ["plugin enter", "plugin leave", "reporter"]
    wanted = [
        *(f"trouble in {point}" for point in points),
        *(f"{level} plugin" for level in ("experiment", "group", "sandbox", "attempt")),
        *("refusal", "hang", "exit", "eval-fatal", "experiment-fatal", "timeout", *HALTS),
        *("complete", "incomplete", "interrupted", "interrupted in an attempt"),
        *("passed", "failed", "skipped", "carried", "early_exit"),
        *("retries exhausted", "passed after a retry", "eighth retry", "refused after acting"),
        *("experiment-setup-failed", "teardown-failed", "sandbox-leaked", "reporter-failed"),
    ]
    assert [situation for situation in wanted if met[situation] < 3] == []


def test_a_seed_replays_its_run(tmp_path):
    for seed in range(8):
        first, second = (simulate(tmp_path / name, seed, rules=()) for name in "ab")
        assert [note[:3] for note in first.notes] == [note[:3] for note in second.notes]


async def _do_nothing(*_arguments):
    pass


def _one_seat_too_many(patch):
    patch.setattr(invocation, "Scheduler", lambda seats, *rest: Scheduler(seats + 1, *rest))


def _sandboxes_are_kept(patch):
    patch.setattr(Provisioner, "_destroy", _do_nothing)


def _clean_up_is_not_shielded(patch):
    begin = Cleanups._begin

    def unshielded(self, scope, essential):
        begin(self, scope, essential)
        scope.shield = False

    patch.setattr(Cleanups, "_begin", unshielded)


def _teardown_runs_twice(patch):
    tear_down = Lifecycle._tear_down

    async def twice(*args):
        await tear_down(*args)
        await tear_down(*args)

    patch.setattr(Lifecycle, "_tear_down", twice)


def _carried_results_count_as_executed(patch):
    add = Tally.add
    patch.setattr(Tally, "add", lambda self, result, carried=False: add(self, result))


def _changes_go_unseen(patch):
    patch.setattr(Workspace, "_compare", lambda self, entries: ())


@pytest.mark.parametrize(
    ("plant", "rule"),
    [
        (_one_seat_too_many, no_limit_is_exceeded),
        (_sandboxes_are_kept, no_sandbox_is_left_unless_that_is_said),
        (_clean_up_is_not_shielded, no_sandbox_is_left_unless_that_is_said),
        (_teardown_runs_twice, every_teardown_runs_once),
        (_carried_results_count_as_executed, the_counts_add_up_and_agree_with_the_events),
        (_changes_go_unseen, no_send_that_acted_is_repeated),
    ],
)
def test_a_planted_bug_breaks_its_rule(tmp_path, monkeypatch, plant, rule):
    plant(monkeypatch)
    with pytest.raises(AssertionError) as caught:
        [simulate(tmp_path, seed, rules=[rule]) for seed in SEEDS]
    assert rule.__name__ in [entry.name for entry in caught.traceback]
