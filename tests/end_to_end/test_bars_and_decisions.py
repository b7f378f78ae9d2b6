"""What decides a job's exit code, and `--until-decided` from the command line."""

import json
from xml.etree import ElementTree

import pytest

EVALS = """
    @ne.evaluation({options})
    async def task(t, case):
        t.check((await t.send(str(case + t.attempt))).message, equals("yes"))
"""
EXPERIMENT = """
    @ne.agent
    def stand_in(prompt):
        if prompt in {crashes}:
            raise RuntimeError("exited with code " + prompt)
        return "yes" if int(prompt) < 8 else "no"

    experiment = ne.Experiment(agent=stand_in, {settings})
"""


def define(project, options, settings="", crashes=(), name="a"):
    project.module("evals/eval.py", EVALS.format(options=options))
    project.module(f"experiments/{name}.py", EXPERIMENT.format(settings=settings, crashes=crashes))


@pytest.mark.parametrize(
    ("options", "settings", "code"),
    [
        ("cases=[0], min_pass_rate=0.8", "attempts=10", 0),
        ("cases=[0], min_pass_rate=0.81", "attempts=10", 1),
        ("cases=range(10)", "min_pass_rate=0.8", 0),
        ("cases=range(10), min_pass_rate=1", "min_pass_rate=0.8", 1),
    ],
)
def test_eight_of_ten_can_be_enough_and_junit_agrees(project, options, settings, code):
    define(project, options, settings)

    printed = project.run("exp", "--junit", "out.xml", code=code).stdout

    assert f"a {'misses' if code else 'meets'} the min_pass_rate" in printed
    assert "8 of 10 passed" in printed
    assert ElementTree.parse(project.root / "out.xml").getroot().get("failures") == str(2 * code)


def test_two_evals_from_one_factory_each_have_their_own_bar(project):
    define(project, "cases=[0]")
    project.module(
        "evals/eval.py",
        """
        def make(cases):
            @ne.evaluation(cases=cases, min_pass_rate=0.8)
            async def task(t, case):
                t.check((await t.send(str(case))).message, equals("yes"))
            return task

        good, bad = make(range(8)), make([9])
        """,
    )

    assert "0 of 1 passed" in project.run("exp", code=1).stdout


def test_a_bar_need_not_forgive_an_outage(project):
    define(project, "cases=range(10)", "min_pass_rate=0.5", crashes=("1", "2"))

    project.run("exp")
    project.run("exp", "--max-errored", 1, code=1)


def test_a_bar_is_a_share(project):
    define(project, "cases=[0], min_pass_rate=80")

    assert "give a number from 0 to 1" in project.run("exp", code=1).stderr


def test_allowed_failures_need_not_include_an_outage(project):
    define(project, "cases=range(10)", crashes=("1", "2"))
    define(project, "cases=range(10)", crashes=("1",), name="b")

    project.run("exp", "--allow-failures", "--max-errored", 3)
    refused = project.run("exp", "--allow-failures", "--max-errored", 2, code=1)

    assert "3 attempts errored, and --max-errored is 2" in refused.stderr
    assert "only works with" in project.run("exp", "--max-errored", 2, code=1).stderr
    causes = [(it["message"][-1], it["experimentIds"]) for it in project.json("show")["errors"]]
    assert causes == [("1", ["a", "b"]), ("2", ["a"])]


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("t.metric('cost', 1)", "a name other than pass"),
        ("t.metric('size', '12')", "give a number"),
        ("t.metric('size', 1e308)", "has no value for it"),
        ("t.metric('size', 1); t.metric('size', float('nan'))", "has no value for it"),
    ],
)
def test_a_metric_that_cannot_be_recorded_is_named(project, call, said):
    define(project, "cases=[0]")
    project.write("evals/eval.py", f"{project.read('evals/eval.py')}    {call}\n")

    assert said in project.run("exp", code=None).stdout
    assert project.json("show")["experiments"][0]["metrics"] == {}


PAIRED = """
    import os, signal, subprocess

    @ne.agent
    def stand_in(prompt, ctx):
        calls = subprocess.check_output(f"echo >> $LOG; wc -l < $LOG", shell=True)
        if int(calls) == 7:
            os.kill(os.getpid(), signal.SIGKILL)
        return "yes" if ctx.experiment_id == "p/new" else "no"

    experiments = {name: ne.Experiment(agent=stand_in) for name in ("new", "old", "other")}
"""


def test_a_killed_decision_resumes_and_compare_agrees_here_and_elsewhere(project, tmp_path):
    project.module("evals/eval.py", EVALS.format(options="cases=range(40)"))
    project.module("experiments/p.py", PAIRED.replace("$LOG", str(tmp_path / "calls")))
    arguments = ("p/old,p/new", "--until-decided", "--allow-failures", "--max-concurrency", 1)
    killed = project.run("exp", *arguments, "--json", code=-9, fork=False).stdout
    project.run("compare", "p/old", "p/new", "--gate", code=1)

    resumed = project.exp(*arguments)

    decision, counts = resumed.receipt["decision"], resumed.counts
    assert (decision["base"], decision["verdict"]) == ("p/old", "better")
    assert (counts["carried"], counts["carried"] + counts["executed"]) == (6, 2 * decision["evals"])
    assert (resumed.receipt["completion"], counts["earlyExit"]) == (
        "complete",
        80 - 2 * decision["evals"],
    )
    assert json.loads(killed.splitlines()[1])["type"] == "decision"
    project.run("export", "../out")
    for where in ((), ("--record", "../out")):
        result = project.json("compare", "p/old", "p/new", "--gate", "--require", "better", *where)
        assert (result["n"], result["pValue"]) == (decision["evals"], decision["pValue"])
        assert "flattered-effect" in [each["code"] for each in result["warnings"]]
    # What was spared for this pair is missing from any other.
    project.exp("p/other", "--allow-failures")
    assert project.json("compare", "p/other", "p/new", "--gate", code=1)["candidate"]["missing"]
    project.exp("p/old,p/new", "--allow-failures")
    assert project.json("compare", "p/old", "p/new")["sequential"] is None


def test_a_pair_whose_every_attempt_errored_is_not_called_decided(project):
    for name in "ab":
        define(project, "cases=range(12)", crashes=[str(n) for n in range(12)], name=name)

    run = project.exp("a,b", "--until-decided", "--max-concurrency", 1, code=1)

    assert run.receipt["decision"]["dependsOnErrors"]
    assert run.counts["earlyExit"]
    compared = project.run("compare", "a", "b").stdout
    assert "depends on attempts that errored" in compared
    assert "was decided" not in compared + project.run("show").stdout
