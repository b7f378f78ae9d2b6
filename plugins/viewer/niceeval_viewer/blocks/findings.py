"""An attempt's checks in the order that explains its verdict, each with what is known of it."""

import itertools
from collections.abc import Sequence
from typing import Any

import attrs

from niceeval_core import Check
from niceeval_core.extend import CommandResult
from niceeval_core.reports import Attempt
from niceeval_viewer.blocks import tests
from niceeval_viewer.blocks.tests import Test


@attrs.frozen
class Finding:
    """A check, with what its grader was asked, or the command whose result it was given."""

    check: Check
    grading: Any = None  # The core's class for it is not public.
    command: CommandResult | None = None

    @property
    def output(self) -> str | None:
        """What the coding plugin gave as the value: the end of a test's output."""
        return tests.output_in_check(self.check)

    @property
    def is_judged(self) -> bool:
        """A record of format 1 has no gradings."""
        check = self.check
        return bool(self.grading) or (check.value is not None and check.expected is None)


@attrs.frozen
class Findings:
    """`unmet` has the deciding checks first, and none that is one of the `failed_tests`.

    `commands` may explain a failure, though no check names them. `met` is in stretches, each with
    its section if it has one.
    """

    failed_tests: Sequence[Test]
    unmet: Sequence[Finding]
    commands: Sequence[CommandResult]
    met: Sequence[tuple[str | None, list[Finding]]]


def findings_of(attempt: Attempt) -> Findings:
    evidence = attempt.evidence()
    commands = evidence.commands if evidence else ()
    gradings = {each.check: each for each in attempt.gradings() or ()}
    failed_tests, unmet, met = [], [], []
    for index, check in enumerate(attempt.checks() or ()):
        if check:
            met.append(Finding(check, gradings.get(index)))
        elif named := tests.tests_in_check(check):
            failed_tests += named
        else:
            command = tests.command_in_check(check, commands)
            unmet.append(Finding(check, gradings.get(index), command))
    unmet.sort(key=lambda each: (not each.check.decides, each.check.optional))
    stretches = itertools.groupby(met, lambda each: each.check.section)
    return Findings(
        failed_tests=failed_tests,
        unmet=unmet,
        commands=_unnamed_commands(attempt, unmet, commands),
        met=[(section, list(them)) for section, them in stretches],
    )


def _unnamed_commands(
    attempt: Attempt, unmet: Sequence[Finding], commands: Sequence[CommandResult]
) -> list[CommandResult]:
    """A check such as `assert result.exit_code == 0` does not say which command it is about."""
    is_explained = all(each.command or each.is_judged or each.check.optional for each in unmet)
    if is_explained or tests.is_graded_by_coding(attempt.checks() or ()):
        return []
    named = {id(each.command) for each in unmet}
    found = [
        command
        for command in tests.test_commands(attempt)
        if command.exit_code or tests.is_verifier(command) or failed_in(command)
    ]
    last_if_failed = [command for command in commands[-1:] if command.exit_code]
    return [command for command in found or last_if_failed if id(command) not in named]


def failed_in(command: CommandResult) -> list[Test]:
    return [test for test in tests.tests_in_output(command) if test.outcome == "failed"]
