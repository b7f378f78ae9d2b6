"""What is reused and what runs again, through `exp`, `exp --dry`, `show` and `accept`."""

import shlex

import pytest

EXPERIMENT = """
import asyncio, os, uuid

def note(word):
    with open("calls.log", "a") as log:
        print(word, file=log)

@ne.agent
async def bot(prompt):
    note(prompt)
    if prompt == "broken" or os.path.exists("../outage"):
        raise ValueError("the provider is down")
    if prompt == "slow":
        await asyncio.sleep(0.3)
    return f"{prompt} {uuid.uuid4()}"

"""
EVALS = """
@ne.evaluation
async def good(t):
    t.check((await t.send("good")).message, includes("good"))

@ne.evaluation
async def wrong(t):
    t.check((await t.send("wrong")).message, includes("right"))
"""
UNGRADED = """
@ne.evaluation
async def broken(t):
    await t.send("broken")

@ne.evaluation
async def skips(t):
    await t.send("skips")
    t.skip("not today")
"""
SLOW = """
@ne.evaluation
async def slow(t):
    t.check((await t.send("slow")).message, includes("slow"))
"""
READS = """
from pathlib import Path

@ne.evaluation
async def reads(t):
    t.check((await t.send("reads")).message, excludes(Path("evals/rules.txt").read_text()))
"""


def define(project, memory="off", more="", name="main"):
    line = f"experiment = ne.Experiment(agent=bot, flags={{'memory': {memory!r}}}, {more})"
    project.module(f"experiments/{name}.py", EXPERIMENT + line)


@pytest.fixture
def project(project):
    define(project)
    project.module("evals/eval.py", EVALS)
    return project


def calls(project):
    """What was noted since this was last asked, sorted."""
    log = project.root / "calls.log"
    noted = sorted(log.read_text().split()) if log.exists() else []
    log.unlink(missing_ok=True)
    return noted


def first_run(project, *args):
    """The locators, by eval."""
    ran = project.exp(*args, "--allow-failures")
    calls(project)
    return {name: event["locator"] for name, event in ran.by_eval.items()}


def dry(project, *args):
    return {slot["evalId"]: slot for slot in project.json("exp", "--dry", *args)["matrix"]}


def actions(project, *args):
    return {name: slot["action"] for name, slot in dry(project, *args).items()}


def memberships(project, run_id):
    rows = project.json("show", "--run", run_id)["rows"]
    assert {row["runId"] for row in rows} == {run_id}
    return {row["evalId"]: (row["membershipOutcome"], row["locator"]) for row in rows}


def record_files(project):
    return {file.name: file.read_bytes() for file in (project.root / ".niceeval").iterdir()}


def test_a_second_run_carries_passes_and_failures_and_calls_no_agent(project):
    locators = first_run(project)
    counts = project.exp(code=1).counts
    assert calls(project) == []
    assert [counts[key] for key in ("total", "carried", "executed")] == [2, 2, 0]
    assert (counts["passed"], counts["failed"]) == (1, 1)
    assert {row["evalId"]: row["locator"] for row in project.json("show")["rows"]} == locators


def test_a_failure_that_is_only_carried_still_fails_the_run_in_every_form(project):
    locators = first_run(project)
    assert locators["wrong"] in project.run("exp", code=1).stdout
    project.exp(code=1)
    project.run("exp", "--junit", "junit.xml", code=1)
    report = project.read("junit.xml")
    assert (report.count("<testcase"), report.count("<failure")) == (2, 1)
    assert "right" in report
    project.run("exp", "--allow-failures")
    project.run("exp", "main", "good")
    assert calls(project) == []


def test_errored_and_skipped_attempts_run_again(project):
    project.module("evals/eval_ungraded.py", UNGRADED)
    first_run(project)
    plan = dry(project)
    assert "errored" in plan["ungraded/broken"]["reason"]
    assert "skipped" in plan["ungraded/skips"]["reason"]
    counts = project.exp(code=1).counts
    assert (counts["carried"], counts["executed"], calls(project)) == (2, 2, ["broken", "skips"])


def test_more_attempts_execute_only_the_new_slots_and_fewer_execute_none(project):
    first_run(project, "main", "good", "--attempts", 3)
    counts = project.exp("main", "good", "--attempts", 5).counts
    assert (counts["carried"], calls(project)) == (3, ["good", "good"])
    fewer = project.exp("main", "good", "--attempts", 2).counts
    assert (fewer["total"], fewer["carried"], calls(project)) == (2, 2, [])
    matrix = project.json("exp", "main", "good", "--attempts", 5, "--dry")["matrix"]
    assert len({slot["locator"] for slot in matrix}) == 5


