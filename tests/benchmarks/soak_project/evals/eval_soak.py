import os
import shutil

import trio
from faults import FAULTS, cases, fault_of

import niceeval_core as ne
from niceeval_core.expect import includes, succeeded


async def suffer(t, case):
    fault = fault_of(case)
    if fault == "rate-limit":
        await t.sandbox.shell('touch "$HOME/refuse"', check=True)
    script = 'REFUSE="$HOME/refuse"; ' + FAULTS[fault].script
    turn = await t.send(script, timeout=0.5 if fault == "turn-time-out" else None)
    t.check(turn.message, includes("done"), stop=True)
    if fault == "lost-sandbox" and os.environ["SOAK_PROVIDER"] == "local":
        shutil.rmtree(t.sandbox.workdir)
    elif fault == "lost-sandbox":
        await trio.run_process(["docker", "kill", t.sandbox.provided.id], capture_stdout=True)
    t.check(await t.sandbox.run("cat", "result.txt"), succeeded())


@ne.evaluation(cases=cases("fresh"), key=str)
async def fresh(t, case):
    await suffer(t, case)


@ne.evaluation(cases=cases("reused"), key=str)
async def reused(t, case):
    await suffer(t, case)


@ne.evaluation(cases=cases("grouped"), key=str, group=ne.Group("soak", on_lost="replace"))
async def grouped(t, case):
    await suffer(t, case)


@ne.evaluation(cases=cases("hurried"), key=str)
async def hurried(t, case):
    await suffer(t, case)
    await t.sandbox.run("sleep", "900")
