"""Results from which a careless total would draw the wrong figure."""

import json

import pytest

from support.projects import Project

SETTINGS = '[pricing."house"]\ninput = 1\noutput = 1\n'
EXPERIMENTS = """
    @ne.agent
    def stand_in(prompt, ctx):
        ctx.add_usage(ne.Usage(input_tokens=10**6, output_tokens=0, model=ctx.model))
        if prompt.startswith("crash"):
            raise RuntimeError(f"no route to /shards/{prompt}")
        return prompt

    experiments = {
        name: ne.Experiment(agent=stand_in, evals=[name], attempts=attempts, model=model)
        for name, attempts, model in [
            ("ten", 1, "house"), ("measured", 1, "house"), ("never", 2, "unpriced"),
            ("judged", 1, "house"),
        ]
    }
"""
EVALS = """
    @ne.evaluation(cases={str(n): word for n, word in enumerate(
        ["yes"] * 3 + ["no"] * 5 + ["crash1", "crash2"]
    )})
    async def ten(t, case):
        t.check((await t.send(case)).message, equals("yes"))

    @ne.evaluation(cases={"a": "0.9", "b": "nan", "c": "nan", "d": "nan"})
    async def measured(t, case):
        t.check((await t.send(case)).message, measure(float), points=1)

    @ne.evaluation
    async def never(t):
        t.check((await t.send("no")).message, equals("yes"))

    async def stand_in_judge(subject, ctx):
        usage = ne.Usage(input_tokens=10**6, output_tokens=1, model="unpriced")
        return ne.Grade(score=1, explanation="fine", usage=usage)

    @ne.evaluation
    async def judged(t):
        await t.judge((await t.send("yes")).message, stand_in_judge, at_least=1)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("misleading") / "project")
    project.write("niceeval.toml", SETTINGS)
    project.module("experiments/main.py", EXPERIMENTS)
    project.module("evals/eval.py", EVALS)
    project.exp(code=1)
    return project


@pytest.fixture(scope="module")
def shown(project):
    return json.loads(project.run("show", "--json").stdout, parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def totals(shown):
    return {each["experimentId"].removeprefix("main/"): each for each in shown["experiments"]}


@pytest.fixture(scope="module")
def lines(project):
    """The first line that `show` prints about each experiment."""
    printed = project.run("show", env={"COLUMNS": "200"}).stdout
    assert "nan" not in printed.lower()
    rows = [line.split() for line in reversed(printed.splitlines()) if line.startswith("main/")]
    return {row[0].removeprefix("main/"): " ".join(row[1:]) for row in rows}


def test_errors_count_as_not_passed_and_are_shown_apart(totals, lines):
    keys = ("passRate", "n", "passed", "failed", "errored")
    assert [totals["ten"][key] for key in keys] == [0.3, 10, 3, 5, 2]
    assert lines["ten"].startswith("30% 7% to 65% 10 3 5 2 0")


def test_errors_that_differ_only_in_a_path_have_one_cause(totals):
    (cause,) = totals["ten"]["errors"]
    assert (cause["code"], len(cause["locators"])) == ("turn-failed", 2)


def test_nan_is_unavailable_and_a_mean_says_how_many_values_it_covers(
    project, shown, totals, lines
):
    assert (totals["measured"]["meanScore"], totals["measured"]["scored"]) == (0.9, 1)
    assert "0.9 (n=1)" in lines["measured"]
    rows = [row for row in shown["rows"] if row["experimentId"] == "main/measured"]
    assert [row["score"] for row in rows] == [0.9, None, None, None]
    (check,) = project.json("show", rows[1]["locator"])["checks"]
    assert (check["outcome"], check["value"]) == ("unavailable", None)


def test_two_attempts_say_nothing_of_five(totals):
    for key in ("passAtK", "passAllK"):
        assert (totals["never"][key]["2"], totals["never"][key]["5"]) == (0, None)


def test_a_cost_without_the_judges_part_is_partial_and_an_unknown_one_is_not_zero(totals, lines):
    assert (totals["judged"]["estimatedCostUSD"], totals["judged"]["costIsPartial"]) == (1, True)
    assert lines["judged"].endswith("$1.00 (partial) $1.00 (partial)")
    assert (totals["never"]["estimatedCostUSD"], totals["never"]["costPerPassUSD"]) == (None, None)
    assert lines["never"].endswith("unknown unknown")
