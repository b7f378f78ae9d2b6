"""Our own tasks on a real Docker engine. HARBOR_ALL=1 has the real Harbor run all of them."""

import json
import os
import shutil

import pytest

from support.claude import claude_binary
from support.harbor_tasks import TASKS, add_experiments, add_tasks, harbors_rewards, our_rewards
from support.projects import Invocation

ONE, ZERO = {"reward": 1}, {"reward": 0}
# With oracle, and with nop. None is an error.
REWARDS = {
    "hello": (ONE, ZERO),
    "prebuilt": (ONE | {"env": 1, "starts_at_root": 1}, ZERO | {"env": 1, "starts_at_root": 1}),
    "users": (ONE, ZERO),
    "entrypoint": (ONE, ZERO),
    "sidecar": (ONE, ZERO),
    "separate": (ONE, ZERO),
    "steps": ({"reward": 1, "style": 0.25}, {"reward": 0.25, "style": 0.375}),
    "final-step": (ONE, ZERO),
    "equipped": (ONE, ZERO),
    "slow-agent": (ONE, ZERO),
    "slow-verifier": (None, None),
    "no-reward": (None, None),
    "backwards": (ZERO, ONE),
}
HOST = {"TASK_COLOUR": "blue"}


def expected(names):
    pairs = ((name, zip(("oracle", "nop"), REWARDS[name], strict=True)) for name in names)
    return {(agent, name): rewards for name, pair in pairs for agent, rewards in pair}


def test_every_task_gives_its_rewards_and_the_broken_one_is_reported(engine, project):
    assert sorted(REWARDS) == sorted(os.listdir(TASKS))
    add_tasks(project, *REWARDS)
    add_experiments(project, "oracle", "nop", more="max_concurrency=4")
    project.env |= HOST

    run = project.exp("--max-concurrency", 4, code=1)

    assert our_rewards(project) == expected(REWARDS)
    ended = {(each["experimentId"], each["evalId"]): each for each in run.finished}
    for key, rewards in expected(REWARDS).items():
        verdict = "errored" if not rewards else "passed" if rewards["reward"] == 1 else "failed"
        assert ended[key]["verdict"] == verdict
        assert ended[key]["score"] == (rewards and rewards["reward"])
    assert {key: each["error"]["code"] for key, each in ended.items() if each["error"]} == {
        ("oracle", "slow-verifier"): "verifier-timeout",
        ("nop", "slow-verifier"): "verifier-timeout",
        ("oracle", "no-reward"): "reward-unreadable",
        ("nop", "no-reward"): "reward-missing",
    }
    assert "nothing to test" in ended["nop", "no-reward"]["error"]["message"]
    assert {each["evalId"] for each in run.diagnostics if each["code"] == "broken-task"} == {
        "backwards"
    }
    report = project.json("broken-tasks", code=1)
    assert project.json("broken-tasks", code=1, env={"NICEEVAL_LANG": "zh_CN"}) == report
    assert (report["sound"], report["broken"], report["unchecked"]) == (10, 1, 2)
    assert [(f["evalId"], f["agent"]) for f in report["findings"] if f["problem"] == "broken"] == [
        ("backwards", "nop"),
        ("backwards", "oracle"),
    ]
    assert "backwards  nop: it passes with no work" in project.run("broken-tasks", code=1).stdout
    assert project.json("exp", "--dry")["reused"] == 22
    assert project.run("sandbox", "list", "--all").stdout.count("niceeval-") == 0


@pytest.mark.timeout(900)
def test_the_real_harbor_gives_the_same_rewards(engine, tmp_path):
    names = REWARDS if os.environ.get("HARBOR_ALL") else ["prebuilt", "steps"]

    found = harbors_rewards(engine, [TASKS / name for name in names], tmp_path, HOST)

    assert found == expected(names)


def test_an_edit_to_any_file_makes_its_own_task_stale(engine, project):
    add_tasks(project, "hello", under="suite")
    add_tasks(project, "final-step", under="suite/more")
    project.write("evals/eval_all.py", 'import niceeval_harbor as h\nsuite = h.load_tasks("suite")')
    add_experiments(project, "oracle", "nop")
    task = project.root / "suite/hello"
    (task / "tests/.env").write_text("A=1\n")
    (task / "tests/.harborignore").write_text("*.bak\n!kept.bak\n.env\n")
    project.exp("--allow-failures")
    assert project.run("broken-tasks").stdout == "2 sound, 0 broken, 0 unchecked\n"

    def stale():
        plan = project.json("exp", "oracle", "--dry")["matrix"]
        return [slot["evalId"] for slot in plan if slot["action"] == "execute"]

    for name in ("task.toml", "instruction.md", "tests/old.bak", "tests/.env", "new.txt"):
        file, before = task / name, (task / name).read_text() if name != "new.txt" else None
        file.write_text(f"{before}# edited\n")
        assert stale() == ["all/suite/hello"], name
        file.unlink() if before is None else file.write_text(before)
    assert stale() == []
    (task / "solution/solve.sh").chmod(0o755)
    assert stale() == ["all/suite/hello"]
    assert project.json("broken-tasks", code=1)["unchecked"] == 1


def test_a_task_is_regraded_only_if_it_opts_in(engine, project):
    add_tasks(project, "backwards")
    shutil.copytree(project.root / "evals/backwards", project.root / "evals/opted")
    with (project.root / "evals/opted/task.toml").open("a") as file:
        file.write("[metadata.niceeval]\nregrade = true\n")
    add_experiments(project, "oracle")
    assert project.exp(code=1).counts["failed"] == 2
    for test in project.root.glob("evals/*/tests/test.sh"):
        test.write_text(test.read_text().replace("! -e", "-e"))

    assert project.exp("--regrade", code=1).verdicts == {"opted": "passed"}


def test_a_step_that_cannot_start_is_an_error_unless_the_agent_has_already_failed(engine, project):
    add_tasks(project, "final-step")
    toml = project.read("evals/final-step/task.toml").replace('"final"', '"mean"')
    check = 'healthcheck = { command = "false", retries = 1 }'
    project.write("evals/final-step/task.toml", toml + check)
    test = project.root / "evals/final-step/tests/test.sh"
    test.write_text(test.read_text().replace("= 2", "= 1"))
    add_experiments(project, "oracle", "nop")

    ended = {each["experimentId"]: each for each in project.exp(code=1).finished}

    assert ended["nop"]["verdict"] == "failed"
    assert ended["oracle"]["error"]["code"] == "task-not-ready"


def test_the_real_claude_code_gets_the_tasks_user_server_and_skill(engine, project):
    add_tasks(project, "equipped")
    project.module(
        "experiments/claude.py",
        f"""
        from niceeval_testkit import Call, Conversation, ScriptedModel

        script = Call("Skill", {{"skill": "vaults"}}), Call("mcp__vault__open", {{}}), "Done."
        model = ScriptedModel(Conversation(*script), host={engine.gateway!r})

        async def install(sandbox, ctx):
            await sandbox.upload({claude_binary()!r}, "/opt/cli/claude")

        experiment = ne.Experiment(
            agent=ne.get_adapter(
                "claude-code",
                executable="/opt/cli/claude",
                base_url=model.url,
                api_key=model.api_key,
            ),
            sandbox=ne.get_sandbox("docker").setup(install),
            model="claude-sonnet-4-6",
            plugins=[model],
        )
        """,
    )

    run = Invocation(engine.niceeval(project, "exp", "--json").stdout)

    events = project.json("show", run.finished[0]["locator"])["events"]
    assert "skill_loaded" in [event["type"] for event in events]
    assert "It is open." in json.dumps(events)
