"""Small repositories with a bug, and a stand-in agent that runs its prompt as a shell script."""

import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

BIN = Path(sys.executable).parent
BUG = "def total(prices):\n    return sum(prices[1:])\n\n\ndef double(n):\n    return 2 * n\n"
FIX = "sed -i.old 's/prices\\[1:\\]/prices/' shop.py && rm shop.py.old"
OLD_TESTS = """
import unittest

import shop


class Old(unittest.TestCase):
    def test_double(self):
        self.assertEqual(shop.double(2), 4)
"""
NEW_TESTS = """
import unittest

import shop


class New(unittest.TestCase):
    def test_total(self):
        self.assertEqual(shop.total([1, 2]), 3)
"""
SHOP = {"shop.py": BUG, "tests/__init__.py": "", "tests/test_old.py": OLD_TESTS}


def git(folder, *args):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *args]
    done = subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
    return done.stdout.decode()


def commit(folder, message, files):
    """Write these files, or remove those that are None, and return the commit's hash."""
    if not (folder / ".git").exists():
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "--quiet")
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).unlink(missing_ok=True)
        if text is not None:
            (folder / path).write_text(textwrap.dedent(text).lstrip("\n"))
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", message)
    return git(folder, "rev-parse", "HEAD").strip()


def append(path, text):
    """A script that adds text to a file, which it makes if need be."""
    quoted = shlex.quote(textwrap.dedent(text))
    return f"mkdir -p {os.path.dirname(path) or '.'}; printf '%s\\n' {quoted} >>{path}"


def with_python(project, *folders):
    """Put this Python first on the PATH of `local` sandboxes, where pytest then loads no plugin."""
    project.env["PATH"] = os.pathsep.join([*map(str, folders), str(BIN), project.env["PATH"]])
    sandbox = "ne.get_sandbox('local', env={'PYTEST_DISABLE_PLUGIN_AUTOLOAD': '1'})"
    agent = "ne.CommandAgent(['sh'])"
    project.module(
        "experiments/x.py", f"experiment = ne.Experiment(agent={agent}, sandbox={sandbox})"
    )


def grade(project, repository, cases, **defaults):
    """Grade each case's script with `run_tests`. A case may be (script, options of its own)."""
    commit(project.root.parent / "repo", "Start", repository)
    pairs = {name: (it, {}) if isinstance(it, str) else it for name, it in cases.items()}
    rows = {name: {"script": script, **defaults, **own} for name, (script, own) in pairs.items()}
    project.module(
        "evals/eval.py",
        f"""
        from niceeval_coding import run_tests

        @ne.evaluation(cases={rows!r})
        async def it(t, case):
            await t.sandbox.checkout("../repo")
            if before := case.pop("before", None):
                await t.sandbox.shell(before, check=True)
            await t.send(case.pop("script"))
            await run_tests(t, case.pop("command"), **case)
        """,
    )
    return Graded(project, project.exp(code=None))


class Graded:
    """The attempts of `grade`, by the names of their cases."""

    def __init__(self, project, invocation):
        self._project = project
        self.invocation = invocation
        self.ended = {name.removeprefix("it/"): it for name, it in invocation.by_eval.items()}
        self.endings = {
            name: each["error"]["code"] if each["error"] else each["verdict"]
            for name, each in self.ended.items()
        }

    def shown(self, name):
        return self._project.run("show", self.ended[name]["locator"]).stdout

    def left_out(self, name):
        own = (each for each in self.invocation.diagnostics if each["evalId"] == f"it/{name}")
        lists = [
            each["message"].rpartition(": ")[2] for each in own if each["code"] == "edits-left-out"
        ]
        return lists[0].split(", ") if lists else []
