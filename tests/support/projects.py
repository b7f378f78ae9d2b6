"""A user's project in a temporary folder, driven through the real command line."""

import itertools
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from support import warm

CHECKOUT = Path(__file__).resolve().parents[2]
NICEEVAL = str(Path(sys.executable).with_name("niceeval"))
HEADER = "import niceeval_core as ne\nfrom niceeval_core.expect import *\n"


class Project:
    def __init__(self, root):
        self.root = Path(root)
        (self.root / "experiments").mkdir(parents=True, exist_ok=True)
        home = self.root.parent / "home"
        home.mkdir(exist_ok=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
        self.env |= warm.MEASURING
        self._turns = itertools.count()

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"))
        return file

    def module(self, path, text):
        """A Python file that starts with two lines of imports: `ne` and every matcher."""
        return self.write(path, HEADER + textwrap.dedent(text).lstrip("\n"))

    def read(self, path):
        return (self.root / path).read_text()

    def start(self, *args, env=None, **options):
        """Start `niceeval ARGS` in a new interpreter, to be watched, signalled or killed."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(
            [NICEEVAL, *map(str, args)],
            cwd=self.root,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            text=True,
            **options,
        )

    def fork(self, *args, env=None, files=None):
        """Start `niceeval ARGS` by a fork, or give None if it needs a new interpreter."""
        words, whole_env = [*map(str, args)], self.env | (env or {})
        return warm.fork(NICEEVAL, words, self.root, whole_env, next(self._turns), files)

    def run(self, *args, code=0, env=None, fork=True):
        """Run `niceeval ARGS`, which must exit with `code` (None: any).

        Pass `fork=False` where it matters what is imported, or when: see `support.warm`.
        """
        forked = fork and self.fork(*args, env=env)
        with forked or self.start(*args, env=env) as process:
            try:
                out, err = process.communicate(timeout=240)
            finally:
                process.kill()
        assert code in (None, process.returncode), f"exit {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(args, process.returncode, out, err)

    def json(self, *args, **options):
        return json.loads(self.run(*args, "--json", **options).stdout)

    def exp(self, *args, **options):
        return Invocation(self.run("exp", *args, "--json", **options).stdout)


class Invocation:
    """The output of `exp --json`."""

    def __init__(self, stdout):
        self.events = [json.loads(line) for line in stdout.splitlines()]
        self.receipt = self.events[-1]
        self.counts = self.receipt["counts"]
        self.finished = self.of_type("attempt.finished")
        self.executed = [event for event in self.finished if not event["carried"]]
        self.by_eval = {event["evalId"]: event for event in self.finished}
        self.verdicts = {name: event["verdict"] for name, event in self.by_eval.items()}
        self.diagnostics = self.of_type("diagnostic")

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == kind]
