"""The three kinds of step that surround an eval, and how the runner takes them."""

import functools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    nullcontext,
)
from typing import Any, TypeAlias, TypeVar

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import RelayError
from niceeval_core.model.failures import Diagnostic, Phase
from niceeval_core.running.context.cleanup import Cleanups
from niceeval_core.running.context.contexts import RunContext, Sink
from niceeval_core.running.context.timeline import Timeline

T = TypeVar("T")
Action: TypeAlias = Callable[[Any, RunContext], Awaitable[object]]
"""It is given the sandbox, or None where there is none, and the `ctx`."""


@attrs.frozen
class SetUp:
    """A step on the way in. If it fails, the steps after it are not taken."""

    phase: Phase
    title: str
    action: Action


@attrs.frozen
class TearDown:
    """A step on the way out. If it fails, a warning names it as `called`, and the rest go on."""

    phase: Phase
    title: str
    action: Action
    called: str


@attrs.frozen
class Wrap:
    """Context managers, one for each title, entered on the way in and left on the way out."""

    phase: Phase
    exit_phase: Phase
    titles: Sequence[str]
    managers: Callable[[Any, RunContext], Iterable[AbstractAsyncContextManager[object]]]


LifecycleStep: TypeAlias = SetUp | TearDown | Wrap


@attrs.frozen
class StepRunner:
    """Takes the steps of one attempt or one experiment, and warns its sink of failed clean-up."""

    _sink: Sink
    _timeline: Timeline
    _cleanups: Cleanups

    async def take(
        self, steps: Iterable[LifecycleStep], stack: AsyncExitStack, sandbox: Any, ctx: RunContext
    ) -> None:
        """Go in through `steps`, and put the way out on `stack`."""
        for step in steps:
            if isinstance(step, SetUp):
                with self._timeline.phase(step.phase, step.title):
                    await step.action(sandbox, ctx)
            elif isinstance(step, TearDown):
                stack.push_async_callback(self.tear_down, step, sandbox, ctx)
            else:
                with self._timeline.phase(step.phase, _("plugins")):
                    for manager in step.managers(sandbox, ctx):
                        guarded = self.guard(manager, _("a plugin's clean-up"))
                        await stack.enter_async_context(guarded)

    async def tear_down(self, step: TearDown, sandbox: Any, ctx: RunContext) -> None:
        with self.cleaning_up(step.called), self._timeline.phase(step.phase, step.title):
            await step.action(sandbox, ctx)

    def cleaning_up(
        self, what: str, code: str = "teardown-failed", *, essential: bool = False
    ) -> AbstractContextManager[None]:
        """A block of clean-up, which survives cancellation and can only warn."""
        warn = functools.partial(self.warn, what, code=code)
        return self._cleanups.allow(warn, essential=essential)

    def guard(
        self, manager: AbstractAsyncContextManager[T], what: str
    ) -> AbstractAsyncContextManager[T]:
        """Someone else's context manager, whose exit is such a block."""
        if isinstance(manager, nullcontext):  # as a function agent's is: nothing to clean up
            return manager
        return self._cleanups.guard(manager, functools.partial(self.warn, what), self._keep)

    def _keep(self, error: BaseException) -> None:
        if isinstance(error, RelayError):
            self._sink.relay_failure = str(error)

    def warn(self, what: str, problem: str, code: str = "teardown-failed") -> None:
        message = _("{what} failed: {problem}").format(what=what, problem=problem)
        self._sink.diagnose(Diagnostic(code=code, message=message))
