"""From a task's folder to an eval."""

import glob
import json
from pathlib import Path
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_harbor import trial
from niceeval_harbor.config import Config, read_config
from niceeval_harbor.containers import describe_mcp_server
from niceeval_harbor.messages import UNSUPPORTED
from niceeval_harbor.network import plugins_for
from niceeval_harbor.solving import solve
from niceeval_harbor.task import Task, read_task
from niceeval_harbor.variables import UNSET


def evaluation_of(folder: Path, options: dict[str, Any]) -> object:
    config = read_config(folder / "task.toml", options)

    async def run(t: ne.Trial) -> None:
        await trial.attempt(task, t)

    keys = _described(config)
    try:
        task = read_task(folder, config)
        keys |= {"sandbox": _layer(task), "inputs": [glob.escape(str(folder))]}
        keys |= {"timeout": seconds} if (seconds := task.seconds) else {}
        if task.policy or any(step.verifier.policy for step in task.steps):
            keys["plugins"] = plugins_for(task.policy)
    except ne.ConfigError as error:
        if error.code not in (UNSUPPORTED, UNSET):
            raise
        keys["refusal"] = error
    # With no name of its own, a collected eval has its folder's.
    run.__name__, run.__doc__ = "", config.task.description if config.task else ""
    return ne.evaluation(solution=solve, **keys)(run)


def _described(config: Config) -> dict[str, Any]:
    metadata = config.metadata.model_extra or {}
    written = metadata.get("tags")
    tags = [
        *(config.task.keywords if config.task else ()),
        *(written if type(written) is list else ()),
    ]
    return {
        "tags": list(dict.fromkeys(["harbor", *(tag for tag in tags if tag and type(tag) is str)])),
        # TOML has dates and NaN, and JSON has neither.
        "metadata": json.loads(json.dumps(metadata, default=str), parse_constant=str),
        "regrade": config.metadata.niceeval.regrade,
    }


def _layer(task: Task) -> ne.Layer:
    set_up = trial.SetUp(task)

    async def start_task(sandbox: ne.Sandbox, ctx: ne.Context) -> None:
        await set_up.run(sandbox, ctx)

    settings = task.config.environment
    servers = {each.name: describe_mcp_server(each, task.file) for each in settings.mcp_servers}
    apart = {step.companion: step.verifier.container for step in task.steps}
    return attrs.evolve(
        task.container.layer,
        agent_inside=True,
        agent_user=task.steps[0].agent_user,
        mcp_servers=servers,
        skills_dir=settings.skills_dir or None,
        companions={name: container.layer for name, container in apart.items() if container},
    ).setup(start_task)
