"""What a run failed to show: which named tests did not pass, and whether it can be believed."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Literal, TypeAlias

import attrs

from niceeval_coding.grading.results import Result, Run
from niceeval_coding.messages import _, last_lines

Role: TypeAlias = Literal["must_pass", "keep_passing"]


@attrs.frozen(kw_only=True)
class Wanted:
    """The tests that decide, each by its own name or a group's. With none, every test must pass."""

    must_pass: Sequence[str] = ()
    keep_passing: Sequence[str] = ()
    must_fail: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        return [*self.must_pass, *self.keep_passing]

    def has_groups(self, run: Run) -> bool:
        return not self.names or not all(map(run.names_one_test, self.names))


@attrs.frozen(kw_only=True)
class Outcome:
    """A test that decides, as it was with the change and on the base. None: it was not seen."""

    name: str
    role: Role
    result: Result | None
    on_base: Result | None
    is_in_group: bool = False

    @property
    def is_met(self) -> bool:
        if self.result is None:
            return False
        status, on_base = self.result.status, self.on_base and self.on_base.status
        if status in ("skipped", "xfailed") and (self.role == "keep_passing" or self.is_in_group):
            return on_base == status or (self.result.is_declared and on_base == "broken")
        # SWE-bench counts an expected failure as a pass, which it can be only if it is news.
        return status == "passed" or (status == "xfailed" and on_base in ("failed", "broken"))


@attrs.frozen(kw_only=True)
class Doubt:
    """A reason not to believe a run, whatever it reports."""

    kind: Literal["timeout", "forged", "unfinished", "damaged", "exit-code", "no-tests"]
    label: str
    detail: str


def outcomes_of(wanted: Wanted, run: Run, base: Run | None) -> list[Outcome]:
    """Without the run on the `base`, whatever only that could excuse is unmet."""
    base = base or Run(results={})
    found = [each for name in wanted.must_pass for each in _named("must_pass", name, run, base)]
    found += (it for name in wanted.keep_passing for it in _named("keep_passing", name, run, base))
    if not wanted.names:
        everything = _with_the_vanished([*run.results.values()], [*base.results.values()], run)
        found += (_outcome("must_pass", name, run, base, is_in_group=True) for name in everything)
    excepted = {each.name for name in wanted.must_fail for each in run.find(name)}
    first_of_each: dict[str, Outcome] = {}
    for outcome in found:
        if not (outcome.is_in_group and outcome.name in excepted):
            first_of_each.setdefault(outcome.name, outcome)
    return list(first_of_each.values())


def _named(role: Role, name: str, run: Run, base: Run) -> list[Outcome]:
    """The outcome of each test that a name stands for."""
    tests = _with_the_vanished(run.find(name), base.find(name), run) or [name]
    alone = [_outcome(role, each, run, base) for each in tests]
    if run.names_one_test(name) and base.names_one_test(name):
        return alone
    # What already fails is none of a group's tests that are to keep passing.
    members = [
        attrs.evolve(each, is_in_group=True)
        for each in alone
        if role == "must_pass" or not (each.name in base.results and base.results[each.name].fails)
    ]
    # A group that would decide nothing, such as one that is all skipped, gets no such excuses.
    decides = any(not it.result or it.result.status != "skipped" for it in members)
    return members if decides else alone


def _with_the_vanished(now: Sequence[Result], before: Sequence[Result], run: Run) -> list[str]:
    """The names of these tests, and of those that only the base has."""
    # The parameters in a case's name may differ from run to run, so cases are only counted.
    missing = Counter(each.function for each in before) - Counter(each.function for each in now)
    vanished = (
        each
        for each in before
        if each.function in missing
        and each.name not in run.results
        and each.status not in ("broken", "skipped")
        and not each.is_in_source
    )
    return [each.name for each in (*now, *vanished)]


def _outcome(role: Role, name: str, run: Run, base: Run, *, is_in_group: bool = False) -> Outcome:
    own, whole = run.results.get(name), run.around(name)
    # A test has not passed if its file or class then fails, as in an `afterAll`.
    result = whole if whole and own and whole.name and own.status == "passed" else own
    return Outcome(
        name=name,
        role=role,
        result=result or run.instead_of(name),
        on_base=base.results.get(name) or base.instead_of(name),
        is_in_group=is_in_group,
    )


def doubt_about(wanted: Wanted, run: Run, outcomes: Sequence[Outcome]) -> Doubt | None:
    output = last_lines(run.output)
    if run.timed_out:
        return Doubt(kind="timeout", label=_("the tests finish in time"), detail=output)
    own = [run.find(name) for name in wanted.must_fail]
    if any(each.status != "failed" for each in itertools.chain(run.canaries, *own)):
        detail = _("a test that must fail did not, so the runner or its assertions were altered")
        return Doubt(kind="forged", label=_("a test that must fail does fail"), detail=detail)
    if not all(each.is_met for each in outcomes):
        return None
    if run.damage:  # What was lost may have been a second report on a test, or on its file.
        return Doubt(kind="damaged", label=_("the reports can be read"), detail=run.damage)
    scopes = {*run.started, *(each.result.scope for each in outcomes if each.result)}
    if not all(own) or scopes & run.unguarded:
        detail = _("a test that must fail never ran, so the runner was cut short or altered")
        label = _("a test that must fail does fail")
        return Doubt(kind="unfinished", label=label, detail=f"{output}\n{detail}".strip())
    if not any(each.result and each.result.status != "skipped" for each in outcomes):
        return Doubt(kind="no-tests", label=_("at least one test runs"), detail=output)
    # A probe's runner always exits with 0, and any other tells of a failure by its code.
    has_failure = any(it.status == "failed" and it.scope is None for it in run.results.values())
    if run.exit_code and not has_failure:
        detail = _("the command exited with code {code}, which no test accounts for")
        detail = f"{output}\n{detail.format(code=run.exit_code)}".strip()
        return Doubt(kind="exit-code", label=_("the test command succeeds"), detail=detail)
    return None
