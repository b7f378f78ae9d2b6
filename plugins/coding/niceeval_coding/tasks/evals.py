"""From a task to an eval."""

import json
import os
import re

import attrs

import niceeval_core as ne
from niceeval_coding.grading.hidden import HiddenFiles
from niceeval_coding.grading.outcomes import Wanted
from niceeval_coding.grading.patches import Patch
from niceeval_coding.grading.running import Command, Selection
from niceeval_coding.grading.trial import Grader
from niceeval_coding.messages import _, mistake
from niceeval_coding.tasks import layout
from niceeval_coding.tasks.task import END_OF_OUTPUT, Task

# SWE-bench's parsers for logs of pytest, unittest, Jest, Vitest and `go test`.
_UNDERSTOOD = re.compile(
    r"parse_log_(pytest\w*|django|seaborn|matplotlib|astroid|flask|marshmallow|pvlib|pyvista"
    r"|sqlfluff|xarray|pydicom|requests|pylint|astropy|scikit|sphinx|jest\w*|vitest|gotest)"
)
_ON_GITHUB = re.compile(r"\w[\w.-]*/[\w.-]+")
_SWE_BENCHS_WORKDIR = "/testbed"


def evaluation_of(task: Task) -> object:
    # What this function holds is the eval's identity, so the fix is no part of it.
    statement, grader = task.problem_statement.strip(), _grader(task)

    async def run(t: ne.Trial) -> None:
        await grader.hidden.paths()  # It refuses a patch that git cannot read, before any cost.
        await t.send(statement)
        await grader.grade(t)

    # With no name of its own, a collected eval has its folder's.
    run.__name__, run.__doc__ = "", statement.partition("\n")[0]
    extra = {name: it for name, it in (task.model_extra or {}).items() if name != "hints_text"}
    define = ne.evaluation(
        sandbox=_layer(task),
        solution=_Solution(_patch(task.patch, task, layout.FIX)).apply if task.patch else None,
        tags=list(dict.fromkeys(["coding", *task.tags])),
        # A row of a table may hold dates, and JSON has none.
        metadata=json.loads(json.dumps(extra, default=str), parse_constant=str),
        refusal=_refusal(task),
    )
    return define(run)


def refused_evaluation(error: ne.ConfigError) -> object:
    async def run(t: ne.Trial) -> None:
        raise error

    return ne.evaluation(tags=["coding"], refusal=error)(run)


@attrs.frozen
class _Solution:
    fix: Patch

    async def apply(self, sandbox: ne.Sandbox, ctx: ne.Context) -> None:
        await self.fix.apply(sandbox)


def _patch(content: bytes, task: Task, name: str) -> Patch:
    where = os.path.join(task.where, name) if os.path.isdir(task.where) else task.where
    return Patch.as_saved(content, where)


def _grader(task: Task) -> Grader:
    wanted = Wanted(must_pass=task.FAIL_TO_PASS, keep_passing=task.PASS_TO_PASS)
    tests = _patch(task.test_patch, task, layout.TEST_PATCH)
    # What follows that mark only tidies up, and would hide the exit code of the tests.
    script = re.sub(f"(?m)^.*{END_OF_OUTPUT}", "exit $? #", task.eval_script or "")
    script = re.sub(r"\A#!.*\n", "", script)
    return Grader(
        command=Command(
            script=script,
            timeout_seconds=task.test_timeout,
            selection=Selection.of(wanted.names) if task.only_named_tests else Selection(),
        ),
        hidden=HiddenFiles(
            patches=[] if task.applies_its_tests else [tests],
            uploads=[(task.assets, "./")] if task.assets else [],
            applied_by_command=[tests] if task.applies_its_tests else [],
        ),
        wanted=wanted,
        protect=task.protect,
        new_modules=task.new_modules,
    )


def _layer(task: Task) -> ne.Layer:
    layer = ne.Layer(
        image=task.image,
        dockerfile=None if task.image else task.dockerfile,
        context=None if task.image else task.context,
        workdir=_SWE_BENCHS_WORKDIR if task.is_in_its_image else None,
        agent_inside=True,
    )
    repo, commit, setup = _repository(task), task.base_commit, task.setup

    async def check_out(sandbox: ne.Sandbox, ctx: ne.Context) -> None:
        if repo and commit:
            await sandbox.checkout(repo, commit)
        if setup:
            await sandbox.shell(setup, check=True)

    # With a snapshot, the clean sandbox for the tests need not be set up again.
    return layer.setup(check_out, cache=bool(setup))


def _repository(task: Task) -> str | None:
    if task.is_in_its_image or task.repo is None:
        return None
    is_on_github = _ON_GITHUB.fullmatch(task.repo) and not os.path.exists(task.repo)
    return f"https://github.com/{task.repo}" if is_on_github else task.repo


def _refusal(task: Task) -> ne.ConfigError | None:
    """Why the task cannot be run. That stops only a run that selects it."""
    leave_out = _("leave the task out with the experiment's `evals=`")
    if not task.eval_script:
        cause = _("the task does not say how to run its tests")
        fix = _('give it an eval.sh, or give `load_tasks` a command, as in test="pytest"')
    elif not task.is_in_its_image and not (task.repo and task.base_commit):
        cause, fix = _("the task has no `repo` or no `base_commit`"), _("add them")
    elif task.eval_type not in (None, "pass_and_fail"):
        cause = _("the task's eval_type is {kind}, under which a test that never ran passes")
        cause, fix = cause.format(kind=task.eval_type), leave_out
    elif task.applies_its_tests and task.log_parser and not _UNDERSTOOD.fullmatch(task.log_parser):
        cause = _("the task's tests need a runner that niceeval does not understand ({parser})")
        cause, fix = cause.format(parser=task.log_parser), leave_out
    else:
        return None
    return mistake(task.where, cause, fix, "task-unsupported")
