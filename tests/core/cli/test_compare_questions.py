"""A grid of two models and three prompts, and the questions that are asked of it."""

import csv
import re
import shutil

import pytest

import niceeval_core as ne
from support.projects import Project

EVALS = """
    def difficulty(case):
        return "hard" if case < 8 else ["easy", ""]

    def dear_judge(reply, ctx):
        tokens = 10**6 if reply == "right" else 0
        return ne.Grade(1.0, usage=ne.Usage(input_tokens=tokens, output_tokens=0, model="large"))

    @ne.evaluation(
        cases={f"{n:02}": n for n in range(12)}, tags=difficulty, metadata={"owner": "=qa"}
    )
    async def task(t, case):
        turn = await t.send(str(case))
        t.metric("seconds", turn.seconds)
        t.check(turn.message, includes("r"), label="says something")
        await t.judge(turn.message, dear_judge, optional=True)
        is_right = turn.message == "right" or case > 7
        t.check(case, measure(lambda case: 1.0 if is_right else 0.25), at_least=0.7)
"""
EXPERIMENTS = """
    @ne.agent
    def stand_in(prompt, ctx):
        is_new = ctx.flags["prompt"] == "new"
        ctx.add_usage(ne.Usage(input_tokens=10**5 * (1 if is_new else 2), output_tokens=0))
        for _step in range(1 if is_new else 3):
            ctx.metric("steps", 1)
        return "right" if is_new else "wrong"

    experiments = {
        f"{model}-{prompt}": ne.Experiment(
            agent=stand_in, model=model, flags={"prompt": prompt}, labels={"prompt": prompt}
        )
        for model in ("small", "large")
        for prompt in ("old", "new", "twin")
    }
"""
PAIR = ("g/small-old", "g/small-new")


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("grid") / "project")
    prices = (f'[pricing."{model}"]\ninput = 1\noutput = 1\n' for model in ("small", "large"))
    project.write("niceeval.toml", "".join(prices))
    project.module("evals/eval.py", EVALS)
    project.module("experiments/g.py", EXPERIMENTS)
    ran = project.exp("--allow-failures", "--max-concurrency", 24)
    project.runs = {run["experimentId"]: run["runId"] for run in ran.events[0]["runs"]}
    return project


@pytest.fixture
def copy(grid, project):
    shutil.copytree(grid.root, project.root, dirs_exist_ok=True)
    return project


def words(project, *arguments, **options):
    return " ".join(project.run(*arguments, env={"COLUMNS": "200"}, **options).stdout.split())


def test_several_candidates_are_corrected_and_ranked(grid):
    arguments = ("compare", "g/small-old", "g/small-twin", "g/small-new", "g/large-new")
    result = grid.json(*arguments)

    assert (result["winner"], result["beatsRunnerUp"]) == ("g/small-new", False)
    assert [(it["name"], it["verdict"], it["correctedPValue"]) for it in result["candidates"]] == [
        ("g/small-new", "better", 3 / 128),
        ("g/large-new", "better", 3 / 128),
        ("g/small-twin", "inconclusive", 1),
    ]
    printed = words(grid, *arguments, "--gate", "--require", "better", code=1)
    assert "but is not shown to beat g/large-new" in printed
    assert "g/small-twin: Gate failed" in printed


def test_a_grid_is_pooled_by_eval_and_not_by_experiment(grid):
    result = grid.json("compare", "--by", "labels.prompt", "old", "new", "--gate")

    assert (result["verdict"], result["n"], result["pValue"]) == ("better", 12, 1 / 128)
    assert result["candidate"]["experimentIds"] == ["g/small-new", "g/large-new"]
    assert result["changed"] == ["flags.prompt"]
    assert grid.json("compare", "--by", "labels.prompt", "new", "old")["verdict"] == "worse"
    whole = grid.json("compare", "--by", "labels.prompt")
    assert (whole["base"], whole["winner"]) == ("old", "new")
    assert [each["code"] for each in whole["warnings"]] == ["base-assumed"]


