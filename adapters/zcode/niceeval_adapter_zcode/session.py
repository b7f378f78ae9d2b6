"""One conversation on an app-server: opening it, its turns, and ending them."""

import math
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

import niceeval_core as ne
from niceeval_adapter_zcode import failures, timing
from niceeval_adapter_zcode.connection import GARBLED, GONE, Connection, Frame
from niceeval_adapter_zcode.events import Transcript, last_turn
from niceeval_adapter_zcode.failures import RefusedError, ServerGoneError, ZCodeError
from niceeval_adapter_zcode.options import Options
from niceeval_adapter_zcode.questions import INPUT, PERMISSION, Question
from niceeval_adapter_zcode.spending import stored_usage
from niceeval_core.extend import json_fields as fields

_HEARD = ("session/event", "v4/telemetry/event", "state.updated", GONE, GARBLED)


def session_id(snapshot: Frame) -> str:
    if found := fields.text(fields.mapping(snapshot.get("session")).get("sessionId")):
        return found
    raise ZCodeError("ZCode created a session and gave no id for it")


class Session:
    """`has_history` is set once the server has accepted a prompt."""

    def __init__(self, connect: Callable[[], Awaitable[Connection]], options: Options) -> None:
        self.id = ""
        self.has_history = False
        self._connect, self._options = connect, options
        self._server: Connection | None = None
        self._arrived, self._inbox = trio.open_memory_channel[Frame](math.inf)
        self._questions: dict[str, Question] = {}
        self._asked: list[Question] = []
        self._past_turns: set[str] = set()
        self._this_turn: set[str] = set()
        self._input_id = ""
        self._is_running = self._is_prompt_answered = False
        self._subagent_messages_counted: dict[str, int] = {}
        self._hint: Frame | None = None
        self._transcript = Transcript(lambda event: None)

    async def take_turn(self, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        """Raises `ZCodeError`. Whatever it raises, the turn has been ended on the server."""
        is_first = not self.has_history
        try:
            if ctx.responses and self._asked:
                self._transcript.emit = ctx.emit
                self._answer(ctx)
            else:
                await self._abort()
                self._transcript = Transcript(ctx.emit)
                await self._send(self._options.opening(prompt) if is_first else prompt)
            turn = await self._follow(ctx)
        except BaseException:
            with trio.CancelScope(shield=True):
                await self._cut_off(ctx)
            raise
        if turn.status == "failed" and is_first and not self._transcript.has_acted:
            # So that a retry does not show the model the prompt twice.
            await self.close()
            self.has_history = False
        return turn

    async def close(self) -> bool:
        """Whether the server has let go of the session. A later turn resumes it."""
        server, self._server = self._server, None
        if server is None:
            return True
        server.listeners.pop(self.id, None)
        try:
            await server.request("session/close", {"sessionId": self.id}, timing.CLOSE)
        except RefusedError as error:
            return error.code == failures.NOT_ACTIVE
        except ZCodeError as error:
            return isinstance(error, ServerGoneError)
        return True

    async def end(self) -> None:
        await self._abort()
        await self.close()

    async def _open(self) -> Connection:
        server = await self._connect()
        if self.has_history:
            params = {"sessionId": self.id, **self._options.for_resume()}
            snapshot = await server.request("session/resume", params)
        else:
            snapshot = await self._create(server)
            self.id = session_id(snapshot)
        self._server = server
        server.listeners[self.id] = self._hear
        try:
            await self._settle_effort(server, snapshot)
            params = {"sessionId": self.id, "deliveryKind": "desktop-continuous"}
            await server.request("session/subscribe", params)
        except BaseException:
            with trio.CancelScope(shield=True):
                await self.close()
            raise
        return server

    async def _create(self, server: Connection) -> Frame:
        call = server.begin("session/create", self._options.for_create())
        try:
            return await server.result(call)
        except trio.Cancelled:
            grace = timing.scaled(timing.STOP_GRACE)
            with trio.move_on_after(grace, shield=True), suppress(ZCodeError):
                server.begin("session/close", {"sessionId": session_id(await server.result(call))})
            raise

    async def _settle_effort(self, server: Connection, snapshot: Frame) -> None:
        """The server skips a level that the model lacks, and fails a turn that has none."""
        found = fields.mapping(fields.mapping(snapshot.get("settings")).get("thoughtLevel"))
        levels = [
            fields.text(each.get("value")) for each in fields.mappings(found.get("available"))
        ]
        wanted, current = self._options.effort, found.get("current")
        if wanted and wanted != current and wanted not in levels:
            raise ZCodeError(
                f"{self._options.model} has no reasoning effort {wanted!r}. "
                + (f"Use one of: {', '.join(levels)}" if levels else "Leave reasoning_effort out")
            )
        if not wanted and not current and found.get("enabled") and levels:
            wanted = "high" if "high" in levels else levels[0]
        if wanted and wanted != current:
            params = {"sessionId": self.id, "thoughtLevel": wanted}
            await server.request("session/setThoughtLevel", params)

    async def _send(self, content: str) -> None:
        server, may_resume = self._server, self.has_history
        if server is None or server.why_gone is not None:
            server = await self._open()
        patience = trio.current_time() + timing.scaled(timing.BUSY)
        while True:
            self._forget_last_turn()
            params = {"sessionId": self.id, "content": content, "inputId": self._input_id}
            # From here on it may be running, unless the server says that it is not.
            self._is_running = True
            try:
                await server.request("session/send", params)
            except RefusedError as error:
                self._is_running = error.code in failures.UNREADABLE and bool(self._this_turn)
                is_busy = error.code == failures.BUSY and self.has_history
                if error.code == failures.NOT_ACTIVE and may_resume:
                    server, may_resume = await self._open(), False
                elif is_busy and trio.current_time() < patience:
                    await trio.sleep(timing.scaled(timing.BUSY_POLL))
                else:
                    error.args = (f"{error} (session {self.id})",)
                    raise
            else:
                self.has_history = True
                return

    def _forget_last_turn(self) -> None:
        with suppress(trio.WouldBlock):
            while True:
                self._inbox.receive_nowait()
        self._past_turns |= self._this_turn
        self._this_turn, self._hint, self._input_id = set(), None, uuid.uuid4().hex
        self._questions.clear()
        self._is_prompt_answered = False

    def _hear(self, frame: Frame) -> bool:
        """On the reader's task."""
        method, params = frame["method"], fields.mapping(frame.get("params"))
        if "id" in frame:
            return method in (PERMISSION, INPUT) and self._hear_question(frame, params)
        turn = fields.text(params.get("turnId"))
        if method in _HEARD and turn not in self._past_turns:
            self._this_turn.update(filter(None, [turn]))
            self._arrived.send_nowait(frame)
        return True

    def _hear_question(self, frame: Frame, params: Frame) -> bool:
        if not self._options.interactive and frame["method"] == INPUT:
            return False
        key = fields.text(params.get("requestId")) or str(frame["id"])
        if (question := self._questions.get(key)) is None:
            question = self._questions[key] = Question(key, frame["method"], params)
            if self._options.interactive:
                self._arrived.send_nowait({**frame, "question": question})
            else:
                question.answer({key: "allow"})
        question.unanswered.append(frame["id"])
        self._reply(question)
        return True

    def _reply(self, question: Question) -> None:
        while self._server and question.result is not None and question.unanswered:
            self._server.write({"id": question.unanswered.pop(), "result": question.result})

    def _answer(self, ctx: ne.AgentContext) -> None:
        for question in self._asked:
            question.answer(ctx.responses)
            if question.result and question.result.get("decision") == "deny":
                self._transcript.refused.add(question.call_id)
            self._reply(question)
        self._asked.clear()

    async def _follow(self, ctx: ne.AgentContext) -> ne.Turn:
        transcript, deadline, is_idle = self._transcript, math.inf, False
        while transcript.status is None or self._may_go_on:
            was_idle = is_idle
            is_idle = transcript.status is not None and not transcript.subagents.running
            if is_idle:
                # Not renewed, since a command in the background may report for ever.
                if not was_idle:
                    deadline = trio.current_time() + timing.scaled(timing.FURTHER_TURN)
            elif self._hint is None:
                deadline = trio.current_time() + timing.scaled(timing.SILENCE)
            else:
                deadline = min(deadline, trio.current_time() + timing.scaled(timing.VERDICT_GRACE))
            with trio.move_on_at(deadline) as waiting:
                frame = await self._inbox.receive()
            if waiting.cancelled_caught and is_idle:
                break
            if waiting.cancelled_caught:
                self._end_by_hint()
            elif frame["method"] == GARBLED:
                ctx.mark_gap("a line of ZCode's output could not be read")
            elif question := frame.get("question"):
                # A subagent asks under another id than the one that its call is reported with.
                if "origin" not in frame["params"]:
                    transcript.announce(frame["params"])
                transcript.flush()
                self._asked.append(question)
                # The question may never be answered, and what led to it has been paid for.
                usage = transcript.spending.take_unreported()
                return ne.Turn(
                    transcript.said, status="waiting", events=question.requests, usage=usage
                )
            else:
                self._take(frame)
        self._is_running = False
        await self._read(ctx)
        if transcript.status != "completed" and transcript.subagents.any_in_background:
            await self.close()  # Or they would go on working, and start turns that nobody reads.
        return transcript.turn()

    @property
    def _may_go_on(self) -> bool:
        """ZCode's turn ends while its subagents work, and no event says that all is done."""
        subagents = self._transcript.subagents
        return self._transcript.status == "completed" and subagents.any_in_background

    def _take(self, frame: Frame) -> None:
        """`turn.completed` and `turn.failed` decide. Other signs of the end are only a hint."""
        method, params = frame["method"], fields.mapping(frame.get("params"))
        if method == GONE:
            raise ServerGoneError(self._server and self._server.why_gone)
        if params.get("type") == "turn.started" or params.get("reason") == "prompt_started":
            self._hint = None
        if method == "session/event":
            # The further turns that follow ours have input ids of ZCode's own making.
            input_id = fields.mapping(params.get("payload")).get("inputId")
            if input_id in (None, self._input_id) or self._is_prompt_answered:
                self._transcript.feed(params)
            if self._transcript.status is not None:
                self._hint, self._is_prompt_answered = None, True
        elif self._transcript.status is not None:
            return
        elif params.get("kind") == "turn.terminal":
            self._hint = params
        elif params.get("reason") == "prompt_failed":
            self._hint = self._hint or {"status": "failed", "errorMessage": "the prompt failed"}

    def _end_by_hint(self) -> None:
        if (hint := self._hint) is None:
            raise ZCodeError(f"ZCode was silent for {timing.scaled(timing.SILENCE):g} s")
        self._hint, self._is_prompt_answered = None, True
        if hint.get("status") == "success":
            self._transcript.complete({}, hint.get("resultType", "success"))
        else:
            message = hint.get("errorMessage") or f"ZCode's turn was {hint.get('status')}"
            self._transcript.fail({"message": message, "code": hint.get("errorCode")})

    async def _read(self, ctx: ne.AgentContext) -> None:
        assert self._server is not None
        transcript, params = self._transcript, {"sessionId": self.id}
        try:
            snapshot = await self._server.request("session/read", params, timing.READ)
        except ZCodeError as error:
            snapshot = {}
            if transcript.status == "completed" and not transcript.reply:
                ctx.mark_gap(f"the turn's end could not be read: {error}")
        # A prompt that was refused is not stored, and the last turn there is an earlier one.
        if self._this_turn or transcript.status != "failed":
            transcript.catch_up(last_turn(fields.mappings(snapshot.get("messages"))))
        jobs = fields.mappings(fields.mapping(snapshot.get("projection")).get("backgroundJobs"))
        if any(job.get("status", "running") == "running" for job in jobs):
            ctx.mark_gap("ZCode was still working in the background when the turn ended")
        for child in sorted(transcript.subagents.started):
            with suppress(ZCodeError):
                await self._count_subagent(self._server, child)
        transcript.report_gaps(ctx)

    async def _count_subagent(self, server: Connection, child: str) -> None:
        # Only a forward read reaches a session that the server does not hold open.
        params = {"sessionId": child, "direction": "forward"}
        found = await server.request("session/messages", params, timing.READ)
        messages = fields.mappings(found.get("messages"))
        # The agent can wake a subagent again in a later turn.
        fresh = messages[self._subagent_messages_counted.get(child, 0) :]
        self._subagent_messages_counted[child] = len(messages)
        if usage := stored_usage(fresh):
            self._transcript.spending.add(usage)
            self._transcript.subagents.counted.add(child)

    async def _cut_off(self, ctx: ne.AgentContext) -> None:
        """End a turn that raised or was cancelled, and keep all that ZCode has reported of it."""
        was_running = self._is_running
        await self._abort()
        if was_running:
            ctx.mark_gap("the turn was cut off")
            # A turn's events can come before the answer to `session/send`, which may never come.
            # They are then still unread, and are the only proof that the prompt was accepted.
            with suppress(trio.WouldBlock, ServerGoneError):
                while True:
                    self._take(self._inbox.receive_nowait())
            self.has_history |= bool(self._this_turn)
        self._transcript.cut_off(ctx)
        if not self.has_history:
            await self.close()

    async def _abort(self) -> None:
        """Stop the turn; else close the session; else end the server, with its other turns."""
        server, was_running, self._is_running = self._server, self._is_running, False
        self._asked.clear()
        if server is None or not was_running or server.why_gone is not None:
            return
        # Some builds acknowledge the first kind of stop and carry on.
        server.begin("session/stop", {"sessionId": self.id})
        command = {"commandId": uuid.uuid4().hex, "clientId": "niceeval", "sessionId": self.id}
        stop = {"type": "stop", "payload": {}, "issuedAt": int(time.time() * 1000)}
        server.begin("v4/command", command | stop)
        with trio.CancelScope(shield=True):
            with trio.move_on_after(timing.scaled(timing.STOP_GRACE)), suppress(ServerGoneError):
                while self._transcript.status is None and self._hint is None:
                    self._take(await self._inbox.receive())
                # A stop does not reach a subagent in the background.
                if not self._transcript.subagents.any_in_background:
                    return
            if not await self.close():
                await server.close("ZCode's server was ended, since a turn on it would not stop")
