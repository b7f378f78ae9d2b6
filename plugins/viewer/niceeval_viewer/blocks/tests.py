"""The tests that graded an attempt, as far as its checks and its commands' output name them."""

import ast
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import attrs

from niceeval_core import Check
from niceeval_core.extend import CommandResult
from niceeval_core.reports import Attempt

Outcome: TypeAlias = Literal["passed", "failed", "skipped"]

# How the coding plugin words its checks. The record is in English whatever the reader's language.
_UNMET_TEST = "satisfies(the_tests_find_no_fault)"
_MET_TESTS = ("tests that must pass", "tests that keep passing")
_LONGEST_SUMMARY = 160
_OWN_SUMMARY = re.compile(
    r"(.+?): (it did not run|it failed|it could not be loaded: .*|it was skipped: .*)"
)

_PYTEST_NAME = r"(?P<name>[^\s:]+\.\w+(?:::[^\s\[]+(?:\[.*?\])?)?)"
_PYTEST_WORD = r"(?P<word>PASSED|FAILED|ERROR|SKIPPED)"
_LINES_OF_A_TEST = [
    re.compile(pattern)
    for pattern in (
        rf"(?:\[gw\d+\] \[ *\d+%\] )?{_PYTEST_WORD} {_PYTEST_NAME}(?: - (?P<summary>.*))?",
        rf"{_PYTEST_NAME} {_PYTEST_WORD}(?: \(.*\))?(?: +\[ *\d+%\])?",
        # unittest
        r"(?P<word>FAIL|ERROR): (?P<name>\w+ \([\w.]+\)).*",
        r"(?P<name>\w+ \([\w.]+\)) \.\.\. (?P<word>ok|FAIL|ERROR|skipped).*",
        # go test, cargo test
        r"--- (?P<word>PASS|FAIL|SKIP): (?P<name>\S+) \([\d.]+s\)",
        r"test (?P<name>\S+) \.\.\. (?P<word>ok|FAILED|ignored)",
        # Jest, Vitest
        r"(?P<word>[✓✕×]) (?P<name>.+?)(?: \(?\d+ ?m?s\)?)?",
    )
]
_LAST_LINE_OF_A_RUN = re.compile(
    r"=* ?\d+ (passed|failed|errors?|skipped)\b.* in [\d.]+s.*"
    r"|Ran \d+ tests? in .*|Tests:? +\d+ .*|test result: .*|(ok|FAIL)\s+\S+\s+(\(cached\)|[\d.]+s)"
)
_OUTCOMES: dict[str, Outcome] = {
    **dict.fromkeys(("PASSED", "PASS", "ok", "✓"), "passed"),
    **dict.fromkeys(("FAILED", "FAIL", "ERROR", "✕", "×"), "failed"),
    **dict.fromkeys(("SKIPPED", "SKIP", "skipped", "ignored"), "skipped"),
}
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# The patterns backtrack, so a line of any length must not reach them.
_LONGEST_LINE = 600


@attrs.frozen
class Test:
    """One test. `summary` is a line on why it failed, and `output` the end of its own output."""

    name: str
    outcome: Outcome
    summary: str = ""
    output: str = ""


def tests_of(attempt: Attempt) -> list[Test]:
    """Each test that is named, once.

    Runners often name only the tests that fail, so nothing is known of a test that is not here.
    """
    checks = attempt.checks() or ()
    found = [test for check in checks for test in tests_in_check(check)]
    found += (test for command in test_commands(attempt) for test in tests_in_output(command))
    return list({test.name: test for test in found}.values())


def tests_in_check(check: Check) -> list[Test]:
    """Those that the coding plugin recorded in it."""
    if check and check.label in _MET_TESTS:
        return [Test(name, "passed") for name in _names_in(check.actual or "")]
    if (output := output_in_check(check)) is None:
        return []
    # A name may have a colon too, so the summary is found first: it is the output's last line.
    summary = " ".join(output.rpartition("\n")[2].removeprefix("E ").split())[:_LONGEST_SUMMARY]
    if found := _OWN_SUMMARY.fullmatch(check.label):
        return [Test(found[1], "failed", found[2], output)]
    if summary and check.label.endswith(f": {summary}"):
        return [Test(check.label.removesuffix(f": {summary}"), "failed", summary, output)]
    return []


def output_in_check(check: Check) -> str | None:
    """The output that the coding plugin failed this check with. None for any other check."""
    if check.outcome != "failed" or check.expected != _UNMET_TEST:
        return None
    return "" if check.actual == "''" else check.actual or ""


def _names_in(listed: str) -> list[str]:
    """Of a long list the record has only the length."""
    try:
        names = ast.literal_eval(listed)
    except (ValueError, SyntaxError):
        return []
    return [*map(str, names)] if isinstance(names, list) else []


def is_graded_by_coding(checks: Sequence[Check]) -> bool:
    return any(each.expected == _UNMET_TEST or each.label in _MET_TESTS for each in checks)


def test_commands(attempt: Attempt) -> list[CommandResult]:
    """The commands that unmet checks name, Harbor's verifiers, and the last that ran tests.

    Any other may have run before the agent did, when the tests were meant to fail. The coding
    plugin's output is never read: it also runs the unchanged code, and tests that must fail.
    """
    if (evidence := attempt.evidence()) is None:
        return []
    commands = evidence.commands
    chosen = [command_in_check(check, commands) for check in evidence.checks if not check]
    if verifiers := list(filter(is_verifier, commands)):
        chosen += verifiers
    elif not is_graded_by_coding(evidence.checks):
        chosen.append(next(filter(_ran_tests, reversed(commands)), None))
    identities = set(map(id, chosen))
    return [command for command in commands if id(command) in identities]


def is_verifier(command: CommandResult) -> bool:
    """Whether it is a Harbor task's `test.sh`, which exits with 0 also when its tests fail."""
    return any("/test-stdout.txt 2>&1" in word for word in command.argv)


def command_in_check(check: Check, commands: Sequence[CommandResult]) -> CommandResult | None:
    """The command whose result was given to this check: the last that it could be."""
    ending, _colon, line = (check.actual or "").partition(": ")
    if not line:
        return None
    for command in reversed(commands):
        own_ending = "timed out" if command.timed_out else f"exit code {command.exit_code}"
        if ending == own_ending and line == shlex.join(command.argv):
            return command
    return None


def tests_in_output(command: CommandResult) -> list[Test]:
    """Those that pytest, unittest, `go test`, `cargo test`, Jest or Vitest printed."""
    tests: dict[str, Test] = {}
    for line in _lines(command):
        if found := next(filter(None, (it.fullmatch(line) for it in _LINES_OF_A_TEST)), None):
            summary = found.groupdict().get("summary") or ""
            test = Test(found["name"], _OUTCOMES[found["word"]], summary)
            # A test that passes and then fails in its teardown is printed as both.
            if test.outcome == "failed" or test.name not in tests:
                tests[test.name] = test
    return list(tests.values())


def _ran_tests(command: CommandResult) -> bool:
    return any(map(_LAST_LINE_OF_A_RUN.fullmatch, _lines(command)))


def _lines(command: CommandResult) -> Iterator[str]:
    for line in f"{command.stdout}\n{command.stderr}".splitlines():
        yield _COLOUR.sub("", line[:_LONGEST_LINE]).strip()
