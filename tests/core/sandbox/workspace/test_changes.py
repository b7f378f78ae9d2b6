import os
import shutil
import sys
from pathlib import Path

import pytest
import trio
import trio.testing

from niceeval_core.model.changes import FileState
from niceeval_core.model.errors import SandboxLostError
from niceeval_core.sandbox.workspace import changes as workspace, scanning
from niceeval_core.sandbox.workspace.changes import Workspace
from niceeval_core.sandbox.workspace.unrecorded import Checksums
from support.sandboxes import open_sandbox, write_tree


@pytest.fixture(params=["local", "remote", "remote with a plain find"])
async def sandbox(request, tmp_path):
    env = {}
    if "plain" in request.param:
        script = f'case "$*" in *-printf*) exit 1;; esac; exec {shutil.which("find")} "$@"'
        write_tree(tmp_path, {"bin/find": f"#!/bin/sh\n{script}"})
        (tmp_path / "bin/find").chmod(0o755)
        env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    async with open_sandbox(request.param, env=env) as sandbox:
        yield sandbox


async def until_stamped(sandbox):
    """Wait until the files are old enough for their stamps to be believed."""
    scanner = scanning.HostScanner(sandbox.provided, ())
    while True:
        listing, _checksums = await scanner.scan(lambda listing: ((), Checksums()), None)
        if all(all(stamps.values()) for stamps in listing.stamps.values()):
            return
        await trio.sleep(0.01)


async def files_changed(watched):
    return (await watched.changes())[0]


async def changes_by(sandbox, before, turn, **settings):
    await sandbox.shell(f"set -e; umask 022; {before}", check=True)
    await until_stamped(sandbox)
    watched = Workspace(sandbox, **settings)
    await watched.mark()
    await sandbox.shell(f"set -e; umask 022; {turn}", check=True)
    await until_stamped(sandbox)
    changes = await files_changed(watched)
    watched.close()
    return {change.path: change for change in changes}


async def test_every_kind_of_change_is_seen_with_both_sides(sandbox):
    changes = await changes_by(
        sandbox,
        "for f in edited gone run same folder; do printf old > $f; done; ln -s run link",
        r"""printf new > edited; rm gone folder link; chmod +x run; printf old > same
        mkdir folder; printf '\0\377' > folder/binary; ln -s folder link
        ln same twin; mkfifo pipe""",
    )
    assert {path: change.status for path, change in changes.items()} == {
        "edited": "modified",
        "folder": "deleted",
        "folder/binary": "added",
        "gone": "deleted",
        "link": "modified",
        "run": "modified",
        "twin": "added",
    }
    assert (changes["edited"].before.text, changes["edited"].after.text) == ("old", "new")
    assert changes["gone"].before.text == changes["twin"].after.text == "old"
    assert changes["folder/binary"].after == FileState(size=2, content=b"\0\xff")
    assert (changes["run"].before.mode, changes["run"].after.mode) == (0o644, 0o755)
    assert changes["link"].after == FileState(kind="link", mode=0o777, size=6, content=b"folder")


async def test_changes_that_keep_size_and_mtime_are_seen(sandbox):
    changes = await changes_by(
        sandbox,
        "mkdir -p a/in b/in; printf 1 > a/in/x; printf 2 > b/in/x; printf 1 > f; touch -r f */in/x",
        "printf 2 > f; touch -r a/in/x f; mv a c; mv b a; mv c b",
    )
    assert list(changes) == ["a/in/x", "b/in/x", "f"]


async def test_any_name_is_seen(sandbox):
    names = ["-rf", " a b ", "new\n\nline", "back\\nslash", "$(x)'\"*[", "中文", "@x", "n" * 200]
    names += [os.fsdecode(b"\xff")] if sys.platform == "linux" else []
    names += [f"many/{number:0200}" for number in range(400)]
    watched = Workspace(sandbox)
    await watched.mark()
    write_tree(Path(sandbox.workdir), {name: ascii(name) for name in names})
    found = [(change.path, change.after.text) for change in await files_changed(watched)]
    assert found == [(name, ascii(name)) for name in sorted(names)]


async def test_what_the_eval_does_between_turns_is_not_the_agents(sandbox):
    watched = Workspace(sandbox)
    for turn in "123":
        await sandbox.write_text("shared", "eval")
        await sandbox.write_text(f"hidden{turn}", "eval")
        await watched.mark()
        await sandbox.write_text("shared", f"try{turn}")
        [change] = await files_changed(watched)
        assert (change.path, change.before.text, change.after.text) == (
            "shared",
            "eval",
            f"try{turn}",
        )
    assert sorted(os.listdir(sandbox.workdir)) == ["hidden1", "hidden2", "hidden3", "shared"]


