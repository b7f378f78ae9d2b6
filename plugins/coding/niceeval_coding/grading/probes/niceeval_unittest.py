"""The probe of unittest and of what is built on its text runner. It runs the canary last."""

import functools
import importlib.util
import sys
import time
import traceback
import unittest
from typing import Any

import niceeval_probe as probe

_STATUSES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "xfailed",
}
_clock = time.perf_counter


def install() -> None:
    runner: Any = unittest.TextTestRunner
    program: Any = unittest.TestProgram
    runner.run = functools.partialmethod(_run, runner.run)
    program.createTests = functools.partialmethod(_load, program.createTests)


def _load(program: Any, create_tests: Any, *args: Any, **options: Any) -> None:
    """For a module that is named in the command, only an ImportError becomes a result."""
    try:
        create_tests(program, *args, **options)
    except Exception:
        if not probe.is_nested():
            scope, message = probe.start(), traceback.format_exc()
            probe.report(event="result", scope=scope, name="", status="broken", message=message)
        raise


def _run(runner: Any, run: Any, tests: Any) -> Any:
    if probe.is_nested():
        return run(runner, tests)
    recorder, make_result = Recorder(probe.start()), runner._makeResult
    runner._makeResult = lambda: recorder.attached_to(make_result())
    runner.failfast = False
    _keep_wanted(tests)
    try:
        result = run(runner, unittest.TestSuite([tests, _canary()]))
    finally:
        runner._makeResult = make_result
        probe.finish()
    # As with the other runners, the rest of the command is to run after a failure.
    result.failures, result.errors, result.unexpectedSuccesses = [], [], []
    return result


def _keep_wanted(test: Any) -> bool:
    """Whether a test is wanted. A suite is, and loses those of its tests that are not."""
    if isinstance(test, unittest.TestSuite):
        test._tests = [each for each in test._tests if _keep_wanted(each)]
        return True
    return _is_stand_in(test) or (
        probe.wants_file(_file(test)) and probe.wants_test(test.id(), _file(test))
    )


def _canary() -> Any:
    spec: Any = importlib.util.spec_from_file_location(probe.CANARY, probe.CANARY_FILE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Tests(probe.CANARY)


def _is_stand_in(test: Any) -> bool:
    """Whether unittest made this up, for a module or a class that it could not set up."""
    return type(test).__module__ in ("unittest.loader", "unittest.suite")


def _file(test: Any) -> str:
    return getattr(sys.modules.get(type(test).__module__), "__file__", None) or ""


class Recorder:
    """Reports each outcome that a result object is told of."""

    def __init__(self, scope: str) -> None:
        self._scope = scope
        self._began = _clock()

    def attached_to(self, result: Any) -> Any:
        for method, status in _STATUSES.items():
            setattr(result, method, functools.partial(self._add, getattr(result, method), status))
        result.addSubTest = functools.partial(self._add_subtest, result.addSubTest)
        return result

    def _add(self, add: Any, status: str, test: Any, *reason: Any, **options: Any) -> None:
        # A subtest that is skipped leaves its test with no outcome of its own.
        self._report(getattr(test, "test_case", test), status, *reason[:1])
        if probe.CANARY not in test.id():
            add(test, *reason, **options)

    def _add_subtest(self, add: Any, test: Any, subtest: Any, error: Any) -> None:
        if error is not None:
            self._report(test, "failed", error)
        add(test, subtest, error)

    def _report(self, test: Any, status: str, reason: Any = "") -> None:
        now = _clock()
        fields = {"name": test.id(), "status": status, "seconds": now - self._began}
        self._began = now
        if _is_stand_in(test):
            # As in "setUpClass (module.Class)".
            name = getattr(test, "_testMethodName", None) or test.id().partition("(")[2][:-1]
            fields.update(name=name, status="broken" if status == "failed" else status)
        else:
            file = probe.relative(_file(test) or ".")
            is_declared = status == "xfailed" or probe.is_the_tests_own(sys.exc_info()[1], file)
            fields.update(file=file, aliases=_aliases(test, file), is_declared=is_declared)
        probe.report(event="result", scope=self._scope, message=_message(reason), **fields)


def _aliases(test: Any, file: str) -> Any:
    """Its name as pytest writes it, and as each version of the text runner prints it."""
    owner, _dot, method = test.id().rpartition(".")
    as_in_pytest = "::".join([file, type(test).__name__, method])
    printed = [method + " (" + owner + ")", str(test), test.shortDescription()]
    return [as_in_pytest, *filter(None, printed)]


def _message(reason: Any) -> str:
    """The traceback without unittest's own frames, and then the error itself as the last line."""
    if not isinstance(reason, tuple):
        return str(reason)
    parts = traceback.format_exception(*reason)
    text = "".join(part for part in parts if "/unittest/case.py" not in part)
    lines = "".join(traceback.format_exception_only(*reason[:2])).strip().splitlines()
    is_last_already = len(lines) == 1 or isinstance(reason[1], (ImportError, SyntaxError))
    return text if is_last_already else text + lines[0]
