"""A kill at the memory limit is named, and no other kill is."""

import pytest

from niceeval_sandbox_docker.memory import kills_at_limit
from support.docker import IMAGE


@pytest.mark.parametrize(
    ("counters", "kills"),
    [
        ("low 0\nmax 9\noom 1\noom_kill 2\noom_group_kill 0\n", 2),
        ("low 0\nmax 0\noom 0\noom_kill 1\n", 0),
        ("oom_kill_disable 0\nunder_oom 0\noom_kill 1\npeak 1000\n", 1),
        ("oom_kill_disable 0\nunder_oom 0\noom_kill 1\npeak 300\n", 0),
        ("oom_kill_disable 0\nunder_oom 0\noom_kill 0\npeak 1000\n", 0),
    ],
)
def test_a_kill_counts_only_if_the_containers_own_limit_was_reached(counters, kills):
    assert kills_at_limit(counters, 1000) == kills


@pytest.mark.slow
def test_only_the_attempts_that_met_the_limit_are_told_so(engine, project):
    project.module(
        "evals/eval_it.py",
        """
        HOG = "python3 -c 'x = b\\"1\\" * 200_000_000'"
        SHARED = ne.Group("shared")

        @ne.evaluation
        async def agent(t):
            await t.send(f"exec {HOG}")

        @ne.evaluation(group=SHARED)
        async def child(t):
            t.check(await t.sandbox.shell(f"{HOG}; exit 1"), succeeded())

        @ne.evaluation(group=SHARED)
        async def later_kill(t):
            assert (await t.sandbox.shell("kill -9 $$")).exit_code == 137
        """,
    )
    sandbox = f'ne.get_sandbox("docker", image="{IMAGE}", memory_mb=64, network=False)'
    project.module(
        "experiments/main.py",
        f'experiment = ne.Experiment(agent=ne.CommandAgent(["sh"]), sandbox={sandbox})',
    )

    run = project.exp(code=None)

    assert run.verdicts == {"it/agent": "errored", "it/child": "failed", "it/later_kill": "passed"}
    assert sorted(each["evalId"] for each in run.diagnostics) == ["it/agent", "it/child"]
    for name in ("it/agent", "it/child"):
        assert "memory limit of 64 MB" in project.run("show", run.by_eval[name]["locator"]).stdout