async def test_a_turn_that_starts_during_another_hides_none_of_its_changes(sandbox):
    watched = Workspace(sandbox)
    await watched.mark()
    await sandbox.write_text("early", "")
    await watched.mark()
    assert [change.path for change in await files_changed(watched)] == ["early"]
    assert await files_changed(watched) == ()


async def test_a_turn_that_starts_as_another_ends_hides_none_of_its_changes(sandbox):
    watched = Workspace(sandbox)
    await watched.mark()
    await sandbox.write_text("early", "")

    async def start_a_turn(task_status):
        task_status.started()
        await watched.mark()

    async with trio.open_nursery() as nursery:
        # The lock is fair, so the order in which these two queue is the order in which they run.
        await watched._lock.acquire()
        await nursery.start(start_a_turn)
        await trio.testing.wait_all_tasks_blocked()
        watched._lock.release()
        assert [change.path for change in await files_changed(watched)] == ["early"]


async def test_a_turn_whose_comparison_was_cancelled_is_over(sandbox):
    watched = Workspace(sandbox)
    await watched.mark()
    with trio.move_on_after(0):
        await files_changed(watched)
    await sandbox.write_text("the eval's", "")
    await watched.mark()
    assert await files_changed(watched) == ()


@pytest.mark.parametrize(
    ("settings", "seen"),
    [
        ({}, ["a.log", "out/x"]),
        ({"ignore": ["*.log"]}, ["out/x"]),
        ({"ignore": ["/out/", "!.git"]}, [".git/x", "a.log"]),
        ({"ignore": ["*"], "include": ["web/node_modules/mine/"]}, ["web/node_modules/mine/x"]),
    ],
)
async def test_ignored_paths_are_left_out_unless_taken_back(sandbox, settings, seen):
    folders = ".git out web/node_modules/mine web/node_modules/other"
    turn = f"for d in {folders}; do mkdir -p $d; touch $d/x; done; touch a.log"
    assert list(await changes_by(sandbox, ":", turn, **settings)) == seen


async def test_content_past_the_limits_is_compared_but_not_held(sandbox, monkeypatch):
    monkeypatch.setattr(workspace, "FILE_LIMIT_BYTES", 5)
    monkeypatch.setattr(workspace, "TURN_LIMIT_BYTES", 6)
    changes = await changes_by(
        sandbox,
        "printf 123456 > big; printf 123456 > same",
        "printf 123457 > big; printf 123456 > same; printf 12345 > a; printf 12 > b",
    )
    after = {path: (change.after.size, change.after.content) for path, change in changes.items()}
    assert after == {"a": (5, None), "b": (2, b"12"), "big": (6, None)}


async def test_a_file_made_unreadable_is_modified_and_not_deleted(sandbox):
    changes = await changes_by(sandbox, "echo > file", "chmod 0 file")
    assert (changes["file"].status, changes["file"].after.mode) == ("modified", 0)


async def test_a_lost_sandbox_is_not_taken_for_deletions(sandbox):
    watched = Workspace(sandbox)
    await watched.mark()
    shutil.rmtree(sandbox.workdir)
    with pytest.raises(SandboxLostError):
        await files_changed(watched)


async def test_a_turn_costs_one_command_at_each_end():
    async with open_sandbox("remote") as sandbox:
        watched = Workspace(sandbox)
        await sandbox.provided.write_bytes(f"{sandbox.workdir}/old", b"")
        await watched.mark()
        await sandbox.provided.write_bytes(f"{sandbox.workdir}/new", b"")
        assert [change.path for change in await files_changed(watched)] == ["new"]
        assert sandbox.provided.commands == 2


async def test_the_same_command_notices_a_change_to_what_is_not_recorded(tmp_path):
    async with open_sandbox("remote") as sandbox:
        await sandbox.upload(write_tree(tmp_path, {"node_modules/a.js": "1"}))
        watched = Workspace(sandbox)
        await watched.mark()
        await sandbox.provided.write_bytes(f"{sandbox.workdir}/node_modules/a.js", b"22")
        changes, notes = await watched.changes()
        assert (changes, notes.unrecorded) == ((), ("node_modules",))
        assert sandbox.provided.commands == 3  # The upload is one too.


async def test_an_untouched_file_is_read_only_once(monkeypatch):
    read = []
    monkeypatch.setattr(scanning.HostScanner, "_read", spy(scanning.HostScanner._read, read))
    async with open_sandbox() as sandbox:
        await changes_by(sandbox, "touch old", "touch new")
    assert read == ["old", "new"]


def spy(method, paths):
    return lambda self, path, reader: paths.append(path) or method(self, path, reader)
