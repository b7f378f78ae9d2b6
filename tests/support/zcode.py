"""The ZCode CLI under test: the stand-in, or a real one if NICEEVAL_TEST_ZCODE names it."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

REAL = os.environ.get("NICEEVAL_TEST_ZCODE")
MODEL = "GLM-5.3"
SOURCE = Path(__file__).with_name("zcode_fake")
_LAUNCHER = """#!{python} -IS
import os, sys
sys.path.append({library})
from zcode_fake.cli import main
main()
"""


def error(method, code, message="planted", **more):
    """For `plant(errors=[...])`. With no `code`, the request is never answered.

    It hits only the smoke probe if `probe`, and else never does. `times` limits it, `content`
    picks the prompts that hold it, and `data` goes into the error.
    """
    return {"method": method, "code": code, "message": message, **more}


class Cli:
    """A stand-in installed in `folder`. A `portable` one can be copied to another machine."""

    def __init__(self, folder, portable=False):
        self.folder, self._faults = Path(folder), {}
        (self.folder / "provider").mkdir(parents=True)
        (self.folder / "provider/zcode-builtin.json").write_text("{}")
        (self.folder / "log.jsonl").touch()
        (self.folder / "faults.json").write_text("{}")
        python, library = sys.executable, repr(str(SOURCE.parent))
        if portable:
            python, library = "/usr/bin/python3", "os.path.dirname(os.path.realpath(__file__))"
            for package in (SOURCE, Path(json.__file__).parent):
                ignore = shutil.ignore_patterns("__pycache__")
                shutil.copytree(package, self.folder / package.name, ignore=ignore)
        launcher = self.folder / "zcode"
        launcher.write_text(_LAUNCHER.format(python=python, library=library))
        launcher.chmod(0o755)
        self.executable = REAL or str(launcher)

    def plant(self, **faults):
        """Change how it behaves, even while it runs. With a real CLI, this skips the test.

        generation="old"     the CLI of desktop 3.10
        errors=[error(...)]  refuse or swallow requests
        no_server            `app-server` exits at once
        crash_on=WORD        exit with `last_words` after one step of a prompt that holds WORD
        terminal_frames=[]   which of "telemetry", "event" and "state" end a turn
        result=TYPE          the `resultType` of a turn that ends
        refuse_prompt        accept a send, and then give only `prompt_failed`
        answer_late          play the whole turn before answering its send
        release_early        `prompt_completed` at the start of a turn
        keeps_reporting      send events after a turn, as for a command in the background
        late_notice          report a subagent's end before the turn that it starts
        repeat_at_once       ask each question twice without waiting
        ignore_stop, ignore_sigterm, outlives_stdin, no_deltas, no_usage, no_database
        """
        if REAL:
            pytest.skip("this needs the stand-in for the ZCode CLI")
        self._faults |= faults
        (self.folder / "next.json").write_text(json.dumps(self._faults))
        (self.folder / "next.json").replace(self.folder / "faults.json")

    def logged(self, key):
        if REAL:
            pytest.skip("this reads the log of the stand-in for the ZCode CLI")
        lines = (self.folder / "log.jsonl").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if key in entry]

    def requests(self, method):
        """The params of each such request, with the `pid` that got it."""
        found = [each for each in self.logged("frame") if each["frame"].get("method") == method]
        return [each["frame"]["params"] | {"pid": each["pid"]} for each in found]

    def servers(self):
        return [each for each in self.logged("argv") if "app-server" in each["argv"]]

    def workers(self):
        """The servers that were sent a prompt."""
        pids = {each["pid"] for each in self.requests("session/send")}
        return [each for each in self.servers() if each["pid"] in pids]

    def spawns(self):
        def has_prompt(entry):
            return any(word.startswith("--prompt") for word in entry["argv"])

        return list(filter(has_prompt, self.logged("argv")))

    def running(self):
        """The ids of its processes that are alive."""
        return [each["pid"] for each in self.logged("argv") if self._is_running(each["pid"])]

    def _is_running(self, pid):
        try:
            return self.executable.encode() in Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return False
