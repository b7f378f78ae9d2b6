"""Thousands of sandboxed attempts with injected faults: does anything grow, or stay behind?"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import psutil
from harnesses import HERE, NICEEVAL
from soak_project.faults import FAULTS, fault_of

sys.path.append(str(HERE.parent))
from support.docker import IMAGE, Engine

# How far the last quarter's median may lie above the second's. The first quarter warms up.
ALLOWED_GROWTH = {"MB": 10, "descriptors": 20, "threads": 8}


def sample(process):
    return process.memory_info().rss / 1e6, process.num_fds(), process.num_threads()


def run(folder, env):
    """The events of one `exp`, and a sample of its process for each finished attempt."""
    command = [NICEEVAL.program, "exp", "--json", "--allow-failures", "--max-concurrency", "20"]
    events, samples = [], []
    with psutil.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as process:
        for line in process.stdout:
            events.append(json.loads(line))
            if events[-1]["type"] == "attempt.finished":
                with contextlib.suppress(psutil.Error):
                    samples.append(sample(process))
    if process.returncode:
        raise SystemExit(f"exp exited with {process.returncode}: {events[-3:]}")
    return events, samples


def wrong_endings(finished, attempts):
    if len(finished) != attempts:
        yield f"{len(finished)} of {attempts} attempts finished"
    for event in finished:
        verdicts = {FAULTS[fault_of(event["evalId"])].verdict}
        if "/hurried/" in event["evalId"]:
            verdicts = (verdicts | {"errored"}) - {"passed"}
        if event["verdict"] not in verdicts:
            yield f"{event['evalId']} is {event['verdict']}: {event.get('error')}"


def growth(samples):
    size, columns = len(samples) // 4, zip(*samples, strict=True)
    for (name, allowed), values in zip(ALLOWED_GROWTH.items(), columns, strict=True):
        medians = [statistics.median(values[n * size : (n + 1) * size]) for n in range(4)]
        print(f"  {name:<12}", *(f"{each:5.0f}" for each in medians), f"  peak {max(values):.0f}")
        if medians[3] - medians[1] > allowed:
            yield f"{name} grew from {medians[1]:.0f} to {medians[3]:.0f}"


def leftovers(folder, env, invocation, engine):
    def is_ours(process):
        return (process.info["environ"] or {}).get("SOAK_RUN") == env["SOAK_RUN"]

    # The watcher of local sandboxes goes only after niceeval has.
    ours = list(filter(is_ours, psutil.process_iter(["environ", "cmdline"])))
    for process in psutil.wait_procs(ours, timeout=5)[1]:
        yield f"process {process.pid} is left: {process.info['cmdline']}"
    for path in Path(env["TMPDIR"]).rglob("*"):
        if path.name != f"niceeval-{os.getuid()}":
            yield f"{path} is left"
    if engine:
        for name in engine.run("ps", "-aq", f"--filter=label=niceeval.owner={invocation}").split():
            yield f"container {name} is left"
    ask = [NICEEVAL.program, "sandbox", "list", "--all", "--json"]
    listed = subprocess.run(ask, cwd=folder, env=env, check=True, capture_output=True).stdout
    for row in json.loads(listed)["sandboxes"]:
        yield f"the record still lists {row}"


def soak(provider, attempts, engine=None):
    with tempfile.TemporaryDirectory(prefix="soak-") as scratch:
        folder = shutil.copytree(HERE / "soak_project", Path(scratch, "project"))
        Path(scratch, "tmp").mkdir()
        env = {
            "PATH": os.environ["PATH"],
            "HOME": scratch,
            "TMPDIR": f"{scratch}/tmp",
            "SOAK_RUN": uuid.uuid4().hex,
            "SOAK_PROVIDER": provider,
            "SOAK_ATTEMPTS": str(attempts),
            "SOAK_IMAGE": IMAGE,
            **(engine.env if engine else {}),
        }
        start = time.perf_counter()
        events, samples = run(folder, env)
        finished = [event for event in events if event["type"] == "attempt.finished"]
        verdicts = dict(Counter(event["verdict"] for event in finished))
        print(f"{provider}: {verdicts} in {time.perf_counter() - start:.0f} s; medians by quarter:")
        return [
            *wrong_endings(finished, attempts),
            *growth(samples),
            *leftovers(folder, env, events[-1]["invocationId"], engine),
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--local", type=int, default=5000, metavar="N", help="attempts (5000)")
    parser.add_argument("--docker", type=int, default=200, metavar="N", help="attempts (200)")
    options = parser.parse_args()
    if options.local % 20 or options.docker % 20:
        parser.error("attempts come in multiples of 20")
    if options.docker and not Engine().is_ready():
        parser.error(f"no Docker engine with {IMAGE}: run `.ci/docker-engine start` or --docker 0")
    problems = soak("local", options.local) if options.local else []
    problems += soak("docker", options.docker, Engine()) if options.docker else []
    print("\n".join(problems[:50]) or "Every verdict was right, nothing grew, and nothing is left.")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
