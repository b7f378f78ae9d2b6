import csv
import json
import shutil

import pandas
import pytest

import niceeval_core as ne
from support.projects import Project

EVALS = """
    @ne.evaluation(cases={"good": "yes", "=1+1 ../x": "no"})
    async def fix(t, case):
        await t.sandbox.write_text("old.txt", "old")
        turn = await t.send("go")
        t.check(turn.message, includes(case), label="=says it \\x1b[2J")
        t.check(await t.sandbox.run("true"), succeeded())
"""
EXPERIMENTS = """
    SCRIPT = "echo yes; rm old.txt; printf '\\\\377\\\\0' > bin; ln -s bin link; echo é > a.txt"
    experiments = {
        name: ne.Experiment(
            agent=ne.CommandAgent(["sh", "-c", SCRIPT]), sandbox="local", flags={"arm": name}
        )
        for name in "ab"
    }
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("source") / "project")
    project.module("evals/eval_x.py", EVALS)
    project.module("experiments/main.py", EXPERIMENTS)
    project.exp(code=1)
    project.run("export", "out")
    return project


@pytest.fixture
def clone(source, project):
    """The same project on another machine, with an empty record."""
    for folder in ("evals", "experiments"):
        shutil.copytree(source.root / folder, project.root / folder, dirs_exist_ok=True)
    return project


def test_an_export_is_never_made_a_record_which_would_hide_it(source):
    for command in (["exp"], ["import", ".niceeval"]):
        assert "only read" in source.run(*command, "--record", "out", code=1).stderr
    assert not list(source.root.glob("out/*.sqlite"))


def contents(folder):
    with ne.open_record(folder) as record:
        return {
            each.locator: (each.result.error, each.verdict, each.evidence(), each.identity())
            for each in record.latest().attempts
        }


def test_an_export_reads_as_the_record_that_it_came_from(source):
    original = contents(source.root / ".niceeval")

    assert len(original) == 4
    assert contents(source.root / "out") == original
    exported = ne.open_record(source.root / "out").latest().attempts[0]
    changes = {each.path: each.after and each.after.content for each in exported.changes()}
    assert changes == {"a.txt": "é\n".encode(), "bin": b"\xff\0", "link": b"bin", "old.txt": None}
    assert source.json("show", "--record", "out")["rows"] == source.json("show")["rows"]


def test_the_tree_has_a_summary_and_a_folder_for_each_attempt(source):
    summary = json.loads(source.read("out/summary.json"))
    entry = summary["results"][0]

    assert (summary["format"], summary["passed"], summary["failed"]) == ("niceeval.results", 2, 2)
    assert (entry["id"], entry["outcome"], entry["hasSources"]) == ("x/fix/good", "passed", True)
    diff = json.loads(source.read(f"out/{entry['artifactsDir']}/diff.json"))
    assert (diff["generatedFiles"]["a.txt"], diff["deletedFiles"]) == ("é\n", ["old.txt"])
    assert all(".." not in each["artifactsDir"].split("/") for each in summary["results"])


@pytest.mark.parametrize("kind", ["out", ".niceeval"])
def test_imported_results_are_reused_and_importing_again_adds_nothing(source, clone, kind):
    first, second = (clone.json("import", source.root / kind) for _time in range(2))

    assert (first["added"], second["added"], second["present"]) == (4, 0, 4)
    assert contents(clone.root / ".niceeval") == contents(source.root / ".niceeval")
    assert len(ne.open_record(clone.root / ".niceeval").runs) == 2
    assert clone.exp(code=1).counts["carried"] == 4


def test_shards_from_several_machines_merge(source, clone, tmp_path):
    for shard, selector in enumerate(["x/fix/good", "x/fix/="]):
        record = tmp_path / f"record{shard}"
        ran = clone.exp("main/a", selector, "--record", record, code=None)
        run = ran.receipt["runIds"][0]
        clone.run("export", tmp_path / f"all/{shard}", "--record", record, "--run", run)

    assert clone.json("import", tmp_path / "all")["added"] == 2
    assert clone.exp("main/a", code=1).counts["carried"] == 2


def test_accepted_results_stay_accepted_where_they_are_imported(source, clone, tmp_path):
    clone.run("import", source.root / "out")
    clone.module("evals/eval_x.py", EVALS.replace('"go"', '"go on"'))
    locator = next(iter(contents(clone.root / ".niceeval")))
    clone.run("accept", locator)
    clone.run("export", tmp_path / "accepted")

    clone.run("import", tmp_path / "accepted", "--record", tmp_path / "new")

    matrix = clone.json("exp", "--dry", "--record", tmp_path / "new")["matrix"]
    assert [each["locator"] for each in matrix if each["reason"] == "accepted"] == [locator]


def test_only_the_chosen_evidence_is_written_and_a_full_export_fills_it_in(source, clone, tmp_path):
    source.run("export", tmp_path / "some", "--artifacts", "sources", "--experiment", "main/a")
    clone.run("import", tmp_path / "some")

    assert {file.name for file in (tmp_path / "some").rglob("*.json")} == {
        "summary.json",
        "sources.json",
    }
    assert ne.open_record(clone.root / ".niceeval").latest().attempts[0].changes() is None
    clone.run("import", source.root / "out")
    assert contents(clone.root / ".niceeval") == contents(source.root / ".niceeval")


def test_a_refused_export_writes_nothing(source, project):
    assert "not empty" in source.run("export", "out", code=1).stderr
    assert "'evnets'" in source.run("export", "new", "--artifacts", "evnets", code=1).stderr
    assert "no attempt" in source.run("export", "new", "--record", "none", code=1).stderr
    assert not (source.root / "new").exists()
    assert "no results" in project.run("import", "experiments", code=1).stderr


def test_two_runs_of_one_experiment_keep_the_newest_attempts_with_a_warning(clone):
    runs = [clone.exp("main/a", "--rerun", "all", code=1) for _time in range(2)]

    flags = [word for each in runs for word in ("--run", each.receipt["runIds"][0])]
    done = clone.json("export", "out", *flags)

    assert "slot-collision" in [each["code"] for each in done["warnings"]]
    assert set(contents(clone.root / "out")) == {each["locator"] for each in runs[1].finished}


def test_csv_holds_no_formula_and_rows_fit_a_data_frame(source, tmp_path):
    source.run("export", tmp_path / "csv", "--format", "csv")
    with (tmp_path / "csv/results.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    frame = pandas.DataFrame(ne.open_record(source.root / ".niceeval").latest().rows())

    assert {row["reason"] for row in rows} == {"", "'=says it \\x1b[2J"}
    assert list(rows[0]) == list(frame.columns)
    assert frame.groupby("flags.arm").verdict.count().to_dict() == {"a": 2, "b": 2}


def test_run_gives_a_selection_of_its_results(clone):
    outcome = ne.run("main/a", project=clone.root)

    assert [each.verdict for each in outcome.selection.attempts] == ["passed", "failed"]
    assert outcome.selection.attempts[0].events() == [ne.Message("yes")]


def test_a_slot_that_was_run_again_after_failing_is_marked_rerolled(clone):
    clone.exp("main/a", code=1)
    clone.exp("main/a", "--rerun", code=1)

    (warning,) = ne.open_record(clone.root / ".niceeval").latest().warnings
    assert (warning.code, warning.details["count"]) == ("rerolled", 1)
