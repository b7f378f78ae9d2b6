"""Asking a simulated user for its messages."""

import functools
from collections.abc import Callable
from typing import Any

import attrs

from niceeval_core.i18n import _
from niceeval_core.model.errors import ConfigError, UserFailedError
from niceeval_core.model.failures import FailureClass
from niceeval_core.model.transcript import Transcript
from niceeval_core.model.turns import UserTurn
from niceeval_core.model.usage import Share, total_share
from niceeval_core.project.project import Project
from niceeval_core.running.attempt.asking import ask
from niceeval_core.running.attempt.state_changes import StateWatcher
from niceeval_core.running.attempt.user_identity import UserIdentity
from niceeval_core.running.context.contexts import MeteredContext
from niceeval_core.running.context.failures import classify, summary
from niceeval_core.running.context.metrics import added_up
from niceeval_core.running.context.state import AttemptState
from niceeval_core.text.values import brief
from niceeval_core.usercode.arguments import mistake
from niceeval_core.usercode.causes import innermost
from niceeval_core.usercode.reads import reading_for

# Another try would only pay for the same mistake.
_MISTAKES = (AssertionError, AttributeError, ImportError, NameError, TypeError)


@attrs.define(eq=False)
class SimulatedUser:
    """The user of one `converse`. `spend` counts each request, also in tries that fail."""

    session: int
    _function: Callable[..., Any]
    _project: Project
    _state: AttemptState
    _watcher: StateWatcher
    _spend: Callable[[Share], str]
    identity: UserIdentity = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.identity = UserIdentity(self._function, self._project, self._state)

    async def ask(self, transcript: Transcript) -> UserTurn:
        spent: list[Share] = []
        one_try = functools.partial(self._try, transcript, spent)
        before = self.identity.describe()
        turn, ctx = await self._state.retries.run(one_try, "user")
        if self.identity.describe() != before:
            return turn
        user = self.identity.of_turn(before, transcript, turn.message, ctx.has_read_judge)
        return attrs.evolve(turn, user=user)

    async def _try(
        self, transcript: Transcript, spent: list[Share]
    ) -> tuple[UserTurn, MeteredContext]:
        state = self._state
        ctx = MeteredContext(state.sink, state.plan, state.job, state.attempt)
        state_change = self._watcher.watch()
        with state.timeline.phase("user") as span, reading_for(self.identity.reader):
            try:
                message = await ask(self._function, transcript, ctx)
                _require_message(message, transcript)
            except (Exception, SystemExit) as error:
                has_acted = (change := state_change()) is not None and bool(change.changed)
                raise self._failure(innermost(error), has_acted) from error
            finally:
                for usage in ctx.usages:
                    spent.append(self._project.prices.share(usage, ctx.model))
                    span.detail = self._spend(spent[-1])
        turn = UserTurn(
            session=self.session,
            message=message,
            spent=total_share(spent),
            state=state_change(),
            metrics=added_up(ctx.measurements),
        )
        return turn, ctx

    def _failure(self, error: BaseException, has_acted: bool) -> Exception:
        """The error to raise. Unlike a prompt to an agent, asking a user is harmless to repeat."""
        words = _("the simulated user failed: {why}")
        if isinstance(error, ConfigError):
            cause, code = words.format(why=error.cause), UserFailedError.code
            return ConfigError(where=error.where, cause=cause, fix=error.fix, code=code)
        found = classify(error, "user", self._state.plan.experiment, can_retry=True)
        if found == FailureClass() and not isinstance(error, _MISTAKES):
            found = FailureClass(retryable=True, reason="user_failed")
        failure = UserFailedError(words.format(why=summary(error)))
        failure.failure_class = attrs.evolve(found, retryable=False) if has_acted else found
        return failure


def _require_message(message: object, transcript: Transcript) -> None:
    if message is None and not transcript:
        # Checks such as "nothing was refunded" would pass, though the agent never ran.
        raise mistake(_("it ended the conversation before it began"), _("have it say something"))
    if message is not None and not (isinstance(message, str) and message.strip()):
        raise mistake(
            _("it returned {value}").format(value=brief(message)),
            _("return the next message as a string, or None to end the conversation"),
        )
