"""The default ignores hide no file that a repository tracks."""

import os
import shutil
from pathlib import Path

import pytest

from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.sandbox.workspace import changes
from niceeval_core.sandbox.workspace.changes import Workspace
from support.repositories import commit
from support.sandboxes import Remote, open_sandbox, write_tree

TRACKED = ["node_modules/runner/cli.js", ".cache/x", "web/.venv/x", ".coverage"]


@pytest.fixture
async def sandbox():
    async with open_sandbox("remote") as sandbox:
        yield sandbox


async def turns(sandbox, *scripts, **settings):
    """What the last turn changed."""
    watched = Workspace(sandbox, **settings)
    for script in scripts:
        await watched.mark()
        await sandbox.shell(f"set -e; {script}", check=True)
        found, _notes = await watched.changes()
    watched.close()
    return {change.path: change.status for change in found}


@pytest.mark.parametrize("kind", ["local", "remote", "with no git and a plain find"])
async def test_tracked_files_are_seen_whatever_became_of_the_index(kind, tmp_path):
    find = f'case "$*" in *-printf*) exit 1;; esac; exec {shutil.which("find")} "$@"'
    write_tree(tmp_path, {"git": "#!/bin/sh\nexit 127", "find": f"#!/bin/sh\n{find}"})
    for name in ("git", "find"):
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"} if "git" in kind else {}
    async with open_sandbox(kind, env=env) as sandbox:
        commit(Path(sandbox.workdir), dict.fromkeys([*TRACKED, "node_modules/same"], "old"))
        edits = """echo >node_modules/runner/cli.js; rm -r .cache; echo >web/.venv/x
            echo >.coverage; touch node_modules/untracked web/.DS_Store"""
        found = await turns(sandbox, "rm .git/index", edits)
    assert found == dict.fromkeys(TRACKED, "modified") | {".cache/x": "deleted"}


@pytest.mark.parametrize(
    "making",
    [
        "git init -q; git add -N .cache; git add .",
        "git init -q; git add .; git update-index --index-version 4",
        "git init -q; git add .; git update-index --split-index",
        "git init -q --object-format=sha256; git add .",
        "git init -q --separate-git-dir ../store; git add .",
    ],
)
async def test_any_kind_of_index_is_read(sandbox, making):
    write_tree(Path(sandbox.workdir), dict.fromkeys([*TRACKED, f"a/{'n' * 200}"], "old"))
    await sandbox.shell(f"set -e; {making}", check=True)
    assert set(await turns(sandbox, f"rm {' '.join(TRACKED)}")) == set(TRACKED)


async def test_a_nested_repository_and_a_submodule_in_an_ignored_folder_count(sandbox):
    top = Path(sandbox.workdir, "project")
    pinned = commit(top / "node_modules/lib", {"index.js": ""})
    commit(top, {".cache/x": ""}, {"node_modules/lib": pinned})
    paths = ["project/.cache/x", "project/node_modules/lib/index.js"]
    assert list(await turns(sandbox, f"rm {' '.join(paths)}")) == paths


async def test_a_repository_above_the_workdir_counts(sandbox):
    commit(Path(sandbox.workdir), {"pkg/.cache/x": "", ".cache/y": ""})
    below = Remote(sandbox.provided)
    below.workdir += "/pkg"
    assert await turns(Sandbox(below), "rm .cache/x; touch .cache/y") == {".cache/x": "deleted"}


async def test_a_repository_that_comes_between_turns_counts(sandbox):
    watched = Workspace(sandbox)
    await watched.mark()
    await watched.changes()
    commit(Path(sandbox.workdir), {".cache/x": "old"})
    await watched.mark()
    await sandbox.write_text(".cache/x", "new")
    [change], _notes = await watched.changes()
    assert (change.before.text, change.after.text) == ("old", "new")


async def test_the_evals_own_patterns_still_hide_a_tracked_file(sandbox):
    commit(Path(sandbox.workdir), dict.fromkeys(TRACKED, ""))
    found = await turns(sandbox, "rm -r node_modules .cache", ignore=["node_modules/"])
    assert found == {".cache/x": "deleted"}


async def test_a_repository_with_no_such_file_adds_nothing_to_the_digest_and_is_read_once(
    sandbox, monkeypatch
):
    write_tree(Path(sandbox.workdir), {"a": "1", "node_modules/x": ""})
    without = await Workspace(sandbox).digest()
    commit(Path(sandbox.workdir), {"a": "1"})
    reads, read = [], changes.tracked_under
    monkeypatch.setattr(changes, "tracked_under", lambda *args: reads.append(args) or read(*args))
    watched = Workspace(sandbox)
    assert [await watched.digest(), await watched.digest()] == [without, without]
    assert len(reads) == 1


async def test_a_submodule_that_links_back_to_its_parent_is_not_followed(sandbox):
    commit(Path(sandbox.workdir), {".cache/x": ""}, {"loop": "1" * 40})
    Path(sandbox.workdir, "loop").symlink_to(".")
    assert await turns(sandbox, "rm .cache/x") == {".cache/x": "deleted"}