@pytest.mark.parametrize(
    ("words", "executed"),
    [
        ("--rerun", ["wrong"]),
        ("--rerun failed", ["wrong"]),
        ("--rerun all", ["good", "wrong"]),
        ("--rerun=all main good", ["good"]),
        ("--rerun main", ["wrong"]),
        ("main --rerun good", []),
        ("main --rerun wrong", ["wrong"]),
    ],
)
def test_rerun_executes_what_its_dry_run_says(project, words, executed):
    first_run(project)
    planned = actions(project, *words.split())
    assert [name for name, action in planned.items() if action == "execute"] == executed
    project.exp(*words.split(), "--allow-failures")
    assert calls(project) == executed


def test_after_a_rerun_the_newest_attempt_is_the_one_reused(project):
    old = first_run(project)
    new = first_run(project, "--rerun", "all")
    assert not set(old.values()) & set(new.values())
    assert {name: slot["locator"] for name, slot in dry(project).items()} == new


def test_an_attempt_that_took_longer_than_todays_time_out_is_not_reused(project):
    project.module("evals/eval.py", SLOW)
    first_run(project, "--timeout", 60)
    assert actions(project, "--timeout", 600) == {"slow": "reuse"}
    assert actions(project, "--timeout", 30) == {"slow": "reuse"}
    slot = dry(project, "--timeout", 0.1)["slow"]
    assert (slot["action"], slot["reason"]) == ("execute", "over-timeout")
    assert "today's time-out" in project.run("exp", "--dry", "--timeout", 0.1).stdout
    assert project.exp("--timeout", 0.1, code=1).by_eval["slow"]["error"]["code"] == "timeout"


def test_an_attempt_that_forbids_reuse_is_graded_and_runs_again_with_its_reason(project):
    source = """
    @ne.agent
    async def bot(prompt, ctx):
        ctx.forbid_reuse("it ran without its effort")
        return prompt

    experiment = ne.Experiment(agent=bot)
    """
    project.module("experiments/main.py", source)
    project.module("evals/eval.py", SLOW)
    old = first_run(project)
    slot = dry(project)["slow"]
    assert (slot["action"], slot["reason"]) == ("execute", "not-reusable")
    assert "it ran without its effort" in project.run("exp", "--dry").stdout
    assert "it ran without its effort" in project.run("accept", old["slow"], code=1).stderr
    assert first_run(project)["slow"] != old["slow"]


def test_a_hindered_attempt_is_reused_only_if_it_met_every_check(project):
    source = """
    @ne.agent
    async def bot(prompt, ctx):
        ctx.forbid_reuse("a host was down", unless_passed=True)
        return prompt

    experiment = ne.Experiment(agent=bot)
    """
    project.module("experiments/main.py", source)
    evals = """
    @ne.evaluation
    async def right(t):
        t.check((await t.send("a")).message, includes("a"))

    @ne.evaluation
    async def wrong(t):
        t.check((await t.send("a")).message, includes("b"))
    """
    project.module("evals/eval.py", evals)
    project.exp(code=1)

    assert [each["evalId"] for each in project.exp(code=1).executed] == ["wrong"]

    # The same holds where only a stricter check, given by regrading, is not met.
    project.module("evals/eval.py", evals.replace('includes("a")', 'includes("aa")'))
    assert project.exp("main", "right", "--regrade", code=1).verdicts == {"right": "failed"}
    assert project.exp("main", "right", code=1).counts["executed"] == 1


@pytest.mark.parametrize("ending", ["pass", "1 / 0"])
def test_a_failure_by_regrading_is_not_reused_if_the_turn_was_suspended(project, ending):
    source = """
    from niceeval_core.usercode.stalls import FairLimit

    @ne.agent
    async def bot(prompt, ctx):
        FairLimit.was_suspended = property(lambda _: True, lambda *_: None)
        return prompt

    experiment = ne.Experiment(agent=bot)
    """
    project.module("experiments/main.py", source)
    evals = """
    @ne.evaluation
    async def it(t):
        assert (await t.send("a")).message == "a"
        ENDING
    """
    project.module("evals/eval.py", evals.replace("ENDING", ending))
    project.exp(code=int(ending != "pass"))
    project.module("evals/eval.py", evals.replace("ENDING", "assert False"))

    assert project.exp("--regrade", code=1).verdicts == {"it": "failed"}
    assert project.exp(code=1).counts["executed"] == 1


def test_warnings_of_attempts_outlast_the_run_and_a_refused_regrading_adds_none(project):
    source = """
    @ne.agent
    async def bot(prompt, ctx):
        return prompt

    experiment = ne.Experiment(agent=bot)
    """
    project.module("experiments/main.py", source)
    evals = """
    @ne.evaluation(cases=["", "More.", "Yet more."], regrade=False)
    async def it(t, case):
        await t.converse(lambda said, ctx: case or (None if said else "Hello."), max_turns=2)
        t.succeeded()
    """
    project.module("evals/eval.py", evals)
    project.exp()

    printed = project.run("exp", "--regrade", "--rerun", "all", code=1).stdout

    assert "0 regraded and 3 left as they were" in printed
    (warning,) = project.json("show")["warnings"]
    assert "main: 2 of 3 attempts have the warning `max-turns`" in warning["message"]


