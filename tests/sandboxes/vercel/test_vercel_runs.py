"""`niceeval exp` with sandbox="vercel", against the stand-in."""

import pytest

from support.processes import until
from support.vercel_standin import TOKEN

SAY_HELLO = """
    t.check((await t.send("hello")).message, includes("hello"))
"""


@pytest.fixture
def define(project, service):
    project.env |= service.env

    def define(body=SAY_HELLO, agent="cat", settings="", steps=""):
        project.module(
            "experiments/main.py",
            f"experiment = ne.Experiment(agent=ne.CommandAgent(['sh', '-c', {agent!r}]),\n"
            f"    sandbox=ne.get_sandbox('vercel', api_url={service.url!r}, {settings}){steps})",
        )
        project.module("evals/eval.py", f"@ne.evaluation\nasync def task(t):{body}")

    return define


def test_set_up_is_cached_a_kept_sandbox_is_stopped_and_results_are_reused(
    project, service, define
):
    steps = ".setup('echo hello > made', cache=True)"
    define(agent="cat made", settings="network=False", steps=steps)

    assert list(project.exp("--attempts", 2, "--keep-sandbox=all").verdicts.values()) == ["passed"]
    made = len(service.requests["create"])
    project.exp("--attempts", 2, env={"VERCEL_TOKEN": "another-token"})

    assert len(service.requests["create"]) == made
    assert sum("echo hello > made" in each["args"] for each in service.requests["start"]) == 1
    assert [each.session.status for each in service.boxes.values()] == ["stopped"] * 3
    stored = (file for file in (project.root / ".niceeval").rglob("*") if file.is_file())
    assert not any(TOKEN.encode() in file.read_bytes() for file in stored)


def test_a_sandbox_that_reaches_its_time_limit_errors_the_attempt(project, service, define):
    define(agent="sleep 600")

    with project.start("exp", "--json") as process:
        until(lambda: process.poll() is not None or "sleep 600" in repr(service.requests["start"]))
        service.expire(next(iter(service.boxes)))
        output = process.communicate()[0]

    assert '"errored"' in output.split('"attempt.finished"')[1].splitlines()[0]
    assert "sandbox-lost" in output
    assert service.boxes == {}


def test_after_kill_9_during_create_the_orphan_is_listed_and_pruned(project, service, define):
    define()
    service.may_answer.clear()

    with project.start("exp") as process:
        until(lambda: process.poll() is not None or service.boxes)
        process.kill()

    [orphan] = project.json("sandbox", "list", "--orphans")["sandboxes"]
    assert project.json("sandbox", "prune")["destroyed"] == [orphan["name"]]
    assert service.boxes == {}


def test_a_size_that_vercel_lacks_is_refused_before_the_run(project, service, define):
    define(settings="memory_mb=512")

    done = project.run("exp", "--dry", code=1)

    assert "2048 MB for each" in done.stderr
    assert not service.requests


def test_with_no_token_nothing_starts_and_the_fix_is_named(project, service, define):
    define()

    done = project.run("exp", code=None, env={"VERCEL_TOKEN": ""})

    assert done.returncode != 0
    assert "set VERCEL_TOKEN" in done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    assert not service.requests
