import json
import re
from xml.etree import ElementTree

import pytest

from support.projects import Project

EXPERIMENT = "experiment = ne.Experiment(agent=ne.agent(lambda prompt: prompt))"
HOSTILE = "\x1b[2J\x00\r\x9b\u202e\ud800]]><b>&[red]{x}%s 你好"
EVALS = f"""
import os, subprocess
print("at import")

@ne.evaluation(tags=["quick"])
async def passes(t):
    "Prints in every way."
    print("by print")
    os.write(1, b"by write\\n")
    subprocess.run(["echo", "by a child"])
    assert True

@ne.evaluation
async def fails(t):
    said = (await t.send({HOSTILE!a})).message
    t.diagnostic(said, said)
    with t.section(said):
        t.check(said, equals("polite"), label=said)

@ne.evaluation
async def raises(t):
    raise ValueError({HOSTILE!a})

@ne.evaluation
async def skips(t):
    t.skip({HOSTILE!a})
"""


def fill(project):
    project.module("experiments/main.py", EXPERIMENT)
    project.module("evals/eval.py", EVALS)
    return project


@pytest.fixture
def mixed(project):
    return fill(project)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = fill(Project(tmp_path_factory.mktemp("shown") / "project"))
    return project, project.exp("--junit", "out/junit.xml", code=1)


def is_harmless(text):
    return not re.search("[\x00\x1b\x9b\u202e]", text)


def test_with_json_all_that_an_eval_prints_goes_to_stderr(mixed):
    printed = mixed.run("exp", "main", "passes", "--json")
    kinds = [json.loads(line)["type"] for line in printed.stdout.splitlines()]
    assert kinds == ["plan", "attempt.started", "attempt.finished", "receipt"]
    assert all(w in printed.stderr for w in ("at import", "by print", "by write", "by a child"))


def test_a_failure_exits_1_and_is_shown_with_expected_actual_and_source(mixed):
    printed = mixed.run("exp", code=1).stdout
    assert is_harmless(printed)
    for part in ("expected:", "polite", "actual:", "evals/eval.py:19", "你好", "ValueError"):
        assert part in printed


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("exp main passes skips", 0),
        ("exp --tag quick", 0),
        ("exp --allow-failures", 0),
        ("exp main fails", 1),
        ("exp main raises", 1),
        ("exp main nothing --allow-failures", 1),
        ("exp --attempts 0", 1),
        ("exp --timeout soon", 1),
        ("show @nonsense", 1),
        ("show @0000000000000", 1),
        ("show --diff", 1),
        ("nonsense", 1),
    ],
)
def test_exit_codes(mixed, arguments, code):
    assert "Traceback" not in mixed.run(*arguments.split(), code=code).stderr


def test_an_unknown_reporter_is_not_blamed_on_a_line_of_code(mixed):
    printed = mixed.run("exp", "--reporter", "junti", code=1).stderr
    assert printed.startswith("error: no installed plugin provides the reporter 'junti'")


