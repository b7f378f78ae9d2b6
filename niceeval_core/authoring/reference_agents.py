"""`oracle` and `nop`, the agents with which a suite checks itself. Neither calls a model."""

import contextlib
import functools
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Self

from niceeval_core.authoring.layers import StepAction
from niceeval_core.i18n import _
from niceeval_core.interfaces.agent import Capabilities, Send
from niceeval_core.interfaces.context import AgentContext, Context
from niceeval_core.model.checks import Verdict
from niceeval_core.model.errors import ConfigError
from niceeval_core.sandbox.handle import Sandbox

# Not on `ctx`, where every agent could read it.
current_solution: ContextVar[StepAction | None] = ContextVar("solution", default=None)
# Stored identities name these two classes by this package.
_PACKAGE_IN_IDENTITIES = "niceeval_harbor"


class Nop:
    """The agent that does nothing, on any eval that has a sandbox. A sound task fails it."""

    __module__ = _PACKAGE_IN_IDENTITIES
    name = "nop"
    capabilities = Capabilities(needs_sandbox=True, reports_tools=True, reports_skills=True)
    expected: Verdict = "failed"

    def __init__(self, *, version: str | None = None, inputs: tuple[str, ...] = ()) -> None:
        self.version = version
        self.inputs = inputs

    def identity(self) -> dict[str, str | None]:
        return {"version": self.version}

    def equipped(self, **unused: object) -> Self:
        return self

    @classmethod
    def why_broken(cls) -> str:
        """What is wrong with a task whose verdict is not the expected one."""
        return _("it passes with no work")

    @contextlib.asynccontextmanager
    async def open(self, sandbox: Sandbox | None, ctx: Context) -> AsyncIterator[Send]:
        yield functools.partial(self._send, sandbox)

    async def _send(self, sandbox: Sandbox | None, prompt: str, ctx: AgentContext) -> str:
        return ""


class Oracle(Nop):
    """The agent that runs the eval's `solution=`, once in each session. A sound task passes it."""

    __module__ = _PACKAGE_IN_IDENTITIES
    name = "oracle"
    capabilities = Capabilities(needs_sandbox=True)
    expected: Verdict = "passed"

    @classmethod
    def why_broken(cls) -> str:
        return _("its own solution does not pass")

    async def _send(self, sandbox: Sandbox | None, prompt: str, ctx: AgentContext) -> str:
        if (solution := current_solution.get()) is None or sandbox is None:
            cause = _("the agent oracle needs a solution, and this eval has none")
            fix = _("give it `solution=`, or leave it out with the experiment's `evals=`")
            raise ConfigError(where=ctx.eval_id or "", cause=cause, fix=fix, code="no-solution")
        if ctx.session.state:
            return ""
        ctx.session.state["is_solved"] = True
        if not isinstance(solution, str):
            return reply if isinstance(reply := await solution(sandbox, ctx), str) else ""
        result = await sandbox.shell(solution)
        if result.exit_code:
            message = _("`{command}` exited with code {code}")
            ctx.diagnostic(
                "solution-failed", message.format(command=solution, code=result.exit_code)
            )
        return result.stdout
