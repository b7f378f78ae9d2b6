"""Each documented limit at an eighth, at the limit and past it, with memory and time capped."""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from harnesses import HERE, NICEEVAL

MIB = 2**20
CAP_BYTES, CAP_SECONDS = 4096 * MIB, 300
# Eight times the size may cost this many times as much. Quadratic work would cost 64.
LINEAR = 16
LOAD = """import sys, niceeval_core as ne
try: print("loaded", len(ne.load_cases(sys.argv[1])))
except ne.ConfigError as error: print(error)"""
STORE = """import os, niceeval_core as ne
attempt, = ne.run(evals=["limits/record"]).selection.attempts
kept = max(len(event.text) for event in attempt.events())
print(attempt.verdict, "whole" if kept == int(os.environ["SIZE"]) else "cut")"""


class Trial(NamedTuple):
    """`prepare(folder, size)` gives a command, whose output must hold `within` or else `past`."""

    limit: int
    prepare: Callable
    within: str
    past: str
    step: int = 1


def loading(name, pieces):
    def prepare(folder, size):
        with open(folder / name, "w") as file:
            file.writelines(pieces(size))
        return [sys.executable, "-c", LOAD, name]

    return prepare


def rows(name, row, head="", tail=""):
    """A file of exactly the size, in rows of 2 KB."""

    def pieces(size):
        line = row % ("word " * 400 + "end")
        count, spare = divmod(size - len(head + tail), len(line))
        return [head, *[line] * count, tail, "\n" * spare]

    return Trial(512 * MIB, loading(name, pieces), "loaded", "512 MiB")


def nested(name):
    return Trial(200, loading(name, lambda size: ["[" * size, "]" * size]), "loaded", "200 levels")


def aliases(size):
    """Each row counts for just under 1 MiB."""
    return ["- &row\n  text: ", "x" * (MIB - 64), "\n", *["- *row\n"] * (size // MIB - 1)]


def exp(name, *flags):
    return [NICEEVAL.program, "exp", "limits", f"limits/{name}", *flags]


def early_exits(_folder, size):
    return exp("plan", "--json", "--early-exit", f"--attempts={size // 1000}")


PASSED = '"passed": 1,'
TRIALS = {
    "cases": Trial(10**6, lambda *_: exp("", "--dry"), "execute", "1,000,000 attempts"),
    "attempts": Trial(10**6, early_exits, '"passed": 1000,', "1,000,000 attempts", step=1000),
    "csv": rows("cases.csv", "a,%s\n", head="id,prompt\n"),
    "json": rows("cases.json", '{"id": "a", "prompt": "%s"},\n', "[", '{"id": "z"}]'),
    "jsonl": rows("cases.jsonl", '{"id": "a", "prompt": "%s"}\n'),
    "yaml": rows("cases.yaml", "- id: a\n  prompt: %s\n"),
    "aliases": Trial(512 * MIB, loading("cases.yaml", aliases), "loaded", "512 MiB", step=MIB),
    "json-depth": nested("cases.json"),
    "yaml-depth": nested("cases.yaml"),
    "output": Trial(64 * MIB, lambda *_: exp("output", "--json"), PASSED, "was cut"),
    "line": Trial(64 * MIB, lambda *_: exp("line", "--json"), PASSED, "limit of 64 MiB"),
    "record": Trial(MIB, lambda *_: [sys.executable, "-c", STORE], "passed whole", "passed cut"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CAP_SECONDS, CAP_SECONDS))


def measure(name, size):
    """The end of the output, the seconds of CPU, and the peak MB."""
    with tempfile.TemporaryDirectory(prefix="limits-") as scratch:
        folder = shutil.copytree(HERE / "limits_project", Path(scratch, "project"))
        report, log = Path(scratch, "report"), Path(scratch, "log")
        command = [sys.executable, HERE / "measure.py", report, *TRIALS[name].prepare(folder, size)]
        env = {"PATH": os.environ["PATH"], "TRIAL": name, "SIZE": str(size)}
        before = sum(os.times()[2:4])
        with log.open("w+b") as out:
            subprocess.run(command, cwd=folder, env=env, stdout=out, stderr=out, preexec_fn=cap)
            out.seek(max(0, log.stat().st_size - 4000))
            said = out.read().decode(errors="replace")
        return said, sum(os.times()[2:4]) - before, json.loads(report.read_text())[2] / 1e6


def problems_of(name):
    trial = TRIALS[name]
    sizes = (trial.limit // 8, trial.limit, trial.limit + trial.step)
    small, full, _past = results = [measure(name, size) for size in sizes]
    print(f"{name:<11}", *(f"{cpu:6.1f} s {peak:5.0f} MB" for _, cpu, peak in results), flush=True)
    for size, (said, _cpu, _peak) in zip(sizes, results, strict=True):
        if (wanted := trial.within if size <= trial.limit else trial.past) not in said:
            yield f"{name} at {size:,}: no {wanted!r} in: {said[-600:]}"
    if full[1] > LINEAR * small[1] or full[2] > LINEAR * small[2]:
        yield f"{name}: time or memory grows faster than the size"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TRIAL", help=", ".join(TRIALS))
    names = parser.parse_args().names or TRIALS
    if unknown := set(names).difference(TRIALS):
        parser.error(f"no such trial: {', '.join(unknown)}")
    print(" " * 11, *(f"{title:>17}" for title in ("an eighth", "the limit", "past it")))
    problems = [problem for name in names for problem in problems_of(name)]
    print("\n".join(problems) or "Every limit holds.")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
