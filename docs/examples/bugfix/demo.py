"""Run the scripted experiments, say what to try next, compare them and write their site."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

NICEEVAL = [
    os.path.relpath(Path(sys.executable).with_name("niceeval")),
    "-C",
    os.path.relpath(Path(__file__).parent),
]
SHOW = ["show", "--experiment", "scripted"]
SITE = Path(__file__).resolve().parent / ".niceeval/site"


def typed(*args: str) -> str:
    return shlex.join([*NICEEVAL, *args])


def run(*args: str) -> int:
    print(f"\n$ {typed(*args)}", flush=True)
    return subprocess.call([*NICEEVAL, *args])


def main() -> int:
    print("The real Claude Code fixes three bugs, with and without a skill. Hidden tests grade it.")
    print("The model is scripted: no key is used, nothing is spent, and one fix is meant to fail.")
    if code := run("exp", "scripted", "--allow-failures") or run(*SHOW):
        return code

    rows = json.loads(subprocess.check_output([*NICEEVAL, *SHOW, "--json"]))["rows"]
    for row in rows:
        if row["verdict"] not in ("passed", "failed"):
            print("\nThe demo is broken: an attempt could not be graded.")
            run("show", row["locator"])
            return 1

    print("\nThe scores and token costs above come from the script, not from a real model.")
    locator = min(rows, key=lambda row: row["verdict"] != "failed")["locator"]
    for purpose, args in {
        "See why the fix failed": ["show", locator],
        "See what the agent did": ["show", locator, "--execution"],
        "See what it changed": ["show", locator, "--diff"],
        "Ask a real model (needs ANTHROPIC_API_KEY; 18 paid attempts)": ["exp", "real"],
    }.items():
        print(f"\n{purpose}:\n  {typed(*args)}")

    compared = run("compare", "scripted/baseline", "scripted/with-skill")
    return compared or run("view", "--experiment", "scripted", "--out", str(SITE))


if __name__ == "__main__":
    sys.exit(main())
