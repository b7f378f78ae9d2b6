"""The probe of pytest: a plugin that reports each outcome, and runs the canaries last."""

import os
from typing import Any

import pytest

import niceeval_probe as probe

_TESTS_FAILED = 1


def pytest_configure(config: Any) -> None:
    # A test may start a pytest that cannot import this module.
    plugins = os.environ.get("PYTEST_PLUGINS", "").split(",")
    os.environ["PYTEST_PLUGINS"] = ",".join(it for it in plugins if it != probe.PYTEST_PLUGIN)
    is_worker = hasattr(config, "workerinput")  # of xdist, whose controller gets every report
    if is_worker or not probe.is_nested():
        # A test that is not named must not keep a named one from running.
        config.option.maxfail = 0
        config.option.continue_on_collection_errors = True
        config.pluginmanager.register(Choosing())
        if not is_worker:
            config.pluginmanager.register(Reporting(config))


def _root(config: Any) -> str:
    return str(getattr(config, "rootpath", None) or config.rootdir)


def _path(node: Any) -> str:
    return str(getattr(node, "path", None) or node.fspath)


class Choosing:
    """Adds the canaries, whatever the command selects, and leaves out what is not wanted."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> None:
        session.config.args = [*session.config.args, probe.CANARY_FILE]

    # Each version of pytest takes only one of these two arguments without a warning.
    if int(pytest.__version__.split(".")[0]) >= 7:

        def pytest_ignore_collect(self, collection_path: Any) -> Any:
            path = str(collection_path)
            is_test_file = path.endswith(".py") and not path.endswith("__init__.py")
            return (is_test_file and not probe.wants_file(path)) or None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: Any) -> Any:
        canaries = [each for each in items if probe.CANARY in each.nodeid]
        items[:] = [
            each
            for each in items
            if each not in canaries
            and probe.wants_file(_path(each))
            and probe.wants_test(each.nodeid)
        ]
        yield
        # With the id of an ordinary test, so that a forger cannot tell them by their file.
        for canary in canaries if items else ():
            file = items[-1].nodeid.partition("::")[0]
            canary._nodeid = file + "::" + canary.nodeid.partition("::")[2]
        items.extend(canaries)


class Reporting:
    """Reports each outcome."""

    def __init__(self, config: Any) -> None:
        self._root = _root(config)
        self._scope = probe.start()

    def _report(self, report: Any, status: str) -> None:
        # Only the last canary shows that the run came to its end.
        is_first_canary = report.nodeid.partition("::")[2] == probe.CANARY
        probe.report(
            event="result",
            scope=None if is_first_canary else self._scope,
            name=report.nodeid,
            file=probe.relative(os.path.join(self._root, report.nodeid.partition("::")[0])),
            status=status,
            message="" if report.passed else _message(report),
            seconds=getattr(report, "duration", 0),
        )

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._report(report, "broken" if report.failed else "skipped")

    def pytest_runtest_logreport(self, report: Any) -> None:
        is_subtest = hasattr(report, "context")
        if report.failed:
            self._report(report, "failed")
        elif report.skipped and not is_subtest:
            # Any code can call `pytest.xfail()`. Only a mark on the test declares a failure.
            is_declared = hasattr(report, "wasxfail") and "xfail" in report.keywords
            self._report(report, "xfailed" if is_declared else "skipped")
        elif report.passed and report.when == "call" and not is_subtest:
            self._report(report, "passed")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        # The canaries always fail, and the rest of the command must still run.
        if session.exitstatus == _TESTS_FAILED:
            session.exitstatus = 0

    def pytest_unconfigure(self) -> None:
        probe.finish()


def _message(report: Any) -> str:
    """The traceback, and then the error itself as the last line."""
    if isinstance(report.longrepr, (tuple, list)):
        return str(report.longrepr[-1])
    crash = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
    return "\n".join([str(report.longrepr), *crash.splitlines()[:1]])
