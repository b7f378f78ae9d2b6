"""A `Trial` on a stand-in host that plays back given turns."""

import asyncio
import inspect
from types import SimpleNamespace

import attrs
import trio

from niceeval_core.authoring.ledger import Ledger
from niceeval_core.authoring.trial import Trial
from niceeval_core.interfaces.agent import Capabilities
from niceeval_core.model.errors import TurnFailedError
from niceeval_core.model.turns import Exchange, Request


def turn(*events, message="", **fields):
    return Exchange(request=Request(prompt=""), message=message, events=events, **fields)


class FakeHost:
    def __init__(self, turns, capabilities):
        self.turns = list(turns)
        self.requests = []
        self.capabilities = capabilities
        self.sandbox = None
        self.installed = {}
        self.context = SimpleNamespace(call=self._call)

    async def send(self, request, timeout):
        self.requests.append(request)
        exchange = attrs.evolve(self.turns.pop(0), request=request)
        await trio.lowlevel.checkpoint()
        return exchange, TurnFailedError(exchange.error) if exchange.status == "failed" else None

    async def judge(self, subject, grader, grading):
        return await grader(subject, self.context)

    async def _call(self, function, *args):
        if inspect.iscoroutinefunction(function):
            return await trio.to_thread.run_sync(asyncio.run, function(*args))
        return await trio.to_thread.run_sync(function, *args)


def make_trial(*turns, **capabilities):
    """Return `t`, its host and its ledger. The agent reports everything unless told otherwise."""
    able = Capabilities(**{"reports_tools": True, "reports_skills": True, **capabilities})
    host, ledger = FakeHost(turns, able), Ledger()
    return Trial(host, ledger), host, ledger


async def after(*turns, **capabilities):
    """A `t` that has taken these turns."""
    t, _host, _ledger = make_trial(*turns, **capabilities)
    for _turn in turns:
        await t.send("go", check=False)
    return t
