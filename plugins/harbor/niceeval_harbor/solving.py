"""Running a task's own solution, for the agent `oracle`."""

from contextvars import ContextVar

import niceeval_core as ne
from niceeval_harbor.containers import AGENT_LOGS, ROOT, quietly
from niceeval_harbor.files import check_script
from niceeval_harbor.messages import _, mistake
from niceeval_harbor.task import Step, Task
from niceeval_harbor.variables import resolve_env
from niceeval_harbor.verifying import run_logged

# What a task's eval is asking for now.
current_step: ContextVar[tuple[Task, Step]] = ContextVar("step")


async def solve(sandbox: ne.Sandbox, ctx: ne.Context) -> str:
    """Run the current step's `solve.sh`. Whatever that exits with, its work is graded."""
    task, step = current_step.get()
    solution = step.solution
    if not (solution and solution.has("solve.sh")):
        where = (solution.folder if solution else task.folder / "solution") / "solve.sh"
        raise mistake(where, _("the task has no solution"), _("add one"), "no-solution")
    check_script(solution.folder / "solve.sh")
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
        ctx.diagnostic("solution-failed", message.format(command="solve.sh", code=result.exit_code))
    return result.stdout
