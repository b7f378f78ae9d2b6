"""`python -m support.on_python 3.12 ARGS` runs a part of the core's tests on that version."""

import os
import sys

from support import needs
from support.environments import OTHER_PYTHONS
from support.packages import on_python

# What leans most on the interpreter, or on a dependency: 3.12 has them at their lower bounds.
SUBSET = """
    authoring cli model planning project fingerprint output/test_reports.py builtin/test_terminal.py
    record/test_store.py running/test_scheduler.py running/test_retry.py usercode/test_bridge.py
""".split()  # noqa: SIM905

if __name__ == "__main__":
    version, *arguments = sys.argv[1:]
    if version in OTHER_PYTHONS:
        with needs.outside_a_test():
            pytest = on_python(version) / "pytest"
            os.execv(pytest, [pytest, *(f"tests/core/{each}" for each in SUBSET), *arguments])
