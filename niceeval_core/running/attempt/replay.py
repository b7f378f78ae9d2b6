"""Regrading: answering each `send` with a stored turn, so that no agent is called."""

import os
from typing import TYPE_CHECKING, Any, NoReturn

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.transcript import Transcript
from niceeval_core.model.turns import Exchange, Request, StateChange, UserTurn
from niceeval_core.planning.regrading import Original, Refusal, RefusalCode
from niceeval_core.project.project import Project
from niceeval_core.record.storable import storable
from niceeval_core.running.attempt.host import Host
from niceeval_core.running.attempt.state_changes import redo
from niceeval_core.running.context.state import AttemptState
from niceeval_core.sandbox.workspace.reapply import apply_changes
from niceeval_core.text.redaction import Redactor

if TYPE_CHECKING:
    from niceeval_core.running.attempt.sandbox import AttemptSandbox
    from niceeval_core.running.attempt.user import SimulatedUser


class _RefusedError(Exception):
    """The error that ends an eval which cannot be replayed. Its attempt is never stored."""


class ReplayHost(Host):
    """The host that replays stored turns. It refuses if the eval turns out to need the agent."""

    def __init__(
        self,
        project: Project,
        state: AttemptState,
        sandbox: "AttemptSandbox | None",
        original: Original,
    ) -> None:
        super().__init__(project, state, sandbox)
        self.installed.update({**original.installed, **self.installed})
        if original.hindrance:
            self.context.forbid_reuse(original.hindrance, unless_passed=True)
        self._stored = list(map(self._as_of_today, original.turns))
        self._workdirs = [turn.workspace and turn.workspace.workdir for turn in original.turns]
        self._unasked = list(range(len(self._stored)))
        self._unheard = list(original.user_turns)
        self._lock = trio.Lock()

    async def send(
        self, request: Request, timeout: float | None
    ) -> tuple[Exchange, Exception | None]:
        await self._note_attachments(request)
        async with self._lock:
            if self.fatal_error is not None:
                raise self.fatal_error
            position = self._take(request, timeout)
            # Turns that overlapped were stored as they ended, and so were their changes.
            while len(self.exchanges) <= position:
                await self._restore(turn := self._stored[len(self.exchanges)])
                self._redo(turn.state)
                self.exchanges.append(turn)
        self.inputs_seen = len(self._state.log.inputs)
        return self._stored[position], None

    async def _hear(self, user: "SimulatedUser", transcript: Transcript) -> UserTurn:
        stored = next((each for each in self._unheard if each.session == user.session), None)
        if stored is None:
            self._refuse("prompt-differs", _("the eval now takes a turn that it did not"))
        self._unheard.remove(stored)
        described, said = user.identity.describe(), stored.message
        for has_read_judge in (False, True):
            if stored.user == user.identity.of_turn(described, transcript, said, has_read_judge):
                self._redo(stored.state)
                return stored
        # One that costs nothing, such as a script, can show that it still says the same.
        today = await user.ask(transcript) if stored.spent is None else None
        if today is None and stored.user is None:
            why = _("the simulated user changes its own values; have it keep them in `ctx.state`")
            self._refuse("user-differs", why)
        if today is None or today.message != said:
            self._refuse("user-differs", _("the simulated user, or its model, has changed"))
        return today

    def finish(self) -> None:
        super().finish()
        for position in self._unasked:
            turn = self._stored[position]
            has_acted = turn.changes or (turn.state and turn.state.changed)
            if has_acted and position < len(self.exchanges):
                message = _("turn {number} is no longer taken, and a later one saw its changes")
                self._refuse("prompt-differs", message.format(number=position + 1))

    def _redo(self, change: StateChange | None) -> None:
        if not redo(self.context.state, change):
            message = _("`t.state` before turn {number} is not what the agent was given")
            self._refuse("state-differs", message.format(number=len(self.exchanges) + 1))

    def _as_of_today(self, turn: Exchange) -> Exchange:
        """A stored turn with today's workdir and prices.

        A `local` workdir is never the same twice, and a model may have got a price since.
        """
        if turn.cost.usd is None:
            turn = attrs.evolve(turn, cost=self._cost([turn.usage], self.context.model))
        notes, now = turn.workspace, self.sandbox and self.sandbox.workdir
        if notes and now and notes.workdir not in (None, now):
            bare = attrs.evolve(turn, changes=None, workspace=None)
            said: Exchange = _moved(bare, str(notes.workdir), now)
            notes = attrs.evolve(notes, workdir=now)
            return attrs.evolve(said, changes=turn.changes, workspace=notes)
        return turn

    def _take(self, request: Request, timeout: float | None) -> int:
        own = (at for at in self._unasked if self._stored[at].request.session == request.session)
        if (position := next(own, None)) is None:
            self._refuse("prompt-differs", _("the eval now takes a turn that it did not"))
        self._unasked.remove(position)
        stored = self._stored[position]
        request = attrs.evolve(request, schema=storable(request.schema, Redactor()))
        if (request, timeout) != (stored.request, stored.timeout):
            message = _("turn {number} now has another prompt, other files or another time limit")
            self._refuse("prompt-differs", message.format(number=position + 1))
        return position

    async def _restore(self, turn: Exchange) -> None:
        if (sandbox := self._sandbox) is None:
            return
        if turn.workspace is None or turn.changes is None:
            self._refuse("evidence-missing", _("a turn's changes were not recorded"))
        if (old := self._workdirs[len(self.exchanges)]) and old != sandbox.for_eval.workdir:
            for each in turn.changes:
                if each.after and os.fsencode(old) in (each.after.content or b""):
                    message = _("{path} names the agent's workdir, which is now elsewhere")
                    self._refuse("workspace-differs", message.format(path=each.path))
        with self._state.timeline.phase("workspace.diff", _("replay")):
            try:
                if is_same := await sandbox.workspace.digest() == turn.workspace.started_from:
                    # The files must belong to whom they did, since a test may run as that user.
                    await apply_changes(sandbox.for_agent.provided, turn.changes, turn.workspace)
            except Exception as error:
                self.fatal_error = error  # The eval must not go on to grade a half-made workdir.
                raise
        number = len(self.exchanges) + 1
        if not is_same:
            message = _("the workdir before turn {number} is not what the agent was given")
            self._refuse("workspace-differs", message.format(number=number))
        if turn.workspace.prepared_by not in (None, sandbox.prepared_by):
            message = _("the eval now runs, writes or uploads something else before turn {number}")
            self._refuse("workspace-differs", message.format(number=number))

    def _refuse(self, code: RefusalCode, message: str) -> NoReturn:
        self.refusal = Refusal(code, message)
        self.fatal_error = _RefusedError(message)
        raise self.fatal_error


def _moved(value: Any, old: str, new: str) -> Any:
    """A copy of `value` in whose strings the path `old` has become `new`."""
    if isinstance(value, str):
        return value.replace(old, new)
    if isinstance(value, dict):
        return {_moved(key, old, new): _moved(item, old, new) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_moved(item, old, new) for item in value)
    if attrs.has(kind := type(value)):
        given = {f.alias: getattr(value, f.name) for f in attrs.fields(kind) if f.init}
        return kind(**_moved(given, old, new))
    return value
