"""The one decision by which attempts are graded and mined tasks are checked."""

from collections.abc import Awaitable, Callable, Sequence

import attrs

from niceeval_coding.grading.blame import Work, fault_of, needs_base
from niceeval_coding.grading.outcomes import Doubt, Outcome, Wanted, doubt_about, outcomes_of
from niceeval_coding.grading.results import Run


@attrs.frozen(kw_only=True)
class Verdict:
    """What became of each test that decides. It is true when the change passes."""

    outcomes: Sequence[Outcome]
    doubt: Doubt | None

    @property
    def needs_no_change(self) -> bool:
        """Whether the base is known to pass too, as when the hidden tests are all skipped."""
        wanted = [each for each in self.outcomes if each.role == "must_pass"]
        sides = [(each.result, each.on_base) for each in wanted]
        are_equal = all(now and base and now.status == base.status for now, base in sides)
        return bool(self and sides) and are_equal

    def __bool__(self) -> bool:
        return self.doubt is None and all(each.is_met for each in self.outcomes)


async def decide(
    wanted: Wanted, run: Run, run_on_base: Callable[[], Awaitable[Run]], work: Work
) -> Verdict:
    """Grade the run with a change. The base is run only where the answer depends on it.

    Raises:
        ConfigError: The environment or the task is at fault, so the change cannot be graded.
    """
    outcomes = outcomes_of(wanted, run, None)
    if needs_base(wanted, run, outcomes):
        base = await run_on_base()
        outcomes = outcomes_of(wanted, run, base)
        if fault := fault_of(wanted, run, base, outcomes, work):
            raise fault
    return Verdict(outcomes=outcomes, doubt=doubt_about(wanted, run, outcomes))
