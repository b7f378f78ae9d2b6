"""A record that is full, read-only, damaged or too new: a clear message, and nothing lost."""

import contextlib
import json
import resource
import shutil
import sqlite3
import subprocess

import pytest

from support import needs
from support.projects import NICEEVAL, Invocation

EXPERIMENT = """
import os

@ne.agent
def bot(prompt):
    with open("calls.log", "a") as log:
        print(prompt, file=log)
    return prompt + os.urandom(10_000).hex()

experiment = ne.Experiment(agent=bot, max_concurrency=2)
"""
EVAL = """
@ne.evaluation
async def {name}(t):
    t.check((await t.send("{name}")).message, includes("{name}"))
"""
MANY = """
@ne.evaluation(cases=[{"id": str(number)} for number in range(200)], key="id")
async def many(t, case):
    t.check((await t.send(case["id"])).message, includes(case["id"]))
"""
COMMANDS = [("exp",), ("exp", "--dry"), ("show",)]


def calls(project):
    """The prompts that the agent got since this was last asked."""
    log = project.root / "calls.log"
    prompts = log.read_text().split() if log.exists() else []
    log.unlink(missing_ok=True)
    return prompts


def files(project):
    return {file.name: file.read_bytes() for file in (project.root / ".niceeval").iterdir()}


def sql(project, statement, *values):
    file = project.root / ".niceeval/record.sqlite"
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as record:
        return record.execute(statement, values).fetchall()


def run(project, *argv, **options):
    done = subprocess.run(
        argv,
        cwd=project.root,
        env=project.env,
        capture_output=True,
        text=True,
        timeout=240,
        **options,
    )
    return without_traceback(done)


def niceeval(project, *args):
    return without_traceback(project.run(*args, code=None))


def without_traceback(done):
    assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
    return done


