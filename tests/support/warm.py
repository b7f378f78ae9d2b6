"""Starting `niceeval` by a fork of a process that has imported it, which saves most of its cost.

A fork has its own memory, environment, folder, streams and exit code. Wherever it could still
differ from a new interpreter, `fork` declines and the caller starts one.
"""

import atexit
import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SERVER = Path(__file__).with_name("warm_server.py")
READ_AT_START_UP = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "DYLD_", "COVERAGE_")
# A fork does for itself what these ask of a new interpreter.
APPLIED_BY_A_FORK = {"PYTHONPATH", "PYTHONDONTWRITEBYTECODE"}
# coverage.py measures any Python that starts with these.
MEASURING = {name: value for name, value in os.environ.items() if name.startswith("COVERAGE_")}

_commands_seen = set()
_lock = threading.Lock()


def fork(script, args, cwd, env, turn, files=None):
    """The started command, or None if it needs a new interpreter.

    Consecutive values of `turn` get different hash seeds and addresses, as two real runs would.
    Its output and its errors go to the two open `files`, or else to pipes.
    """
    if os.environ.get("NO_FORK") or Path(script).parent != Path(sys.executable).parent:
        return None
    with _lock:
        # With every module loaded, a missing import or a wrong order of imports would not show.
        if (command := tuple(args[:1])) not in _commands_seen:
            _commands_seen.add(command)
            return None
        server = _server(script, turn % 2)
        return server.fork(args, cwd, env, files) if server.suits(cwd, env) else None


class Server:
    def __init__(self, script):
        self._env = {"LANG": "C.UTF-8", **MEASURING}
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, SERVER, script, str(theirs.fileno())],
                cwd="/",
                env=self._env,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        atexit.register(self._stop)
        with self._requests.makefile() as lines:
            greeting = lines.readline()
        assert greeting, self._process.stderr.read().decode()
        self._read_at_import, self._modules = map(set, json.loads(greeting))

    def suits(self, cwd, env):
        """Whether a new interpreter would have come to the state that this one is in."""
        changed = {name for name, _ in env.items() ^ self._env.items()} - APPLIED_BY_A_FORK
        if any(n in self._read_at_import or n.startswith(READ_AT_START_UP) for n in changed):
            return False
        folders = _python_path(env)
        if not all(each == os.path.abspath(each) and os.path.isdir(each) for each in folders):
            return False
        # A module in one of these can hide a library that has not been imported yet.
        names = {name.removesuffix(".py") for each in (cwd, *folders) for name in os.listdir(each)}
        # And a package that is installed there can add a plugin to those that have been found.
        has_package = any(name.endswith((".dist-info", ".egg-info")) for name in names)
        return not has_package and names.isdisjoint({*self._modules, "sitecustomize"})

    def fork(self, args, cwd, env, files):
        ours, theirs = socket.socketpair()
        if files:
            pipes, outputs = (), [os.dup(each.fileno()) for each in files]
        else:
            pipes, outputs = zip(os.pipe(), os.pipe(), strict=True)
        ends = [theirs.detach(), *outputs]
        socket.send_fds(self._requests, [b"."], ends)
        for each in ends:
            os.close(each)
        with ours:
            request = {"args": args, "cwd": cwd, "env": env, "path": _python_path(env)}
            ours.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
            return Forked(args, ours.makefile(), pipes)

    def _stop(self):
        self._requests.close()
        self._process.communicate()


def _python_path(env):
    return list(dict.fromkeys(env["PYTHONPATH"].split(os.pathsep))) if "PYTHONPATH" in env else []


@functools.cache
def _server(script, _number):
    return Server(script)


class Forked:
    """As much of `subprocess.Popen` as running, watching and signalling a command needs."""

    # They are not children of this process, so `os.times` leaves them out.
    cpu_seconds_of_all = 0.0

    def __init__(self, args, reports, pipes):
        self.args = args
        self.returncode = None
        self.pid = int(reports.readline())
        pool = ThreadPoolExecutor(3)
        self._results = [pool.submit(_read, each) for each in pipes]
        self._results.append(pool.submit(self._wait, reports))
        pool.shutdown(wait=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._results[-1].result(timeout)
        return self.returncode

    def communicate(self, timeout):
        out, err, _ = (each.result(timeout) for each in self._results)
        return out, err

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def send_signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def _wait(self, reports):
        with reports:
            self.returncode, cpu_seconds = json.loads(reports.readline())
        Forked.cpu_seconds_of_all += cpu_seconds


def _read(descriptor):
    with open(descriptor) as stream:
        return stream.read()
