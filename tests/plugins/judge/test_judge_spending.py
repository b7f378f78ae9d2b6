"""What the judge and its check spend is stored, shown and counted, apart from the agent's.

The agent is a stand-in, and the judge is the scripted model.
"""

import csv
import json
import threading

import pytest

import niceeval_core as ne
from niceeval_testkit import Conversation, HttpError, Queue, Reply, ScriptedModel

YES = json.dumps({"explanation": "It greets.", "grade": "yes"})
HALTED = ["budget-partial", "budget-without-price"]
OWN_GRADER = """
class Own:
    async def __call__(self, subject, ctx):
        return ne.Grade(1.0, usage={graded})

    async def check_judge(self, ctx):
        {check}

own = Own()

@ne.evaluation(cases={{name: name for name in "abc"}})
async def kind(t, case):
    await t.judge(await t.send(case), own, at_least=1)
"""


def dollars(amount):
    return ne.Usage(input_tokens=round(amount * 10**6), output_tokens=0)


def judge(*checks):
    """A grade costs $2, a simulated user's message $0.50 and a check $0.25."""
    checks = checks or [Reply("OK", usage=dollars(0.25))] * 3
    grades = Conversation(Reply(YES, usage=dollars(2)))
    messages = Reply("Hello.", usage=dollars(0.5)), Reply("[END]", usage=dollars(0))
    user = Conversation(*messages, prompt="The conversation begins")
    return ScriptedModel(Queue(*checks, prompt="Are you there?"), user, grades)


def define(project, model=None, more=""):
    """A turn costs $1."""
    prices = "".join(f"[pricing.{name}]\ninput = 1\noutput = 1\n" for name in ("house", "judge"))
    place = f'base_url = "{model.url}"\n' if model else ""
    project.write("niceeval.toml", f'[judge]\nmodel = "judge"\n{place}{prices}')
    project.module(
        "experiments/main.py",
        f"""
        @ne.agent
        def bot(prompt):
            return ne.Turn(prompt, usage=ne.Usage(input_tokens=10**6, output_tokens=0))

        experiment = ne.Experiment(agent=bot, model="house", max_concurrency=1, {more})
        """,
    )
    ask(project, "Is it kind?")


def ask(project, question, talk="await t.send(case)"):
    project.module(
        "evals/eval.py",
        f"""
        from niceeval_judge import closed_qa, simulated_user

        @ne.evaluation(cases=dict(a="a", b="b"))
        async def kind(t, case):
            {talk}
            await t.judge(t, closed_qa({question!r}), at_least=1)
        """,
    )


def costs(document, *names):
    return [document[f"{name}CostUSD"] for name in names]


def stored_checks(project, folder=".niceeval"):
    with ne.open_record(project.root / folder) as record:
        return [run.info.judge_check and run.info.judge_check.cost.usd for run in record.runs]


def codes(ran):
    return [each["code"] for each in ran.diagnostics]


def test_the_check_is_in_the_runs_cost_once_and_in_no_attempts(project):
    with judge() as model:
        define(project, model)
        first, again = project.exp(), project.exp()

    assert costs(first.receipt, "estimated", "judge", "judgeCheck", "user") == [6.25, 4, 0.25, None]
    assert first.receipt["judgeCheckUsage"]["inputTokens"] == 250_000
    for each in first.finished:
        assert costs(each, "estimated", "judge") == [3, 2]
        assert [each[it]["inputTokens"] for it in ("usage", "judgeUsage")] == [10**6, 2 * 10**6]
    assert costs(again.receipt, "estimated", "judge", "judgeCheck") == [0, None, None]
    assert stored_checks(project) == [None, 0.25]
    shown = project.json("show", "--run", first.receipt["runIds"][0])
    (totals,) = shown["experiments"]
    assert costs(totals, "estimated", "judge") + costs(totals["run"], "judgeCheck") == [6, 4, 0.25]
    assert [row["judgeCostUSD"] for row in shown["rows"]] == [2, 2]


@pytest.mark.slow
def test_people_are_told_who_it_went_to_and_an_export_keeps_it(project):
    with judge() as model:
        define(project, model)
        said = " ".join(project.run("exp").stdout.split())
    project.run("export", "tree")
    project.run("import", "tree", "--record", "copy")
    project.run("export", "table", "--format", "csv", "--record", "copy")

    assert "$6.25 Of that, the judge: 4,000,000 tokens, $4.00" in said
    assert "the judge's check before the run: 250,000 tokens, $0.25" in said
    assert stored_checks(project, "tree") == stored_checks(project, "copy") == [0.25]
    row = next(csv.DictReader(project.read("table/results.csv").splitlines()))
    names = ("cost_usd", "agent_cost_usd", "judge_cost_usd", "judge_input_tokens", "user_cost_usd")
    assert [row[name] for name in names] == ["3.0", "1.0", "2.0", "2000000", ""]
    with ne.open_record(project.root / "copy") as record:
        attempt = record.latest().attempts[0]
        assert (attempt.judge_usage.model, attempt.judge_cost.usd) == ("judge", 2)
    shown = " ".join(project.run("show", attempt.locator).stdout.split())
    assert "1,000,000 $1.00 judge judge 2,000,000 $2.00" in shown


