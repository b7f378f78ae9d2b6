import os

import niceeval_core as ne
from niceeval_core.expect import equals, excludes
from niceeval_core.extend import read_lines

TRIAL, SIZE = os.environ["TRIAL"], int(os.environ["SIZE"])
PRINT = f"head -c {SIZE} /dev/zero | tr '\\0' x"


# With the three evals below, the project has SIZE.
@ne.evaluation(cases=range({"cases": SIZE - 3, "attempts": 1000}.get(TRIAL, 1)), key=str)
async def plan(t, case):
    t.check((await t.send("1")).message, equals("x"))


@ne.evaluation(sandbox=ne.get_sandbox("local"))
async def output(t):
    t.check((await t.sandbox.shell(PRINT)).stdout, excludes("needle"))


@ne.evaluation(sandbox=ne.get_sandbox("local"))
async def line(t):
    async with t.sandbox.open_process(["sh", "-c", PRINT]) as process:
        t.check([len(line) async for line in read_lines(process.stdout)], equals([SIZE]))


@ne.evaluation
async def record(t):
    t.check(len((await t.send(str(SIZE))).message), equals(SIZE))
