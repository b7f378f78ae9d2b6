"""Telling a fault of the environment or the task from a failure of the agent.

The evidence is a second run, on the base: what goes wrong there too is not the agent's doing.
"""

import difflib
import posixpath
import re
from collections.abc import Iterator, Sequence

import attrs

import niceeval_core as ne
from niceeval_coding.grading.outcomes import Doubt, Outcome, Wanted, doubt_about
from niceeval_coding.grading.protection import is_test
from niceeval_coding.grading.results import Run
from niceeval_coding.messages import _, last_lines, listed, mistake

_KILLED = 137
_SYNTAX_ERROR = re.compile(r'File "([^"]+)", line \d+\n(?:.*\n){1,2}.*(?:Syntax|Indentation)Error')
# A name is tried only from its start, or a long word in the output would take quadratic time.
_LACKS = re.compile(
    r"No module named '?([\w.]+)"
    r"|fixture '(\w+)' not found"
    r"|You need to install a suitable plugin for your (async) framework"
    r"|Cannot find (?:module|package) '([^./'][^']*)'"
    r"|(?:provides|providing) package ([^\s;:]+)"
    r"|(?<![^\s:])(?>([^\s:]+)@v)[^\s:]+: (?:Get |module lookup disabled)"
    r"|(?<![\w.+-])([\w.+-]+): command not found$"
    r"|(?:\bsh|: \d+): ([\w.+-]+): not found$"
    r"|_execute_child(?s:.{0,4000}?)No such file or directory: '([\w.+-]+)'"
    r'|exec: "([^"]+)": executable file not found',
    re.MULTILINE,
)


@attrs.frozen(kw_only=True)
class Work:
    """What the agent was asked, and the paths and text of the files that it changed."""

    asked: str
    written: str = ""


def needs_base(wanted: Wanted, run: Run, outcomes: Sequence[Outcome]) -> bool:
    """Not for a clean pass, nor for a test that must pass and plainly fails."""
    if wanted.has_groups(run) or run.wholes or doubt_about(wanted, run, outcomes):
        return True
    unmet = [each for each in outcomes if not each.is_met]
    fail_plainly = all(
        each.role == "must_pass" and each.result and each.result.status == "failed"
        for each in unmet
    )
    return not fail_plainly or any(_lacking(unmet, run))


def fault_of(
    wanted: Wanted, run: Run, base: Run, outcomes: Sequence[Outcome], work: Work
) -> ne.ConfigError | None:
    """Why the run says nothing about the agent, if that is so."""
    unmet = [each for each in outcomes if not each.is_met]
    doubt = doubt_about(wanted, run, outcomes)
    if not unmet and not doubt:
        return None
    return (
        fault_of_both(run, base)
        or _missing_tool(run, base, unmet, work)
        or _unsound_test(run, unmet)
        or _unreadable_test(unmet)
        or _doubt_of_both(wanted, doubt, base)
    )


def fault_of_both(run: Run, base: Run) -> ne.ConfigError | None:
    """The fault, if the command came to no proper end in either run."""
    output = last_lines(base.output)
    if run.timed_out and base.timed_out:
        cause = _("the tests do not finish in time, even without the change")
        return _fault(cause, output, _("raise their time limit"), "tests-timeout")
    if run.exit_code == base.exit_code == _KILLED:
        cause = _("the tests were killed, even without the change")
        return _fault(cause, output, _("give the sandbox more memory"), "tests-killed")
    if run.damage and base.damage and not (run.timed_out or base.timed_out):
        cause = _("a report of the tests cannot be read, even without the change")
        return _fault(cause, base.damage, _("correct the test command"), "tests-unreliable")
    if not run.has_started and not base.has_started:
        cause = _("the test command reported no test, and exited with code {code}")
        fix = _(
            "install the runner in the image or in set-up; one that is not pytest, unittest, Jest,"
            " Vitest or `go test` must write JUnit XML to {report}"
        )
        return _fault(cause.format(code=base.exit_code), output, fix, "tests-not-run")
    return None


def tools_lacking_in(message: str) -> Iterator[str]:
    """Each module, fixture or program that a runner says it could not find."""
    return (found[found.lastindex or 0] for found in _LACKS.finditer(message))


def _lacking(unmet: Sequence[Outcome], run: Run) -> Iterator[tuple[str, str]]:
    """Each tool that the unmet tests lack, with their words."""
    texts = dict.fromkeys(each.result.message if each.result else run.output for each in unmet)
    for text in texts:
        yield from ((tool, text) for tool in tools_lacking_in(text))


