"""Skill suites from the command line, with a stand-in for the agent and a scripted judge."""

import re
from pathlib import Path

import pytest
from scipy.stats import binomtest

import niceeval_core as ne
from niceeval_core.project.evals import discover_evals
from niceeval_core.project.importing import Importer
from niceeval_judge.skills import layout, report
from niceeval_judge.skills.triggers import Rate
from support.skill_suites import name_the_judge, scripted_judge, write_sides, write_skill

FIRST = {"id": 1, "prompt": "Sort the list", "expectations": ["Is sorted", "Is polite"]}
SECOND = {"id": 2, "prompt": "Say hello", "expected_output": "Is polite"}


@pytest.fixture
def judge(project):
    with scripted_judge() as model:
        name_the_judge(project, model)
        yield model


def load_from(project, folder):
    text = f"from niceeval_judge import skill_evals\nskills = skill_evals({folder!r})"
    project.write("evals/eval.py", text)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "prefix"), [("evals/tidy", "tidy"), (".", "tidy"), ("../tidy", "skills/tidy")]
)
def test_an_edit_costs_only_its_own_eval_wherever_the_skill_lies(project, judge, folder, prefix):
    write_skill(project, folder, [FIRST, SECOND])
    write_sides(project, folder)
    if folder == "../tidy":
        load_from(project, folder)

    first = project.exp("--allow-failures")
    edited = FIRST | {"expectations": ["Is polite"]}
    write_skill(project, folder, [SECOND, edited], queries={"A list": True})
    regraded = project.exp("ab", f"{prefix}/1", f"{prefix}/2", "--regrade")
    project.write(f"{folder}/notes.md", "More of the skill.")
    plan = project.json("exp", "ab", "--tag", "skill-task", "--dry")

    assert {
        (it["experimentId"], it["evalId"]): (it["verdict"], it["score"]) for it in first.finished
    } == {
        ("ab/without", f"{prefix}/1"): ("failed", 1),
        ("ab/with", f"{prefix}/1"): ("passed", 2),
        ("ab/without", f"{prefix}/2"): ("passed", 1),
        ("ab/with", f"{prefix}/2"): ("passed", 1),
    }
    assert [(it["evalId"], bool(it["regradedFrom"])) for it in regraded.executed] == [
        (f"{prefix}/1", True)
    ] * 2
    assert (plan["total"], plan["reused"]) == (4, 2)
    assert not any("SAYS THE SKILL" in it.text or "tidy" in it.text for it in judge.requests)


def test_a_skills_own_scripts_are_not_imported_and_no_suite_counts_twice(project):
    write_skill(project, "evals/tidy", [FIRST])
    write_skill(project, "skills/other", [FIRST], name="other")
    project.write("evals/tidy/scripts/eval_report.py", "1 / 0")
    load_from(project, ".")

    listed = [each["evalId"] for each in project.json("list")["evals"]]

    assert listed == ["skills/other/1", "tidy/1"]


@pytest.mark.slow
def test_the_agent_gets_its_files_and_neither_the_answers_nor_the_projects_keys(project, judge):
    look = {"id": 1, "prompt": "$ find . ~ -type f > seen; cat evals/files/in.txt"}
    peek = {"id": 2, "prompt": f"$ cat {project.root}/evals/evals.json"}
    rest = {"files": ["evals/files/in.txt"], "assertions": ["Is polite"]}
    write_skill(project, ".", [look | rest, peek | rest])
    project.write("evals/files/in.txt", "pear apple")
    project.write(".env", "SOME_KEY=synthetic-value")
    write_sides(project, ".")

    run = project.exp("ab/with", code=1)

    asked = judge.requests[-1].prompt
    assert "- evals/files/in.txt" in asked
    assert "Tool result: pear apple" in asked
    assert "skills/tidy/SKILL.md" in asked
    assert not any(name in asked for name in ("evals.json", ".env", ".niceeval", "ab.py"))
    assert run.verdicts == {"tidy/1": "passed", "tidy/2": "failed"}
    assert run.by_eval["tidy/2"]["score"] == 0