@pytest.mark.slow
def test_a_regraded_attempt_pays_its_own_judge_and_replays_its_user(project):
    talk = "await t.converse(simulated_user(goal='Greet.'))"
    with judge() as model:
        define(project, model)
        ask(project, "Is it kind?", talk)
        first = project.exp()
        ask(project, "Is it nice?", talk)
        ran = project.exp("--regrade")
        project.write("experiments/other.py", project.read("experiments/main.py"))
        project.exp("other")

    names = ("estimated", "judge", "user", "replayedUser", "full")
    assert costs(first.finished[0], *names) == [3.5, 2, 0.5, None, 3.5]
    assert costs(ran.finished[0], *names) == [2, 2, None, 0.5, 3.5]
    assert costs(first.receipt, "estimated", "judge", "user") == [7.25, 4, 1]
    assert costs(ran.receipt, "estimated", "judge", "user", "judgeCheck") == [4.25, 4, None, 0.25]
    shown = " ".join(project.run("show", ran.finished[0]["locator"]).stdout.split())
    assert "simulated user (replayed) - - $0.5000" in shown
    for metric, mean in {"agent-cost": 1, "cost": 3.5}.items():
        compared = project.json("compare", "main", "other", "--metric", metric)
        assert [compared[side]["mean"] for side in ("base", "candidate")] == [mean, mean]


def test_a_simulated_user_on_a_model_with_no_price_stops_a_budget(project):
    talk = "await t.converse(simulated_user(goal='Greet.', model='other'))"
    with judge() as model:
        define(project, model, "budget=50")
        ask(project, "Is it kind?", talk)
        halted, last = project.exp(code=1), project.exp()

    assert (halted.counts["unstarted"], codes(halted)) == (1, HALTED)
    assert "'other' has no price and the simulated user" in halted.diagnostics[-1]["message"]
    assert (codes(last), last.receipt["costIsPartial"]) == (["budget-partial"], True)


@pytest.mark.parametrize(
    ("more", "flags", "executed"),
    [("budget=0.2", (), 0), ("setup=lambda ctx: None", ("--budget", 3.2), 1)],
)
def test_the_check_counts_in_both_kinds_of_budget(project, more, flags, executed):
    with judge() as model:
        define(project, model, more)
        ran = project.exp(*flags, code=1)

    assert (ran.counts["executed"], codes(ran)) == (executed, ["budget-exhausted"])
    assert ran.receipt["estimatedCostUSD"] == 0.25 + 3 * executed


@pytest.mark.slow
def test_a_try_that_may_have_been_billed_makes_the_cost_partial(project):
    with judge(Reply("OK", cut="abort"), Reply("OK", usage=dollars(0.25))) as model:
        define(project, model)
        ran = project.exp("--budget", 50)

    assert (ran.receipt["judgeCheckCostUSD"], ran.receipt["costIsPartial"]) == (0.25, True)
    assert codes(ran) == ["budget-partial"]


@pytest.mark.slow
def test_a_judge_that_is_only_busy_costs_nothing_and_halts_nothing(project):
    with judge(HttpError(429)) as model:
        define(project, model)
        ran = project.exp()

    assert (codes(ran), costs(ran.receipt, "estimated", "judgeCheck")) == (
        ["judge-busy"],
        [6, None],
    )


def test_a_check_that_fails_after_it_was_billed_is_stored_and_counted(project):
    define(project)
    fail = f"error = OSError('no grade'); error.usage = ne.{dollars(0.5)!r}; raise error"
    project.module("evals/eval.py", OWN_GRADER.format(graded=None, check=fail))

    ran = project.exp(code=1)

    assert (codes(ran), ran.counts["unstarted"]) == (["dispatch-halted"], 3)
    assert costs(ran.receipt, "estimated", "judgeCheck") == [0.5, 0.5]
    assert stored_checks(project) == [0.5]


@pytest.mark.slow
def test_a_run_that_is_killed_has_stored_its_check(project):
    is_grading = threading.Event()

    def note(request):
        if "Is it kind?" in request.prompt:
            is_grading.set()

    check = Conversation(Reply("OK", usage=dollars(0.25)), prompt="Are you there?")
    with ScriptedModel(check, Conversation(Reply(YES, cut="hang")), on_request=note) as model:
        define(project, model)
        with project.start("exp") as running:
            try:
                assert is_grading.wait(60)
            finally:
                running.kill()

    assert stored_checks(project) == [0.25]


@pytest.mark.parametrize(
    ("graded", "checked", "said"),
    [
        ("input_tokens=9, output_tokens=9", "None", ["budget-partial"]),
        ("cost_usd=1", "ne.Usage(model='other', output_tokens=9)", ["budget-partial"]),
        ("requests=1", "None", ["budget-partial"]),
        ("input_tokens=9, output_tokens=9, cost_usd=1", "None", []),
    ],
)
def test_a_grader_with_no_price_warns_a_budget_and_the_run_goes_on(project, graded, checked, said):
    define(project, more="budget=50")
    graded = f"ne.Usage(model='other', {graded})"
    project.module("evals/eval.py", OWN_GRADER.format(graded=graded, check=f"return {checked}"))

    ran = project.exp()

    assert (ran.counts["executed"], codes(ran)) == (3, said)


def test_what_the_judge_spent_on_a_regrade_that_was_then_refused_is_counted(project):
    judged = 'await t.judge(await t.send(case), closed_qa("Is it first?"), at_least=1)'
    with judge() as model:
        define(project, model)
        project.exp()
        ask(project, "Is it kind?", f"{judged}; await t.send('One more.')")
        ran = project.exp("--regrade", "--budget", 2, code=1)

    assert (ran.finished, costs(ran.receipt, "estimated", "judge")) == ([], [2.25, 2])
    assert sorted(codes(ran)) == ["budget-exhausted", "regrade-prompt-differs"]
