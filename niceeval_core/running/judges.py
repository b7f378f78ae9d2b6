"""Which judges an experiment needs, and trying one: before a run, and for `doctor`."""

import inspect
from collections.abc import Callable
from typing import TypeGuard

import attrs
import trio

from niceeval_core.interfaces.grader import ChecksJudge
from niceeval_core.model.usage import Share, Usage
from niceeval_core.model.values import Json
from niceeval_core.planning.plan import ExperimentPlan, Job
from niceeval_core.project.pricing import PriceTable
from niceeval_core.running.context.contexts import RunContext, with_judge_of
from niceeval_core.usercode.causes import innermost
from niceeval_core.usercode.objects import objects_named_by


@attrs.frozen(eq=False)
class Judge:
    """An experiment's judge, and what can try it. Its settings are the `job`'s, if there is one.

    Unless it `is_needed` by an eval's code, only those settings name it.
    """

    checker: ChecksJudge
    plan: ExperimentPlan
    job: Job | None
    is_needed: bool = True

    @property
    def settings(self) -> dict[str, Json]:
        """Those that tell one judge from another."""
        given = self.job.conditions.judge if self.job else self.plan.judge
        return {k: v for k, v in given.items() if k != "timeout" and v not in (None, "")}

    def is_tried_by(self, other: "Judge") -> bool:
        is_same_check = self.checker.check_judge == other.checker.check_judge
        return (is_same_check or not self.is_needed) and self.settings == other.settings

    async def check(self, ctx: RunContext, prices: PriceTable, spent: list[Share]) -> None:
        """Try it, and raise if it cannot work. Each request goes in `spent`, however this ends."""
        used: object = None
        try:
            used = await self.checker.check_judge(with_judge_of(self.job, ctx) if self.job else ctx)
        except trio.Cancelled:
            used = Usage()  # A request in flight may be billed.
            raise
        except Exception as error:
            used = getattr(innermost(error), "usage", None)
            raise
        finally:
            for usage in used if isinstance(used, list | tuple) else [used]:
                if isinstance(usage, Usage):
                    spent.append(prices.share(usage, self.settings.get("model")))


def needed_judges(plan: ExperimentPlan, owns: Callable[[str], bool]) -> list[Judge]:
    """Each distinct judge that the evals' code names."""
    found: list[Judge] = []
    for job in {job.eval.definition: job for job in plan.jobs}.values():
        named = objects_named_by([job.eval.definition.function, job.eval.case], owns)
        for judge in (Judge(each, plan, job) for each in named if checks_judge(each)):
            if not any(map(judge.is_tried_by, found)):
                found.append(judge)
    return found


def checks_judge(value: object) -> TypeGuard[ChecksJudge]:
    # Not `supports`: this may be any object of the user's, whose `__getattr__` must not run.
    return not isinstance(value, type) and bool(inspect.getattr_static(value, "check_judge", None))


def may_start_a_judge(plan: ExperimentPlan) -> bool:
    """Whether set-up might start the judge's server, so that it can be tried only afterwards."""
    return bool(plan.hooks or plan.experiment.definition.setup)
