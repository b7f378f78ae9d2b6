import job

import niceeval_core as ne
from niceeval_core.expect import includes

CASES = [{"id": str(number), "prompt": job.prompt(number)} for number in range(job.COUNT)]


@ne.evaluation(cases=CASES, key="id")
async def echo(t, case):
    t.check((await t.send(case["prompt"])).message, includes(job.NEEDLE))
