"""Steps for `acp_player`, and an attempt in which to play them."""

import json
import sys
from contextlib import asynccontextmanager

import trio

import niceeval_core as ne
from niceeval_testkit.adapter_checks.attempts import Attempt, Context, Log
from support import acp_player
from support.cli_agents import opened

END = {"result": {"stopReason": "end_turn"}}
ALLOW_OR_DENY = [
    {"optionId": "a", "name": "Always", "kind": "allow_always"},
    {"optionId": "n", "name": "No", "kind": "reject_once"},
    {"optionId": "y", "name": "Yes", "kind": "allow_once"},
]


def say(text, kind="agent_message_chunk", **fields):
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}, **fields}


def call(id="c", title="A call", **fields):
    return {"sessionUpdate": "tool_call", "toolCallId": id, "title": title, **fields}


def update(id="c", output=None, **fields):
    if output is not None:
        fields["content"] = [{"type": "content", "content": {"type": "text", "text": output}}]
    return {"sessionUpdate": "tool_call_update", "toolCallId": id, **fields}


def permission(id="c", options=ALLOW_OR_DENY, **fields):
    params = {"toolCall": {"toolCallId": id, **fields}, "options": options}
    return {"ask": "session/request_permission", "params": params}


def hello(**fields):
    return {"initialize": [{"result": {"protocolVersion": 1, **fields}}]}


def command(log, steps=None):
    return [sys.executable, "-IS", acp_player.__file__, str(log), json.dumps(steps or {})]


class Play(Attempt):
    """An attempt whose prompts are steps. `log` is the file of what the agent was sent."""

    log = None

    async def turn(self, *steps, answers=None):
        """The turn's `ctx`, whose `turn` is how it ended. Exceptions are let through."""
        ctx = self.new_turn()
        ctx.responses = answers or {}
        ctx.end(await self._send("" if answers else json.dumps(steps), ctx))
        return ctx

    async def cancelled(self, *steps):
        """The `ctx` of a turn that is cancelled once these steps have been played."""
        ctx, mark = self.new_turn(), trio.Path(self.log.with_suffix(".played"))
        ending = [{"until": "session/cancel"}, update(status="completed")]
        ending.append({"result": {"stopReason": "cancelled"}})
        prompt = json.dumps([*steps, {"shell": f"touch {mark}"}, *ending])
        await self.cancel_when(prompt, ctx, mark.exists)
        return ctx

    def sent(self, method=None):
        """The parameters of each request for `method`, or with none each of our answers."""
        messages = map(json.loads, self.log.read_text().splitlines())
        found = [each for each in messages if each.get("method") == method]
        return [it.get("params") or it.get("result") or it["error"] for it in found]

    @property
    def stored(self):
        return self._context.log.entries


@asynccontextmanager
async def playing(folder, steps=None, *, model=None, effort=None, words=(), **settings):
    log = folder / "sent.jsonl"
    settings = {"command": [*command(log, steps), *words], "gateway": False, **settings}
    ctx = Context(Log(), model, 0)
    ctx.reasoning_effort = effort
    async with opened(ne.get_adapter("acp", api_key="dummy-key", **settings), ctx) as send:
        play = Play(send, ctx, ctx.sandbox)
        play.log = log
        yield play