def test_a_reused_pass_triggers_early_exit_and_a_reused_failure_does_not(project):
    first_run(project)
    counts = project.exp("--attempts", 3, "--early-exit", code=1).counts
    assert calls(project) == ["wrong", "wrong"]
    assert [counts[key] for key in ("carried", "earlyExit", "unstarted")] == [2, 2, 0]


def test_results_are_never_reused_across_experiment_ids(project):
    first_run(project)
    define(project, name="twin")
    assert project.exp("twin", code=1).counts["carried"] == 0
    assert calls(project) == ["good", "wrong"]


def test_nothing_is_set_up_when_everything_is_carried(project):
    lifecycle = """
from contextlib import asynccontextmanager

class Watch:
    @asynccontextmanager
    async def niceeval_wrap_experiment(self):
        note("plugin")
        yield

async def step(sandbox, ctx):
    note("sandbox")

experiment = ne.Experiment(
    agent=bot,
    sandbox=ne.get_sandbox("local").setup(step),
    setup=lambda ctx: note("setup"),
    teardown=lambda ctx: note("teardown"),
    plugins=[Watch()],
)
"""
    project.module("experiments/main.py", EXPERIMENT + lifecycle)
    project.run("exp", "--dry")
    assert calls(project) == []
    project.exp("main", "good")
    assert calls(project) == ["good", "plugin", "sandbox", "setup", "teardown"]
    project.exp("main", "good")
    assert calls(project) == []
    project.exp(code=1)
    assert calls(project) == ["plugin", "sandbox", "setup", "teardown", "wrong"]


def test_a_dry_run_makes_no_record_and_changes_none(project):
    plan = project.json("exp", "--dry")
    assert (plan["total"], plan["reused"]) == (2, 0)
    assert not (project.root / ".niceeval").exists()
    first_run(project, "main", "good")
    before = record_files(project)
    project.write("junit.xml", "the last real run")
    project.run("exp", "--dry", "--junit", "junit.xml")
    project.run("exp", "--dry", "--rerun", "all", "--json")
    assert (record_files(project), calls(project)) == (before, [])
    assert project.read("junit.xml") == "the last real run"


def test_a_dry_run_says_for_each_slot_what_will_happen_and_what_changed(project):
    project.module("evals/eval_file.py", READS)
    project.write("evals/rules.txt", "never")
    locators = first_run(project)
    project.write("evals/rules.txt", "not ever")

    plan = project.json("exp", "--dry")
    assert (plan["total"], plan["reused"]) == (3, 2)
    slots = {slot["evalId"]: slot for slot in plan["matrix"]}
    expected = {"experimentId": "main", "attempt": 0, "action": "reuse", "changed": []}
    assert (expected | {"locator": locators["good"]}).items() <= slots["good"].items()
    assert [slot["locked"] for slot in slots.values()] == [False] * 3
    stale = slots["file/reads"]
    assert (stale["action"], stale["changed"]) == ("execute", ["evals/rules.txt"])
    assert stale["locator"] == locators["file/reads"]
    assert "evals/rules.txt" in project.run("exp", "--dry").stdout

    define(project, memory="on")
    assert dry(project)["good"]["changed"] == ["flags.memory"]
    words = project.run("exp", "--dry").stdout.replace('"', "").replace("`", "")
    assert "flags.memory: off -> on" in words


@pytest.mark.parametrize("place", [(), ("--record", "my record")], ids=["default", "named"])
def test_the_accept_command_that_a_dry_run_prints_works_as_printed(project, place):
    project.module("evals/eval_ungraded.py", UNGRADED)
    first_run(project, *place)
    define(project, memory="on")

    lines = project.run("exp", "--dry", *place).stdout.splitlines()
    (printed,) = [line for line in lines if " accept @" in line]
    project.run(*shlex.split(printed)[1:])

    project.exp(*place, code=1)
    assert calls(project) == ["broken", "skips"]


def test_show_follows_todays_identity_and_counts_stale_slots(project):
    def shown():
        document = project.json("show")
        (summary,) = document["experiments"]
        found = {row["evalId"]: row["locator"] for row in document["rows"] if row["locator"]}
        return found, summary["missing"], summary["stale"]

    off = first_run(project)
    define(project, memory="on", more="attempts=2")
    assert shown() == ({}, 4, 2)
    assert "stale" in project.run("show").stdout
    on = first_run(project, "main", "good", "--attempts", 1)
    assert shown() == (on, 3, 1)
    define(project, memory="off")
    assert shown() == (off, 0, 0)


