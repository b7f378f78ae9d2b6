"""Measure capturing a turn's changes in a large workspace, beside `git add -A` on the same tree.

A turn has two scans, one at each end. Each is paired with a `git add -A` of the same files, so the
first turn of both sides reads and stores the whole tree.
A missed target is shown and does not fail it.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
import types
import uuid
from pathlib import Path

import trio

import niceeval_core as ne
from niceeval_core.builtin.local import LocalProvider
from niceeval_core.extend import SandboxSpec
from niceeval_core.sandbox.workspace.changes import Workspace

EDITS = 20
# The most time against git's, by path and turn.
TARGETS = {("host", 1): 2.0, ("generic", 1): 2.0, ("host", 2): 1.5}
# A file that has only just changed is read again by both sides.
SETTLE_SECONDS = 1.1
COLUMNS = "{:<9} {:<5} {:>11} {:>13} {:>6}  {}"


def write_tree(root, count):
    files = [root / f"src/{n // 2500}/{n // 50}/module_{n}.py" for n in range(count)]
    for number, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"VALUE_{number} = {number}\n" * (10 + number % 100))
    return files


def git_side(root, store):
    env = {"PATH": os.environ["PATH"], "GIT_DIR": store, "GIT_WORK_TREE": str(root)}
    subprocess.run(["git", "init", "-q"], cwd=root, env=env, check=True, capture_output=True)

    async def add():
        await trio.run_process(["git", "add", "-A"], cwd=root, env=env)

    return types.SimpleNamespace(mark=add, changes=add)


def generic(provided):
    """The sandbox as any other provider's looks: reached through commands only."""
    return types.SimpleNamespace(workdir=provided.workdir, open_process=provided.open_process)


async def two_turns(sides, files):
    """Seconds by side and turn."""
    seconds = dict.fromkeys([(name, turn) for name in sides for turn in (1, 2)], 0.0)
    for turn in (1, 2):
        for step in ("mark", "changes"):
            if step == "changes":
                for file in files[:: len(files) // EDITS][:EDITS]:
                    file.write_text(f"{file} {uuid.uuid4()}\n")
            await trio.sleep(SETTLE_SECONDS)
            for name, side in sides.items():
                started = time.perf_counter()
                found = await getattr(side, step)()
                seconds[name, turn] += time.perf_counter() - started
                if step == "changes" and name != "git" and len(found[0]) != EDITS:
                    raise SystemExit(f"the {name} path saw {len(found[0])} of {EDITS} changes")
    return seconds


async def measure(count, repeat):
    name, runs = f"bench-{uuid.uuid4().hex}", []
    try:
        provided = await LocalProvider().create(name, SandboxSpec(), {})
        files = write_tree(Path(provided.workdir), count)
        for _ in range(repeat):
            ours = {"host": provided, "generic": generic(provided)}
            ours = {path: Workspace(ne.Sandbox(each)) for path, each in ours.items()}
            with tempfile.TemporaryDirectory() as store:
                runs.append(
                    await two_turns({**ours, "git": git_side(provided.workdir, store)}, files)
                )
            for workspace in ours.values():
                workspace.close()
    finally:
        with trio.CancelScope(shield=True):
            await LocalProvider().destroy(name)
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000, metavar="N", help="files (50,000)")
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="runs a side (3)")
    args = parser.parse_args()
    if args.files < EDITS or args.repeat < 1:
        parser.error(f"--files must be {EDITS} or more, and --repeat 1 or more")
    seconds = trio.run(measure, args.files, args.repeat)
    print(
        f"\nChanges among {args.files:,} files, {EDITS} edited a turn; medians of {args.repeat}\n"
    )
    print(COLUMNS.format("path", "turn", "niceeval s", "git add -A s", "ratio", "target"))
    for path in ("host", "generic"):
        for turn in (1, 2):
            ours, theirs = seconds[path, turn], seconds["git", turn]
            note = f"{ours / seconds[path, 1]:.0%} of turn 1"
            if target := TARGETS.get((path, turn)):
                note = f"at most {target}: {'met' if ours <= target * theirs else 'MISSED'}"
            figures = (f"{figure:.2f}" for figure in (ours, theirs, ours / theirs))
            print(COLUMNS.format(path, turn, *figures, note))


if __name__ == "__main__":
    main()
