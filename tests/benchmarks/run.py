"""Measure niceeval beside its peers. Use a quiet machine, and compare only within one run.

It exits 1 if a harness fails or loses a case. A missed target is shown and does not fail it.
"""

import argparse
import contextlib
import functools
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from claude_stage import LARGE, SMALL, staged
from harnesses import (
    DOCKER,
    HARBOR,
    HERE,
    INSPECT,
    NICEEVAL,
    PYDANTIC_EVALS,
    SCRATCH,
    SCRIPT,
    Peer,
)


@dataclass(frozen=True)
class Workload:
    """`kind` is what job.py does. A target caps the ratio of niceeval to the peer.

    With `unchanged`, what is timed is a second run, which finds the results of the first.
    With a `commit`, Claude Code works on a checkout of it.
    """

    id: str
    kind: str
    count: int
    concurrency: int
    peer: Peer
    targets: dict[str, float] = field(default_factory=dict)
    unchanged: bool = False
    in_docker: bool = False
    commit: str | None = None
    variables: dict[str, str] = field(default_factory=dict)


WORKLOADS = [
    Workload("HELP", "help", 0, 1, HARBOR, {"wall s": 0.15}),
    Workload("W1", "echo", 1, 64, PYDANTIC_EVALS, {"wall s": 0.45}),
    Workload("W2-1000", "echo", 1_000, 64, PYDANTIC_EVALS),
    Workload("W2-10000", "echo", 10_000, 64, PYDANTIC_EVALS, {"wall s": 1.0}),
    Workload("W3", "sleep", 2_000, 500, PYDANTIC_EVALS, {"wall s": 0.85}),
    Workload("W4", "echo", 10_000, 64, INSPECT, {"wall s": 0.5}, unchanged=True),
    Workload("W5", "docker", 20, 4, DOCKER, {"wall s": 1.3}, in_docker=True),
    Workload("W6", "large", 200, 8, HARBOR, {"peak MB": 1.0}),
    Workload("W7-LOCAL", "claude", 20, 2, SCRIPT, {"wall s": 1.25}, commit=SMALL),
    Workload("W7-DOCKER", "claude", 20, 2, SCRIPT, {"wall s": 1.4}, commit=SMALL, in_docker=True),
    Workload("W7-LARGE", "claude", 20, 2, SCRIPT, {"wall s": 1.25}, commit=LARGE),
]
# niceeval beside itself: ten times the cases may take this much longer, and this much memory.
SCALE = Workload("SCALE", "echo", 100_000, 64, NICEEVAL, {"wall s": 11.0})
SCALE_PEAK_MB = 400
DOCKER_HOST = os.environ.get("DOCKER_HOST", "unix:///tmp/niceeval-engine/docker.sock")
COLUMNS = "{:<10} {:>6}  {:<8} {:>9} {:>9}  {:<15} {:>6}  {}"


def environment(workload, folder):
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(folder.parent),
        "LANG": "C.UTF-8",
        "DOCKER_HOST": DOCKER_HOST,
        "HARBOR_TELEMETRY": "0",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "BENCH_KIND": workload.kind,
        "BENCH_COUNT": str(workload.count),
        "BENCH_CONCURRENCY": str(workload.concurrency),
        **workload.variables,
    }


def measure(harness, workload, folder):
    """One run on whatever out/ holds. Only the harness's own process is timed."""
    env = environment(workload, folder)
    report, log = folder.parent / "measured.json", folder.parent / "output.txt"
    command = [sys.executable, "-IS", HERE / "measure.py", report, *harness.command(workload)]
    with log.open("w") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        subprocess.run(command, cwd=folder, env=env, check=True, **streams)
    code, seconds, peak_bytes = json.loads(report.read_text())
    output = log.read_text()
    if code != 0:
        sys.exit(f"{output[-4000:]}\n{workload.id}: {harness.name} exited with {code}")
    if workload.count and (passed := harness.count_passed(folder, env, output)) != workload.count:
        sys.exit(f"{workload.id}: {harness.name} has {passed} of {workload.count} cases as passed")
    return {"wall s": seconds, "peak MB": peak_bytes / 1e6}


def first_run(harness, workload, folder):
    figures = measure(harness, workload, folder)
    shutil.rmtree(folder / "out", ignore_errors=not workload.count)
    return figures


