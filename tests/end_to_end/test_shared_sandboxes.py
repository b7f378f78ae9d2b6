"""Reuse, groups, keeping, pruning and cached set-up, on `local` and on a stand-in built on it."""

import json
import os
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from support.processes import until
from support.projects import NICEEVAL

LOG = """
import os

def log(line):
    with open(os.environ["LOG"], "a") as file:
        file.write(line + "\\n")
"""
# A stand-in for a provider with images: a snapshot is a copy of the workdir on the host.
SNAPSHOTTING = """
import os, shutil, trio
from common import log

class Snapshotting:
    def __init__(self):
        self.local = ne.get_sandbox("local").provider
        self.list, self.attach = self.local.list, self.local.attach
        self.destroy = self.local.destroy

    def identity(self):
        return {}

    async def prepare(self, spec, progress):
        log("prepare")
        await trio.sleep(0)
        return spec

    async def create(self, name, spec, labels):
        sandbox = await self.local.create(name, spec, labels)
        if spec.snapshot:
            shutil.copytree(spec.snapshot, sandbox.workdir, dirs_exist_ok=True)
        return sandbox

    async def find_snapshot(self, key):
        path = os.path.join(os.environ["HOME"], key)
        return path if os.path.isdir(path) else None

    async def snapshot(self, id, key):
        return shutil.copytree(f"{id}/workdir", os.path.join(os.environ["HOME"], key))
"""


@pytest.fixture
def project(project, tmp_path):
    (tmp_path / "temp").mkdir()
    project.env |= {"LOG": str(tmp_path / "log"), "TMPDIR": str(tmp_path / "temp")}
    project.write("common.py", LOG)
    return project


def logged(project):
    file = Path(project.env["LOG"])
    return file.read_text().splitlines() if file.exists() else []


def folders(project):
    return sorted(path.name for path in Path(project.env["TMPDIR"]).glob("niceeval-*/niceeval-*"))


def experiment(project, sandbox='"local"', extra=""):
    project.module(
        "experiments/e.py",
        f'experiment = ne.Experiment(agent=ne.CommandAgent(["sh"]), sandbox={sandbox}, {extra})',
    )


def test_reused_sandboxes_are_few_and_their_workdir_is_put_back(project):
    setup = 'ne.get_sandbox("local").setup("mkdir d; echo a > d/f").prepare("echo b >> d/f")'
    experiment(project, setup, "reuse_sandbox=True, max_concurrency=2")
    project.module(
        "evals/eval_e.py",
        """
        from common import log

        @ne.evaluation(cases=range(8))
        async def each(t, case):
            log(t.sandbox.id)
            assert (await t.sandbox.shell("ls -A; cat d/f")).stdout == "d\\na\\nb\\n"
            await t.send("echo x > .hidden; echo c >> d/f; mkdir -p new/deep; chmod 0 new d")
        """,
    )
    assert project.exp().counts["passed"] == 8
    assert len(set(logged(project))) == 2
    assert folders(project) == []


def test_a_file_in_a_shared_set_up_is_an_input_of_every_attempt_that_it_served(project):
    project.write("seed.txt", "one")
    project.module(
        "experiments/e.py",
        """
        async def seed(sandbox, ctx):
            await sandbox.upload("seed.txt")

        experiment = ne.Experiment(
            agent=ne.CommandAgent(["sh"]), sandbox=ne.get_sandbox("local").setup(seed),
            reuse_sandbox=True, max_concurrency=1,
        )
        """,
    )
    project.module(
        "evals/eval_e.py", "@ne.evaluation(cases=range(3))\nasync def e(t, c): t.score(1)"
    )
    project.exp()
    project.write("seed.txt", "two")
    assert [slot["changed"] for slot in project.json("exp", "--dry")["matrix"]] == [
        ["seed.txt"]
    ] * 3


GROUP = """
from common import log

chain = ne.Group("chain", on_lost="{on_lost}")

@ne.evaluation(group=chain, cases={{"c": "{last}", "a": "true", "b": "{middle}"}})
async def step(t, script):
    log((await t.sandbox.shell("echo x >> seen; wc -l < seen")).stdout.strip() + script)
    await t.sandbox.shell(script)
    t.check(await t.sandbox.run("true"), succeeded())
"""


def test_a_group_runs_in_id_order_on_one_sandbox_for_each_round_of_attempts(project):
    experiment(project, extra="attempts=2")
    project.module("evals/eval_e.py", GROUP.format(on_lost="stop", middle=": b", last=": c"))
    assert project.exp().counts["passed"] == 6
    assert logged(project) == ["1true", "2: b", "3: c"] * 2
    assert folders(project) == []


@pytest.mark.parametrize(("on_lost", "passed", "unstarted"), [("stop", 1, 1), ("replace", 2, 0)])
def test_a_group_that_loses_its_sandbox_stops_or_gets_another(project, on_lost, passed, unstarted):
    experiment(project)
    source = GROUP.format(on_lost=on_lost, middle="rm -rf $PWD", last="true")
    project.module("evals/eval_e.py", source)
    counts = project.exp(code=1).counts
    assert (counts["passed"], counts["errored"], counts["unstarted"]) == (passed, 1, unstarted)


def test_evals_of_a_group_that_describe_different_sandboxes_are_refused(project):
    experiment(project)
    project.module(
        "evals/eval_e.py",
        """
        def layer(case):
            return ne.Layer(env={case: "1"})

        @ne.evaluation(group=ne.Group("g"), cases=["a", "b"], sandbox=layer)
        async def each(t, case): ...
        """,
    )
    assert "share a sandbox in the group 'g'" in project.run("exp", code=1).stderr


