"""Taking one turn, in a built-in protocol or through a user's functions."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import attrs
import httpx
import trio

import niceeval_core as ne
from niceeval_adapter_http.attachments import read_attachment
from niceeval_adapter_http.client import exchange, json_request
from niceeval_adapter_http.failures import HttpError, cut, excerpt, malformed
from niceeval_adapter_http.fields import as_text, joined, json_or_text, parse
from niceeval_adapter_http.protocols import PROTOCOLS
from niceeval_adapter_http.protocols.base import Dialogue
from niceeval_adapter_http.settings import Function, Settings, mistake
from niceeval_adapter_http.streams import read_events, read_whole


@attrs.frozen
class Turns:
    settings: Settings
    client: httpx.AsyncClient

    async def send(self, prompt: str, ctx: ne.AgentContext) -> str | ne.Turn:
        try:
            if self.settings.request and self.settings.reply:
                return await self._custom(prompt, ctx, self.settings.request, self.settings.reply)
            return await self._built_in(prompt, ctx)
        except HttpError as error:
            if error.is_limit:
                return ne.Turn(status="stopped", error=str(error))
            raise
        except trio.Cancelled:
            ctx.mark_gap("the turn was cut off, and the server may have gone on with it")
            raise

    async def _built_in(self, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        settings = self.settings
        kind = PROTOCOLS[settings.protocol or ""]
        dialogue = kind(
            ctx,
            resends_history=settings.history == "client",
            hides_requests=settings.hides_requests,
        )
        files = [await trio.to_thread.run_sync(read_attachment, file) for file in ctx.files]
        dialogue.ask(prompt, files)
        history = dialogue.history
        for _ in range(settings.max_turns):
            stop = await self._step(dialogue)
            history.known = len(history.items)
            if stop:
                return dialogue.keep(stop)
            calls = [call for call in history.open_calls.values() if call.name in settings.tools]
            for call in calls:
                await self._run_tool(dialogue, call)
            if not calls or history.open_calls or history.approvals:
                return dialogue.keep(None)
        return dialogue.keep(f"it reached max_turns ({settings.max_turns})")

    async def _step(self, dialogue: Dialogue) -> str | None:
        settings = self.settings
        body = dialogue.body(settings.body, stream=settings.stream)
        request = json_request(settings.url, {k: v for k, v in body.items() if v is not None})

        async def take(data: str) -> bool:
            dialogue.feed(data)
            return dialogue.is_over

        is_opening = not dialogue.history.known and not dialogue.ctx.responses
        async with self._accepted(request, dialogue.ctx, is_opening=is_opening) as response:
            dialogue.begin()
            try:
                # Servers stream when asked not to, and the reverse.
                media_type = response.headers.get("content-type", "").lower()
                if "text/html" in media_type:
                    raise malformed(
                        f"it is a web page: {excerpt((await read_whole(response)).text)}"
                    )
                if "event-stream" in media_type or (settings.stream and "/json" not in media_type):
                    await read_events(response, take)
                else:
                    text = (await read_whole(response)).content.decode("utf-8-sig", "replace")
                    dialogue.whole(dialogue.without_error(parse(text)))
                return dialogue.end()
            finally:
                dialogue.flush()

    async def _run_tool(self, dialogue: Dialogue, call: ne.ToolCall) -> None:
        try:
            output = await dialogue.ctx.call(self.settings.tools[call.name], call.input)
        except (ne.ConfigError, ne.EvalFatalError, ne.ExperimentFatalError):
            raise
        except Exception as error:
            output, has_raised = f"{type(error).__name__}: {error}", True
        else:
            output = output if isinstance(output, str) else json_or_text(as_text(output))
            has_raised = False
        has_failed = has_raised or dialogue.tells_of_failure(call, output)
        dialogue.ctx.emit(ne.ToolResult(call.id, output, "failed" if has_failed else "completed"))
        dialogue.give(call, output, has_failed=has_raised)

    async def _custom(
        self, prompt: str, ctx: ne.AgentContext, make: Function, reply: Function
    ) -> str | ne.Turn:
        request = await ctx.call(make, prompt, ctx)
        if not isinstance(request, httpx.Request):
            body = self.settings.body | request if isinstance(request, dict) else request
            request = json_request(self.settings.url, body)
        elif request.url.is_relative_url:
            request.url = httpx.URL(self.settings.url).join(request.url)
            request.headers["host"] = request.url.netloc.decode()
        async with self._accepted(request, ctx, is_opening=False) as response:
            if self.settings.stream:
                return await _streamed_reply(response, reply, ctx)
            answer = await ctx.call(reply, await read_whole(response), ctx)
        if not isinstance(answer, str | ne.Turn):
            raise mistake(f"reply= returned {type(answer).__name__}", "return a str or an ne.Turn")
        return answer

    @asynccontextmanager
    async def _accepted(
        self, request: httpx.Request, ctx: ne.AgentContext, *, is_opening: bool
    ) -> AsyncIterator[httpx.Response]:
        async with self._exchange(request, ctx, is_opening) as response:
            try:
                yield response
            except Exception as error:
                # Only a server whose silence can be believed can refuse after it said 200.
                is_refusal = isinstance(error, HttpError) and (
                    error.meaning.retryable or error.is_limit
                )
                if not (is_refusal and self.settings.reports_tools):
                    ctx.mark_gap("the response broke off after the server had taken the request")
                raise

    def _exchange(
        self, request: httpx.Request, ctx: ne.AgentContext, is_opening: bool
    ) -> AbstractAsyncContextManager[httpx.Response]:
        headers = dict(self.settings.headers)
        if self.settings.session_header:
            headers[self.settings.session_header] = ctx.session.id
        if ctx.traceparent:
            headers["traceparent"] = ctx.traceparent
        headers.setdefault("user-agent", "niceeval")
        # The keys are for this server alone, wherever request= points.
        own, to = httpx.URL(self.settings.url), request.url
        is_own = (to.scheme, to.netloc) == (own.scheme, own.netloc)
        return exchange(self.client, request, headers if is_own else {}, ctx, is_opening=is_opening)


async def _streamed_reply(
    response: httpx.Response, reply: Function, ctx: ne.AgentContext
) -> ne.Turn:
    pieces: list[str] = []
    ends: list[ne.Turn] = []

    async def take(data: str) -> bool:
        if ends:
            return True
        event = json_or_text(data)
        # A token such as "1" or "null" is text.
        answer: Any = await ctx.call(reply, event if isinstance(event, dict | list) else data, ctx)
        if isinstance(answer, ne.Turn):
            ends.append(answer)
        elif isinstance(answer, str):
            pieces.append(answer)
        elif answer is not None:
            fix = "return None, a piece of the message, or an ne.Turn to end the turn"
            raise mistake(f"reply= returned {type(answer).__name__}", fix)
        return bool(ends)

    try:
        await read_events(response, take)
    finally:
        if pieces and not ends:
            ctx.emit(ne.Message(joined(pieces)))
    if not ends:
        raise cut("the stream ended before reply= returned an ne.Turn")
    return attrs.evolve(ends[0], message=ends[0].message or joined(pieces))
