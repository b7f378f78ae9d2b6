"""A plugin for bub, copied into the sandbox and run by bub's own Python. niceeval never imports it.

bub writes its tape when a turn ends, and drops a subagent's. This adds the command
`bub niceeval-turn`, which reads a request from stdin and prints each entry as it is made, with the
`parent` call of a subagent's, and three kinds of its own: `ready`, `thinking` and `end`.
"""

# mypy: disable-error-code="import-not-found, untyped-decorator"

import asyncio
import json
import os
import re
import sys
from collections.abc import AsyncIterator
from contextvars import ContextVar
from importlib.metadata import entry_points
from typing import Any

import typer
from bub import hookimpl
from bub.builtin.model_runner import ModelRunner
from bub.channels.message import ChannelMessage
from bub.skills import discover_skills
from bub.store import ForkTapeStore
from bub.tools import ToolExecutor

# bub runs each tool call in a task of its own, so parallel subagents do not share this.
_parent: ContextVar[str | None] = ContextVar("parent", default=None)
# A subagent that shares its parent's session appends its entries a second time as it ends.
_merging: ContextVar[bool] = ContextVar("merging", default=False)
_SAID_BY_THE_MODEL = ("message", "tool_call", "event")


class Relay:
    def __init__(self, framework: Any) -> None:
        self._framework = framework
        self._state: dict[str, str] = {}
        self._relayed: set[tuple[str | None, str]] = set()
        self._thinking: dict[str | None, list[str]] = {}
        self._finish_reason: dict[str | None, str] = {}

    @hookimpl
    def register_cli_commands(self, app: Any) -> None:
        app.command("niceeval-turn", hidden=True)(self._turn)

    @hookimpl
    def load_state(self) -> dict[str, str]:
        return self._state

    def _turn(self) -> None:
        request = json.load(sys.stdin.buffer)
        # Whatever a plugin or a child process prints must not pass for an entry.
        self._out = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
        # The agent's commands may run another Python, which must not see bub's plugins.
        if rest := os.environ.pop("PYTHONPATH").removeprefix(request["python_path"]):
            os.environ["PYTHONPATH"] = rest.removeprefix(":")
        if request["effort"]:
            self._state["reasoning_effort"] = request["effort"]
        self._listen()
        try:
            asyncio.run(self._run(request))
        except Exception as error:
            self._say("end", {"error": f"{type(error).__name__}: {error}"})
            raise typer.Exit(1) from None
        self._say("end", {})

    async def _run(self, request: dict[str, Any]) -> None:
        framework = self._framework
        async with framework.running() as stack:
            # Only bub's long-running commands start this channel.
            if mcp := framework.get_channels(None).get("mcp.lifecycle"):
                stack.push_async_callback(mcp.stop)
                await mcp.connect()
            found = self._inventory(mcp.list() if mcp else {})
            self._say("ready", found)
            if missing := [
                name
                for kind, names in request["required"].items()
                for name in names
                if found[kind].get(name) != ""
            ]:
                raise LookupError(f"not loaded: {', '.join(missing)}")
            await framework.process_inbound(
                ChannelMessage(
                    session_id=request["session"],
                    content=request["prompt"],
                    channel="cli",
                    chat_id="local",
                    context={"sender_id": "human"},
                )
            )

    def _inventory(self, servers: dict[str, Any]) -> dict[str, dict[str, str]]:
        """By name, why each treatment failed to load, or "" if it loaded."""
        plugins: dict[str, str] = {}
        for point in entry_points(group="bub"):
            status = self._framework._plugin_status[point.name]
            name = re.sub(r"[-_.]+", "-", point.dist.name).lower() if point.dist else ""
            why = "" if status.is_success else status.detail or "it failed to load"
            plugins[name] = plugins.get(name) or why
        return {
            "skills": {skill.name: "" for skill in discover_skills(self._framework.workspace)},
            "plugins": plugins,
            "servers": {
                name: "" if server.connected else server.error or "it is not connected"
                for name, server in servers.items()
            },
            "tools": {
                tool.name.replace(".", "_"): f"{name}.{tool.name.removeprefix(f'mcp.{name}_')}"
                for name, server in servers.items()
                for tool in server.tools
            },
        }

    def _listen(self) -> None:
        """No hook is shown a turn's tape, a call's id, or why a reply ended."""
        append, call = ForkTapeStore.append, ToolExecutor._trace_tool_response
        events, trace = ModelRunner._completion_events, ModelRunner._trace_response
        merge = ForkTapeStore.merge_back

        async def on_append(store: Any, tape: str, entry: Any) -> None:
            await append(store, tape, entry)
            if tape == store._tape and not _merging.get():
                self._relay(entry)

        async def on_merge(store: Any) -> None:
            token = _merging.set(True)
            try:
                await merge(store)
            finally:
                _merging.reset(token)

        async def on_call(executor: Any, tool: Any, args: Any, context: Any, id: str | None) -> Any:
            _parent.set("/".join(filter(None, (_parent.get(), id))) or None)
            return await call(executor, tool, args, context, id)

        async def on_events(*arguments: Any) -> AsyncIterator[Any]:
            async for event in events(*arguments):
                if event.kind == "reasoning":
                    self._thinking.setdefault(_parent.get(), []).append(event.data["delta"])
                yield event

        def on_response(response: Any) -> None:
            for choice in response.choices:
                if choice.finish_reason:
                    self._finish_reason[_parent.get()] = choice.finish_reason
            trace(response)

        ForkTapeStore.append, ForkTapeStore.merge_back = on_append, on_merge
        ToolExecutor._trace_tool_response = on_call
        ModelRunner._completion_events = on_events
        ModelRunner._trace_response = staticmethod(on_response)

    @hookimpl
    def after_llm_call(self, request: Any, result: Any) -> None:
        """The tape gets a reply only after its tools have run, which a time-out may prevent."""
        parent = _parent.get()
        thinking, reason = self._thinking.pop(parent, ()), self._finish_reason.pop(parent, None)
        if result.error is not None and not result.usage:
            return
        self._relayed.add((parent, request.run_id))
        if thinking:
            self._say("thinking", {"content": "".join(thinking)})
        if result.tool_calls:
            self._say("tool_call", {"calls": result.tool_calls, "content": result.text})
        else:
            self._say("message", {"role": "assistant", "content": result.text})
        data = {"usage": result.usage, "model": request.model, "finish_reason": reason}
        self._say("event", {"name": "run", "data": data})

    def _relay(self, entry: Any) -> None:
        is_relayed = (_parent.get(), entry.meta.get("run_id")) in self._relayed
        if entry.kind == "system" or (is_relayed and entry.kind in _SAID_BY_THE_MODEL):
            return
        if entry.kind == "event" and entry.payload.get("name") == "run":
            # A plugin answered in the model's place, so no request was made.
            self._say("event", {"name": "run", "data": {"finish_reason": "plugin"}})
        else:
            self._say(entry.kind, entry.payload)

    def _say(self, kind: str, payload: Any) -> None:
        entry = {"kind": kind, "payload": payload, "parent": _parent.get()}
        print(json.dumps(entry, default=str), file=self._out, flush=True)
