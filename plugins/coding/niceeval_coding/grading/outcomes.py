"""What a run failed to show: which named tests did not pass, and whether it can be believed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

import attrs

from niceeval_coding.grading.results import Result, Run
from niceeval_coding.messages import _, last_lines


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
    role: Literal["must_pass", "keep_passing"]
    result: Result | None
    on_base: Result | None
    is_in_group: bool = False

    @property
    def is_met(self) -> bool:
        status, on_base = (each and each.status for each in (self.result, self.on_base))
        if status in ("skipped", "xfailed") and (self.role == "keep_passing" or self.is_in_group):
            return on_base == status
        # SWE-bench counts an expected failure as a pass, which it can be only if it is news.
        return status == "passed" or (status == "xfailed" and on_base in ("failed", "broken"))


@attrs.frozen(kw_only=True)
class Doubt:
    """A reason not to believe a run, whatever it reports."""

    kind: Literal["timeout", "forged", "unfinished", "exit-code", "no-tests"]
    label: str
    detail: str


def outcomes_of(wanted: Wanted, run: Run, base: Run | None) -> list[Outcome]:
    """Without the run on the `base`, whatever only that could excuse is unmet."""
    base = base or Run(results={})
    found: list[Outcome] = []
    if not wanted.names:
        found += _of_group(
            "must_pass", [*run.results.values()], [*base.results.values()], run, base
        )
    roles: dict[Literal["must_pass", "keep_passing"], Sequence[str]]
    roles = {"must_pass": wanted.must_pass, "keep_passing": wanted.keep_passing}
    for role, names in roles.items():
        for name in names:
            now, before = run.find(name), base.find(name)
            if (now or before) and not (run.names_one_test(name) and base.names_one_test(name)):
                found += _of_group(role, now, before, run, base)
                continue
            seen: Sequence[Result | None] = now if now else [None]
            for each in seen:
                own_name = each.name if each else name
                on_base = (
                    _seen(own_name, base) if each else next(iter(before), base.instead_of(name))
                )
                result = each or run.instead_of(name)
                found.append(Outcome(name=own_name, role=role, result=result, on_base=on_base))
    excepted = {each.name for name in wanted.must_fail for each in run.find(name)}
    first_of_each: dict[str, Outcome] = {}
    for outcome in found:
        if not (outcome.is_in_group and outcome.name in excepted):
            first_of_each.setdefault(outcome.name, outcome)
    return list(first_of_each.values())


def _seen(name: str, run: Run) -> Result | None:
    return run.results.get(name) or run.instead_of(name)


def _of_group(
    role: Literal["must_pass", "keep_passing"],
    now: Sequence[Result],
    before: Sequence[Result],
    run: Run,
    base: Run,
) -> Iterator[Outcome]:
    """A group's tests are those that it has on the base too, so that none can vanish."""
    # The parameters in a case's name may differ from run to run, so cases are only counted.
    missing = Counter(each.function for each in before) - Counter(each.function for each in now)
    tests = (each for each in before if each.status not in ("broken", "skipped"))
    vanished = [each for each in tests if each.function in missing and each.name not in run.results]
    for each in (*now, *vanished):
        on_base = base.results.get(each.name)
        # What already fails is none of the tests that are to keep passing.
        if role == "must_pass" or not on_base or on_base.status not in ("failed", "broken"):
            result = _seen(each.name, run)
            yield Outcome(
                name=each.name, role=role, result=result, on_base=on_base, is_in_group=True
            )


def doubt_about(wanted: Wanted, run: Run, outcomes: Sequence[Outcome]) -> Doubt | None:
    output = last_lines(run.output)
    if run.timed_out:
        return Doubt(kind="timeout", label=_("the tests finish in time"), detail=output)
    own = [run.find(name) for name in wanted.must_fail]
    if any(
        each.status != "failed" for each in (*run.canaries, *(it for some in own for it in some))
    ):
        detail = _("a test that must fail did not, so the runner or its assertions were altered")
        return Doubt(kind="forged", label=_("a test that must fail does fail"), detail=detail)
    if not all(each.is_met for each in outcomes):
        return None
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
