"""A user's program, written against format 2's release. It must keep working, and never changes."""

import json
import subprocess
import sys
from pathlib import Path

import niceeval_core as ne


def niceeval(*arguments):
    program = Path(sys.executable).with_name("niceeval")
    command = [program, *arguments, "--json", "--record", "record"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout.splitlines()[-1])


plan = niceeval("exp", "--dry", "--rerun", "drifted")
assert plan["reused"] == 3
assert not any(slot.get("drifted") for slot in plan["matrix"])
assert ne.run(rerun="drifted", record="record").receipt.counts.carried == 3

cleaned = niceeval("clean", "--superseded", "--older-than", "1s", "--yes")["superseded"]
assert {"attempts", "bytes", "removedRunIds", "thinnedRunIds", "experiments"} <= cleaned.keys()
assert niceeval("exp", "--dry")["reused"] == 3