def with_own_mounts(project, script, *args):
    """Run a shell script, with niceeval as `$0`, whose mounts no other process sees."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    probe = [*unshare, "mount", "-t", "tmpfs", "none", "experiments"]
    if not shutil.which("unshare") or run(project, *probe).returncode != 0:
        # Not a tool that CI could install: the same faults are also made without mounts.
        pytest.skip("mounting in a private namespace is not allowed here")
    return run(project, *unshare, "sh", "-c", script, NICEEVAL, *args)


def assert_refused(done, *words):
    assert done.returncode == 1, done.stdout + done.stderr
    for word in (".niceeval", "fix:", *words):
        assert word in done.stdout + done.stderr


@pytest.fixture
def stored(project):
    """Three passed attempts, each from a file of its own. Gives their locators by name."""
    project.module("experiments/main.py", EXPERIMENT)
    for name in "abc":
        project.module(f"evals/eval_{name}.py", EVAL.format(name=name))
    finished = project.exp().finished
    calls(project)
    return {each["evalId"][0]: each["locator"] for each in finished}


def shown(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return {row["locator"] for row in json.loads(done.stdout)["rows"]} - {None}


def assert_stopped_when_full_and_resumes(project, stored, done):
    events = [json.loads(line) for line in done.stdout.splitlines()]
    reported = {each["locator"] for each in events if each["type"] == "attempt.finished"}
    reported -= set(stored.values())
    assert done.returncode == 1, done.stdout + done.stderr
    assert "the disk is full" in done.stdout
    assert "record-full" in [each.get("code") for each in events]
    assert 0 < len(reported) <= len(calls(project)) <= len(reported) + 2 < 100

    assert sql(project, "PRAGMA integrity_check") == [("ok",)]
    assert shown(project.run("show", "--json")) == reported | set(stored.values())
    resumed = project.exp().counts
    assert (resumed["carried"], resumed["passed"]) == (len(reported) + 3, 203)
    assert len(calls(project)) == 200 - len(reported)


def test_a_file_size_limit_stops_dispatch_and_keeps_all_that_was_reported(project, stored):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    project.module("evals/eval_many.py", MANY)
    done = run(project, NICEEVAL, "exp", "--json", preexec_fn=limit_files)
    assert_stopped_when_full_and_resumes(project, stored, done)


def on_a_small_disk(project, script, *args):
    """The record is on a disk of 1.5 MB for as long as the script runs."""
    around = f"""
        cp -R .niceeval ../moved && mount -t tmpfs -o size=1500k none .niceeval || exit 99
        cp ../moved/* .niceeval && rm -r ../moved
        {script}
        code=$?
        cp -R .niceeval ../moved && umount .niceeval && cp ../moved/record.* .niceeval
        rm -r ../moved; exit $code
    """
    return with_own_mounts(project, around, *args)


def test_a_disk_that_fills_up_stops_dispatch_and_keeps_all_that_was_reported(project, stored):
    project.module("evals/eval_many.py", MANY)
    done = on_a_small_disk(project, '"$0" exp --json')
    assert_stopped_when_full_and_resumes(project, stored, done)


def on_a_full_disk(project, *args):
    return on_a_small_disk(project, 'cat /dev/zero > .niceeval/filler 2>&-; "$0" "$@"', *args)


def on_a_read_only_mount(project, *args):
    script = 'mount --bind .niceeval .niceeval && mount -o remount,bind,ro .niceeval && "$0" "$@"'
    return with_own_mounts(project, script, *args)


def without_write_permission(project, *args):
    folder = project.root / ".niceeval"
    modes = {path: path.stat().st_mode for path in (folder, *folder.iterdir())}
    as_anyone = []
    if folder.stat().st_uid == 0:
        if not shutil.which("setpriv"):
            needs.missing("setpriv is needed to hold root to a file's permissions")
        as_anyone = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    try:
        for path, mode in modes.items():
            path.chmod(mode & ~0o222)
        return run(project, *as_anyone, NICEEVAL, *args)
    finally:
        for path, mode in modes.items():
            path.chmod(mode)


@pytest.mark.parametrize(
    ("hindered", "cause"),
    [
        (on_a_full_disk, "the disk is full"),
        (on_a_read_only_mount, "read-only"),
        (without_write_permission, "read-only"),
    ],
)
def test_a_record_that_cannot_be_written_refuses_a_run_and_can_still_be_read(
    project, stored, hindered, cause
):
    project.module("evals/eval_d.py", EVAL.format(name="d"))
    before = files(project)["record.sqlite"]

    assert_refused(hindered(project, "exp"), cause)
    assert calls(project) == []
    assert shown(hindered(project, "show", "--json")) == set(stored.values())
    assert hindered(project, "show", stored["a"]).returncode == 0
    plan = json.loads(hindered(project, "exp", "--dry", "--json").stdout)
    assert (plan["total"], plan["reused"]) == (4, 3)

    assert files(project)["record.sqlite"] == before
    assert project.exp().counts["carried"] == 3


OF_B = "(SELECT number FROM attempts WHERE eval_id='b/b')"
DAMAGE = {
    "verdict": f"UPDATE attempts SET verdict='pa55ed' WHERE number={OF_B}",
    "duration": f"UPDATE attempts SET duration_seconds='soon' WHERE number={OF_B}",
    "details": f"UPDATE attempts SET details=x'7bff' WHERE number={OF_B}",
    "evidence": f"UPDATE evidence SET body=substr(body, 1, 99) WHERE attempt={OF_B}",
    "no evidence": f"DELETE FROM evidence WHERE attempt={OF_B}",
}
FILE_DAMAGE = {
    "blob": "UPDATE blobs SET data=x'00' WHERE instr(data, CAST('def b(' AS BLOB))",
    "no blob": "DELETE FROM blobs WHERE instr(data, CAST('def b(' AS BLOB))",
}


@pytest.mark.parametrize("part", DAMAGE)
def test_a_damaged_attempt_is_named_and_run_again_and_its_neighbours_are_reused(
    project, stored, part
):
    sql(project, DAMAGE[part])

    attempt = niceeval(project, "show", stored["b"])
    assert attempt.returncode in (0, 1)
    assert stored["b"] in attempt.stdout + attempt.stderr
    assert "damaged" in attempt.stdout + attempt.stderr
    assert {stored["a"], stored["c"]} <= shown(niceeval(project, "show", "--json"))
    matrix = project.json("exp", "--dry")["matrix"]
    assert [slot["action"] for slot in matrix] == ["reuse", "execute", "reuse"]
    plan = niceeval(project, "exp", "--dry")
    assert "damaged" in plan.stdout + plan.stderr

    again = Invocation(niceeval(project, "exp", "--json").stdout)
    assert (again.counts["carried"], again.counts["passed"], calls(project)) == (2, 3, ["b"])
    (warning,) = again.diagnostics
    assert warning["code"] == "damaged-attempt"
    assert stored["b"] in warning["message"]

    healed = shown(project.run("show", "--json"))
    assert len(healed - {stored["b"]}) == 3
    for locator in healed:
        project.run("show", locator, "--source")
    assert project.exp().counts["carried"] == 3


@pytest.mark.parametrize("part", FILE_DAMAGE)
def test_a_damaged_file_that_attempts_share_costs_no_result_and_is_mended_by_a_rerun(
    project, stored, part
):
    sql(project, FILE_DAMAGE[part])

    assert "a stored file is damaged" in project.run("show", stored["b"]).stdout
    assert (project.exp().counts["carried"], calls(project)) == (3, [])

    project.exp("--rerun", "all")
    assert "def b(" in project.run("show", stored["b"], "--source").stdout


def assert_every_command_is_refused_and_changes_nothing(project, stored, code, *words):
    before = files(project)
    for command in (*COMMANDS, ("show", stored["a"]), ("accept", stored["a"]), ("clean", "--yes")):
        assert_refused(niceeval(project, *command), *words)
        assert files(project) == before, command
    for command in COMMANDS:
        assert project.json(*command, code=1)["code"] == code
    assert calls(project) == []


def test_a_file_that_is_not_a_database_is_refused_and_kept(project, stored):
    project.write(".niceeval/record.sqlite", "notes that someone saved here\n" * 200)
    assert_every_command_is_refused_and_changes_nothing(
        project, stored, "record-damaged", "not a record"
    )


def test_another_programs_database_is_refused_and_kept(project, stored):
    (project.root / ".niceeval/record.sqlite").unlink()
    sql(project, "CREATE TABLE customers (name)")
    assert_every_command_is_refused_and_changes_nothing(
        project, stored, "record-damaged", "not a record"
    )


def test_a_file_that_was_cut_short_is_refused_and_kept(project, stored):
    (project.root / ".niceeval/record.sqlite").write_bytes(files(project)["record.sqlite"][:9000])
    assert_every_command_is_refused_and_changes_nothing(
        project, stored, "record-damaged", "damaged"
    )


@pytest.mark.parametrize("left_a_log", [False, True], ids=["closed", "killed"])
def test_a_newer_format_is_refused_by_version_and_producer_and_left_untouched(
    project, stored, left_a_log
):
    folder = project.root / ".niceeval"
    with contextlib.closing(sqlite3.connect(folder / "record.sqlite")) as newer:
        newer.executescript(
            "UPDATE meta SET value='niceeval 9.1' WHERE key='producer'; PRAGMA user_version=99"
        )
        while_open = files(project)
    if left_a_log:
        for name, data in while_open.items():
            (folder / name).write_bytes(data)

    assert_every_command_is_refused_and_changes_nothing(
        project, stored, "record-newer", "version 99", "niceeval 9.1", "upgrade"
    )
