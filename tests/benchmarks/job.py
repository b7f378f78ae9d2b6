"""What one case does, the same for every harness. It needs only the standard library.

run.py names the job in the environment, which a project and a peer's script can both read.
"""

import asyncio
import os
import random

KIND = os.environ["BENCH_KIND"]
COUNT = int(os.environ["BENCH_COUNT"])
CONCURRENCY = int(os.environ["BENCH_CONCURRENCY"])
NEEDLE = "needle"
# In a container, between writing /tmp/in.txt and reading /tmp/out.txt.
COMMANDS = ["echo hello", "ls /tmp", "cp /tmp/in.txt /tmp/out.txt"]
IMAGE = "testbase:local"


def prompt(number):
    return f"case {number} {NEEDLE}"


async def call_tool(text):
    """The output of the agent's one tool call. No model is called."""
    if KIND == "sleep":
        await asyncio.sleep(1)
    if KIND == "large":
        return random.Random(text).randbytes(2_500_000).hex()
    return text