@pytest.mark.slow
def test_work_that_the_judge_cannot_see_is_an_error_that_a_regrade_mends(project, judge):
    expectations = ["Has a chart", "Is polite"]
    chart = {"id": 1, "prompt": "$ head -c 9 /dev/zero > a.png", "assertions": expectations}
    write_skill(project, "evals/tidy", [chart, chart | {"id": 2, "prompt": "Do nothing"}])
    write_sides(project, "evals/tidy")

    run = project.exp("ab/with", code=1)
    write_skill(project, "evals/tidy", [chart | {"assertions": ["Is polite"]}])
    (regraded,) = project.exp("ab/with", "--regrade").finished

    assert run.verdicts == {"tidy/1": "errored", "tidy/2": "failed"}
    assert [run.by_eval[f"tidy/{id}"]["score"] for id in (1, 2)] == [None, 1]
    assert (regraded["verdict"], regraded["score"]) == ("passed", 1)


@pytest.mark.slow
def test_an_edited_input_costs_only_its_own_eval(project, judge):
    write_skill(project, "evals/tidy", [FIRST | {"files": ["evals/in/"]}, SECOND])
    write_sides(project, "evals/tidy")
    project.write("evals/tidy/evals/in/a.pdf", "%PDF")
    project.exp("ab/with")

    project.write("evals/tidy/evals/in/a.pdf", "%PDF-2")

    assert [each["evalId"] for each in project.exp("ab/with").executed] == ["tidy/1"]


@pytest.mark.parametrize(("folder", "other"), [(".", "evals"), ("evals/tidy", "evals/tidy/evals")])
def test_a_suite_that_is_the_data_of_other_evals_does_not_become_evals(project, folder, other):
    write_skill(project, folder, [FIRST])
    project.module(f"{other}/eval_own.py", "@ne.evaluation\nasync def mine(t): ...")

    assert [each["evalId"][-8:] for each in project.json("list")["evals"]] == ["own/mine"]


def test_labels_are_not_written_where_they_would_be_a_part_of_the_skill(project):
    write_skill(project, ".", [FIRST])

    assert "evals/labels.csv" in project.run("judge", "sample", "labels.csv", code=1).stderr


@pytest.mark.slow
def test_without_a_judge_no_agent_is_paid_and_a_broken_entry_stops_only_its_own_run(project):
    write_skill(project, "evals/tidy", [FIRST, SECOND | {"files": ["gone.csv"]}])
    write_sides(project, "evals/tidy")

    assert "entry 2: the file gone.csv is missing" in project.run("exp", code=1).stderr
    run = project.exp("ab", "tidy/1", code=None)

    assert not run.finished
    assert "no model is set" in run.diagnostics[0]["message"]


@pytest.mark.slow
def test_queries_give_precision_and_recall_and_no_win_over_a_side_without_the_skill(project):
    queries = {f"list {number}": True for number in range(6)}
    queries |= {"flaky": True, "missed": True, "a list, unwanted": False, "weather": False}
    write_skill(project, "evals/tidy", queries=queries | {"crash": True, "stall": False})
    write_sides(project, "evals/tidy")

    project.exp("--attempts", 2, code=None)
    report = project.json("judge", "triggers")
    said = project.run("judge", "triggers").stdout

    [found] = report["skills"]
    assert (found["experimentId"], found["skill"], found["errored"]) == ("ab/with", "tidy", 4)
    assert (found["recall"]["value"], found["recall"]["n"]) == (6.5 / 8, 8)
    assert (found["precision"]["value"], found["precision"]["n"]) == (6.5 / 7.5, 7.5)
    fewer, more = (binomtest(hits, 8).proportion_ci() for hits in (6, 7))
    assert fewer.low < found["recall"]["interval"][0] < more.low
    assert "triggers-incomplete" in [each["code"] for each in report["warnings"]]
    assert "81% (" in said
    assert "a list, unwanted" in said
    compared = project.run("compare", "ab/without", "ab/with", code=None)
    assert "Better" not in compared.stdout


