"""The runner's side of a `Trial`: what it has whether the agent is called or replayed."""

import abc
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from niceeval_core.i18n import _
from niceeval_core.interfaces.classifier import HasUsage
from niceeval_core.model.abilities import supports
from niceeval_core.model.attempts import Grading
from niceeval_core.model.checks import Grade
from niceeval_core.model.transcript import Transcript
from niceeval_core.model.turns import Exchange, Request, UserTurn
from niceeval_core.model.usage import Cost, Share, Shares, Spender, Usage, total_share, total_shares
from niceeval_core.planning.forecast import reports_cost
from niceeval_core.project.project import Project
from niceeval_core.running.attempt.asking import ask, prompts_of
from niceeval_core.running.attempt.state_changes import StateWatcher
from niceeval_core.running.context.state import AttemptState
from niceeval_core.running.steps import copy_steps
from niceeval_core.sandbox.handle import Sandbox
from niceeval_core.sandbox.journal import Act, JournalledSandbox
from niceeval_core.text.wording import share_words
from niceeval_core.usercode.arguments import mistake
from niceeval_core.usercode.causes import innermost
from niceeval_core.usercode.reads import untracked_reads

if TYPE_CHECKING:
    from niceeval_core.planning.regrading import Refusal
    from niceeval_core.running.attempt.sandbox import AttemptSandbox
    from niceeval_core.running.attempt.user import SimulatedUser


class Host(abc.ABC):
    """Serves one eval's `t`: it takes its turns, asks its users and graders, and keeps the costs.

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
        self.gradings: list[Grading] = []
        self.shares: Shares = {}
        self.users: list[SimulatedUser] = []
        self.user_turns: list[UserTurn] = []
        self.watcher = StateWatcher(state.ctx.state)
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

    def finish(self) -> None:
        """Called when the eval has ended. Raises if its checks must not decide the attempt."""
        if self.fatal_error is not None:
            raise self.fatal_error
        if self.watcher.is_shared:
            cause = _("`t.state` holds an object that another attempt has changed")
            self.context.forbid_reuse(cause)  # or `--regrade` would replay that one's changes
            raise mistake(cause, _("give each attempt its own, as with copy.deepcopy"))

    def _spend(self, spender: Spender, share: Share) -> str:
        """Count it, and return what the timeline says of it."""
        self.shares = total_shares([self.shares, {spender: share}])
        return ", ".join(filter(None, (share.usage.model, share_words(share))))

    def meet_user(
        self, function: Callable[..., Any], session: int
    ) -> Callable[[Transcript], Awaitable[str | None]]:
        # Imported here so that a run with no conversation starts sooner.
        from niceeval_core.running.attempt.user import SimulatedUser

        spend = functools.partial(self._spend, "user")
        user = SimulatedUser(session, function, self._project, self._state, self.watcher, spend)
        self.users.append(user)

        async def next_message(transcript: Transcript) -> str | None:
            try:
                self.user_turns.append(turn := await self._hear(user, transcript))
            except Exception as error:
                # An eval that catches it must not go on to grade half a conversation.
                self.fatal_error = error
                self._state.timeline.blame(error, "user")
                raise
            return turn.message

        return next_message

    async def _hear(self, user: "SimulatedUser", transcript: Transcript) -> UserTurn:
        return await user.ask(transcript)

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

    async def judge(self, subject: Any, grader: Callable[..., Any], grading: Grading) -> Grade:
        self._state.log.inputs.extend(prompts_of(grader, self._project.fingerprints))
        spent: list[Share] = []
        try:
            one_try = functools.partial(self._try_grader, grader, subject, spent)
            grade = await self._state.retries.run(one_try, "judge")
        finally:
            self.gradings.append(attrs.evolve(grading, spent=total_share(spent)))
        if isinstance(grade, int | float):
            return Grade(float(grade))
        if not isinstance(grade, Grade):
            message = _("a grader returns an ne.Grade or a number, not {kind}")
            raise TypeError(message.format(kind=type(grade).__name__))
        return grade

    async def _try_grader(
        self, grader: Callable[..., Any], subject: object, spent: list[Share]
    ) -> object:
        outcome: object = None
        with self._state.timeline.phase("judge") as span:
            try:
                return (outcome := await ask(grader, subject, self.context))
            except Exception as error:
                outcome = innermost(error)  # a reply with no grade was paid for too
                raise
            finally:
                if supports(outcome, HasUsage) and isinstance(usage := outcome.usage, Usage):
                    model = self._state.job.conditions.judge.get("model")
                    spent.append(self._project.prices.share(usage, model))
                    span.detail = self._spend("judge", spent[-1])

    def _cost(self, usages: Sequence[Usage], model: str | None, was_cut: bool = False) -> Cost:
        """What the latest turn cost. If it `was_cut`, a request in flight told nothing."""
        prices = self._project.prices
        cost = prices.total(usages, model)
        if cost.usd is None:
            is_owed = model and reports_cost(self._state.plan.experiment.agent)
            is_priced = is_owed and prices.knows(model)
            return attrs.evolve(cost, lacks_only_usage=True) if is_priced else cost
        if was_cut or any(each.code == "usage-partial" for each in self._state.sink.diagnostics):
            return attrs.evolve(cost, partial=True, most_usd=None)
        return cost
