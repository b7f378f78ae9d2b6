"""Running one check on a fresh agent, and what a check has to work with."""

import contextlib
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

import attrs

import niceeval_core as ne
from niceeval_core.extend import (
    Agent,
    HasPreflight,
    HasSecrets,
    SandboxProvider,
    SandboxSpec,
    SpansInvocation,
    supports,
)
from niceeval_testkit.adapter_checks.attempts import Attempt, Context, Log
from niceeval_testkit.conformance.check import (
    NotApplicableError,
    Probe,
    raise_unless_not_applicable,
    within,
)
from niceeval_testkit.forwarding import forwarded
from niceeval_testkit.model import ScriptedModel
from niceeval_testkit.scripts import Conversation, Queue
from niceeval_testkit.steps import Call


def marker(name: str) -> str:
    """Text that can have come from nowhere else."""
    return f"{name}-{uuid.uuid4().hex[:12]}"


@attrs.define(kw_only=True)
class Bench:
    """What one check is given: the means to serve a script and to open attempts against it."""

    make_agent: Callable[..., Agent]
    sandboxes: Probe
    gives_sandbox: bool
    shell_call: Callable[[str], Call] | None
    model_name: str | None
    host: str
    home_files: tuple[str, ...]
    key: str = attrs.field(factory=lambda: f"dummy-{uuid.uuid4().hex}")
    log: Log = attrs.field(factory=Log)
    model: ScriptedModel = attrs.field(init=False)
    agent: Agent = attrs.field(init=False)

    def shell(self, script: str) -> Call:
        if self.shell_call is None:
            raise NotApplicableError
        return self.shell_call(script)

    def unserved_agent(self, key: str | None = None, **settings: Any) -> Agent:
        """Made for a port of its own, on which nothing is served."""
        self.model = ScriptedModel(Conversation("Hello."), host=self.host)
        return self.make_agent(self.model.url, key or self.key, **settings)

    def needs_tool_events(self) -> None:
        if not self.unserved_agent().capabilities.reports_tools:
            raise NotApplicableError

    @contextlib.asynccontextmanager
    async def serving(self, *scripts: Conversation | Queue, **settings: Any) -> AsyncIterator[None]:
        """Start the model, and take a new agent as far as a run does before its first attempt."""
        async with contextlib.AsyncExitStack() as stack:
            self.model = stack.enter_context(ScriptedModel(*scripts, host=self.host))
            self.agent = self.make_agent(self.model.url, self.key, **settings)
            if supports(self.agent, HasSecrets):
                self.log.secrets.update(self.agent.secrets())
            if supports(self.agent, HasPreflight):
                await self.agent.preflight(Context(self.log, self.model_name, 0))
            if supports(self.agent, SpansInvocation):
                await stack.enter_async_context(self.agent.open_invocation())
            yield

    async def new_sandbox(self) -> ne.Sandbox:
        return ne.Sandbox((await self.sandboxes.create()).provided)

    @contextlib.asynccontextmanager
    async def attempt(self, sandbox: ne.Sandbox | None = None) -> AsyncIterator[Attempt]:
        sandbox = sandbox or await self.new_sandbox()
        context = Context(self.log, self.model_name, len(self.sandboxes.names) - 1)
        is_given = self.gives_sandbox or self.agent.capabilities.needs_sandbox
        given = sandbox.observed_by(self.log) if is_given else None
        async with contextlib.AsyncExitStack() as stack:
            if self.agent.capabilities.needs_sandbox:
                await stack.enter_async_context(forwarded(self.model.url, sandbox))
            send = await stack.enter_async_context(self.agent.open(given, context))
            yield Attempt(send, context, sandbox)

    @contextlib.asynccontextmanager
    async def playing(
        self, *scripts: Conversation | Queue, **settings: Any
    ) -> AsyncIterator[Attempt]:
        async with self.serving(*scripts, **settings), self.attempt() as attempt:
            yield attempt

    def was_sent(self, *texts: str) -> bool:
        """Whether one request to the model held all of these."""
        return any(all(text in each.text for text in texts) for each in self.model.requests)


@attrs.frozen
class AdapterCheck:
    """One promise. Its name says which."""

    name: str
    _function: Callable[[Bench], Awaitable[None]] = attrs.field(repr=False)

    async def run(
        self,
        make_agent: Callable[..., Agent],
        *,
        shell: Callable[[str], Call] | None = None,
        model: str | None = "scripted",
        provider: SandboxProvider | None = None,
        spec: SandboxSpec | None = None,
        host: str = "127.0.0.1",
        home_files: Iterable[str] = (),
        timeout: float = 90,
    ) -> bool:
        """Return True if the promise is kept, and False if it does not apply to this agent.

        `make_agent(url, key)` makes the agent for a scripted model, which listens on `host`.
        On 127.0.0.1 it is forwarded into each sandbox, which then needs no network.
        `shell(script)` is the call with which a model has this agent run a script. Sandboxes are
        `local` unless `provider` is given. `home_files` are paths, below a home folder, of
        instructions that the agent would read. `timeout` starts once the image is ready.

        Raises:
            ContractError: The promise is broken, or the agent could not be made or opened.
        """
        chosen = provider or ne.get_sandbox("local").provider
        assert chosen is not None
        bench = Bench(
            make_agent=make_agent,
            sandboxes=await Probe.prepared(chosen, spec),
            gives_sandbox=provider is not None,
            shell_call=shell,
            model_name=model,
            host=host,
            home_files=(home_files,) if isinstance(home_files, str) else tuple(home_files),
        )
        try:
            async with bench.sandboxes.cleaning_up():
                await within(timeout, self._function, bench)
        except Exception as error:
            raise_unless_not_applicable(self.name, error)
            return False
        return True
