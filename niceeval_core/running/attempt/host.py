"""The runner's side of a `Trial`: what it has whether the agent is called or replayed."""

import abc
import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from niceeval_core.i18n import _
from niceeval_core.interfaces.classifier import HasUsage
from niceeval_core.interfaces.grader import HasPromptModule
from niceeval_core.model.abilities import supports
from niceeval_core.model.checks import Grade
from niceeval_core.model.identity import Input
from niceeval_core.model.turns import Exchange, Request
from niceeval_core.model.usage import Cost, Usage
from niceeval_core.planning.forecast import reports_cost
from niceeval_core.project.project import Project
from niceeval_core.running.context.state import AttemptState
from niceeval_core.running.steps import copy_steps
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.sandbox.journal import Act, JournalledSandbox
from niceeval_core.text.wording import money
from niceeval_core.usercode.arguments import mistake
from niceeval_core.usercode.causes import innermost
from niceeval_core.usercode.reads import untracked_reads

if TYPE_CHECKING:
    from niceeval_core.planning.regrading import Refusal
    from niceeval_core.running.attempt.sandbox import AttemptSandbox


class Host(abc.ABC):
    """Serves one eval's `t`: it takes its turns, runs its graders and keeps what they cost.

    A `fatal_error` decides the attempt even if the eval catches it. `inputs_seen` is how many of
    the attempt's inputs there were when the latest turn ended. Only a replay has a `refusal`.
    """

    def __init__(
        self, project: Project, state: AttemptState, sandbox: "AttemptSandbox | None"
    ) -> None:
        self.context = state.ctx
        self.capabilities = state.plan.experiment.agent.capabilities
        self.installed = state.sink.installed
        self.sandbox = JournalledSandbox(sandbox.for_eval, self._keep_act) if sandbox else None
        self.exchanges: list[Exchange] = []
        self.grader_costs: list[Cost] = []
        self.fatal_error: Exception | None = None
        self.refusal: Refusal | None = None
        self.inputs_seen = len(state.log.inputs)
        self._project = project
        self._state = state
        self._sandbox = sandbox
        self._acts: list[tuple[int, Act]] = []

    def _keep_act(self, act: Act) -> None:
        self._acts.append((len(self.exchanges), act))

    @abc.abstractmethod
    async def send(
        self, request: Request, timeout: float | None
    ) -> tuple[Exchange, Exception | None]: ...

    async def _note_attachments(self, request: Request) -> None:
        for file in request.files:
            with untracked_reads():
                await self._state.log.uploaded(Path(file), ())

    def open_sandbox(self, name: str) -> AbstractAsyncContextManager[Sandbox]:
        if self._sandbox is None or name not in self._sandbox.companions:
            raise mistake(
                _("this eval's sandbox has no companion {name!r}").format(name=name),
                _("describe it in `ne.Layer(companions=...)`"),
            )
        return self._sandbox.companions[name]()

    @contextlib.asynccontextmanager
    async def open_copy(self, without: Collection[str]) -> AsyncIterator[Sandbox]:
        from niceeval_core.running.attempt.copies import Copying

        assert self._sandbox is not None
        original, user = self._sandbox.for_agent, self._sandbox.agent_user
        async with self._sandbox.open_another() as copy, contextlib.AsyncExitStack() as stack:
            await self._state.steps.take(copy_steps(self._state.job), stack, copy, self.context)
            copying = Copying(original=original, copy=copy, agent_user=user, without=without)
            await copying.repeat(self._acts[:], self.exchanges[:])
            yield copy

    async def judge(self, subject: Any, grader: Callable[..., Any]) -> Grade:
        if inspect.iscoroutinefunction(type(grader).__call__):
            ask = functools.partial(grader, subject, self.context)
        else:
            ask = functools.partial(self.context.call, grader, subject, self.context)
        if supports(grader, HasPromptModule) and (module := grader.prompt_module):
            digest = self._project.fingerprints.installed(module)
            self._state.log.inputs.append(Input("installed", module, (), digest))
        grade = await self._state.retries.run(functools.partial(self._try_grader, ask), "judge")
        if isinstance(grade, int | float):
            return Grade(float(grade))
        if not isinstance(grade, Grade):
            message = _("a grader returns an ne.Grade or a number, not {kind}")
            raise TypeError(message.format(kind=type(grade).__name__))
        return grade

    async def _try_grader(self, ask: Callable[[], Awaitable[object]]) -> object:
        outcome: object = None
        with self._state.timeline.phase("judge") as span:
            try:
                return (outcome := await ask())
            except Exception as error:
                outcome = innermost(error)  # a reply with no grade was paid for too
                raise
            finally:
                if supports(outcome, HasUsage) and isinstance(usage := outcome.usage, Usage):
                    model = usage.model or self._state.job.conditions.judge.get("model")
                    self.grader_costs.append(cost := self._project.prices.estimate(usage, model))
                    span.detail = _spending(model, usage, cost)

    def _cost(self, usages: Sequence[Usage], model: str | None, was_cut: bool = False) -> Cost:
        """Of the turn that has just ended. If it `was_cut`, a request in flight told nothing."""
        prices = self._project.prices
        cost = prices.total(usages, model)
        if cost.usd is None:
            is_owed = reports_cost(self._state.plan.experiment.agent)
            return attrs.evolve(cost, lacks_only_usage=is_owed and prices.knows(model))
        if was_cut or any(each.code == "usage-partial" for each in self._state.sink.diagnostics):
            return attrs.evolve(cost, partial=True, most_usd=None)
        return cost


def _spending(model: str | None, usage: Usage, cost: Cost) -> str:
    tokens = usage.total_tokens
    count = None if tokens is None else _("{count} tokens").format(count=f"{tokens:,}")
    return ", ".join(filter(None, (model, count, None if cost.usd is None else money(cost))))
