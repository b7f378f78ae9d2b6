"""Which judges `doctor` tries, and what an answer means for each experiment."""

import os
import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

from niceeval_core.i18n import _
from niceeval_core.interfaces.grader import ChecksJudge
from niceeval_core.model.errors import ConfigError
from niceeval_core.model.failures import Diagnostic
from niceeval_core.model.usage import Share
from niceeval_core.planning.plan import ExperimentPlan
from niceeval_core.project.project import Project
from niceeval_core.running.context.contexts import RunContext, Sink
from niceeval_core.running.judges import Judge, may_start_a_judge, needed_judges

Answer: TypeAlias = tuple[str, str, str, str | None]
"""A finding's code, level, message and fix."""
# The last is any exception of a user's own check, which may well be a refused connection.
_MAY_BE_STOPPED = ("judge-unreachable", "judge-silent", "judge-unusable")
_ON_THIS_MACHINE = re.compile(r"//(localhost|127\.[\d.]+|\[::1\])(:|/|$)")


def judges_to_try(
    plans: Sequence[ExperimentPlan], owns: Callable[[str], bool], installed: Sequence[ChecksJudge]
) -> list[list[Judge]]:
    """The judges, in groups that one request tries.

    The `installed` plugins try one that only settings name.
    """
    judges = [judge for plan in plans for judge in needed_judges(plan, owns)]
    for plan in plans:
        # An eval that needs a model may say where it is, so the others' settings may lack that.
        models = [None, *(it.settings.get("model") for it in judges if it.plan is plan)]
        for job in {job.eval.definition: job for job in plan.jobs}.values() or (None,):
            named = (Judge(checker, plan, job, is_needed=False) for checker in installed)
            judges += (it for it in named if it.settings.get("model") not in models)
    groups: list[list[Judge]] = []
    for judge in judges:
        variable = judge.settings.get("api_key_env")
        if variable and not os.environ.get(variable, "").strip():
            continue  # `key-missing` says so.
        if (group := next((it for it in groups if judge.is_tried_by(it[0])), None)) is None:
            groups.append([judge])
        elif all(other.plan is not judge.plan for other in group):
            group.append(judge)
    return groups


def weigh(judge: Judge, answer: Answer) -> Answer:
    """The answer for one experiment, which is an error only if it would stop that."""
    code, level, message, fix = answer
    if code in _MAY_BE_STOPPED and may_start_a_judge(judge.plan):
        note = _("not checked, as `setup` or `plugins` may start it; a run checks it then")
        if _ON_THIS_MACHINE.search(str(judge.settings.get("base_url"))):
            return "judge-not-started", "info", note, None
        return "judge-not-started", "warning", f"{note}\n{message}", fix
    if level == "error" and not judge.is_needed:
        note = _("the settings name it, but no eval's code names a grader that asks it")
        return code, "warning", f"{message}\n{note}", fix
    return answer


async def ask_judge(project: Project, judge: Judge, spent: list[Share]) -> Sequence[Diagnostic]:
    sink = Sink(project.redactor.add, project.prices)
    try:
        await judge.check(RunContext(sink, judge.plan), project.prices, spent)
    except ConfigError as error:
        message = f"{error.cause}\nfix: {error.fix}"
        return [Diagnostic(code=error.code, message=message, level="error")]
    return sink.diagnostics
