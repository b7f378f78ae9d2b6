"""Budgets and forecasts, with a stand-in agent whose every send costs $1."""

import pytest

PRICES = '[pricing."house"]\ninput = 1\noutput = 1\n'
JUDGED = """
def grader(subject, ctx):
    usage = ne.Usage(input_tokens=10**6, output_tokens=0, model=ctx.judge["model"])
    return ne.Grade(score=1, usage=usage)

@ne.evaluation(cases={str(n): n for n in range(5)})
async def judged(t, case):
    await t.judge((await t.send("hi")).message, grader, at_least=0.5)
"""


def define(project, evals=10, **experiments):
    project.write("niceeval.toml", PRICES)
    project.module(
        "experiments/main.py",
        f"""
        import asyncio

        @ne.agent
        async def bot(prompt, ctx):
            await asyncio.sleep(0.02)
            ctx.add_usage(ne.Usage(input_tokens=10**6, output_tokens=0))
            return prompt

        experiments = {{
            name: ne.Experiment(agent=bot, model="house", **settings)
            for name, settings in {experiments or {"only": {}}}.items()
        }}
        """,
    )
    project.module(
        "evals/eval.py",
        f"""
        @ne.evaluation(cases={{str(n): n for n in range({evals})}})
        async def echo(t, case):
            assert (await t.send("hi")).message == "hi"
        """,
    )


def spent(ran):
    return ran.receipt["estimatedCostUSD"]


@pytest.mark.parametrize("has_history", [True, False])
def test_a_hundred_attempts_32_at_a_time_stop_within_one_of_the_budget(project, has_history):
    define(project, 100)
    if has_history:
        project.exp()

    ran = project.exp("--rerun", "all", "--max-concurrency", 32, "--budget", 40.5, code=1)

    assert 39.5 <= spent(ran) <= 41.5
    assert ran.counts["unstarted"] == 100 - spent(ran)
    assert ran.receipt["completion"] == "incomplete"
    assert [each["code"] for each in ran.diagnostics] == ["budget-exhausted"]
    if has_history:
        kinds = [each["type"] for each in ran.events]
        assert kinds[: kinds.index("attempt.finished")].count("attempt.started") > 1


def test_an_experiments_budget_stops_no_other_and_the_flag_caps_them_all(project):
    define(project, capped={"budget": 3}, free={})

    ran = project.exp(code=1)

    assert (spent(ran), ran.counts["unstarted"]) == (13, 7)
    assert spent(project.exp("--rerun", "all", "--budget", 5, code=1)) == 5


def test_reused_results_are_free_and_a_budget_that_just_suffices_is_no_failure(project):
    define(project)
    project.exp("--budget", 5, code=1)

    ran = project.exp("--budget", 5)

    assert (spent(ran), ran.counts["carried"], ran.diagnostics) == (5, 5, [])


def test_judges_count(project):
    define(project, only={"judge": {"model": "house"}})
    project.module("evals/eval.py", JUDGED)

    ran = project.exp("--budget", 4, code=1)

    assert (spent(ran), ran.counts["executed"]) == (4, 2)


def test_a_judge_with_no_price_refuses_a_budget_and_makes_the_cost_partial(project):
    define(project, only={"judge": {"model": "unlisted"}})
    project.module("evals/eval.py", JUDGED)

    refusal = project.json("exp", "--budget", 5, code=1)

    assert refusal["code"] == "budget-without-price"
    assert "'unlisted'" in refusal["message"]
    ran = project.exp()
    assert (ran.counts["executed"], spent(ran), ran.receipt["costIsPartial"]) == (5, 5, True)


@pytest.mark.parametrize("amount", ["0", "-1", "nan", "inf", "five"])
def test_a_budget_must_be_an_amount(project, amount):
    define(project)
    assert "budget" in project.run("exp", f"--budget={amount}", code=1).stderr


