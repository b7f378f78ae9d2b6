"""Recording a verdict as checks, whose labels name the tests for `show` and `compare`."""

import niceeval_core as ne
from niceeval_coding.grading.outcomes import Outcome
from niceeval_coding.grading.results import Run
from niceeval_coding.grading.verdict import Verdict
from niceeval_coding.messages import _, last_lines, listed
from niceeval_core.expect import equals, satisfies

_MOST_CHECKS = 20
_LONGEST_SUMMARY = 160


def record(t: ne.Trial, verdict: Verdict, run: Run) -> None:
    """One check for each test that did not pass, and one for all the tests of each kind."""
    if verdict.doubt:
        _fail(t, verdict.doubt.label, verdict.doubt.detail)
    unmet = [each for each in verdict.outcomes if not each.is_met]
    # A file that does not load fails all its tests for one reason, which is said once.
    by_cause = {id(each.result): each for each in reversed(unmet)}
    shown = [each for each in unmet if by_cause[id(each.result)] is each][:_MOST_CHECKS]
    for each in shown:
        summary, detail = _explain(each, run)
        _fail(t, f"{each.name}: {summary[:_LONGEST_SUMMARY]}", detail)
    if rest := sorted({each.name for each in unmet} - {each.name for each in shown}):
        _fail(t, _("{count} more tests did not pass").format(count=len(rest)), listed(rest))
    labels = {"must_pass": _("tests that must pass"), "keep_passing": _("tests that keep passing")}
    for role, label in labels.items():
        own = [each for each in verdict.outcomes if each.role == role]
        if failing := [each.name for each in own if not each.is_met]:
            # Were it made only when it is met, its rate by check would always be 100%.
            t.check(failing, equals([]), label=label)
        elif own:
            t.check([each.name for each in own], satisfies(bool), label=label)


def _explain(outcome: Outcome, run: Run) -> tuple[str, str]:
    """A line on why the test did not pass, and all that is known."""
    result = outcome.result
    if result is None:
        return _("it did not run"), last_lines(run.output)
    message = last_lines(result.message)
    summary = " ".join(message.rpartition("\n")[2].removeprefix("E ").split())
    if result.status == "broken":
        summary = _("it could not be loaded: {reason}").format(reason=summary)
    elif result.status != "failed":
        summary = _("it was skipped: {reason}").format(reason=summary)
    return summary or _("it failed"), message


def _fail(t: ne.Trial, label: str, detail: str) -> None:
    # Its name is stored and shown as what was expected, and the viewer knows these checks by it.
    def the_tests_find_no_fault(_detail: str) -> bool:
        return False

    t.check(detail, satisfies(the_tests_find_no_fault), label=label)
