import job

import niceeval_core as ne
from niceeval_core.expect import includes

CASES = [{"id": str(number), "prompt": job.prompt(number)} for number in range(job.COUNT)]


@ne.evaluation(cases=CASES, key="id")
async def files(t, case):
    await t.sandbox.write_text("/tmp/in.txt", case["prompt"])
    for command in job.COMMANDS[:-1]:
        await t.sandbox.run("sh", "-c", command, check=True)
    await t.send("Copy in.txt to out.txt.")
    t.check(await t.sandbox.read_text("/tmp/out.txt"), includes(job.NEEDLE))
