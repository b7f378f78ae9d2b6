"""`oracle` and `nop`, with which a suite checks itself."""

import contextlib
import functools
from collections.abc import AsyncIterator
from contextvars import ContextVar

import attrs

import niceeval_core as ne
from niceeval_core.extend import Capabilities, Send
from niceeval_harbor.containers import AGENT_LOGS, ROOT, quietly
from niceeval_harbor.messages import _, mistake
from niceeval_harbor.task import Step, Task
from niceeval_harbor.variables import resolve_env
from niceeval_harbor.verifying import run_logged


@attrs.define
class Assignment:
    """What a task's eval is asking for now. These two agents sign it, and no other sees it."""

    task: Task
    step: Step
    taken_by: str | None = None


current_assignment: ContextVar[Assignment | None] = ContextVar("assignment", default=None)


class Nop:
    """Does nothing, on any eval that has a sandbox."""

    name = "nop"
    capabilities = Capabilities(needs_sandbox=True, reports_tools=True, reports_skills=True)

    def __init__(self, *, version: str | None = None, inputs: tuple[str, ...] = ()) -> None:
        self.version = version
        self.inputs = inputs

    def identity(self) -> dict[str, str | None]:
        return {"version": self.version}

    def equipped(self, **unused: object) -> "Nop":
        return self

    @contextlib.asynccontextmanager
    async def open(self, sandbox: ne.Sandbox | None, ctx: ne.Context) -> AsyncIterator[Send]:
        yield functools.partial(self._send, sandbox)

    async def _send(self, sandbox: ne.Sandbox | None, prompt: str, ctx: ne.AgentContext) -> str:
        if assignment := current_assignment.get():
            assignment.taken_by = self.name
        return ""


class Oracle(Nop):
    """Runs a Harbor task's own solution. Whatever that exits with, its work is graded."""

    name = "oracle"
    capabilities = Capabilities(needs_sandbox=True)

    async def _send(self, sandbox: ne.Sandbox | None, prompt: str, ctx: ne.AgentContext) -> str:
        assignment = current_assignment.get()
        if assignment is None or sandbox is None:
            cause = _("the agent oracle works only on Harbor tasks")
            fix = _('choose them with `evals=lambda each: "harbor" in each.tags`')
            raise mistake(ctx.eval_id or "", cause, fix, "no-solution")
        task, solution = assignment.task, assignment.step.solution
        assignment.taken_by = self.name
        if not (solution and solution.has("solve.sh")):
            where = (solution.folder if solution else task.folder / "solution") / "solve.sh"
            raise mistake(where, _("the task has no solution"), _("add one"), "no-solution")
        env = resolve_env(task.config.solution.env, task.file)
        if env != task.config.solution.env:
            ctx.forbid_reuse(_("the solution takes variables from this machine"))
        root = sandbox.as_user(ROOT)
        await solution.to(root, "/solution")
        await quietly(root, "chmod +x /solution/solve.sh")
        env = {"DEBIAN_FRONTEND": "noninteractive", **env}
        result = await run_logged(sandbox, "/solution/solve.sh", f"{AGENT_LOGS}/oracle.txt", env)
        if result.exit_code:
            message = _("`{command}` exited with code {code}")
            ctx.diagnostic(
                "solution-failed", message.format(command="solve.sh", code=result.exit_code)
            )
        return result.stdout