def test_a_cell_that_lacks_a_side_or_its_results_fails_the_gate(copy):
    arguments = ("compare", "--by", "labels.prompt", "old", "new", "--gate")
    text = copy.read("experiments/g.py")
    copy.write("experiments/g.py", text + 'del experiments["large-new"]\n')
    lonely = copy.json(*arguments, code=1)
    copy.write("experiments/g.py", text.replace('"large")', '"large", "unrun")'))
    unrun = copy.json(*arguments, code=1)

    assert "g/large-old" in lonely["warnings"][0]["message"]
    assert (unrun["candidate"]["missing"], unrun["gate"]["reasons"]) == (12, ["missing-results"])


@pytest.mark.parametrize(
    ("metric", "verdict", "difference"),
    [
        ("cost", "worse", 0.9),
        ("agent-cost", "better", -0.1),
        ("steps", "worse", -2),
        ("steps --lower-is-better", "better", -2),
    ],
)
def test_the_agents_own_cost_and_named_metrics(grid, metric, verdict, difference):
    result = grid.json("compare", *PAIR, "--metric", *metric.split())

    assert (result["verdict"], result["difference"]) == (verdict, pytest.approx(difference))


def test_show_sums_up_metrics_and_times(grid):
    (shown,) = grid.json("show", "--experiment", "g/small-old")["experiments"]

    assert shown["metrics"]["steps"] == {"mean": 3, "n": 12, "p50": 3, "p95": 3, "total": 36}
    assert shown["agentTimeMs"]["p50"] <= shown["agentTimeMs"]["p95"] <= shown["durationMs"]["p95"]
    assert "steps g/small-old 3 12 3 3 36" in words(grid, "show")


def test_a_slice_is_labelled_as_exploratory(grid):
    for sides in (PAIR, [grid.runs[name] for name in PAIR]):
        result = grid.json("compare", *sides, "--tag", "easy")
        assert (result["n"], result["wins"]) == (4, 0)
        assert [each["code"] for each in result["warnings"]] == ["exploratory-slice"]
    slices = grid.json("show", "--by", "tag", "--experiment", "g/small-old")["slices"]
    assert [(it["tag"], it["n"], it["passRate"]) for it in slices] == [
        ("easy", 4, 1),
        ("hard", 8, 0),
    ]
    assert "exploratory" in words(grid, "show", "--by", "tag")


def test_the_checks_page_has_each_checks_rate_and_a_failed_measurement_its_bar(grid):
    printed = words(grid, "show", "--page", "checks", "--experiment", "g/small")
    locator = grid.json("show")["rows"][0]["locator"]

    assert "says something evals/eval.py:16 100% (n=12) 100% (n=12) 100% (n=12)" in printed
    assert "evals/eval.py:19 33% (n=12) 100% (n=12) 33% (n=12)" in printed
    assert "0.25, and the bar is 0.7" in words(grid, "show", locator)


def test_a_check_stays_one_row_when_its_line_moves(copy):
    copy.write("evals/eval.py", "# A comment.\n" + copy.read("evals/eval.py"))
    copy.exp("g/small-old", "task/00", "--rerun", "all", "--allow-failures")

    printed = words(copy, "show", "--page", "checks", "--experiment", "g/small-old")

    assert (printed.count("says something"), printed.count("(n=12)")) == (1, 3)


def test_the_history_of_a_slice_is_of_that_slice(grid):
    printed = words(
        grid, "show", "--page", "history", "--tag", "easy", "--experiment", "g/small-old"
    )

    assert "100% 40% to 100% 4 4 0 0 " in printed
    assert "missing" not in printed


def test_tags_metadata_and_metrics_are_in_rows_the_csv_and_an_export(grid, tmp_path):
    grid.run("export", tmp_path / "csv", "--format", "csv", "--tag", "easy")
    grid.run("export", tmp_path / "tree", "--tag", "hard")
    with (tmp_path / "csv/results.csv").open() as file:
        table = list(csv.DictReader(file))
    with ne.open_record(tmp_path / "tree") as record:
        rows = record.latest("g/small-old").rows()

    columns = ("tags", "metadata.owner", "metrics.steps")
    assert (len(table), [table[0][each] for each in columns]) == (24, ["easy", "'=qa", "3.0"])
    assert (len(rows), [rows[0][each] for each in columns]) == (8, ["hard", "=qa", 3])


