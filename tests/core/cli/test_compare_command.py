import re
import shutil

import pytest
from markdown_it import MarkdownIt

from support.projects import Project

HOSTILE = "a|b <img src=x> [c](//e) `d` **e** @team #12 \x1b[2J\n# f"
EXPERIMENTS = f"""
    print("loading")
    WRONG = dict(old=range(10), new=[*range(4, 10), 20], best=[], shaky=[], loud=range(10))

    @ne.agent
    def stand_in(prompt, ctx):
        name = ctx.experiment_id.removeprefix("arm/")
        ctx.add_usage(ne.Usage(input_tokens=10**6 * (1 + len(WRONG[name])), output_tokens=0))
        if prompt == "35" and name in ("shaky", "loud"):
            raise RuntimeError({HOSTILE!r})
        return "wrong" if int(prompt) in WRONG[name] else "right"

    experiments = {{
        name: ne.Experiment(agent=stand_in, model="house", flags={{"prompt": prompt}})
        for name, prompt in dict(zip(WRONG, WRONG), loud={HOSTILE!r}).items()
    }}
"""
EVALS = """
    @ne.evaluation(cases={f"{n:02}": str(n) for n in range(36)})
    async def task(t, case):
        if t.check((await t.send(case)).message, equals("right")):
            t.score(2)
        else:
            t.score(0)
"""


@pytest.fixture(scope="module")
def arms(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("compare") / "project")
    project.write("niceeval.toml", '[pricing."house"]\ninput = 1\noutput = 1\n')
    project.module("experiments/arm.py", EXPERIMENTS)
    project.module("evals/eval.py", EVALS)
    project.ran = project.exp("--allow-failures")
    project.runs = {run["experimentId"]: run["runId"] for run in project.ran.events[0]["runs"]}
    return project


@pytest.fixture
def copy(arms, project):
    shutil.copytree(arms.root, project.root, dirs_exist_ok=True)
    return project


def test_four_wins_and_a_loss_are_noise(arms):
    result = arms.json("compare", "arm/old", "arm/new")

    keys = ("verdict", "pValue", "wins", "losses", "ties", "unmatched", "changed", "gate")
    assert [result[k] for k in keys] == [
        "inconclusive",
        0.375,
        4,
        1,
        31,
        [],
        ["flags.prompt"],
        None,
    ]
    assert result["interval"][0] < 0 < result["difference"] == 3 / 36 < result["interval"][1]
    locators = {
        (each["experimentId"], each["evalId"]): each["locator"] for each in arms.ran.finished
    }
    assert len(result["flipped"]) == 5
    assert result["flipped"][0] == {
        "evalId": "task/20",
        "outcome": "loss",
        "reason": "equals('right')",
        "base": {"value": 1, "locator": locators["arm/old", "task/20"]},
        "candidate": {"value": 0, "locator": locators["arm/new", "task/20"]},
    }


@pytest.mark.parametrize(
    ("metric", "verdict", "difference"), [("score", "inconclusive", 6 / 36), ("cost", "better", -3)]
)
def test_other_metrics(arms, metric, verdict, difference):
    result = arms.json("compare", "arm/old", "arm/new", "--metric", metric)
    assert (result["verdict"], result["difference"]) == (verdict, pytest.approx(difference))


@pytest.mark.parametrize(
    ("words", "reasons"),
    [
        ("arm/new arm/old", []),
        ("arm/best arm/old", ["worse"]),
        ("arm/old arm/new --require better", ["not-better"]),
        ("arm/old arm/shaky", ["too-many-errored"]),
        ("arm/old arm/shaky --max-errored 1 --require better", []),
    ],
)
def test_the_gate_sets_the_exit_code(arms, words, reasons):
    result = arms.json("compare", *words.split(), "--gate", code=int(bool(reasons)))
    assert result["gate"] == {"passed": not reasons, "reasons": reasons}


def test_without_a_gate_worse_exits_with_0_and_hostile_text_is_harmless(arms):
    printed = arms.run("compare", "arm/best", "arm/loud").stdout

    assert "Worse: arm/loud loses to arm/best" in printed
    assert "<img src=x>" in printed
    assert "\x1b" not in printed


def test_a_candidate_that_wins_beyond_chance_is_called_better(arms):
    printed = arms.run("compare", "arm/old", "arm/best").stdout

    assert "Better: arm/best beats arm/old on pass rate, beyond chance (10 wins and 0" in printed


def test_in_markdown_hostile_text_stays_text_and_mentions_nobody(arms):
    text = arms.run("compare", "arm/best", "arm/loud", "--markdown", "--gate", code=1).stdout
    page = MarkdownIt("commonmark").enable("table").render(text)

    assert page.startswith("<p><strong>Worse: ")
    assert "smallest drop" in page
    assert page.count("a|b &lt;img src=x&gt; [c](//e) `d`") == 2
    assert set(re.findall(r"<(\w+)", page)) == {
        *("p", "strong", "h4", "code", "table", "thead", "tbody", "tr", "th", "td")
    }
    assert not re.search(r"@|#\d|\x1b|loading", re.sub(r"<code>.*?</code>", "", page))


def test_stale_results_fail_the_gate_and_an_old_run_is_a_base_for_the_same_experiment(arms, copy):
    copy.module("experiments/arm.py", EXPERIMENTS.replace("old=range(10)", "old=[]"))
    sides = arms.runs["arm/old"], "arm/old"
    assert "missing-results" in copy.json("compare", *sides, "--gate", code=1)["gate"]["reasons"]

    copy.exp("arm/old")

    result = copy.json("compare", *sides, "--gate")
    assert (result["verdict"], result["wins"]) == ("better", 10)
    assert [part.split(".")[0] for part in result["changed"]] == ["agent"]


def test_a_broken_project_fails_the_gate_and_leaves_runs_comparable(arms, copy):
    copy.write("evals/eval.py", "def broken(:")

    gate = copy.json("compare", "arm/old", "arm/new", "--gate", code=1)["gate"]
    assert gate["reasons"] == ["project-unreadable"]
    assert copy.json("compare", arms.runs["arm/old"], arms.runs["arm/new"], "--gate")["wins"] == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["arm/old", "arm/nwe"], "did you mean 'arm/new'?"),
        (["arm/old", "arm"], "'arm' fits 5 ids"),
        (["", "arm/new"], "cannot be empty"),
        (["arm/old", "arm/new", "--require", "better"], "only work with --gate"),
    ],
)
def test_a_mistake_is_explained(arms, words, message):
    assert message in arms.run("compare", *words, code=1).stderr


def test_a_file_that_only_one_side_has_is_shown_as_present(project):
    project.write("skill.md", "Be brief.")
    project.module("evals/eval.py", "@ne.evaluation\nasync def it(t): assert await t.send('?')")
    arms = "{n: ne.Experiment(agent=ne.agent(lambda p: p), inputs=i) for n, i in INPUTS.items()}"
    project.module("experiments/a.py", f"INPUTS = dict(old=[], new=['*.md'])\nexperiments = {arms}")
    project.exp()

    assert "skill.md - present" in " ".join(project.run("compare", "a/old", "a/new").stdout.split())
