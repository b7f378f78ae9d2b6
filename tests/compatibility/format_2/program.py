"""A user's program, written against format 2's release. It must keep working, and never changes."""

import json
import subprocess
import sys
from pathlib import Path

import niceeval_core as ne
from niceeval_core import reports


def niceeval(*arguments):
    program = Path(sys.executable).with_name("niceeval")
    command = [program, *arguments, "--json", "--record", "record"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout.splitlines()[-1])


plan = niceeval("exp", "--dry", "--rerun", "drifted")
assert plan["reused"] == 19
assert not any(slot.get("drifted") for slot in plan["matrix"])
assert ne.run(rerun="drifted", record="record").receipt.counts.carried == 19

gate = ("--gate", "--require", "no-worse", "--margin", "5")
compared = niceeval("compare", "shop/old", "shop/new", *gate)
assert (compared["verdict"], compared["wins"], compared["gate"]["passed"]) == ("better", 7, True)
measured = niceeval("compare", "shop/old", "shop/new", "--metric", "lookups", "--lower-is-better")
assert measured["ties"] == 7
assert len(niceeval("show", "--experiment", "shop/new", "--tag", "odd")["rows"]) == 3
decided = niceeval("exp", "shop/old,shop/new", "--until-decided", "--allow-failures")
assert decided["decision"]["verdict"] == "better"

with ne.open_record("record") as record:
    attempt = next(iter(record.latest(["shop/new"]).attempts))
    assert isinstance(attempt, reports.Attempt)
    assert isinstance(attempt.transcript(), ne.Transcript)
    assert [message.role for message in attempt.transcript().messages] == ["user", "assistant"]
    assert attempt.metrics == {"lookups": 1, "messages": 2}
    assert attempt.user_usage.input_tokens == 20

cleaned = niceeval("clean", "--superseded", "--older-than", "1s", "--yes")["superseded"]
assert {"attempts", "bytes", "removedRunIds", "thinnedRunIds", "experiments"} <= cleaned.keys()
assert niceeval("exp", "--dry")["reused"] == 19
