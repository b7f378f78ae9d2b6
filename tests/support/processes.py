"""Invocations in the background, and an agent that a test can watch and hold back."""

import itertools
import json
import os
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from support.projects import Invocation

# Its files are outside the project, so that they are no input of any attempt.
WATCHED = """
import os, time

def note(word):
    with open(os.environ["STAGE"] + "/log", "a") as log:
        log.write(f"{os.getpid()} {word}\\n")
    if word.split()[0] in os.environ.get("PYTEST_HOLD", "").split():
        while not os.path.exists(f"{os.environ['STAGE']}/go-{os.getpid()}"):
            time.sleep(0.005)
    if word in os.environ.get("PYTEST_BREAK", "").split(","):
        raise OSError(f"{word} broke")

@ne.agent
def bot(prompt, ctx):
    note(f"call {ctx.eval_id}#{ctx.attempt}")
    note("return")
    return prompt

steps = {"setup": lambda ctx: note("setup"), "teardown": lambda ctx: note("teardown")}
"""
ECHOES = """
@ne.evaluation(cases={{str(n): n for n in range({count})}})
async def echo(t, case):
    t.check((await t.send(str(case))).message, equals(str(case)))
"""


def until(condition, seconds=90):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.005)
    return value


class Stage:
    """`hold` names the words at which a process waits until it is let go."""

    def __init__(self, project):
        self.project = project
        self.folder = project.root.parent / "stage"
        self.folder.mkdir()
        (self.folder / "log").touch()
        project.env["STAGE"] = str(self.folder)
        self.record = project.root / ".niceeval/record.sqlite"
        self.started = []
        self._numbers = itertools.count()

    def define(self, experiments, evals=1):
        self.project.module("experiments/main.py", WATCHED + experiments)
        self.project.module("evals/eval.py", ECHOES.format(count=evals))

    def start(self, *args, hold="", env=None, fork=True):
        """Pass `fork=False` to pause it, or to test how its interpreter starts or ends."""
        output = self.folder / f"output-{next(self._numbers)}"
        with output.open("w") as out, output.with_suffix(".err").open("w") as err:
            words, env = ("exp", *args, "--json"), {"PYTEST_HOLD": hold} | (env or {})
            forked = fork and self.project.fork(*words, env=env, files=(out, err))
            process = forked or self.project.start(*words, env=env, stdout=out, stderr=err)
        self.started.append(Background(self, process, output))
        return self.started[-1]

    def log(self, pid=None):
        lines = [line.split(" ", 1) for line in (self.folder / "log").read_text().split("\n")[:-1]]
        return [word for who, word in lines if pid in (None, int(who))]

    def calls(self, pid=None):
        return [word.split()[1] for word in self.log(pid) if word.startswith("call ")]

    def steps(self, pid=None):
        return [word.split()[0] for word in self.log(pid) if word != "return"]

    def rows(self, table):
        with closing(sqlite3.connect(self.record, timeout=60)) as connection:
            return connection.execute(f"SELECT * FROM {table}").fetchall()


class Background:
    def __init__(self, stage, process, output):
        self.process = process
        self.pid = process.pid
        self._stage = stage
        self._output = output

    def events(self, kind):
        whole = map(json.loads, self._output.read_text().split("\n")[:-1])
        return [event for event in whole if event["type"] == kind]

    def codes(self):
        return [event["code"] for event in self.events("diagnostic")]

    def wait_for(self, condition):
        until(lambda: self.process.poll() is not None or condition())
        assert condition(), self._printed()
        return self

    def reaches(self, step, times=1):
        return self.wait_for(lambda: self._stage.steps(self.pid).count(step) >= times)

    def go(self):
        (self._stage.folder / f"go-{self.pid}").touch()
        return self

    def pause(self):
        """Never in the middle of a write, which would stop every other writer too."""
        with closing(sqlite3.connect(self._stage.record, timeout=60)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            self.process.send_signal(signal.SIGSTOP)
            os.waitpid(self.pid, os.WUNTRACED)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def ends(self, code=0):
        assert self.process.wait(timeout=120) == code, self._printed()

    def finish(self, code=0):
        self.ends(code)
        return Invocation(self._output.read_text())

    def _printed(self):
        return self._output.read_text()[-2000:] + self._output.with_suffix(".err").read_text()


@pytest.fixture
def stage(project):
    made = Stage(project)
    yield made
    for each in made.started:
        each.kill()
