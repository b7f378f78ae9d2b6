"""Running task folders with niceeval, and with the real Harbor, for their rewards."""

import json
import shutil
import subprocess
from pathlib import Path

import niceeval_core as ne
from support.harbor import harbor_python
from support.projects import CHECKOUT

TASKS = CHECKOUT / "tests/plugins/harbor/tasks"


def add_tasks(project, *names, under="evals"):
    for name in names:
        shutil.copytree(TASKS / name, project.root / under / name)


def add_experiments(project, *agents, more=""):
    for agent in agents:
        text = f'experiment = ne.Experiment(agent="{agent}", sandbox="docker", {more})'
        project.module(f"experiments/{agent}.py", text)


def our_rewards(project):
    """By agent and task. None stands for an error."""
    found = {}
    with ne.open_record(project.root / ".niceeval") as record:
        for attempt in record.latest().attempts:
            checks = (c for c in attempt.checks() or () if c.section is None and c.points is None)
            rewards = {check.label.split()[0]: float(check.actual) for check in checks}
            found[attempt.experiment_id, attempt.eval_id] = None if attempt.error else rewards
    return found


def harbors_rewards(engine, tasks, scratch, env):
    """The same, from Harbor's own runs. It is on the engine's network, which reaches nothing."""
    plugins = scratch / "home/.docker/cli-plugins"
    plugins.mkdir(parents=True)
    if compose := shutil.which("docker-compose", path=engine.env["PATH"]):
        (plugins / "docker-compose").symlink_to(compose)
    env = {**env, **engine.env, "HOME": str(scratch / "home"), "HARBOR_TELEMETRY": "0"}
    # A plain engine has no buildx.
    env |= {"DOCKER_BUILDKIT": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    job = {
        "jobs_dir": str(scratch / "jobs"),
        "n_concurrent_trials": 8,
        "agents": [{"name": "oracle"}, {"name": "nop"}],
        "tasks": [{"path": str(task)} for task in tasks],
    }
    (scratch / "job.json").write_text(json.dumps(job))
    harbor = str(Path(harbor_python()).with_name("harbor"))
    command = engine.inside(harbor, "run", "--config", "job.json", "--yes", "--quiet")
    done = subprocess.run(command, cwd=scratch, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    found = {}
    for file in scratch.glob("jobs/*/*/result.json"):
        result = json.loads(file.read_text())
        key = result["config"]["agent"]["name"], Path(result["config"]["task"]["path"]).name
        found[key] = (result["verifier_result"] or {}).get("rewards")
    return found