def test_the_forecast_is_unknown_without_history_and_then_covers_what_will_execute(project):
    define(project)
    assert "unknown" in project.run("exp", "--dry").stdout
    assert project.exp().events[0]["forecast"]["estimatedCostUSD"] is None

    forecast = project.json("exp", "--dry", "--attempts", 3)["forecast"]

    assert (forecast["estimatedCostUSD"], forecast["isPartial"]) == ([20, 20], False)
    assert 0 < forecast["durationMs"][0] <= forecast["durationMs"][1]
    assert "$20" in project.run("exp", "--dry", "--attempts", 3).stdout
    assert project.exp("--attempts", 3).events[0]["forecast"] == forecast


PAID = "dict(input_tokens=5, output_tokens=5, cost_usd=1)"
UNPAID = "dict(input_tokens=5, output_tokens=5)"
CUT = "dict(input_tokens=5)"


def define_reporting(project, usages, settings="", model="unlisted"):
    """An agent that says that it reports its cost, by default on a model with no price."""
    define(project)
    project.module(
        "experiments/main.py",
        f"""
        @ne.agent
        def bot(prompt, ctx):
            n = int(ctx.eval_id.rpartition("/")[2])
            for counts in {usages}:
                ctx.add_usage(ne.Usage(**counts))
            return prompt

        bot.reports_cost = True
        experiment = ne.Experiment(agent=bot, model={model!r}, budget=3, {settings})
        """,
    )


def codes(ran):
    return [each["code"] for each in ran.diagnostics]


def test_a_budget_needs_no_price_where_the_agent_reports_its_cost(project):
    define_reporting(project, f"[{PAID}]")

    assert "price-reported" in [each["code"] for each in project.json("doctor")["findings"]]
    project.run("exp", "--dry")
    ran = project.exp(code=1)

    assert (spent(ran), ran.counts["executed"], codes(ran)) == (3, 3, ["budget-exhausted"])


def test_that_agent_does_not_vouch_for_a_judge_on_the_same_model(project):
    define_reporting(project, f"[{PAID}]", "judge={'model': 'unlisted'}")

    assert project.json("exp", "--dry", code=1)["code"] == "budget-without-price"
    assert "price-missing" in [each["code"] for each in project.json("doctor", code=1)["findings"]]


@pytest.mark.parametrize(
    "usages",
    ["[]", f"[{UNPAID}]", f"[{CUT}]", f"[{UNPAID}, {PAID} | dict(model='small')]"],
    ids=["nothing", "tokens", "cut-short", "only-for-a-subagent"],
)
def test_dispatch_halts_when_the_cost_does_not_arrive(project, usages):
    define_reporting(project, usages)

    ran = project.exp(code=1)

    assert (ran.counts["executed"], codes(ran)) == (1, ["budget-without-price"])
    assert "'unlisted'" in ran.diagnostics[0]["message"]


def test_a_judges_cost_does_not_hide_that_the_agents_is_missing(project):
    define_reporting(project, "[]", "judge={'model': 'house'}")
    project.module("evals/eval.py", JUDGED)

    ran = project.exp(code=1)

    assert (ran.counts["executed"], codes(ran)) == (1, ["budget-without-price"])


@pytest.mark.parametrize("cut", [f"[{CUT}]", "[]"], ids=["some-tokens", "no-tokens"])
def test_an_attempt_that_was_cut_short_counts_as_a_usual_one(project, cut):
    define_reporting(project, f"({cut} if n else [{PAID}])")

    ran = project.exp(code=1)

    assert (ran.counts["executed"], codes(ran)) == (3, ["budget-partial", "budget-exhausted"])


def test_a_priced_model_is_never_said_to_have_no_price(project):
    dollar = "dict(input_tokens=10**6, output_tokens=0)"
    define_reporting(project, f"([{dollar}] if n else [])", model="house")

    ran = project.exp(code=1)

    assert (ran.counts["executed"], codes(ran)) == (4, ["budget-partial", "budget-exhausted"])