MIXED = """
@ne.evaluation(cases={"passes": "true", "fails": "false", "errs": None})
async def each(t, program):
    await t.send(f"echo {program} > note")
    t.check(await t.sandbox.run(program.strip()), succeeded())
"""


def test_the_sandboxes_of_failed_and_errored_attempts_are_kept_entered_and_stopped(project):
    experiment(project)
    project.module("evals/eval_e.py", MIXED)
    project.exp(code=1)

    printed = project.run("exp", "--keep-sandbox", "e", code=1).stdout
    kept = {each["evalId"]: each["name"] for each in project.json("sandbox", "list")["sandboxes"]}
    assert kept.keys() == {"e/each/fails", "e/each/errs"}
    assert f"sandbox enter {kept['e/each/fails']}" in printed
    entered = subprocess.run(
        [NICEEVAL, "sandbox", "enter", kept["e/each/fails"]],
        input="cat note; exit 3",
        cwd=project.root,
        env=project.env,
        capture_output=True,
        text=True,
    )
    assert (entered.returncode, entered.stdout) == (3, "false\n")

    assert project.json("sandbox", "prune")["destroyed"] == []
    assert folders(project) == sorted(kept.values())
    project.run("sandbox", "stop", "--all")
    assert folders(project) == project.json("sandbox", "list")["sandboxes"] == []


def test_keeping_all_executes_even_what_passed(project):
    experiment(project)
    project.module("evals/eval_e.py", MIXED)
    project.exp(code=1)
    run = project.exp("--keep-sandbox=all", code=1)
    assert (run.counts["carried"], len(run.receipt["keptSandboxes"])) == (0, 3)


def test_prune_destroys_the_orphans_of_a_killed_run_and_nothing_of_a_live_one(project):
    experiment(project)
    project.module(
        "evals/eval_e.py",
        """
        import os, trio
        from common import log

        @ne.evaluation(cases={"a": 0, "b": 0, "c": 0})
        async def each(t, case):
            log(os.path.basename(t.sandbox.id))
            if "HANG" in os.environ:
                await trio.sleep_forever()
            t.score(1)
        """,
    )
    with project.start("exp", "e", "e/each/a", env={"HANG": "1"}) as killed:
        until(lambda: len(logged(project)) == 1)
        killed.kill()
    with project.start("exp", "e", "e/each/b", env={"HANG": "1"}) as live:
        try:
            until(lambda: len(logged(project)) == 2)
            orphan, in_use = logged(project)
            listed = project.json("sandbox", "list", "--orphans")["sandboxes"]
            assert [(each["name"], each["state"]) for each in listed] == [(orphan, "orphan")]
            codes = [each["code"] for each in project.exp("e", "e/each/c").diagnostics]
            assert "orphan-sandboxes" in codes

            assert project.json("sandbox", "prune")["destroyed"] == [orphan]
            assert folders(project) == [in_use]
        finally:
            live.terminate()
    assert folders(project) == project.json("sandbox", "list", "--all")["sandboxes"] == []


def test_another_hosts_sandbox_is_unverified_until_forced(project):
    experiment(project)
    project.module("evals/eval_e.py", MIXED)
    project.exp("e", "e/each/fails", "--keep-sandbox", code=1)
    elsewhere = json.dumps({"host": "far", "space": "other", "pid": os.getpid(), "started": "1"})
    with closing(sqlite3.connect(project.root / ".niceeval/record.sqlite")) as record, record:
        record.execute("UPDATE sandboxes SET kept_id=NULL, process=?", (elsewhere,))

    assert project.json("sandbox", "prune")["unverified"] == folders(project) != []
    project.run("sandbox", "prune", "--force")
    assert folders(project) == []


def test_cached_set_up_runs_once_by_content_and_its_files_are_every_attempts_inputs(project):
    project.write("seed.txt", "one")
    project.module("providers.py", SNAPSHOTTING)
    project.module(
        "experiments/e.py",
        """
        from common import log
        from providers import Snapshotting

        async def seed(sandbox, ctx):
            log("cached")
            await sandbox.upload("seed.txt")

        async def every_time(sandbox, ctx):
            log("uncached")

        layer = ne.Layer(provider=Snapshotting(), provider_name="stand-in")
        experiment = ne.Experiment(
            agent=ne.CommandAgent(["sh"]), sandbox=layer.setup(seed, cache=True).setup(every_time)
        )
        """,
    )
    project.module(
        "evals/eval_e.py",
        """
        from common import log

        @ne.evaluation(cases=range(4))
        async def each(t, case):
            log(await t.sandbox.read_text("seed.txt"))
            t.score(1)
        """,
    )
    project.exp()
    assert Counter(logged(project)) == {"prepare": 1, "cached": 1, "uncached": 4, "one": 4}
    project.exp("--rerun", "all")
    assert logged(project).count("cached") == 1

    project.write("seed.txt", "two")
    assert project.exp().counts["executed"] == 4
    assert (logged(project).count("cached"), logged(project).count("two")) == (2, 4)
    assert folders(project) == []


def test_time_that_a_provider_spends_queueing_is_not_the_attempts(project):
    project.module(
        "experiments/e.py",
        """
        import math, trio
        from niceeval_core.extend import untimed

        async def queue(sandbox, ctx):
            assert trio.current_effective_deadline() < math.inf
            with untimed():
                assert trio.current_effective_deadline() == math.inf
            assert trio.current_effective_deadline() < math.inf

        sandbox = ne.get_sandbox("local").setup(queue)
        experiment = ne.Experiment(agent=ne.CommandAgent(["sh"]), sandbox=sandbox)
        """,
    )
    project.module("evals/eval_e.py", "@ne.evaluation\nasync def e(t): t.score(1)")
    assert project.exp().counts["passed"] == 1
