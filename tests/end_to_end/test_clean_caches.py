"""`clean --caches` removes what niceeval made, unless a run is using it."""

import subprocess

import pytest

from support import processes

stage = processes.stage
CLEAN = ("clean", "--caches")
INSTALL = "programs/codex-1.2.3-0123456789abcdef"
CHECKS_OUT = """
@ne.evaluation
async def works(t):
    await t.sandbox.checkout({url!r}, "main")
    await t.send("go")
    t.check(await t.sandbox.read_text("file"), equals("content"))
"""
PROVIDER = """
from pathlib import Path

class Provider:
    async def unused_snapshots(self):
        return {path.name: path.stat().st_size for path in sorted(Path("snapshots").iterdir())}

    async def remove_snapshot(self, key):
        if key == "stuck":
            raise OSError("it will not go")
        Path("snapshots", key).unlink()
"""


@pytest.fixture(autouse=True)
def cache(project, tmp_path):
    # The snapshots on a real engine are those of other tests, or the developer's own.
    project.env["DOCKER_HOST"] = f"unix://{tmp_path}/absent.sock"
    project.env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    return tmp_path / "cache/niceeval"


def by_name(document):
    return {each["name"]: each for each in document["caches"]}


def test_it_lists_first_and_removes_only_what_is_ours(project, cache, tmp_path):
    ours = [f"{INSTALL}/build-x/codex", f"{INSTALL}.removing/half", f"checkouts/{'a' * 32}/HEAD"]
    others = ["programs/notes/mine", "checkouts/mine", "zcode/home/file", "../elsewhere/file"]
    for name in (*ours, *others):
        project.write(cache / name, "x" * 1000)
    (cache / "checkouts" / ("b" * 32)).symlink_to(tmp_path / "cache/elsewhere")
    (cache / INSTALL / "link").symlink_to(tmp_path / "cache/elsewhere")

    listed = project.run(*CLEAN, code=1).stdout
    assert "the cache of programs (entries: 2, 2.0 kB)" in listed
    assert "kept: the cache of docker snapshots: no Docker engine answers" in listed
    assert all((cache / name).exists() for name in ours)

    done = project.json(*CLEAN, "--yes")
    assert (done["cleaned"], by_name(done)["checkouts"]["bytes"]) == (True, 1000)
    assert [name for name in (*ours, *others) if (cache / name).exists()] == others
    assert project.run(*CLEAN).stdout.endswith("Nothing to clean.\n")


def test_a_cache_stays_while_a_run_on_any_record_uses_it(stage, cache, tmp_path):
    project, repository = stage.project, tmp_path / "repository"
    project.write(repository / "file", "content")
    script = "git init -qb main; git add .; git -c user.name=a -c user.email=a@b commit -qm one"
    subprocess.run(["sh", "-ec", script], cwd=repository, env=project.env, check=True)
    stage.define("experiment = ne.Experiment(agent=bot, sandbox='local')")
    project.module("evals/eval.py", CHECKS_OUT.format(url=repository.as_uri()))
    live = stage.start(hold="call").reaches("call")

    beside = project.json(*CLEAN, "--yes", "--record", tmp_path / "another")
    assert by_name(beside)["checkouts"]["kept"] == "a run is using it"
    assert len(list(cache.glob("checkouts/*/HEAD"))) == 1

    live.go().finish()
    assert by_name(project.json(*CLEAN, "--yes"))["checkouts"]["entries"] == 1
    counts = project.exp("--attempts", 2).counts
    assert (counts["carried"], counts["passed"]) == (1, 2)


def test_any_provider_can_offer_its_snapshots_and_a_failure_is_told(project):
    project.write("site/acme.py", PROVIDER)
    project.write("site/acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    points = "[niceeval.sandboxes]\nacme = acme:Provider\nbroken = nowhere:Provider\n"
    project.write("site/acme-1.dist-info/entry_points.txt", points)
    project.env["PYTHONPATH"] = str(project.root / "site")
    gone, stuck = project.write("snapshots/gone", "x" * 500), project.write("snapshots/stuck", "")

    said = project.run(*CLEAN, "--yes", code=1, fork=False).stdout

    assert said.endswith("kept: the cache of acme snapshots: it will not go\nFreed 0.5 kB.\n")
    assert (gone.exists(), stuck.exists()) == (False, True)


def test_it_needs_no_project(project, cache):
    (project.root / "experiments").rmdir()
    project.write(cache / INSTALL / "codex", "a program")

    assert by_name(project.json(*CLEAN, "--yes"))["programs"]["entries"] == 1
    assert not (cache / INSTALL).exists()