def test_show_joins_runs_of_different_evals_and_shows_any_verdict(project):
    project.module("evals/eval_ungraded.py", UNGRADED)
    for selector in ("good", "wrong", "ungraded"):
        first_run(project, "main", selector)
    verdicts = sorted(row["verdict"] for row in project.json("show")["rows"])
    assert verdicts == ["errored", "failed", "passed", "skipped"]


def test_the_pass_before_a_rerun_that_errored_comes_back_only_by_accept(project):
    passed = first_run(project)["good"]
    outage = project.write("../outage", "")
    project.exp("main", "good", "--rerun", "all", code=1)
    outage.unlink()
    assert project.json("exp", "main", "good", "--dry")["reused"] == 0

    project.run("accept", passed)

    assert project.exp("main", "good").by_eval["good"]["locator"] == passed


def test_show_run_says_how_each_slot_was_filled_whatever_changed_since(project):
    first = project.exp("main", "good")
    second = project.exp(code=1)
    good, wrong = first.by_eval["good"]["locator"], second.by_eval["wrong"]["locator"]
    define(project, memory="on")
    assert memberships(project, *first.receipt["runIds"]) == {"good": ("executed", good)}
    assert memberships(project, *second.receipt["runIds"]) == {
        "good": ("carried", good),
        "wrong": ("executed", wrong),
    }


def test_accept_adopts_only_the_named_attempts_in_a_new_run_and_changes_none(project):
    ran = project.exp(code=1)
    good, (old_run,) = ran.by_eval["good"]["locator"], ran.receipt["runIds"]
    before = project.json("show", good), memberships(project, old_run)
    define(project, memory="on")
    calls(project)

    (new_run,) = project.json("accept", good)["runIds"]

    assert memberships(project, new_run) == {
        "good": ("accepted", good),
        "wrong": ("not-dispatched", None),
    }
    assert (project.json("show", good), memberships(project, old_run)) == before
    assert [row["locator"] for row in project.json("show")["rows"]] == [good, None]
    assert project.exp(code=1).counts["carried"] == 1
    assert calls(project) == ["wrong"]
    assert project.exp(code=1).counts["carried"] == 2


def test_an_accepted_attempt_is_stale_again_after_the_next_edit(project):
    project.module("evals/eval.py", READS)
    project.write("evals/rules.txt", "one")
    (locator,) = first_run(project).values()
    project.write("evals/rules.txt", "two")
    define(project, memory="on")
    project.run("accept", locator)
    assert actions(project) == {"reads": "reuse"}

    project.write("evals/rules.txt", "three")
    assert dry(project)["reads"]["changed"] == ["evals/rules.txt"]
    project.write("evals/rules.txt", "two")
    define(project, memory="shared")
    assert dry(project)["reads"]["changed"] == ["flags.memory"]
    assert project.exp().counts["executed"] == 1


def assert_accept_refuses(project, code, *locators):
    before = record_files(project)
    error = project.json("accept", *locators, code=1)
    assert error["code"] == code
    assert locators[-1] in error["message"]
    assert "fix:" in error["message"]
    assert record_files(project) == before


def test_one_bad_locator_makes_accept_write_nothing(project):
    project.module("evals/eval_ungraded.py", UNGRADED)
    project.module("evals/eval_slow.py", SLOW)
    old = first_run(project)
    newer = first_run(project, "main", "good", "--rerun", "all")
    define(project, memory="on")
    for code, bad in [
        ("malformed-locator", "@nonsense"),
        ("locator-not-found", "@0000000000000"),
        ("accept-ineligible", old["ungraded/broken"]),
        ("accept-ineligible", old["ungraded/skips"]),
        ("duplicate-accept-member", old["good"]),
        ("duplicate-accept-member", newer["good"]),
    ]:
        assert_accept_refuses(project, code, old["good"], bad)
    assert set(actions(project).values()) == {"execute"}


def test_accept_refuses_what_todays_project_has_no_place_for(project):
    project.module("evals/eval_slow.py", SLOW)
    first_run(project, "--attempts", 2)
    matrix = project.json("exp", "--dry", "--attempts", 2)["matrix"]
    old = {(slot["evalId"], slot["attempt"]): slot["locator"] for slot in matrix}

    define(project, memory="on", more="timeout=0.1")
    assert_accept_refuses(project, "accept-ineligible", old["slow/slow", 0])
    define(project, memory="on", more="evals=['good']")
    assert_accept_refuses(project, "accept-ineligible", old["wrong", 0])
    define(project, memory="on")
    (project.root / "evals/eval_slow.py").unlink()
    assert_accept_refuses(project, "accept-ineligible", old["slow/slow", 0])
    (project.root / "experiments/main.py").rename(project.root / "experiments/renamed.py")
    assert_accept_refuses(project, "accept-ineligible", old["good", 0])