def _missing_tool(
    run: Run, base: Run, unmet: Sequence[Outcome], work: Work
) -> ne.ConfigError | None:
    on_base = [attrs.evolve(each, result=each.on_base) for each in unmet]
    lacked_before = dict(_lacking(on_base, base))
    for tool, text in _lacking(unmet, run):
        mention = re.compile(rf"(?<!\w){re.escape(tool.rpartition('/')[2])}(?!\w)")
        package, dot, _module = tool.partition(".")
        is_the_projects = package in base.entries
        # The project's own package is only missing if it is not installed.
        is_to_be_written = bool(dot) if is_the_projects else mention.search(work.asked)
        # On the base, the tests may have stopped at an earlier import.
        is_no_news = tool in lacked_before or (base.broken and not mention.search(work.written))
        if is_no_news and not is_to_be_written:
            cause = _("the tests lack {tool}, which is not the agent's doing").format(tool=tool)
            fix = _("install it in the image or in set-up; if the agent is to write it, say so")
            return _fault(cause, last_lines(text), fix, "tests-lack-tools")
    return None


def _unsound_test(run: Run, unmet: Sequence[Outcome]) -> ne.ConfigError | None:
    def statuses(outcome: Outcome) -> set[str | None]:
        return {each.status if each else None for each in (outcome.result, outcome.on_base)}

    named = [each for each in unmet if not each.is_in_group]
    has_finished = run.has_started and not (run.unguarded or run.timed_out)
    unknown = [
        each.name
        for each in named
        if each.result is None
        and (each.on_base is None or each.on_base.status == "broken")
        and not _has_sibling(each.name, run)
    ]
    if unknown and has_finished:
        cause = _("the command has no test named {names}").format(names=listed(unknown))
        closest = difflib.get_close_matches(unknown[0], run.results, cutoff=0)
        fix = _("correct the name, or the command; the closest are: {names}")
        return _fault(cause, "", fix.format(names=listed(closest)), "test-not-found")
    skipped = [
        each
        for each in named
        if statuses(each) == {"skipped"}
        or (statuses(each) == {"skipped", "broken"} and each.result and each.result.is_declared)
    ]
    if skipped:
        cause = _("{names} must pass, and is skipped whatever the change")
        return _about(skipped, cause, _("give the sandbox what the test needs"), "test-skipped")
    # A file may fail to load for want of the very change that the agent failed to make.
    is_fixed = all(each.role == "keep_passing" for each in unmet)
    failing = [
        each
        for each in named
        if each.role == "keep_passing"
        and (statuses(each) == {"failed"} or (is_fixed and statuses(each) == {"broken"}))
    ]
    if failing:
        cause = _("{names} must keep passing, and fails even without the change")
        fix = _("correct the environment, or leave the test out")
        return _about(failing, cause, fix, "test-already-fails")
    return None


def _unreadable_test(unmet: Sequence[Outcome]) -> ne.ConfigError | None:
    """A test's own file has a syntax error, as it may for an older Python."""
    for each in unmet:
        found = each.result and each.result.fails and _SYNTAX_ERROR.search(each.result.message)
        if found and is_test(posixpath.basename(found[1])):
            cause = _("{names} is in a file that Python cannot read")
            return _about(
                [each], cause, _("correct the test, or use a newer Python"), "test-unreadable"
            )
    return None


def _has_sibling(name: str, run: Run) -> bool:
    """The cases of a test may come from the code, so that a missing one is the agent's failure."""
    function = re.sub(r"\[.*|(?<=Test)(\w+)/.*", lambda found: found[1] or "", name)
    return function != name and bool(run.find(function))


def _doubt_of_both(wanted: Wanted, doubt: Doubt | None, base: Run) -> ne.ConfigError | None:
    # On a base that does not load, anything may be amiss.
    if doubt is None or base.broken:
        return None
    # As if its tests had passed: what is in question is the rest of the command.
    ran = [each for each in base.results.values() if each.status != "skipped"]
    passed = [attrs.evolve(each, status="passed") for each in ran]
    as_met = [Outcome(name=it.name, role="must_pass", result=it, on_base=None) for it in passed]
    on_base = doubt_about(wanted, base, as_met)
    if on_base is None or on_base.kind != doubt.kind:
        return None
    cause = _("even without the change, this does not hold: {label}").format(label=doubt.label)
    return _fault(cause, on_base.detail, _("correct the test command"), "tests-unreliable")


def _about(outcomes: Sequence[Outcome], cause: str, fix: str, code: str) -> ne.ConfigError:
    first = outcomes[0].on_base
    cause = cause.format(names=listed([each.name for each in outcomes]))
    return _fault(cause, last_lines(first.message if first else ""), fix, code)


def _fault(cause: str, output: str, fix: str, code: str) -> ne.ConfigError:
    return mistake("", f"{cause}\n{output}".rstrip(), fix, code)
