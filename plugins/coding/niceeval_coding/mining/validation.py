"""Finding a commit's fail-to-pass and pass-to-pass tests, by running them."""

from collections.abc import Collection, Sequence

import attrs

import niceeval_core as ne
from niceeval_coding.grading.blame import Work, tools_lacking_in
from niceeval_coding.grading.outcomes import Wanted
from niceeval_coding.grading.results import Run
from niceeval_coding.grading.running import Selection
from niceeval_coding.grading.verdict import decide
from niceeval_coding.messages import _, last_lines
from niceeval_coding.mining.bench import Bench
from niceeval_coding.mining.history import Rejected

# A round is a run without the fix and one with it. A test that passes at the toss of a coin gets
# through n runs once in 2 ** n.
_ROUNDS_OF_QUICK_TESTS = 5
_ROUNDS_OF_SLOW_TESTS = 3
_QUICK_ROUND_SECONDS = 4.0


@attrs.frozen(kw_only=True)
class Tests:
    """The tests that decide a task, and those that were dropped for changing their minds."""

    fail_to_pass: list[str]
    pass_to_pass: list[str]
    flaky: list[str] = attrs.Factory(list)

    @property
    def wanted(self) -> Wanted:
        return Wanted(must_pass=self.fail_to_pass, keep_passing=self.pass_to_pass)

    def without(self, flaky: Collection[str]) -> "Tests":
        """Raises `Rejected` if that leaves no test to be fixed."""
        dropped = [name for name in self.wanted.names if name in flaky]
        if all(name in flaky for name in self.fail_to_pass):
            raise Rejected(_("its only failing tests are flaky: {name}").format(name=dropped[0]))
        return Tests(
            fail_to_pass=[name for name in self.fail_to_pass if name not in flaky],
            pass_to_pass=[name for name in self.pass_to_pass if name not in flaky],
            flaky=[*self.flaky, *dropped],
        )


async def validate(bench: Bench, selection: Selection, work: Work, flaky: set[str]) -> Tests:
    """The tests of a sound task. `flaky` gains those that are found so, for other commits' sake.

    Raises:
        Rejected: The commit makes no sound task.
    """
    base = _finished(await bench.run(selection, is_fixed=False), _("without the fix"))
    if (
        base.has_started
        and not base.unguarded
        and not any(it.fails for it in base.results.values())
    ):
        raise Rejected(_("its tests pass without the fix"))
    fixed = _finished(await bench.run(selection, is_fixed=True), _("with the fix"))
    tests = _first_sorting(base, fixed).without(flaky)

    # From here on only named tests run, as when an attempt is graded.
    is_quick = base.seconds + fixed.seconds < _QUICK_ROUND_SECONDS
    for number in range(1, _ROUNDS_OF_QUICK_TESTS if is_quick else _ROUNDS_OF_SLOW_TESTS):
        for is_fixed in (False, True):
            is_graded = is_fixed and number == 1
            names = tests.wanted.names if is_quick or is_graded else tests.fail_to_pass
            run = await bench.run(Selection.of(names), is_fixed=is_fixed)
            fixed = run if is_graded else fixed
            flaky |= _unsteady(names, set() if is_fixed else set(tests.fail_to_pass), run)
            tests = tests.without(flaky)
    await _check_both_sides(tests, base, fixed, work)
    return tests


def _finished(run: Run, when: str) -> Run:
    if run.timed_out:
        raise Rejected(_("its tests do not finish in time {when}").format(when=when))
    return run


def _passes(name: str, run: Run) -> bool:
    return name in run.results and run.results[name].status == "passed"


def _first_sorting(base: Run, fixed: Run) -> Tests:
    passing = [each for each in fixed.results.values() if each.status == "passed"]
    if not passing:
        said = next((each for each in fixed.results.values() if each.fails), None)
        output = last_lines(said.message if said else fixed.output)
        raise Rejected(_("no test passes with the fix") + "\n" + output, is_fault=True)
    if any(each.scope for each in passing):
        # A JUnit report would name them twice, and an agent can edit a doctest along with its code.
        passing = [it for it in passing if it.scope and not it.is_doctest]

    def failed_before(name: str) -> bool:
        # A test that was not seen has failed only if something kept it from running.
        before = base.results.get(name) or base.instead_of(name)
        return before.fails if before else bool(base.unguarded) or not base.has_started

    tests = Tests(
        fail_to_pass=[each.name for each in passing if failed_before(each.name)],
        pass_to_pass=[each.name for each in passing if _passes(each.name, base)],
    )
    if not tests.fail_to_pass:
        raise _unfixed(fixed)
    return tests


def _unfixed(fixed: Run) -> Rejected:
    """If a test lacks something, the next run may have it."""
    reason = _("no test goes from failing to passing")
    for each in fixed.results.values():
        if each.fails and (tool := next(tools_lacking_in(each.message), None)):
            lack = _("{name} lacks {tool}").format(name=each.name, tool=tool)
            return Rejected(f"{reason}\n{lack}", is_final=False)
    return Rejected(reason)


def _unsteady(names: Sequence[str], must_fail: Collection[str], run: Run) -> set[str]:
    """Those that do not do what they did at first, also for want of a test that ran before them."""
    if run.timed_out:
        raise Rejected(_("its tests do not always finish in time"), is_fault=True)
    return {name for name in names if _passes(name, run) == (name in must_fail)}


async def _check_both_sides(tests: Tests, base: Run, fixed: Run, work: Work) -> None:
    """By the very decision that grades an attempt, an idle agent must fail and the fix pass."""

    async def run_on_base() -> Run:
        return base

    try:
        idle = await decide(tests.wanted, base, run_on_base, work)
        real = await decide(tests.wanted, fixed, run_on_base, work)
    except ne.ConfigError as error:
        reason = _("an idle agent could not be graded: {cause}").format(cause=error.cause)
        raise Rejected(reason) from None
    if idle:
        raise Rejected(_("it passes with no work"))
    if real.doubt or not real:
        reason = _("its real fix does not pass")
        raise Rejected(f"{reason}\n{real.doubt.detail}" if real.doubt else reason)
