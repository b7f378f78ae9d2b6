"""What the soak's agent does for each fault, and how that attempt must end."""

import os
from typing import NamedTuple


class Fault(NamedTuple):
    script: str
    verdict: str


WORK = "echo done > result.txt; echo done"
STUBBORN = "(trap '' TERM; exec sleep 900)"
FAULTS = {
    "none": Fault(WORK, "passed"),
    "wrong-answer": Fault("echo no", "failed"),
    "crash": Fault(f"{STUBBORN} & echo half; kill -KILL $$", "errored"),
    "turn-time-out": Fault(f"{STUBBORN} & {STUBBORN}", "failed"),
    "rate-limit": Fault(
        f'rm "$REFUSE" 2>/dev/null && echo "HTTP 429" >&2 && exit 1; {WORK}', "passed"
    ),
    "lost-sandbox": Fault(f"{STUBBORN} & {WORK}", "errored"),
    "background-child": Fault(f"{STUBBORN} & setsid sleep 900 & {WORK}", "passed"),
    "chatty-child": Fault(f"while echo tick >&2; do sleep 0.2; done & {WORK}", "passed"),
    "failing-step": Fault(WORK, "errored"),
    "failing-teardown": Fault(WORK, "passed"),
    "flood": Fault(f"yes 'a line of output' | head -c 3000000; {WORK}", "passed"),
}
# Each experiment's share of the attempts, in twentieths, and its seats.
SHARES = {"fresh": (14, 14), "reused": (3, 3), "grouped": (2, 2), "hurried": (1, 1)}


def cases(experiment):
    """Names such as `17-crash`, with the faults evenly spread."""
    count = int(os.environ["SOAK_ATTEMPTS"]) * SHARES[experiment][0] // 20
    names = list(FAULTS)
    return [f"{number:06}-{names[number % len(names)]}" for number in range(count)]


def fault_of(eval_id):
    return eval_id.partition("-")[2]
