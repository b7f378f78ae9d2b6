"""A plugin corrects `compare`, or has it test wins that the plugin decides."""

import re

import pytest

from support.projects import CHECKOUT, Project

EXPERIMENTS = """
    WRONG = dict(old=range(12), new=[], twin=[], shaky=[], few=[])

    @ne.agent
    def stand_in(prompt, ctx):
        name = ctx.experiment_id.removeprefix("arm/")
        if name == "shaky" and prompt == "19":
            raise RuntimeError("down")
        return "wrong" if int(prompt) in WRONG[name] else "right"

    experiments = {name: ne.Experiment(agent=stand_in, labels={"arm": name}) for name in WRONG}
"""
EVALS = """
    @ne.evaluation(cases={f"{n:02}": str(n) for n in range(20)})
    async def task(t, case):
        t.check((await t.send(case)).message, equals("right"))
"""
# A stand-in estimator, which takes a fixed bias off the candidate and has a fixed error.
PLUGIN = """
from statistics import NormalDist, fmean

import click

from niceeval_core.extend import Correction, comparison_options

@click.command("bias")
@click.option("--bias", type=float)
def bias_option(bias):
    def correct(pairs, metric):
        if bias > 1:
            return Correction(obstacle="too few labels")
        old, new = (
            fmean(fmean(value for _attempt, value in getattr(pair, side)) for pair in pairs)
            for side in ("base", "candidate")
        )
        estimate = NormalDist(new - bias - old, 0.1)
        return Correction(
            difference=estimate.mean,
            means=(old, new - bias),
            p_value=2 * min(estimate.cdf(0), 1 - estimate.cdf(0)),
            interval=lambda level: tuple(estimate.inv_cdf((1 + s * level) / 2) for s in (-1, 1)),
            notes=["A bias was taken off."],
            warnings={"made-up": "the bias is made up"},
            details={"evals": len(pairs)},
        )

    return None if bias is None else correct

@click.command()
@click.argument("names", nargs=2)
@click.argument("unknown", type=int)
@comparison_options
def passing(names, unknown, compare):
    with compare(*names, "passing") as sides:
        gaps = {(a, b): (b.verdict == "passed") - (a.verdict == "passed") for a, b in sides.pairs}
        known = sides.pairs[: len(sides.pairs) - unknown]
        return sides.conclude({pair: (0.5 + gaps[pair] / 2, "") for pair in known})

def niceeval_compare():
    return [bias_option]

def niceeval_commands():
    return [quicker, passing]
"""


