import os

from faults import SHARES, fault_of

import niceeval_core as ne

PROVIDER = os.environ["SOAK_PROVIDER"]
SETTINGS = {"image": os.environ["SOAK_IMAGE"], "network": False} if PROVIDER == "docker" else {}
# About an attempt's length, so that the time-out comes in every phase.
HURRIED_SECONDS = 3 if PROVIDER == "docker" else 0.4


def failing_on(fault):
    async def step(sandbox, ctx):
        if fault_of(ctx.eval_id or "") == fault:
            await sandbox.shell("sleep 900 & exit 3", check=True)

    return step


experiments = {
    name: ne.Experiment(
        agent=ne.CommandAgent(["sh", "-c", 'eval "$(cat)"']),
        sandbox=ne.get_sandbox(PROVIDER, env={"SOAK_RUN": os.environ["SOAK_RUN"]}, **SETTINGS)
        .prepare(failing_on("failing-step"))
        .teardown(failing_on("failing-teardown")),
        evals=[f"soak/{name}/"],
        max_concurrency=seats,
        reuse_sandbox=name == "reused",
        timeout=HURRIED_SECONDS if name == "hurried" else 300,
    )
    for name, (_share, seats) in SHARES.items()
}
