"""The probe of pytest: a plugin that reports each outcome, and runs the canaries last."""

import os
import traceback
from typing import Any

import pytest

import niceeval_probe as probe

_TESTS_FAILED = 1


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests() -> Any:
    """A conftest.py that cannot be imported ends the run before there is any session."""
    outcome = yield
    if outcome.excinfo and not probe.is_nested():
        message = "".join(traceback.format_exception(*outcome.excinfo))
        probe.report(event="result", scope=probe.start(), name="", status="broken", message=message)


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


def _whole_name(root: str, node_id: str) -> str:
    """With its file from the workdir, since one command may run pytest in several folders."""
    file, colons, rest = node_id.partition("::")
    return probe.relative(os.path.join(root, file)) + colons + rest if file else node_id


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
    def pytest_collection_modifyitems(self, config: Any, items: Any) -> Any:
        canaries = [each for each in items if probe.CANARY in each.nodeid]
        items[:] = [
            each
            for each in items
            if each not in canaries
            and probe.wants_file(_path(each))
            and probe.wants_test(_whole_name(_root(config), each.nodeid), "")
        ]
        yield
        items.extend(canaries)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Any:
        # Taken first, since pytest puts an error of its own in the place of unittest's.
        error = call.excinfo and call.excinfo.value
        report = (yield).get_result()
        if report.skipped:
            report.is_declared = probe.is_the_tests_own(error, probe.relative(_path(item)))
        elif report.failed and probe.CANARY in item.nodeid:
            report.longrepr = ""


class Reporting:
    """Reports each outcome."""

    def __init__(self, config: Any) -> None:
        self._root = _root(config)
        self._scope = probe.start()

    def _report(self, report: Any, status: str) -> None:
        # Only the last canary shows that the run came to its end.
        is_first_canary = report.nodeid.partition("::")[2] == probe.CANARY
        name = _whole_name(self._root, report.nodeid)
        probe.report(
            event="result",
            scope=None if is_first_canary else self._scope,
            name=name,
            aliases=[report.nodeid] if name != report.nodeid else [],
            file=name.partition("::")[0],
            is_declared=status == "xfailed" or getattr(report, "is_declared", False),
            is_doctest=str((getattr(report, "location", None) or [""])[-1]).startswith("[doctest]"),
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
