"""What a release stored still opens, and what was written against it still runs."""

import json
import shutil
import subprocess
import sys

import pytest
from compatibility.freeze import HERE, SURFACE, breaks, readings, surface

from niceeval_core.record.database import FORMAT_VERSION
from support.projects import Project

# How many slots of each release's project passed or failed, and so must be reused.
GRADED = {"format_1": 3, "format_2": 19}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def release(request, tmp_path):
    kept = HERE / f"format_{request.param}"
    project = Project(shutil.copytree(kept / "project", tmp_path / "project"))
    shutil.copytree(kept / "record", project.root / "record")
    return kept, project


def holds(new, old):
    """Keys may be added, and wording may change."""
    if isinstance(old, dict):
        return all(key in new and (key == "warnings" or holds(new[key], old[key])) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == (pytest.approx(old) if isinstance(old, float) else old)


def test_its_record_opens_whole(release):
    kept, project = release
    then = json.loads((kept / "readings.json").read_text())

    now = readings(project.json, project.root / "record")

    assert [name for name in then if not holds(now[name], then[name])] == []
    memberships = {row["membershipOutcome"] for row in now["show"]["rows"]}
    assert memberships == {"executed", "carried", "accepted", "regraded", "not-dispatched"}


@pytest.mark.parametrize("source", ["record", "export"])
def test_its_results_are_still_reused_and_can_be_regraded(release, source):
    kept, project = release
    project.run("import", project.root / "record" if source == "record" else kept / "export")
    assert project.json("exp", "--dry")["reused"] == GRADED[kept.name]
    project.write("evals/hidden/test.sh", "grep -q 43 link")

    (regraded,) = project.exp("main/work", "--regrade", code=1).finished

    assert regraded["verdict"] == "failed"


def test_a_program_written_against_it_runs(release):
    kept, project = release

    subprocess.run([sys.executable, kept / "program.py"], cwd=project.root, check=True)


def test_no_public_name_argument_or_flag_is_lost():
    then, now = json.loads(SURFACE.read_text()), surface()

    assert sorted(then.keys() - now.keys()) == []
    assert {name: found for name in then if (found := breaks(then[name], now[name]))} == {}
    assert now == then, "something is new: run `python tests/compatibility/freeze.py` to keep it"


def test_a_break_is_told_from_an_addition():
    additions = ["a b= *c=", "a b= d= *c= *e="]
    losses = ["a *c=", "a b *c=", "a d= b= *c=", "a b= *c= *d"]

    assert [new for new in additions + losses if breaks("a b= *c=", new)] == losses
