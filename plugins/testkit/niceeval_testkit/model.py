"""The scripted model: its address, its lifetime, and its account of what it was asked."""

from __future__ import annotations

import hashlib
import json
import socket
import threading
import uuid
import weakref
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, Self

import attrs

import niceeval_core as ne
from niceeval_core.extend import SandboxError, SandboxLostError
from niceeval_testkit.apis import anthropic, chat, gemini, responses
from niceeval_testkit.forwarding import forwarded
from niceeval_testkit.requests import Request, read_request
from niceeval_testkit.scripts import Conversation, Player, Queue
from niceeval_testkit.steps import HttpError, Reply, Step, default_usage

if TYPE_CHECKING:
    from niceeval_testkit.server import Answer, Server

_RENDERERS = {
    "anthropic": anthropic.render,
    "responses": responses.render,
    "chat": chat.render,
    "gemini": gemini.render,
}
_REQUESTS_KEPT = 1000


class ScriptedModel:
    """A server that answers each model request from the first script that fits it.

    It serves inside `with model:`, or, given in `plugins=[model]`, while an experiment executes.
    In `plugins`, its `url` is valid in each attempt's sandbox too.
    These may nest and overlap. Each time it starts, its queues are full again.
    `on_request` is called on the server's threads, one call at a time, before each answer.
    """

    api_key = "scripted-model-key"
    """For clients that insist on a key. Any other is accepted too."""

    def __init__(
        self,
        *scripts: Conversation | Queue,
        host: str = "127.0.0.1",
        port: int = 0,
        on_request: Callable[[Request], object] | None = None,
    ) -> None:
        if not scripts or not all(isinstance(script, Conversation | Queue) for script in scripts):
            raise TypeError('ScriptedModel takes scripts: ScriptedModel(Conversation("Hello."))')
        self._scripts, self._host, self._port = scripts, host, port
        self._on_request = on_request
        self._player = Player(scripts)
        self._socket: socket.socket | None = None
        self._server: Server | None = None
        self._users = 0
        self._lifetime_lock = threading.RLock()
        self._answer_lock = threading.RLock()
        self._requests: dict[str, Request] = {}
        self._usage = ne.Usage()

    @property
    def url(self) -> str:
        """The base URL, without `/v1`. Reading it reserves the port and starts nothing."""
        self._reserve()
        host = f"[{self._host}]" if ":" in self._host else self._host
        return f"http://{host}:{self._port}"

    @property
    def requests(self) -> list[Request]:
        """The latest 1,000 model requests, oldest first."""
        with self._answer_lock:
            return list(self._requests.values())

    @property
    def usage(self) -> ne.Usage:
        """The sum of all that was reported to clients."""
        return self._usage

    def __enter__(self) -> Self:
        from niceeval_testkit.server import Server

        with self._lifetime_lock:
            if self._server is None:
                self._player = Player(self._scripts)
                self._server = Server(self._reserve(), self._respond)
            self._users += 1
        return self

    def __exit__(self, *error: object) -> None:
        with self._lifetime_lock:
            self._users -= 1
            if self._users == 0 and self._server is not None:
                self._server.stop()
                self._server = self._socket = None

    def niceeval_identity(self) -> dict[str, str]:
        written = json.dumps(self._scripts, default=_described, sort_keys=True)
        return {"script": hashlib.sha256(written.encode()).hexdigest()}

    @asynccontextmanager
    async def niceeval_wrap_experiment(self, ctx: ne.Context) -> AsyncIterator[None]:
        with self:
            yield

    @asynccontextmanager
    async def niceeval_wrap_attempt(
        self, sandbox: ne.Sandbox | None, ctx: ne.Context
    ) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            try:
                if sandbox is not None:
                    await stack.enter_async_context(forwarded(self.url, sandbox))
            except SandboxLostError:
                raise
            except SandboxError as error:
                # It may serve only a judge, or an agent on this machine.
                message = f"the sandbox cannot reach the scripted model: {error}"
                ctx.diagnostic("scripted-model-unreachable", message)
            yield

    def _reserve(self) -> socket.socket:
        with self._lifetime_lock:
            if self._socket is None:
                bound = socket.socket(socket.AF_INET6 if ":" in self._host else socket.AF_INET)
                weakref.finalize(self, bound.close)
                bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                try:
                    bound.bind((self._host, self._port))
                except OSError as error:
                    raise ne.ConfigError(
                        where=f"{self._host}:{self._port}",
                        cause=f"the scripted model cannot listen here: {error.strerror}",
                        fix="give an address of this machine, and a free port or 0",
                    ) from None
                self._socket, self._port = bound, bound.getsockname()[1]
            return self._socket

    def _respond(self, api: str, headers: Mapping[str, str], body: Mapping[str, Any]) -> Answer:
        serial = uuid.uuid4().hex[:24]
        earlier = self._requests.get(str(body.get("previous_response_id")).removeprefix("resp_"))
        request = read_request(api, headers, body, earlier)
        with self._answer_lock:
            step: Step
            if body.get("previous_response_id") and earlier is None:
                step = HttpError(400, "previous_response_id is not one of the latest responses")
            else:
                step = self._player.answer(request)
            if isinstance(step, Reply) and step.cut == "error" and not body.get("stream"):
                step = HttpError(503 if api == "gemini" else 529, "Overloaded")
            if isinstance(step, HttpError):
                self._keep(serial, attrs.evolve(request, status=step.status))
                return step
            usage = attrs.evolve(step.usage or default_usage(request.position), requests=1)
            rendered = _RENDERERS[api](step, usage, str(body.get("model")), serial)
            partial = rendered.opening_usage if body.get("stream") else None
            self._keep(serial, attrs.evolve(request, usage=partial if step.cut else rendered.usage))
            return rendered, step.cut

    def _keep(self, serial: str, request: Request) -> None:
        self._requests[serial] = request
        if len(self._requests) > _REQUESTS_KEPT:
            del self._requests[next(iter(self._requests))]
        if request.usage is not None:
            self._usage += request.usage
        if self._on_request is not None:
            self._on_request(request)


def _described(value: Any) -> dict[str, Any]:
    if not attrs.has(type(value)):
        raise TypeError(f"a script may hold only JSON values, not {value!r}")
    return {type(value).__name__: attrs.asdict(value, recurse=False, filter=_is_set)}


def _is_set(_field: object, value: object) -> bool:
    """A field that a later version adds must not make results stale."""
    return value is not None
