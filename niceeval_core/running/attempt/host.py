"""The runner's side of a `Trial`: what it has whether the agent is called or replayed."""

import abc
import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from niceeval_core.i18n import _
from niceeval_core.model.checks import Grade
from niceeval_core.model.identity import Input
from niceeval_core.model.turns import Exchange, Request
from niceeval_core.model.usage import Cost, Usage, total_cost
from niceeval_core.running.attempt.sandbox_digest import Acts
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.retry import Retries
from niceeval_core.text.wording import money
from niceeval_core.usercode.causes import innermost
from niceeval_core.usercode.reads import reading_for

if TYPE_CHECKING:
    from niceeval_core.sandbox.handle import Sandbox
    from niceeval_core.sandbox.workspace.changes import Workspace


class Host(abc.ABC):
    """`spoiled` is an error that decides the attempt even if the eval catches it.

    `inputs_seen` is how many of the journal's inputs there were when the latest turn ended.
    """

    def __init__(
        self,
        context: RunContext,
        retries: Retries,
        sandbox: "Sandbox | None",
        workspace: "Workspace | None",
    ) -> None:
        self.context = context
        self.capabilities = context.plan.experiment.agent.capabilities
        self.exchanges: list[Exchange] = []
        self.other_costs: list[Cost] = []
        self.spoiled: Exception | None = None
        self.inputs_seen = len(context.journal.inputs)
        self._journal = context.journal
        self._retries = retries
        self._workspace = workspace
        self._acts = Acts(self._journal.services.project)
        self.sandbox = sandbox and self._acts.of(sandbox)

    @abc.abstractmethod
    async def send(
        self, request: Request, timeout: float | None
    ) -> tuple[Exchange, Exception | None]: ...

    async def _note_attachments(self, request: Request) -> None:
        for file in request.files:
            with reading_for(None):
                await self._journal.uploaded(Path(file), ())

    def open_sandbox(self, name: str) -> "AbstractAsyncContextManager[Sandbox]":
        from niceeval_core.running.sandboxes.companions import open_companion

        return open_companion(name, self.context, self._retries)

    async def judge(self, subject: Any, grader: Callable[..., Any]) -> Grade:
        if inspect.iscoroutinefunction(type(grader).__call__):
            ask = functools.partial(grader, subject, self.context)
        else:
            ask = functools.partial(self.context.call, grader, subject, self.context)
        if module := getattr(grader, "prompt_module", None):
            digest = self._journal.services.project.fingerprints.installed(module)
            self._journal.inputs.append(Input("installed", module, (), digest))
        grade = await self._retries.run("judge", functools.partial(self._try_grader, ask))
        if isinstance(grade, int | float):
            return Grade(float(grade))
        if not isinstance(grade, Grade):
            message = _("a grader returns an ne.Grade or a number, not {kind}")
            raise TypeError(message.format(kind=type(grade).__name__))
        return grade

    async def _try_grader(self, ask: Callable[[], Awaitable[object]]) -> object:
        outcome: object = None
        with (span := self._journal.phase("judge")):
            try:
                return (outcome := await ask())
            except Exception as error:
                outcome = innermost(error)  # a reply with no grade was paid for too
                raise
            finally:
                if isinstance(usage := getattr(outcome, "usage", None), Usage):
                    model = usage.model or self.context.judge.get("model")
                    self.other_costs.append(cost := self._cost([usage], model))
                    span.detail = _spending(model, usage, cost)

    def _cost(self, usages: Sequence[Usage], model: str | None) -> Cost:
        prices = self._journal.services.project.prices
        return total_cost(prices.estimate(u, model) for u in usages if u.total_tokens is not None)


def _spending(model: str | None, usage: Usage, cost: Cost) -> str:
    tokens = usage.total_tokens
    count = None if tokens is None else _("{count} tokens").format(count=f"{tokens:,}")
    return ", ".join(filter(None, (model, count, None if cost.usd is None else money(cost))))