def test_new_tags_and_a_bar_make_nothing_stale_and_apply_at_once(copy):
    text = copy.read("evals/eval.py").replace('"hard" if case < 8', '"tough" if case < 2')
    copy.write("evals/eval.py", text.replace("tags=", "min_pass_rate=0.1, tags="))

    (shown,) = copy.json("show", "--tag", "tough", "--experiment", "g/small-old")["experiments"]

    assert (shown["n"], shown["missing"]) == (2, 0)


def test_a_regraded_attempt_keeps_the_agents_cost_time_and_metrics(copy, tmp_path):
    copy.write("evals/eval.py", copy.read("evals/eval.py").replace("says something", "speaks"))
    with ne.open_record(copy.root / ".niceeval") as record:
        before = record.latest("g/small-old").rows()[0]
        copy.exp("g/small-old", "--regrade", "--allow-failures")
        after = record.latest("g/small-old").rows()[0]

    kept = ("agent_seconds", "agent_cost_usd", "full_cost_usd", "metrics.steps", "metrics.seconds")
    assert [after[each] for each in kept] == [before[each] for each in kept]
    assert (after["membership"], after["cost_usd"], after["full_cost_usd"]) == ("regraded", 0, 0.2)
    assert copy.json("show")["rows"][0]["fullCostUSD"] == 0.2


@pytest.mark.parametrize("flag", ["--run", "--experiment"])
def test_a_comparison_page_takes_its_sides_in_the_order_given(grid, flag):
    old, new = (grid.runs[name] if flag == "--run" else name for name in PAIR)

    assert words(grid, "show", "--report", "comparison", flag, old, flag, new).startswith("Better")
    assert words(grid, "show", "--report", "comparison", flag, new, flag, old).startswith("Worse")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("g/small-old", "at least one CANDIDATE"),
        ("PAIR --metric stepz", "did you mean 'steps'?"),
        ("PAIR --tag esay", "did you mean 'easy'?"),
        ("PAIR --lower-is-better", "other than pass"),
        ("PAIR --gate --require no-worse", "go together"),
        ("PAIR --gate --require no-worse --margin nan", "above 0"),
        ("PAIR --gate --min-pass-rate 80", "from 0 to 1"),
        ("PAIR --min-pass-rate 0", "only work with --gate"),
        ("--by prompt", "labels.NAME"),
        ("--by labels.promt", "did you mean 'prompt'?"),
        ("--by labels.prompt old nwe", "use one of: old, new, twin"),
    ],
)
def test_a_mistake_is_explained(grid, arguments, message):
    given = arguments.replace("PAIR", " ".join(PAIR)).split()

    assert message in grid.run("compare", *given, code=1).stderr


def test_warnings_name_two_runs_of_one_experiment_apart(copy):
    old = copy.json("compare", "g/small-old", "g/small-old")["base"]["runId"]
    copy.exp("g/small-old", "--rerun", "all", "--allow-failures")
    new = copy.json("compare", "g/small-old", "g/small-old")["base"]["runId"]

    said = words(copy, "compare", old, new)

    assert re.findall(r"g/small-old ?(\S*): \d+ slots were run again after", said) == [new]


def test_a_reports_prices_are_not_mixed_with_those_of_earlier_tries(copy):
    copy.exp("g/small-old", "--rerun", "failed", "--allow-failures")
    copy.write(
        "priced.py",
        """
        from niceeval_core.reports import Compared, Report

        report = Report(
            pages={"cost": lambda selection: Compared(selection, "cost").caveats()},
            pricing={"small": {"input": 100, "output": 100}},
        )
        """,
    )

    said = words(copy, "show", "--report", "priced.py", *(f"--experiment={id}" for id in PAIR))

    assert "g/small-old: 8 attempts are left out: cost unknown or partial" in said


def test_a_tag_beside_a_locator_is_refused(grid):
    assert "drop --tag" in grid.run("show", "@0000000000000", "--tag", "easy", code=1).stderr
