"""Run a command and write its exit code, wall seconds and peak RSS in bytes to a file, as JSON.

A child's peak starts at its parent's size, so the parent is this small process and not run.py.
"""

import json
import os
import sys
import time

report, *command = sys.argv[1:]
start = time.perf_counter()
_pid, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
seconds = time.perf_counter() - start
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
with open(report, "w") as file:
    json.dump([os.waitstatus_to_exitcode(status), seconds, peak], file)
