"""Where a server runs, and who shares it."""

import hashlib
import os
import uuid
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

import attrs
import trio

import niceeval_core as ne
from niceeval_adapter_zcode import timing
from niceeval_adapter_zcode.cli import Cli, find_cli
from niceeval_adapter_zcode.connection import Connection
from niceeval_adapter_zcode.failures import ZCodeError
from niceeval_adapter_zcode.options import workspace
from niceeval_adapter_zcode.providers import Provider, write_config
from niceeval_adapter_zcode.session import session_id
from niceeval_core.extend import SandboxError, SandboxProvider, SandboxSpec

if TYPE_CHECKING:
    from niceeval_adapter_zcode.home import Home

_GIVEN_TO_EVERY_SESSION = (
    ".agents/skills",
    *(f".zcode/{name}" for name in ("AGENTS.md", "skills", "agents", "commands")),
)


class NoHomeError(Exception):
    """Every resident HOME is taken."""


@attrs.frozen(kw_only=True, repr=False)
class Setup:
    """All that a server is started with. `env` is the user's."""

    cli: Cli
    env: Mapping[str, str]
    provider: Provider
    model: str

    @property
    def key(self) -> Hashable:
        """Equal where one server will do for both. A session names its own model."""
        variables = frozenset({**self.cli.sandbox_env, **self.env}.items())
        return self.cli.path, self.cli.stamp, variables, self.provider


class Server:
    """A configured HOME in a sandbox. Its process starts on demand, and again after a crash.

    A task in `nursery` holds the process, so that nursery must last until `close` has returned.
    """

    def __init__(
        self, setup: Setup, nursery: trio.Nursery, sandbox: ne.Sandbox | None = None, path: str = ""
    ) -> None:
        self.holders = 0
        self.home: Home | None = None
        self._setup, self._sandbox, self._path = setup, sandbox, path
        self._nursery = nursery
        self._is_configured = False
        self._connection: Connection | None = None
        self._lock = trio.Lock()

    async def prepare(self) -> None:
        async with self._lock:
            if not self._is_configured:
                await self._make_room()
                assert self._sandbox is not None
                setup = self._setup
                await write_config(self._sandbox, self._path, setup.provider, setup.model)
                self._is_configured = True

    async def connect(self) -> Connection:
        async with self._lock:
            if self._connection is None or self._connection.why_gone is not None:
                await self._stop()
                await self._start(connection := Connection(self._nursery))
                self._connection = connection
            return self._connection

    async def has_leftovers(self) -> bool:
        """Whether an agent has put something in this HOME that ZCode would give to the next."""
        assert self._sandbox is not None
        found = await self._sandbox.run("find", *self._given_to_every_session(), "!", "-type", "d")
        return bool(found.stdout)

    @asynccontextmanager
    async def short_lived(self) -> AsyncIterator[Connection]:
        """A further process in this HOME."""
        await self._start(connection := Connection(self._nursery))
        try:
            yield connection
        finally:
            await connection.close()

    async def probe(self) -> str | None:
        """Why the protocol does not work here, if it does not. No prompt is sent."""
        connection, limit = Connection(self._nursery), timing.scaled(timing.PROBE)
        try:
            with trio.move_on_after(limit):
                await self._start(connection)
                params = {"workspace": workspace(self._path), "titleGenerationEnabled": False}
                made = session_id(await connection.request("session/create", params))
                with suppress(ZCodeError):
                    await connection.request("session/close", {"sessionId": made}, timing.CLOSE)
                return None
            return f"ZCode's server made no session in {limit:g} s"
        except ZCodeError as error:
            return str(error)
        finally:
            await connection.close()

    async def close(self) -> None:
        await self._stop()

    async def _make_room(self) -> None:
        pass

    def _given_to_every_session(self) -> list[str]:
        return [f"{self._path}/{name}" for name in _GIVEN_TO_EVERY_SESSION]

    async def _start(self, connection: Connection) -> None:
        assert self._sandbox is not None
        cli, path = self._setup.cli, self._path
        env = {**cli.environment(path), **self._setup.env}
        try:
            await connection.start(
                self._sandbox, [*cli.argv, "app-server", "--cwd", path], env, path
            )
            # A probe beside a running server must not take its place in the pidfile.
            if self.home and connection.pid and self._connection is None:
                self.home.note_server(connection.pid)
        except BaseException:
            await connection.close()
            raise

    async def _stop(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()


class Resident(Server):
    """On this machine. It has a `local` sandbox of its own, whose processes die when we do."""

    _name = ""

    async def _make_room(self) -> None:
        from niceeval_adapter_zcode.home import take_home

        with trio.CancelScope(shield=True):
            self.home = self.home or await trio.to_thread.run_sync(take_home)
        if self.home is None:
            raise NoHomeError
        self._path = str(self.home.path)
        # Named after the HOME, so that its next owner clears what a killed run left.
        self._name = f"zcode-{hashlib.sha256(os.fsencode(self._path)).hexdigest()[:16]}"
        await local().destroy(self._name)
        self._sandbox = ne.Sandbox(await local().create(self._name, SandboxSpec(), {}))
        await self._sandbox.run("rm", "-rf", *self._given_to_every_session(), check=True)

    async def close(self) -> None:
        try:
            await super().close()
            if self._name:
                with trio.CancelScope(shield=True), suppress(SandboxError):
                    await local().destroy(self._name)
        finally:
            if self.home is not None:
                self.home.release()


def local() -> SandboxProvider:
    provider = ne.get_sandbox("local").provider
    assert provider is not None
    return provider


async def residents_variables() -> Mapping[str, str]:
    """What a resident's sandbox gives every command, such as this machine's PATH and proxies."""
    name = f"zcode-{uuid.uuid4().hex}"
    try:
        sandbox = ne.Sandbox(await local().create(name, SandboxSpec(), {}))
        return (await find_cli(sandbox, "sh", None)).sandbox_env
    finally:
        with trio.CancelScope(shield=True):
            await local().destroy(name)


class Pool:
    """The shared servers of every experiment in this run. Each ends with its last holder."""

    def __init__(self) -> None:
        self.servers: dict[Hashable, Server] = {}

    def hold(self, key: Hashable, otherwise: Server) -> Server:
        server = self.servers.setdefault(key, otherwise)
        server.holders += 1
        return server

    async def let_go(self, key: Hashable) -> None:
        server = self.servers[key]
        server.holders -= 1
        if not server.holders:
            await self.servers.pop(key).close()


_POOL = trio.lowlevel.RunVar[Pool]("zcode-servers")


def pool() -> Pool:
    try:
        return _POOL.get()
    except LookupError:
        _POOL.set(Pool())
        return _POOL.get()
