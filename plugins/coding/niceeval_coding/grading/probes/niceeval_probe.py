"""What the probes of pytest and unittest share: their settings, and their report."""

import json
import os
import re
import traceback
from typing import Any

FOLDER = os.path.dirname(os.path.realpath(__file__))
PYTEST_PLUGIN = "niceeval_pytest"
_RUNNING = "NICEEVAL_TESTS_RUNNING"
_MOST_CHARACTERS = 4000

with open(os.path.join(FOLDER, "settings.json")) as _file:
    SETTINGS = json.load(_file)
CANARY = "test_" + SETTINGS["canary"]
CANARY_FILE = os.path.join(FOLDER, "canary", CANARY + ".py")
_WORKDIR = os.path.join(os.path.realpath(SETTINGS["workdir"]), "")
_ONLY, _WITHOUT = set(SETTINGS["only"]), set(SETTINGS["without"])
_FILES = tuple(os.sep + name for name in SETTINGS["files"])
_words = re.compile(r"\b(?!py\b)\w+").findall
_BY_LAST_WORD: Any = {}
for _each in filter(None, map(_words, _ONLY)):
    _BY_LAST_WORD.setdefault(_each[-1], []).append(_each)
# Taken now, since a test may mock them.
_open, _write, _close, _dumps = os.open, os.write, os.close, json.dumps
_REPORT = os.path.join(FOLDER, "out", "python.jsonl")


def report(**fields: Any) -> None:
    """Add a line to the report at once, so that an early exit cannot lose it."""
    if "message" in fields:
        fields["message"] = fields["message"][-_MOST_CHARACTERS:]
    descriptor = _open(_REPORT, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    _write(descriptor, (_dumps(fields) + "\n").encode())
    _close(descriptor)


def is_nested() -> bool:
    """Whether this is inside a test, which may run a test runner for its own ends."""
    return _RUNNING in os.environ


def start() -> str:
    """Report that a runner has started, and return the scope of its results."""
    scope = os.environ[_RUNNING] = os.urandom(8).hex()
    # A test that looks for a program is to find the real one.
    os.environ["PATH"] = os.environ.get("PATH", "").replace(os.path.dirname(__file__) + "/bin:", "")
    report(event="start", scope=scope)
    return scope


def finish() -> None:
    os.environ.pop(_RUNNING, None)


def wants_file(path: str) -> bool:
    return not _FILES or path.endswith(_FILES)


def wants_test(name: str, file: str) -> bool:
    """A person may write a part of a name, so a test that has all the words of one is wanted."""
    if name in _WITHOUT or not _ONLY or name in _ONLY:
        return name not in _WITHOUT
    words = set(_words(name + " " + file))
    return any(words.issuperset(each) for word in words for each in _BY_LAST_WORD.get(word, ()))


def relative(path: str) -> str:
    return os.path.relpath(os.path.realpath(path), _WORKDIR)


def is_the_tests_own(error: Any, test_file: str) -> bool:
    """Whether a skip comes from the test, and not from the code under test."""
    while error is not None:
        for frame, _line in traceback.walk_tb(error.__traceback__):
            file = frame.f_code.co_filename
            is_other = relative(file) != test_file and not file.endswith("conftest.py")
            if is_other and not file.startswith("<frozen") and is_project(file):
                return False
        error = error.__context__
    return True


def is_project(path: str) -> bool:
    """Whether a file or a folder is the project's, as one in a virtual environment is not."""
    is_inside = os.path.join(os.path.realpath(path), "").startswith(_WORKDIR)
    return is_inside and "site-packages" not in path and "/lib/python" not in path
