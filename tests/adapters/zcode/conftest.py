import contextlib
import os
import signal
import uuid

import pytest
import trio

import niceeval_core as ne
from niceeval_core.builtin.local import LocalProvider
from niceeval_core.extend import SandboxSpec
from niceeval_core.model.usage import total_usage
from niceeval_testkit import ScriptedModel
from niceeval_testkit.conformance.check import first
from support.claude_runs import Recorder
from support.zcode import MODEL, REAL, Cli

KEY = "dummy-zcode-key-5f2c9d41"
PATIENT = "6"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """The adapter's limits are stretched, so that a busy machine is not taken for a broken CLI."""
    for name in [name for name in os.environ if name.startswith(("ZCODE_", "NICEEVAL_ZCODE_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir(exist_ok=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("NICEEVAL_ZCODE_TIME_SCALE", PATIENT)


@pytest.fixture
def cli(tmp_path):
    """No test may send it a frame that it refuses, or leave it running."""
    made = Cli(tmp_path / "cli")
    yield made
    if not REAL:
        left = made.running()
        for pid in left:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        assert (made.logged("refused"), left) == ([], [])


@pytest.fixture(params=["current", "old"])
def generation(request, cli):
    if request.param == "old":
        cli.plant(generation="old")
    return request.param


@pytest.fixture(params=["app-server", "spawn"])
def mode(request):
    return request.param


class Attempt(Recorder):
    """As in a run, an exception is a failed turn."""

    experiment_id, eval_id, attempt, model = "main", "eval", 0, MODEL
    group = schema = turn = None

    def add_secret(self, value):
        pass

    async def say(self, prompt, responses=None):
        self.responses = responses or {}
        try:
            turn = await self.send(prompt, self)
        except Exception as error:
            turn = ne.Turn(status="failed", error=str(first(error)))
        self.turn = ne.Turn(turn) if isinstance(turn, str) else turn
        self.events += self.turn.events
        self.usages += filter(None, [self.turn.usage])
        return self.turn

    @property
    def ran_as(self):
        return self.installed["zcode"]["mode"], self.installed["zcode"]["fallback"]

    @property
    def usage(self):
        return total_usage(self.usages)


class Runner:
    """Takes the agent through an invocation on `local`, in this process."""

    def __init__(self, cli):
        self._cli = cli

    @contextlib.asynccontextmanager
    async def serving(self, *scripts, **settings):
        with ScriptedModel(*scripts) as self.model:
            given = {"executable": self._cli.executable, "api_key": KEY, "base_url": self.model.url}
            self.agent = ne.get_adapter("zcode", **given | settings)
            await self.agent.preflight(Attempt())
            async with self.agent.open_invocation():
                yield

    @contextlib.asynccontextmanager
    async def attempt(self, **context):
        ctx, provider, name = Attempt(), LocalProvider(), f"test-{uuid.uuid4().hex}"
        vars(ctx).update(context)
        try:
            ctx.sandbox = ne.Sandbox(await provider.create(name, SandboxSpec(), {}))
            async with self.agent.open(ctx.sandbox, ctx) as ctx.send:
                yield ctx
        finally:
            with trio.CancelScope(shield=True):
                await provider.destroy(name)

    async def once(self, prompt="Go.", **context):
        async with self.attempt(**context) as ctx:
            await ctx.say(prompt)
        return ctx

    async def until(self, condition):
        with trio.fail_after(120):
            while not condition():
                await trio.sleep(0.02)

    async def asked(self, times):
        await self.until(lambda: len(self.model.requests) >= times)


@pytest.fixture
def zcode(cli):
    return Runner(cli)


@pytest.fixture
def define(project, cli, tmp_path):
    """Write an experiment for a scripted model, and an eval that wants the reply `Done.`."""
    project.env |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "ZCODE_API_KEY": KEY}
    project.env["NICEEVAL_ZCODE_TIME_SCALE"] = PATIENT
    body = "t.check((await t.send('Go.')).message, equals('Done.'))"
    project.module("evals/eval.py", f"@ne.evaluation\nasync def go(t):\n    {body}")

    def write(url, name="main", settings=None, **options):
        project.env["ZCODE_BASE_URL"] = url
        settings = {"executable": cli.executable} | (settings or {})
        options = {"sandbox": "local", "model": MODEL} | options
        agent = f"ne.get_adapter('zcode', **{settings!r})"
        text = f"experiment = ne.Experiment(agent={agent}, **{options!r})"
        project.module(f"experiments/{name}.py", text)

    return write
