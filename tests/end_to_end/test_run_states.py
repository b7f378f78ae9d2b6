"""A run without a completion is going or was killed, and only its own record can tell which."""

import shutil

import niceeval_core as ne
from support.held_runs import newest_run_once, running, write_held

HELD = ["held/says/n4", "held/says/n5"]


def warning(project, *args):
    (only,) = project.json("show", "--experiment", "p/new", *args)["warnings"]
    assert only["code"] == "run-incomplete"
    return only["message"].partition(" of p/new ")[2]


def test_show_tells_a_run_that_is_going_from_a_killed_one(project, tmp_path):
    with running(write_held(project), "p/new") as process:
        run = newest_run_once(project, lambda run: sorted(run.running_evals)[:2] == HELD)
        assert (run.state, run.completion) == ("going", None)
        assert warning(project) == "is incomplete: it was still going when these results were read"
        project.run("export", "--experiment", "p/new", tmp_path / "tree")

        process.kill()
        process.wait()

    assert warning(project) == "is incomplete: it was killed"
    assert newest_run_once(project, bool).running_evals == ()
    copy = shutil.copytree(project.root / ".niceeval", tmp_path / "copy")
    for elsewhere in (tmp_path / "tree", copy):
        with ne.open_record(elsewhere) as record:
            assert [run.state for run in record.runs] == ["unfinished"]
