"""JSON-RPC with one process of an agent. The SDK's own connections need asyncio."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

import attrs
import pydantic
import trio

from niceeval_core.extend import CliChannel, json_fields as fields

_QUIET_SECONDS = 0.01
_MOST_BACKLOG_SECONDS = 2.0
_NOISE_KEPT = 500


class EndedError(Exception):
    """The agent's output ended."""


class BreachError(Exception):
    """The agent did something after which the conversation cannot go on. The text says what."""


@attrs.define(auto_exc=True)
class RefusalError(Exception):
    """The agent answered a request with an error."""

    code: object
    text: str


class Connection:
    """Has one request of ours open at a time. It reads only while it is awaited.

    `on_message` is given the agent's requests and notifications, and `on_gap` the reason when one
    was lost. `noise` is the last line on stdout that was no message.
    """

    def __init__(
        self,
        channel: CliChannel,
        on_message: Callable[[dict[str, Any]], Awaitable[None]],
        on_gap: Callable[[str], None],
    ) -> None:
        self.channel = channel
        self.noise = ""
        self.is_answered = True
        self._on_message, self._on_gap = on_message, on_gap
        self._last_id = 0
        self._answer: dict[str, Any] = {}

    async def call(self, method: str, params: pydantic.BaseModel) -> object:
        await self.ask(method, params)
        while not self.is_answered:
            await self.read()
        return self.result()

    async def ask(self, method: str, params: pydantic.BaseModel) -> None:
        self._last_id += 1
        self.is_answered = False
        await self._send(id=self._last_id, method=method, params=_as_json(params))

    def result(self) -> object:
        """The answer to the last request, once it `is_answered`. Raises `RefusalError`."""
        if (error := self._answer.get("error")) is None:
            return self._answer.get("result")
        known = fields.mapping(error)
        text = fields.text(known.get("message")) or json.dumps(error, ensure_ascii=False)
        if data := known.get("data"):
            text += f": {data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)}"
        raise RefusalError(known.get("code"), text)

    async def notify(self, method: str, params: pydantic.BaseModel) -> None:
        await self._send(method=method, params=_as_json(params))

    async def respond(self, id: object, result: pydantic.BaseModel) -> None:
        await self._send(id=id, result=_as_json(result))

    async def refuse(self, id: object, code: int, message: str) -> None:
        await self._send(id=id, error={"code": code, "message": message})

    async def read(self) -> None:
        """Wait for one line, and act on it. Raises `EndedError` if there will be no more."""
        await self._act_on(await self.channel.receive())

    async def read_backlog(self) -> None:
        """Act on what the agent has written while nobody was reading."""
        deadline, silences = trio.current_time() + _MOST_BACKLOG_SECONDS, 0
        # Two silences, since on a busy machine one can pass before the read has begun.
        while silences < 2 and trio.current_time() < deadline:
            silences += 1
            with trio.move_on_after(_QUIET_SECONDS) as wait:
                line = await self.channel.receive()
            if not wait.cancelled_caught:
                silences = 0
                await self._act_on(line)

    async def _act_on(self, line: bytes | None) -> None:
        if line is None:
            raise EndedError
        message = self._parsed(line.decode(errors="replace"))
        if message.get("method") is not None:
            await self._on_message(message)
        # An error has no id if the agent could not read the request.
        elif message and not self.is_answered and message.get("id") in (self._last_id, None):
            self._answer, self.is_answered = message, True

    def _parsed(self, line: str) -> dict[str, Any]:
        """Empty if the line holds no message."""
        # A banner with no line end of its own runs into the next message.
        for start in dict.fromkeys((0, max(line.find('{"jsonrpc"'), 0))):
            try:
                found = fields.mapping(json.loads(line[start:]))
            except (ValueError, RecursionError):
                continue
            is_marked = "jsonrpc" in found or "params" in found
            if is_marked and found.keys() & {"method", "result", "error"}:
                return found
        if '"stopReason"' in line and '"jsonrpc"' in line and '"method"' not in line:
            raise BreachError("its answer to the prompt could not be read")
        if '"jsonrpc"' in line or '"sessionUpdate"' in line:
            self._on_gap("the agent wrote a message that could not be read")
        self.noise = line.strip()[:_NOISE_KEPT] or self.noise
        return {}

    async def _send(self, **message: object) -> None:
        await self.channel.send({"jsonrpc": "2.0", **message})


def _as_json(model: pydantic.BaseModel) -> dict[str, Any]:
    return model.model_dump(by_alias=True, exclude_none=True, exclude_unset=True)
