"""Taking the turns of one session, over a process of its own."""

import itertools
from contextlib import suppress
from typing import Any

import attrs
import pydantic
import trio
from acp import schema

import niceeval_core as ne
from niceeval_adapter_acp.connection import BreachError, Connection, EndedError, RefusalError
from niceeval_adapter_acp.failures import ended_turn, refused_turn
from niceeval_adapter_acp.handshake import Handshake
from niceeval_adapter_acp.program import Program
from niceeval_adapter_acp.questions import Approval, Form
from niceeval_adapter_acp.requests import models_requested, verify_model, verify_route
from niceeval_adapter_acp.transcript import Transcript
from niceeval_core.extend import SandboxError, Send, json_fields as fields

_STATE = "acp.conversation"
_CANCEL_SECONDS = 2.0
_UNKNOWN_METHOD, _INVALID_PARAMS = -32601, -32602


def sender(program: Program) -> Send:
    async def send(prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        conversation: Conversation = ctx.session.state.setdefault(_STATE, Conversation(program))
        return await conversation.take_turn(prompt, ctx)

    return send


class Conversation:
    """One session. It has its own process, so that cancelling it kills nothing of another's.

    Once a prompt has been sent, a new process must restore the session or the turn fails.
    """

    _connection: Connection

    def __init__(self, program: Program) -> None:
        self._program = program
        self._transcript = Transcript(program.tools)
        self._session_id = ""
        self._prompts = 0
        self._request_numbers = itertools.count(1)
        self._unproved_model: str | None = None
        self._is_ready = False
        self._has_replayed = False
        self._was_refused = False
        self._asked: list[tuple[object, Approval | Form]] = []

    async def take_turn(self, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        transcript = self._transcript
        transcript.reply, transcript.gap = "", None
        ctx.progress(f"waiting for {self._program.title}")
        try:
            turn = await self._try_turn(prompt, ctx)
        except BaseException:
            # It is told first, so that it can store the conversation for a later turn.
            with suppress(Exception), trio.CancelScope(shield=True):
                await self._cancel()
            await self._kill()
            # A turn that runs out of time is graded too.
            verify_model(self._program, self._unproved_model, ctx)
            raise
        finally:
            if self._asked:
                last = transcript.events_before_waiting()
            else:
                last = list(transcript.events(is_last=True))
            for event in last:
                ctx.emit(event)
            if transcript.gap:
                ctx.mark_gap(transcript.gap)
        if turn.status == "failed" and self._prompts <= 1 and not transcript.has_acted:
            # If a first prompt is sent again, the model must not see it twice.
            await self._kill()
            self._prompts = 0
        if turn.status != "failed":
            verify_model(self._program, self._unproved_model, ctx)
        # An agent may carry out a slash command, or stop to ask, before it calls its model.
        if turn.status in ("completed", "stopped") and not prompt.startswith("/"):
            verify_route(self._program, self._unproved_model, ctx)
        return turn

    async def _try_turn(self, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        title = self._program.title
        try:
            if ctx.responses:
                await self._answer(ctx)
            else:
                await self._get_ready(ctx)
                await self._prompt(prompt)
            while not (self._connection.is_answered or self._asked):
                await self._connection.read()
                for event in self._transcript.events():
                    ctx.emit(event)
            if self._connection.is_answered:
                # An agent's answer can overtake its last updates, and there may be no next turn.
                with suppress(EndedError):
                    await self._connection.read_backlog()
            return self._outcome()
        except RefusalError as error:
            turn = refused_turn(title, error)
        except EndedError:
            self._is_ready = False
            ended = await self._connection.channel.close()
            turn = attrs.evolve(ended, stderr=ended.stderr or self._connection.noise).failed(title)
        except BreachError as error:
            self._is_ready = False
            noise = self._connection.noise and f". Its last other output: {self._connection.noise}"
            turn = ne.Turn(status="failed", error=f"{title} cannot go on: {error}{noise}")
        if not self._is_ready:
            await self._kill()
        return turn

    def _outcome(self) -> ne.Turn:
        transcript = self._transcript
        if not self._connection.is_answered:
            for _id, asking in self._asked:
                for request in asking.requests():
                    transcript.add(request)
            return ne.Turn(transcript.reply, status="waiting")
        self._asked.clear()
        transcript.end_prompt()
        last = transcript.take_last_message()
        try:
            result = self._connection.result()
        except RefusalError:
            # It is the error in other words, or half a reply.
            if last:
                transcript.add(ne.ErrorReported(last))
            raise
        # The last message is only returned, and the runner makes its event. Some agents word their
        # provider's error as a reply, and a gateway that fails the turn can then drop it.
        if last and last == transcript.reply:
            transcript.add(ne.Message(last))
        transcript.has_acted = transcript.has_acted or bool(last)
        reply = last or transcript.reply
        return ended_turn(self._program.title, result, reply, was_refused=self._was_refused)

    async def _get_ready(self, ctx: ne.AgentContext) -> None:
        # A new prompt abandons the turn that was waiting.
        if self._is_ready and await self._cancel():
            with suppress(EndedError):
                await self._connection.read_backlog()
                return
        await self._kill()
        program = self._program
        channel = await program.home.connect(program.argv)
        self._connection = Connection(channel, self._on_message, self._on_gap)
        handshake = Handshake(self._connection, program)
        await handshake.greet(ctx)
        if self._prompts:
            await self._restore(handshake)
        else:
            self._session_id = await handshake.new_session()
        choices = dict(program.choices)
        if models_requested(ctx) is not None and not handshake.offers_models():
            # It may have read the model from its variable, which its requests will show.
            self._unproved_model = choices.pop("model", None)
        await handshake.choose(self._session_id, choices)
        await self._connection.read_backlog()
        self._is_ready = True

    async def _restore(self, handshake: Handshake) -> None:
        lost = "the process that held this conversation has ended, and"
        self._has_replayed = False
        try:
            was_to_replay = await handshake.restore_session(self._session_id)
        except BreachError as error:
            raise BreachError(f"{lost} {error}") from None
        except RefusalError as error:
            raise BreachError(f"{lost} a new one could not restore it: {error.text}") from None
        await self._connection.read_backlog()
        if was_to_replay and not self._has_replayed:
            raise BreachError(f"{lost} a new one loaded it with none of its messages")

    async def _prompt(self, prompt: str) -> None:
        self._transcript.begin_prompt()
        self._prompts += 1
        self._was_refused = False
        block = schema.TextContentBlock(type="text", text=prompt)
        request = schema.PromptRequest(session_id=self._session_id, prompt=[block])
        await self._connection.ask("session/prompt", request)

    async def _answer(self, ctx: ne.AgentContext) -> None:
        if not (self._is_ready and self._asked):
            raise BreachError("the turn that asked this question has ended")
        while self._asked:
            id, asking = self._asked[0]
            answer = asking.answered(ctx.responses)
            await self._connection.respond(id, answer)
            del self._asked[0]
            if isinstance(asking, Approval):
                self._was_refused |= asking.call.was_refused
            else:
                self._was_refused |= isinstance(answer, schema.DeclineElicitationResponse)

    async def _cancel(self) -> bool:
        """Ask the agent to end its turn, if one is open. False if it has not done so."""
        if not self._is_ready:
            return False
        connection = self._connection
        if connection.is_answered:
            return True
        self._transcript.is_cancelled = True
        with trio.move_on_after(_CANCEL_SECONDS), suppress(EndedError, BreachError):
            cancel = schema.CancelNotification(session_id=self._session_id)
            await connection.notify("session/cancel", cancel)
            while not connection.is_answered:
                while self._asked:
                    id, asking = self._asked.pop()
                    await connection.respond(id, asking.cancelled())
                await connection.read()
        return connection.is_answered

    async def _kill(self) -> None:
        """An agent's word that it has cancelled does not prove that its commands are dead."""
        self._is_ready = False
        self._asked.clear()
        if hasattr(self, "_connection"):
            with suppress(SandboxError):
                await self._connection.channel.kill()

    def _on_gap(self, reason: str) -> None:
        if self._is_ready:
            self._transcript.gap = reason

    async def _on_message(self, message: dict[str, Any]) -> None:
        method, params = message["method"], fields.mapping(message.get("params"))
        # Some libraries give a notification an id, which may be null.
        if method == "session/update":
            update = fields.mapping(params.get("update"))
            if self._is_ready:
                is_own = params.get("sessionId", self._session_id) == self._session_id
                self._transcript.read(update, is_own=is_own)
            # Until then it is a greeting, or the replay of turns that are recorded already.
            elif update.get("sessionUpdate") in ("user_message_chunk", "agent_message_chunk"):
                self._has_replayed = True
        elif "id" in message:
            await self._on_request(message["id"], method, params)

    async def _on_request(self, id: object, method: object, params: dict[str, Any]) -> None:
        connection = self._connection
        try:
            asking = self._asking(method, params)
        except pydantic.ValidationError:
            self._on_gap(f"the agent sent a request ({method}) that could not be read")
            await connection.refuse(id, _INVALID_PARAMS, "Invalid params")
            return
        if asking is None:
            await connection.refuse(id, _UNKNOWN_METHOD, "Method not found")
        elif not self._program.interactive and not self._transcript.is_cancelled:
            await connection.respond(id, asking.unattended())
        elif self._is_ready and not connection.is_answered:
            self._asked.append((id, asking))
        else:  # Outside a turn there is nobody to ask.
            await connection.respond(id, asking.cancelled())

    def _asking(self, method: object, params: dict[str, Any]) -> Approval | Form | None:
        key = f"request-{next(self._request_numbers)}"
        if method == "session/request_permission":
            request = schema.RequestPermissionRequest.model_validate(params)
            call = self._transcript.read_request(request.tool_call)
            event = self._program.tools.event(call)
            return Approval(key=key, call=call, event=event, options=request.options)
        if method == "elicitation/create":
            message = schema.CreateFormElicitationRequestBase.model_validate(params).message
            listed = fields.mapping(fields.mapping(params.get("requestedSchema")).get("properties"))
            properties = {name: fields.mapping(each) for name, each in listed.items()}
            return Form(key=key, message=message, properties=properties)
        return None
