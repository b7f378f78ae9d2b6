"""The agent: its settings, identity and lifetimes."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal

import niceeval_core as ne
from niceeval_adapter_http.failures import HttpError
from niceeval_adapter_http.protocols import PROTOCOLS
from niceeval_adapter_http.settings import (
    Function,
    Settings,
    checked_body,
    checked_headers,
    endpoint,
    require,
)
from niceeval_core.extend import Capabilities, Send

if TYPE_CHECKING:
    import httpx

    from niceeval_adapter_http.client import Pool


class HttpAgent:
    """An agent that is reached by POST, in a `protocol` or through `request` and `reply`."""

    name = "http"

    def __init__(
        self,
        url: str | None = None,
        *,
        protocol: Literal["openai-chat", "openai-responses", "ai-sdk"] | None = None,
        request: Function | None = None,
        reply: Function | None = None,
        headers: Mapping[str, str] | None = None,
        api_key: str | None = None,
        body: Mapping[str, Any] | None = None,
        stream: bool | None = None,
        history: Literal["client", "server"] = "client",
        session_header: str | None = None,
        tools: Mapping[str, Function] | None = None,
        max_turns: int = 20,
        reports_tools: bool | None = None,
        native_schema: bool | None = None,
        version: str | None = None,
        inputs: Sequence[str] = (),
    ) -> None:
        _check_choice(protocol, request, reply)
        require(isinstance(tools, Mapping | None), "tools= is not a dict", "give functions by name")
        require(isinstance(version, str | None), "version= is not a string", "put it in quotes")
        kind = PROTOCOLS[protocol] if protocol else None
        self._settings = Settings(
            url=endpoint(url, protocol),
            protocol=protocol,
            headers=checked_headers(headers or {}, api_key),
            body=checked_body(body or {}),
            stream=_given(stream, kind is not None),
            history=history,
            session_header=session_header,
            tools=dict(tools or {}),
            max_turns=max_turns,
            request=request,
            reply=reply,
            reports_tools=_given(reports_tools, kind is not None and kind.reports_tools),
            native_schema=_given(native_schema, kind is not None and kind.has_schemas),
        )
        self.version = version
        self.inputs = (inputs,) if isinstance(inputs, str) else tuple(inputs)
        self.capabilities = Capabilities(
            opaque=True,
            reports_tools=self._settings.reports_tools,
            native_schema=self._settings.native_schema,
        )
        self._pool: Pool | None = None

    def identity(self) -> dict[str, Any]:
        return {"name": self.name, "version": self.version, **self._settings.identity()}

    def niceeval_functions(self) -> Mapping[str, object]:
        settings = self._settings
        functions = {"request": settings.request, "reply": settings.reply, "tools": settings.tools}
        return {name: given for name, given in functions.items() if given}

    def secrets(self) -> Iterable[str]:
        return self._settings.secrets()

    def classify(self, failure: ne.Failure) -> ne.FailureClass | None:
        return failure.cause.meaning if isinstance(failure.cause, HttpError) else None

    async def preflight(self, ctx: ne.Context) -> None:
        if not self._settings.protocol:
            return
        effort = ctx.reasoning_effort
        named = {"model": ctx.model, "reasoning_effort": effort, "reasoningEffort": effort}
        for key, value in named.items():
            agrees = value is None or self._settings.body.get(key, value) == value
            require(agrees, f"body= and the experiment give different values of {key}", "keep one")

    @asynccontextmanager
    async def open_invocation(self) -> AsyncIterator[httpx.AsyncClient]:
        # Imported here, so that commands that only plan do not load httpx.
        from niceeval_adapter_http.client import Pool

        self._pool = self._pool or Pool()
        async with self._pool.hold() as client:
            yield client

    @asynccontextmanager
    async def open(self, sandbox: ne.Sandbox | None, ctx: ne.Context) -> AsyncIterator[Send]:
        from niceeval_adapter_http.turns import Turns

        async with self.open_invocation() as client:
            yield Turns(self._settings, client).send


def _check_choice(protocol: object, request: object, reply: object) -> None:
    fix = f"give protocol= ({', '.join(PROTOCOLS)}), or else both request= and reply="
    if protocol is None:
        require(request and reply, "it is not told how to talk to the server", fix)
    else:
        require(protocol in tuple(PROTOCOLS), f"there is no protocol {protocol!r}", fix)
        require(not request and not reply, "protocol= is given with request= or reply=", fix)


def _given(setting: bool | None, default: bool) -> bool:
    return default if setting is None else setting