def test_junit_has_a_case_for_each_attempt(finished):
    root = ElementTree.parse(finished[0].root / "out/junit.xml").getroot()
    totals = [root[0].get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert totals == ["4", "1", "1", "1"]
    names = [case.get("name") for case in root.iter("testcase")]
    assert names == ["passes", "fails", "raises", "skips"]
    assert "]]><b>&" in root.find(".//testcase[@name='fails']/failure").text


def test_a_junit_file_that_cannot_be_written_stops_the_run_before_it_spends(mixed):
    ran = mixed.exp("--junit", "evals", "--allow-failures", code=1)
    assert (ran.receipt["completion"], ran.counts["executed"]) == ("incomplete", 0)


def test_a_definition_error_leaves_no_old_green_junit_file(mixed):
    mixed.write("junit.xml", '<testsuites failures="0"/>')
    mixed.write("evals/eval_bad.py", "{}['key']")
    mixed.run("exp", "--junit", "junit.xml", code=1)
    assert mixed.read("junit.xml") == ""


def test_show_gives_the_rate_without_skips_and_a_locator_for_each_row(finished):
    project, ran = finished
    (totals,) = project.json("show")["experiments"]
    assert (totals["passRate"], totals["n"]) == (pytest.approx(1 / 3), 3)
    assert totals["interval"] == pytest.approx([0.0084, 0.9057], abs=1e-4)
    assert is_harmless(project.run("show").stdout)
    printed = project.run("show", "--page", "attempts").stdout
    assert is_harmless(printed)
    assert all(each["locator"] in printed for each in ran.finished)


@pytest.mark.parametrize(
    ("view", "part"),
    [
        ((), "polite"),
        (("--source",), "async def fails(t):"),
        (("--execution",), "[red]{x}%s 你好"),
        (("--timing",), "agent.run"),
        (("--timing=full",), "eval.run"),
        (("--diff",), "no sandbox"),
    ],
)
def test_each_view_of_an_attempt_keeps_hostile_text_harmless(finished, view, part):
    project, ran = finished
    printed = project.run("show", *view, ran.by_eval["fails"]["locator"]).stdout
    assert part in printed
    assert is_harmless(printed)


def test_json_gives_back_exactly_what_the_agent_said(finished):
    project, ran = finished
    assert project.json("show", ran.by_eval["fails"]["locator"])["events"][0]["text"] == HOSTILE


def test_the_project_is_found_from_a_folder_inside_it(mixed):
    listed = mixed.json("-C", "evals", "list", "--tag", "quick")["evals"]
    assert [(e["evalId"], e["description"]) for e in listed] == [("passes", "Prints in every way.")]


def test_show_before_any_run_creates_no_record(mixed):
    assert [row["locator"] for row in mixed.json("show")["rows"]] == [None] * 4
    assert not (mixed.root / ".niceeval").exists()


@pytest.mark.parametrize("line", ["{}['key']", "import sys; sys.exit(0)", "def broken(:"])
def test_an_eval_file_that_cannot_load_stops_the_run_with_its_file_and_line(mixed, line):
    mixed.write("evals/eval_bad.py", f"fine = 1\n{line}\n")
    printed = mixed.run("exp", "main", "passes", "--json", code=1)
    assert "evals/eval_bad.py:2: " in printed.stderr
    assert "Traceback" not in printed.stderr
    assert json.loads(printed.stdout)["code"] == "definition-error"


def test_the_example_passes_and_a_second_init_changes_nothing(project):
    (project.root / "experiments").rmdir()
    project.run("init", "--example")
    assert project.exp().counts["passed"] > 0
    assert project.read(".niceeval/.gitignore") == "*\n"
    mine = [project.write(name, "# mine") for name in ("niceeval.toml", "experiments/example.py")]
    guide = project.read("AGENTS.md")
    project.run("init", "--example")
    assert [file.read_text() for file in mine] == ["# mine"] * 2
    assert project.read("AGENTS.md") == guide


@pytest.mark.parametrize("name", ["CLAUDE.md", "AGENTS.md"])
def test_init_leaves_the_file_under_test_alone_then_and_later(project, name):
    file = project.write(name, "rule")
    if name == "AGENTS.md":
        (project.root / "CLAUDE.md").symlink_to(name)

    project.run("init", "--ab", "CLAUDE.md", "--agent", "codex")
    project.run("init")

    assert file.read_text() == "rule"


def test_init_warns_of_its_guide_in_a_file_under_test(project):
    project.run("init")
    project.write("experiments/mine.py", "INSTRUCTIONS = './AGENTS.md'")

    assert "AGENTS.md holds niceeval's guide" in project.run("init").stdout


def test_init_adds_its_guide_to_a_lone_claude_file_and_keeps_the_rest(project):
    (project.root / "CLAUDE.md").write_bytes(b"caf\xe9\r\n")
    project.write("pyproject.toml", "[tool.niceeval]\n")
    project.run("init")
    assert (project.root / "CLAUDE.md").read_bytes().startswith(b"caf\xe9\r\n\r\n<!-- BEGIN")
    assert not (project.root / "AGENTS.md").exists()
    assert not (project.root / "niceeval.toml").exists()