@pytest.mark.slow
def test_a_query_that_runs_out_of_time_before_the_agent_could_choose_is_in_no_rate(project):
    queries = {"step, slow": True, "step, slow again": False, "step step step, slow": True}
    write_skill(project, "evals/tidy", queries=queries)
    write_sides(project, "evals/tidy")
    with (project.root / "experiments/ab.py").open("a") as file:
        file.write("\nfrom niceeval_judge.skills import queries\nqueries._MOST_SECONDS = 1\n")

    project.exp("ab/with", code=None)
    [found] = project.json("judge", "triggers")["skills"]

    assert (found["errored"], found["recall"]["value"], found["recall"]["n"]) == (2, 0, 1)


@pytest.mark.slow
def test_an_agent_that_does_not_report_loads_is_not_asked_and_gets_no_rate(project):
    write_skill(project, "evals/tidy", queries={"list": True, "weather": False})
    write_sides(project, "evals/tidy", reports=False)

    run = project.exp("ab/with", code=None)
    [found] = project.json("judge", "triggers")["skills"]

    assert set(run.verdicts.values()) == {"errored"}
    assert all(each["agentTimeMs"] is None for each in run.finished)
    assert found["recall"] == found["precision"] == {"value": None, "interval": None, "n": 0}


@pytest.mark.slow
def test_a_suite_run_in_chinese_is_stored_asked_and_reused_in_english(project, judge):
    write_skill(project, "evals/tidy", [FIRST, SECOND | {"files": ["gone.csv"]}])
    write_sides(project, "evals/tidy")

    shown = project.run("exp", "ab", "tidy/1", "--allow-failures", env={"NICEEVAL_LANG": "zh_CN"})

    assert "通过" in shown.stdout
    with ne.open_record(project.root / ".niceeval") as record:
        stored = str([(it.result, it.evidence()) for it in record.latest().attempts])
    assert "a point for each expectation" in stored
    assert not re.search("[\u4e00-\u9fff]", stored + "".join(it.text for it in judge.requests))
    assert project.json("exp", "ab", "tidy/1", "--dry")["reused"] == 2


def test_a_discovery_looks_for_other_evals_once_and_the_next_looks_again(project, monkeypatch):
    for name in "abc":
        write_skill(project, f"evals/{name}", [FIRST], name=name)
    monkeypatch.chdir(project.root)
    other_evals, searched = layout._other_evals, []
    monkeypatch.setattr(
        layout, "_other_evals", lambda top: searched.append(top) or other_evals(top)
    )

    def discover():
        importer = Importer(project.root)
        with importer.installed():
            return [each.id for each in discover_evals(importer)]

    assert discover() == ["a/1", "b/1", "c/1"]
    assert searched.count(Path("evals")) == 1
    project.module("evals/eval_own.py", "@ne.evaluation\nasync def mine(t): ...")
    assert discover() == ["own/mine"]


def test_a_skills_many_files_share_a_row_and_hide_no_other_difference(project, judge):
    write_skill(project, "skills/tidy", [FIRST])
    for number in range(11):
        project.write(f"skills/tidy/references/{number}.md", "More of the skill.")
    write_sides(project, "skills/tidy")
    load_from(project, "skills/tidy")
    project.exp("--allow-failures")

    table = project.run("compare", "ab/without", "ab/with").stdout.split("What differs")[1]
    parts = project.json("compare", "ab/without", "ab/with")["changed"]

    assert re.search(r"(?m)^skills/tidy/ \(12 files\) +- +present", table)
    assert "references" not in table
    assert "skills/tidy/references/10.md" in parts
    assert [part for part in parts if "/" not in part and part in table] == ["agent.skills"]


def test_a_recall_with_one_miss_is_not_rounded_up_to_all():
    assert report._shown(Rate(0.996, (0.978, 0.9999), 250)) == "99.6% (98%-99.99%), n=250"
