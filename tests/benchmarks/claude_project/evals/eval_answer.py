import os

import job

import niceeval_core as ne
from niceeval_core.expect import includes

CASES = [{"id": str(number), "prompt": job.prompt(number)} for number in range(job.COUNT)]


@ne.evaluation(cases=CASES, key="id")
async def answer(t, case):
    await t.sandbox.checkout(os.environ["BENCH_REPOSITORY"])
    await t.send(case["prompt"])
    t.check(await t.sandbox.read_text("answer.txt"), includes(job.NEEDLE))
