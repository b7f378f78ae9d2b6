import os
import shutil
import stat
from pathlib import Path

import pytest
import trio
from hypothesis import given, settings, strategies as st

from niceeval_core.model.changes import FileChange, FileState, WorkspaceNotes
from niceeval_core.sandbox.workspace.changes import Workspace
from niceeval_core.sandbox.workspace.reapply import apply_changes, stays_inside
from support.sandboxes import open_sandbox

NAMES = st.sampled_from(["a", "b", "-rf", "é \n'$x", "\udcff", "L" * 120])
FILES = st.tuples(st.binary(max_size=8), st.sampled_from([0o644, 0o755, 0o400]))
LINKS = st.sampled_from(["a", "../b", "/nowhere", "."])
TREES = st.dictionaries(
    NAMES, st.recursive(FILES | LINKS, lambda inner: st.dictionaries(NAMES, inner, max_size=3))
)


def become(folder, tree):
    for entry in folder.iterdir():
        shutil.rmtree(entry) if stat.S_ISDIR(entry.lstat().st_mode) else entry.unlink()
    for name, node in tree.items():
        if isinstance(node, dict):
            (folder / name).mkdir()
            become(folder / name, node)
        elif isinstance(node, str):
            (folder / name).symlink_to(node)
        else:
            (folder / name).write_bytes(node[0])
            (folder / name).chmod(node[1])


def read(path):
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        return {entry.name: read(entry) for entry in path.iterdir()}
    return os.readlink(path) if stat.S_ISLNK(mode) else (path.read_bytes(), stat.S_IMODE(mode))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(start=TREES, turns=st.lists(TREES, min_size=1, max_size=3))
@pytest.mark.parametrize("kind", ["local", "remote"])
def test_replaying_the_changes_of_any_turns_reproduces_the_workspace(kind, start, turns):
    async def main():
        async with open_sandbox(kind) as first, open_sandbox(kind) as second:
            watched, replayed = Workspace(first), Workspace(second)
            for sandbox in (first, second):
                become(Path(sandbox.workdir), start)
            for tree in turns:
                await watched.mark()
                become(Path(first.workdir), tree)
                changes, notes = await watched.changes()

                assert await replayed.digest() == notes.started_from
                assert stays_inside(changes, notes)
                await apply_changes(second.provided, changes, notes)
                assert read(Path(second.workdir)) == tree
            watched.close()
            replayed.close()

    trio.run(main)


@pytest.mark.parametrize("kind", ["local", "remote"])
async def test_folders_get_their_modes_back(kind):
    modes = {"old": 0o700, "new": 0o750, "new/inner": 0o500}
    async with open_sandbox(kind) as first, open_sandbox(kind) as second:
        for sandbox in (first, second):
            await sandbox.run("mkdir", "old", check=True)
        watched = Workspace(first)
        await watched.mark()
        for path, mode in modes.items():
            await first.shell(f"mkdir -p {path}; chmod {mode:o} {path}", check=True)
        await apply_changes(second.provided, *await watched.changes())
        watched.close()

        assert {at: stat.S_IMODE(Path(second.workdir, at).stat().st_mode) for at in modes} == modes


@pytest.mark.parametrize("path", ["../x", "/etc/x", "a/../../x", "link/x", ""])
def test_a_change_that_leads_outside_is_recognised(path):
    link = FileState(kind="link", size=4, content=b"/etc")
    changes = [
        FileChange(path="link", before=None, after=link),
        FileChange(path=path, before=None, after=FileState(size=0, content=b"")),
    ]

    assert not stays_inside(changes, WorkspaceNotes(started_from=""))
    for folder in (path, "link"):
        assert not stays_inside(
            changes[:1], WorkspaceNotes(started_from="", folder_modes={folder: 0})
        )


@pytest.mark.parametrize("kind", ["local", "remote"])
@pytest.mark.parametrize(
    ("turn", "unrecorded"),
    [
        ("git status; mkdir __pycache__ node_modules/.cache; : > node_modules/.cache/x", ()),
        ("git -c user.name=a -c user.email=a@example.com commit --allow-empty -m x", (".git",)),
        ("git remote add origin ../elsewhere", (".git",)),
        ("mkdir -p .git/hooks; : > .git/hooks/pre-commit", (".git",)),
        ("git add -f build.log", (".git",)),
        ("echo more >> node_modules/left/index.js", ("node_modules",)),
        ("mkdir -p app/.venv; : > app/.venv/x", ("app/.venv",)),
        ("echo more >> build.log", ("diff_ignore",)),
    ],
)
async def test_a_change_that_is_not_recorded_is_named_unless_it_is_a_cache(kind, turn, unrecorded):
    async with open_sandbox(kind) as sandbox:
        before = "git init; mkdir -p node_modules/left; : > node_modules/left/index.js > build.log"
        await sandbox.shell(before, check=True)
        watched = Workspace(sandbox, ignore=["*.log"])
        await watched.mark()
        await sandbox.shell(turn, check=True)
        changes, notes = await watched.changes()
        watched.close()

    assert (changes, notes.unrecorded) == ((), unrecorded)
