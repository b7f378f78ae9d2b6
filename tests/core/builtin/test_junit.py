from xml.etree import ElementTree

# What Jenkins's xUnit plugin accepts, among the names that a report of ours might use.
TOTALS = {"name", "tests", "failures", "errors"}
REQUIRED = {"testsuite": TOTALS, "testcase": {"name"}}
ALLOWED = {
    "testsuites": TOTALS | {"time"},
    "testsuite": TOTALS | {"time", "skipped"},
    "testcase": {"name", "classname", "time"},
    **{problem: {"message"} for problem in ("failure", "error", "skipped")},
    "system-out": set(),
}
EVALS = """
    @ne.evaluation
    async def fails(t):
        assert 1 == 2

    @ne.evaluation
    async def skips(t):
        t.skip("not today")

    @ne.evaluation(cases=[1, 2])
    async def halts(t, case):
        raise ne.EvalFatalError("no use going on")
"""


def test_every_kind_of_case_keeps_to_what_jenkins_accepts(project):
    project.module("evals/eval_it.py", EVALS)
    experiment = "ne.Experiment(agent=ne.agent(lambda text: text), attempts=2, max_concurrency=1)"
    project.module("experiments/main.py", f"experiment = {experiment}")

    project.run("exp", "--junit", "junit.xml", code=1)

    root = ElementTree.fromstring(project.read("junit.xml"))
    assert {element.tag for element in root.iter()} == ALLOWED.keys()
    for element in root.iter():
        assert REQUIRED.get(element.tag, set()) <= element.attrib.keys() <= ALLOWED[element.tag]
    assert [(suite.get("name"), suite.get("skipped")) for suite in root] == [
        ("main", "2"),
        ("niceeval", "0"),
    ]
    assert (root.get("failures"), root.get("errors")) == ("2", "3")