@pytest.fixture(scope="module")
def arms(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("revised") / "project")
    project.module("experiments/arm.py", EXPERIMENTS)
    project.module("evals/eval.py", EVALS)
    project.exp("arm/old,arm/new,arm/twin,arm/shaky", "--allow-failures", code=None)
    project.exp("arm/few", "task/0")
    page = (CHECKOUT / "docs/architecture.md").read_text()
    example = re.search(r"```python\n(@click.command.*?)```", page, re.DOTALL)[1]
    project.write("../site/acme.py", PLUGIN + example)
    project.write("../site/acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    project.write("../site/acme-1.dist-info/entry_points.txt", "[niceeval.plugins]\nacme = acme\n")
    project.env["PYTHONPATH"] = str(project.root.parent / "site")
    return project


def test_all_that_is_shown_follows_the_correction(arms):
    asked = ("compare", "arm/old", "arm/new", "--bias", 0.55)
    result = arms.json(*asked, "--gate", "--require", "better", "--min-pass-rate", 0.5, code=1)

    assert (result["verdict"], result["wins"], result["exact"]) == ("inconclusive", 12, False)
    assert result["difference"] == pytest.approx(0.05)
    assert result["interval"] == pytest.approx([-0.146, 0.246], abs=0.001)
    assert result["candidate"]["mean"] == pytest.approx(0.45)
    assert result["evalsNeeded"] is result["smallestDetectable"] is None
    assert result["gate"]["reasons"] == ["not-better", "below-min-pass-rate"]
    assert result["bias"] == {"evals": 20}
    assert [each["code"] for each in result["warnings"]] == ["made-up", "corrected"]
    shown = arms.run(*asked, "--markdown", "--gate").stdout
    assert "the difference in corrected pass rate could be chance" in shown
    assert "A bias was taken off" in shown
    assert "12 wins" not in shown
    assert "detect" not in shown


@pytest.mark.slow
def test_the_margin_and_holms_method_take_the_corrected_figures(arms):
    flags = ("--bias", 0.39, "--gate", "--require", "no-worse", "--margin", 1)
    alone = arms.json("compare", "arm/old", "arm/new", *flags)
    several = arms.json("compare", "arm/old", "arm/new", "arm/twin", *flags)
    lower = arms.json("compare", "arm/old", "arm/new", *flags[2:], "--bias", 0.6, code=1)

    assert (alone["verdict"], several["winner"]) == ("better", None)
    assert several["candidates"][0]["correctedPValue"] == pytest.approx(2 * alone["pValue"])
    assert lower["gate"]["largestLoss"] == pytest.approx(0.1645, abs=0.001)


@pytest.mark.slow
def test_a_corrected_verdict_must_hold_without_the_errored_attempts_too(arms):
    result = arms.json("compare", "arm/new", "arm/shaky", "--bias", 0.17)

    assert result["pValue"] < 0.05 < result["pValueWithoutErrored"]
    assert result["verdict"] == "inconclusive"


def test_an_obstacle_leaves_no_figure_and_fails_the_gate(arms):
    result = arms.json("compare", "arm/old", "arm/new", "--bias", 2, "--gate", code=1)

    assert result["verdict"] == "inconclusive"
    assert result["difference"] is result["interval"] is result["base"]["mean"] is None
    assert result["gate"]["reasons"] == ["not-corrected"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--by labels.arm", "neither with --by"),
        ("arm/few arm/new --gate --min-pass-rate 0.5", "with every eval paired"),
    ],
)
def test_what_cannot_be_corrected_is_refused(arms, words, cause):
    assert cause in arms.run("compare", *words.split(), "--bias", 0, code=1).stderr


def test_the_manuals_command_gets_compares_keys(arms):
    result = arms.json("quicker", "arm/new", "arm/shaky", "--gate", code=1)

    assert result.keys() == {*arms.json("compare", "arm/new", "arm/shaky"), "speed"}
    assert (result["metric"], result["n"], result["candidate"]["errored"]) == ("speed", 20, 1)
    assert "too-many-errored" in result["gate"]["reasons"]
    errored = next(each for each in result["flipped"] if each["evalId"].endswith("19"))
    assert (errored["outcome"], "down" in errored["reason"]) == ("loss", True)


@pytest.mark.slow
@pytest.mark.parametrize(("names", "verdict"), [("old new", "better"), ("new old", "worse")])
def test_a_verdict_must_hold_whoever_won_the_unknown_pairs(arms, names, verdict):
    asked = ("passing", *(f"arm/{name}" for name in names.split()))

    # Twelve wins outweigh three losses, and not four.
    held = arms.json(*asked, 3)
    lost = arms.run(*asked, 4, "--gate", "--require", "no-worse", "--margin", 5, code=1).stdout

    assert (held["verdict"], held["pValue"]) == (verdict, pytest.approx(0.0352, abs=0.0001))
    assert lost.startswith("Inconclusive: the answer depends on pairs whose winner is unknown")
    assert "95%" not in lost


def test_a_plain_compare_loads_no_plugin(arms, tmp_path):
    (tmp_path / "noisy.py").write_text("print('Loading'); import os; os.abort()")
    (tmp_path / "noisy-1.dist-info").mkdir()
    (tmp_path / "noisy-1.dist-info/METADATA").write_text("Name: noisy\nVersion: 1\n")
    (tmp_path / "noisy-1.dist-info/entry_points.txt").write_text("[niceeval.plugins]\nx = noisy\n")

    result = arms.json("compare", "arm/old", "arm/new", "--gate", env={"PYTHONPATH": str(tmp_path)})

    assert result["verdict"] == "better"
