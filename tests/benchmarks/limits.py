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

import limits_inputs as inputs
from harnesses import HERE, NICEEVAL

MIB = 2**20
CAP_BYTES, CAP_SECONDS = 4096 * MIB, 300
# Eight times the size may cost this many times as much. Quadratic work would cost 64.
LINEAR = 16
PASSED, KEPT = '"passed": 1,', "Kept 1 of"
UNITTEST = f"{sys.executable} -m unittest"
NOISY = f"yes ab | head -c SIZE; {UNITTEST}"
JUNIT = f"{sys.executable} run.py {{report}} SIZE"
LOAD = """import sys, niceeval_core as ne
try: print("loaded", len(ne.load_cases(sys.argv[1])))
except ne.ConfigError as error: print(error)"""
STORE = """import os, niceeval_core as ne
attempt, = ne.run(evals=["limits/record"]).selection.attempts
kept = max(len(event.text) for event in attempt.events())
print(attempt.verdict, "whole" if kept == int(os.environ["SIZE"]) else "cut")"""


class Trial(NamedTuple):
    """`prepare(folder, size)` gives a command, whose output must hold `within` or else `past`.

    The command runs in `project`, which is a folder in a copy of limits_project/.
    """

    limit: int
    prepare: Callable
    within: str
    past: str
    step: int = 1
    project: str = "."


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


def gated(limit, past, reply=inputs.short_reply, *, step=1, holds_replies=False):
    """An attempt whose agent asks a stand-in for a provider, through the gateway."""

    def prepare(folder, size):
        url = inputs.start_provider(reply(size), go=folder / "go" if holds_replies else None)
        (folder / "url").write_text(url)
        return [NICEEVAL.program, "exp", "--json"]

    return Trial(limit, prepare, PASSED, past, step, project="gated")


def mining(commits, test=UNITTEST):
    """`commits(size)` makes the repository. In `test`, SIZE stands for the size."""

    def prepare(folder, size):
        inputs.write_repository(folder.parent / "shop", commits(size))
        return [NICEEVAL.program, "mine", "../shop", "--test", test.replace("SIZE", str(size))]

    return prepare


def with_runner(_size):
    return [inputs.START | {"run.py": inputs.RUNNER}, inputs.A_FIX]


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
    "request": gated(64 * MIB, "limit of 64 MiB"),
    "headers": gated(64 * 1024, "got 431"),
    "under-way": gated(256 * MIB, "limit of 256 MiB", step=8, holds_replies=True),
    "connections": gated(256, "no answer at first", holds_replies=True),
    "requests": gated(20_000, "limit of 20,000 requests"),
    "reply": gated(64 * MIB, "limit of 64 MiB", inputs.whole_reply),
    "event": gated(64 * MIB, "limit of 64 MiB", inputs.one_event),
    "stream": gated(256 * MIB, "limit of 256 MiB", inputs.many_events),
    "relay": Trial(256, lambda *_: [sys.executable, "relaying.py"], "whole, 0", "whole, 1"),
    "commits": Trial(20_000, mining(inputs.many_commits), "Kept 0 of", "only the newest 20,000"),
    "commit": Trial(32 * MIB, mining(inputs.large_commit), KEPT, "over 32 MiB"),
    "test-output": Trial(64 * MIB, mining(with_runner, NOISY), KEPT, KEPT),
    "test-report": Trial(64 * MIB, mining(with_runner, JUNIT), KEPT, "limit of 64 MiB"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CAP_SECONDS, CAP_SECONDS))


def measure(name, size):
    """The end of the output, the seconds of CPU, and the peak MB."""
    with tempfile.TemporaryDirectory(prefix="limits-") as scratch:
        copy = shutil.copytree(HERE / "limits_project", Path(scratch, "project"))
        folder = copy / TRIALS[name].project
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
