"""Taking a turn: with a process of its own, or over the session's app-server."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Literal

import attrs
import trio

import niceeval_core as ne
from niceeval_adapter_codex.app_server import Client
from niceeval_adapter_codex.certificates import unless_untrusted
from niceeval_adapter_codex.failures import is_unreachable, refuses_credential
from niceeval_adapter_codex.hooks import Hooks
from niceeval_adapter_codex.limits import with_zone
from niceeval_adapter_codex.parser import Parser
from niceeval_adapter_codex.plugins import raise_for_dead_servers
from niceeval_adapter_codex.threads import Thread
from niceeval_core.extend import CliChannel, CliHome

_THREAD, _SERVER = "codex.thread", "codex.server"


@attrs.frozen(kw_only=True)
class Launcher:
    """Starts the turns of one attempt. `advice` is for when the credential is refused."""

    home: CliHome
    interactive: bool
    approval_policy: object
    advice: str
    hooks: Hooks
    skill_names: Mapping[str, str]
    overrides: Sequence[str] = ()

    async def send(self, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        thread: Thread = ctx.session.state.setdefault(_THREAD, Thread(self.home, self.skill_names))
        thread.unreachable, thread.subagents_limit = trio.Event(), None
        ctx.progress("waiting for Codex")
        method = self._converse if self.interactive else self._exec
        take_turn = functools.partial(method, prompt, thread, ctx)
        turn = await unless_untrusted(self.home, thread.unreachable, take_turn)
        if thread.subagents_limit:
            # A limit may be on a subagent's model alone. The agent then goes on without that work.
            turn = ne.Turn(turn.message, status="failed", error=thread.subagents_limit)
        if turn.status != "failed":
            await self.hooks.review(ctx)
            return turn
        error = turn.error or ""
        raise_for_dead_servers(error)
        # If a first prompt is sent again, the model must not see it twice.
        if not thread.has_acted:
            del ctx.session.state[_THREAD]
        if refuses_credential(error):
            error += f". {self.advice}"
        elif is_unreachable(error):
            error += ". Before Codex 0.167.2, an untrusted TLS certificate also looks like this"
        return attrs.evolve(turn, error=await with_zone(error, self.home))

    async def _exec(self, prompt: str, thread: Thread, ctx: ne.AgentContext) -> ne.Turn:
        parser = Parser()

        def on_line(line: bytes) -> Literal["finished", "abort"] | None:
            for event in parser.feed(line):
                thread.emit(event, ctx)
            return "abort" if parser.was_refused else "finished" if parser.turn else None

        env = {"TRACEPARENT": ctx.traceparent} if ctx.traceparent else None
        try:
            ended = await self.home.run(self._exec_argv(thread, ctx), prompt, on_line, env)
        finally:
            await thread.settle(parser, ctx)
        return parser.turn or ended.failed("Codex")

    def _exec_argv(self, thread: Thread, ctx: ne.AgentContext) -> list[str]:
        """The prompt goes on stdin, where its size and first character do not matter."""
        argv = [self.home.executable, "exec", *(["resume", thread.id] if thread.id else [])]
        argv += ["--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        if self.home.settings_text or self.home.plugins:
            # Their hooks would otherwise wait for a person's review, and never run.
            argv.append("--dangerously-bypass-hook-trust")
        if ctx.otlp_endpoint:
            exporter = f'{{endpoint={json.dumps(ctx.otlp_endpoint)},protocol="json"}}'
            argv.append(f"--config=otel.trace_exporter={{otlp-http={exporter}}}")
        return [*argv, *self.overrides, "-"]

    async def _converse(self, prompt: str, thread: Thread, ctx: ne.AgentContext) -> ne.Turn:
        channel, client = await self._server(thread, ctx)
        if client.is_waiting:
            client.answer(ctx.responses)
        else:
            client.begin(prompt)
        try:
            async with channel.turn():
                while client.turn is None:
                    while client.outbox:
                        await channel.send(client.outbox.pop(0))
                    if (line := await channel.receive()) is None:
                        break
                    for event in client.feed(line):
                        thread.emit(event, ctx)
                if client.turn is None:
                    return (await channel.close()).failed("Codex")
                if client.turn.status == "failed":
                    await channel.kill()
                return client.turn
        finally:
            self.hooks.warn_of_output(client.hook_errors, ctx)
            await thread.settle(client, ctx)

    async def _server(self, thread: Thread, ctx: ne.AgentContext) -> tuple[CliChannel, Client]:
        if (running := ctx.session.state.get(_SERVER)) and running[0].is_open:
            channel, client = running
            if ctx.responses or not client.is_waiting:
                return channel, client
            # A new prompt abandons the turn that was waiting.
            await channel.close()
        argv = [self.home.executable, "app-server", *self.overrides]
        channel = await self.home.connect(argv)
        client = Client(thread.id, self.approval_policy)
        ctx.session.state[_SERVER] = channel, client
        return channel, client