def second_runs(harness, workload, folder):
    """Do the slow first run once, and return a function that times a run on a copy of it."""
    env, out, kept = environment(workload, folder), folder / "out", folder.with_suffix(".first")
    print(f"{workload.id}: the first run of {harness.name}, which is not timed", file=sys.stderr)
    measure(harness, workload, folder)
    results = harness.results(folder, env)
    shutil.copytree(out, kept)
    if harness is NICEEVAL and (carried := harness.count_carried(folder, env)) != workload.count:
        sys.exit(f"{workload.id}: {harness.name} carried {carried} of {workload.count} cases")

    def second_run():
        shutil.rmtree(out)
        shutil.copytree(kept, out)
        os.sync()  # or the timed run's own flush would pay for the copy
        figures = measure(harness, workload, folder)
        if not results or harness.results(folder, env) != results:
            sys.exit(f"{workload.id}: {harness.name} executed cases again")
        return figures

    return second_run


def compare(workload, repeat):
    """The medians of niceeval and of the peer."""
    runs = {NICEEVAL: [], workload.peer: []}
    run_once = {}
    # Not in the system's temporary folder, which may be in memory, where commits are free.
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=SCRATCH, prefix="run-"))
        if workload.commit:
            stage = staged(Path(scratch), workload.commit, workload.in_docker)
            workload = replace(workload, variables=stack.enter_context(stage))
        for harness in runs:
            folder = Path(scratch, harness.name)
            harness.prepare(folder, workload)
            # One case that does not count, so that neither side pays for a cold disk cache.
            first_run(harness, replace(workload, count=min(1, workload.count)), folder)
            if workload.unchanged:
                run_once[harness] = second_runs(harness, workload, folder)
            else:
                run_once[harness] = functools.partial(first_run, harness, workload, folder)
        # A process that takes a tenth of a second needs more runs for a steady median.
        for turn in range(repeat * (5 if workload.count < 2 else 1)):
            for harness in reversed(runs) if turn % 2 else runs:
                runs[harness].append(run_once[harness]())
    return list(map(medians, runs.values()))


def scale(repeat):
    """The medians of niceeval on 100,000 cases and on 10,000."""
    with tempfile.TemporaryDirectory(dir=SCRATCH, prefix="run-") as scratch:
        NICEEVAL.prepare(folder := Path(scratch, "niceeval"), SCALE)
        sizes = (SCALE, replace(SCALE, count=SCALE.count // 10))
        rounds = [[first_run(NICEEVAL, size, folder) for size in sizes] for _ in range(repeat)]
    return list(map(medians, zip(*rounds, strict=True)))


def medians(runs):
    return {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}


def show(workload, ours, theirs):
    for figure in ours:
        ratio = ours[figure] / theirs[figure]
        target = ""
        if (limit := workload.targets.get(figure)) is not None:
            target = f"<= {limit:g} {'met' if ratio <= limit else 'MISSED'}"
        elif workload is SCALE:
            target = f"< {SCALE_PEAK_MB} MB {'met' if ours[figure] < SCALE_PEAK_MB else 'MISSED'}"
        digits = 2 if figure == "wall s" else 0
        both = (f"{side[figure]:,.{digits}f}" for side in (ours, theirs))
        cells = (figure, *both, workload.peer.name, f"{ratio:.2f}", target)
        print(COLUMNS.format(workload.id, f"{workload.count:,}", *cells).rstrip(), flush=True)


def has_engine():
    inspect = ["docker", "--host", DOCKER_HOST, "image", "inspect", "testbase:local"]
    return shutil.which("docker") and subprocess.run(inspect, capture_output=True).returncode == 0


def main():
    names = sorted(
        {name for each in [*WORKLOADS, SCALE] for name in (each.id, each.id.split("-")[0])}
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(names))
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="runs a side (3)")
    args = parser.parse_args()
    wanted = {name.upper() for name in args.workloads} or set(names)
    if unknown := wanted - set(names):
        parser.error(f"there is no workload {min(unknown)}; use one of: {', '.join(names)}")
    if args.repeat < 1:
        parser.error("--repeat must be 1 or more")
    chosen = [each for each in WORKLOADS if {each.id, each.id.split("-")[0]} & wanted]
    harnesses = dict.fromkeys([NICEEVAL, *(each.peer for each in chosen)])
    SCRATCH.mkdir(exist_ok=True)
    print(", ".join(f"{harness.name} {harness.version}" for harness in harnesses))
    print(
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()},"
        f" {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; medians of {args.repeat}\n"
    )
    print(COLUMNS.format("workload", "cases", "figure", "niceeval", "peer", "", "ratio", "target"))
    for workload in chosen:
        if workload.in_docker and not has_engine():
            print(f"{workload.id:<10} not measured: run `.ci/docker-engine start` as root")
        else:
            show(workload, *compare(workload, args.repeat))
    if SCALE.id in wanted:
        show(SCALE, *scale(args.repeat))


if __name__ == "__main__":
    main()
