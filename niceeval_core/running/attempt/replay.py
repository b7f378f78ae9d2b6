"""A host that answers each `send` with a stored turn, and calls no agent."""

import os
from typing import TYPE_CHECKING, Any, NoReturn

import attrs
import trio

from niceeval_core.i18n import _
from niceeval_core.model.turns import Exchange, Request
from niceeval_core.planning.regrading import Original, Refusal
from niceeval_core.record.storable import storable
from niceeval_core.running.attempt.host import Host
from niceeval_core.running.context.contexts import RunContext
from niceeval_core.running.context.retry import Retries
from niceeval_core.sandbox.workspace.reapply import apply_changes
from niceeval_core.text.redaction import Redactor

if TYPE_CHECKING:
    from niceeval_core.sandbox.handle import Sandbox
    from niceeval_core.sandbox.workspace.changes import Workspace


class _RefusedError(Exception):
    """Ends the eval. The attempt is then dropped, and never stored."""


class ReplayHost(Host):
    """`refusal` is why today's eval turned out to need the agent."""

    def __init__(
        self,
        context: RunContext,
        retries: Retries,
        sandbox: "Sandbox | None",
        workspace: "Workspace | None",
        original: Original,
    ) -> None:
        super().__init__(context, retries, sandbox, workspace)
        self.refusal: Refusal | None = None
        self._stored = list(map(self._as_of_today, original.turns))
        self._workdirs = [turn.workspace and turn.workspace.workdir for turn in original.turns]
        self._unasked = list(range(len(self._stored)))
        self._lock = trio.Lock()

    async def send(
        self, request: Request, timeout: float | None
    ) -> tuple[Exchange, Exception | None]:
        if request.files:
            await self._note_attachments(request)
        async with self._lock:
            if self.spoiled is not None:
                raise self.spoiled
            position = self._take(request, timeout)
            # Turns that overlapped were stored as they ended, and so were their changes.
            while len(self.exchanges) <= position:
                await self._restore(turn := self._stored[len(self.exchanges)])
                self.exchanges.append(turn)
        self.inputs_seen = len(self._journal.inputs)
        return self._stored[position], None

    def _as_of_today(self, turn: Exchange) -> Exchange:
        """A `local` workdir is never the same twice, and a model may have got a price since."""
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
            self._refuse(Refusal("prompt-differs", _("the eval now takes a turn that it did not")))
        self._unasked.remove(position)
        stored = self._stored[position]
        request = attrs.evolve(request, schema=storable(request.schema, Redactor()))
        if (request, timeout) != (stored.request, stored.timeout):
            message = _("turn {number} now has another prompt, other files or another time limit")
            self._refuse(Refusal("prompt-differs", message.format(number=position + 1)))
        return position

    async def _restore(self, turn: Exchange) -> None:
        if self._workspace is None or self.sandbox is None:
            return
        if turn.workspace is None or turn.changes is None:
            self._refuse(Refusal("evidence-missing", _("a turn's changes were not recorded")))
        if (old := self._workdirs[len(self.exchanges)]) and old != self.sandbox.workdir:
            for each in turn.changes:
                if each.after and os.fsencode(old) in (each.after.content or b""):
                    message = _("{path} names the agent's workdir, which is now elsewhere")
                    self._refuse(Refusal("workspace-differs", message.format(path=each.path)))
        # The files must belong to whom they did, since a test may run as that user.
        environment = self.context.job and self.context.job.conditions.environment
        agents = self.sandbox.as_user(environment.for_agent["agent_user"] if environment else None)
        with self._journal.phase("workspace.diff", _("replay")):
            try:
                if is_same := await self._workspace.digest() == turn.workspace.started_from:
                    await apply_changes(agents.provided, turn.changes, turn.workspace)
            except Exception as error:
                self.spoiled = error  # The eval must not go on to grade a half-made workdir.
                raise
        if not is_same:
            message = _("the workdir before turn {number} is not what the agent was given")
            self._refuse(
                Refusal("workspace-differs", message.format(number=len(self.exchanges) + 1))
            )
        if turn.workspace.prepared_by not in (None, self._acts.digest):
            message = _("the eval now runs, writes or uploads something else before turn {number}")
            self._refuse(
                Refusal("workspace-differs", message.format(number=len(self.exchanges) + 1))
            )

    def _refuse(self, refusal: Refusal) -> NoReturn:
        self.refusal = refusal
        self.spoiled = _RefusedError(refusal.message)
        raise self.spoiled


def _moved(value: Any, old: str, new: str) -> Any:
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
