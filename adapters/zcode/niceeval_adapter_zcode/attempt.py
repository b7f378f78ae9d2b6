"""One attempt: its conversations, each in the mode that works."""

from collections.abc import Awaitable, Callable, Collection

import attrs
import trio

import niceeval_core as ne
from niceeval_adapter_zcode import modes
from niceeval_adapter_zcode.failures import RefusedError, ZCodeError
from niceeval_adapter_zcode.options import Options
from niceeval_adapter_zcode.providers import write_config
from niceeval_adapter_zcode.servers import Server, Setup
from niceeval_adapter_zcode.session import Session
from niceeval_adapter_zcode.spawn import Spawner
from niceeval_adapter_zcode.treatments import verify_mcp_servers
from niceeval_core.extend import CliHome


@attrs.define(kw_only=True, repr=False)
class Attempt:
    home: CliHome
    setup: Setup
    options: Options
    pin: str
    version: str | None
    chooser: modes.Chooser
    without_stream: set[str]
    find_server: Callable[[], Awaitable[Server]]
    _server: Server | None = None
    _choice: modes.Choice | None = None
    _sessions: list[Session] = attrs.Factory(list)
    _turns_running: int = 0

    async def begin(self, ctx: ne.Context) -> None:
        async def probe() -> str | None:
            self._server = await self.find_server()
            return await self._server.probe()

        choice = await self.chooser.choose(self.pin, self.setup.cli, probe)
        if choice.mode == "app-server":
            self._server = self._server or await self.find_server()
        await self._adopt(choice, ctx)

    async def send(self, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        try:
            if not self.setup.cli.stamp:
                raise ZCodeError(self.setup.cli.not_found)
            return await self._send(prompt, ctx)
        except ZCodeError as error:
            return ne.Turn(status="failed", error=str(error))

    async def end(self) -> None:
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                while self._sessions:
                    nursery.start_soon(self._sessions.pop().end)
            await self._kill_strays()
            self._server = None

    async def _send(self, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        state = ctx.session.state
        if "zcode" not in state:
            if self.pin == "auto" and self.chooser.drift:
                await self._adopt(self.chooser.drift, ctx)
            await self._verify_mcp_servers(ctx)
            state["zcode"] = self._new_conversation()
        conversation: Session | Spawner = state["zcode"]
        if isinstance(conversation, Session):
            try:
                return await self._on_server(conversation, prompt, ctx)
            except RefusedError as error:
                if not error.is_drift or self.pin != "auto":
                    raise
                choice = self.chooser.note_drift(error)
                if conversation.has_history:
                    raise  # the workspace may have changed, and the history cannot follow
                await self._adopt(choice, ctx)
            conversation = state["zcode"] = self._new_conversation()
        return await conversation.take_turn(prompt, ctx)

    async def _verify_mcp_servers(self, ctx: ne.Context) -> None:
        """Not before the first turn, since `post_setup` may be what installs them."""
        is_on_server = self._choice and self._choice.mode == "app-server"
        if self._server and is_on_server and self.options.mcp_servers and not self._sessions:
            await verify_mcp_servers(self._server, self.options, ctx)

    async def _on_server(self, session: Session, prompt: str, ctx: ne.AgentContext) -> ne.Turn:
        spared: Collection[int] = ()
        if self._server and self._server.home:
            from niceeval_adapter_zcode.home import running_now

            spared = running_now()
        self._turns_running += 1
        try:
            return await session.take_turn(prompt, ctx)
        except trio.Cancelled:
            if self._turns_running == 1:
                await self._kill_strays(spared)
            raise
        finally:
            self._turns_running -= 1

    async def _kill_strays(self, spared: Collection[int] = ()) -> None:
        if self._server and (home := self._server.home):
            from niceeval_adapter_zcode.home import kill_strays

            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(kill_strays, home.path, self.options.workdir, spared)

    def _new_conversation(self) -> Session | Spawner:
        if self._server and self._choice and self._choice.mode == "app-server":
            self._sessions.append(Session(self._server.connect, self.options))
            return self._sessions[-1]
        return Spawner(self.setup.cli, self.home, self.options, self.without_stream)

    async def _adopt(self, choice: modes.Choice, ctx: ne.Context) -> None:
        setup, options = self.setup, self.options
        if choice.mode == "spawn" and not (self._choice and self._choice.mode == "spawn"):
            sandbox = self.home.sandbox.observed_by(None)
            await write_config(sandbox, self.home.path, setup.provider, setup.model)
        if self._choice and self._choice.mode == choice.mode:
            return
        self._choice = choice
        details = {"version": self.version, "mode": choice.mode, "fallback": choice.fallback}
        ctx.record_installed("zcode", details | {"model": f"{options.provider}/{options.model}"})
        if choice.fallback:
            lost = modes.lost_in_spawn(options.effort, options.mcp_servers, options.interactive)
            modes.report_fallback(choice, lost, ctx)
