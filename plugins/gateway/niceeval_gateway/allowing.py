"""Giving a sandbox its proxy: the operator's hosts for an attempt, and a phase's for a while."""

import contextlib
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from weakref import WeakKeyDictionary

import trio

import niceeval_core as ne
from niceeval_core.extend import SandboxError
from niceeval_gateway.door import Door, open_door
from niceeval_gateway.hosts import LOCALHOST, LOOPBACK, Entry, Target
from niceeval_gateway.proxy import CONNECT_SECONDS, Proxy

_OWN_ADDRESS = "127.0.0.1"
_OWN_NAMES = (LOCALHOST, _OWN_ADDRESS, "::1", "0.0.0.0")
_READ_NAMES = 'echo "$(uname -n)"; head -c 8192 /etc/hosts'
_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_PROXIES: WeakKeyDictionary[Door, Proxy] = WeakKeyDictionary()


@contextlib.asynccontextmanager
async def in_phase(
    entries: Sequence[Entry], sandbox: ne.Sandbox, ctx: ne.Context, *, for_agent: bool
) -> AsyncIterator[None]:
    async with _open_proxy(sandbox, ctx) as (door, proxy):
        with proxy.access.phase(entries, for_agent=for_agent) as token:
            async with _exporting(sandbox, door, token, proxy.access.standing):
                yield


@contextlib.asynccontextmanager
async def allowing(
    entries: Sequence[Entry], sandbox: ne.Sandbox, ctx: ne.Context
) -> AsyncIterator[None]:
    """Add the operator's hosts to those that the attempt may reach."""
    async with _open_proxy(sandbox, ctx) as (door, proxy), contextlib.AsyncExitStack() as stack:
        access = proxy.access
        for port in _forwarded(entries) - _forwarded(access.standing):
            await stack.enter_async_context(_forwarding(port, sandbox, proxy))
        access.standing += entries
        async with _exporting(sandbox, door, access.new_token(), access.standing):
            yield


@contextlib.asynccontextmanager
async def _open_proxy(sandbox: ne.Sandbox, ctx: ne.Context) -> AsyncIterator[tuple[Door, Proxy]]:
    """The first block to ask opens it, and reports on it when it ends."""
    async with open_door(sandbox, ctx) as door:
        if door in _PROXIES:
            yield door, _PROXIES[door]
            return
        proxy = _PROXIES[door] = Proxy()
        door.to_proxy = proxy.handle
        try:
            yield door, proxy
        finally:
            door.to_proxy = None
            del _PROXIES[door]
            proxy.close()
            proxy.traffic.report(ctx)


def _forwarded(entries: Iterable[Entry]) -> set[int]:
    """Ports of this machine's loopback. No client can be told to ask a proxy for one port only."""
    return {each.port for each in entries if each.port and each.names(LOOPBACK[0], each.port)}


@contextlib.asynccontextmanager
async def _forwarding(port: int, sandbox: ne.Sandbox, proxy: Proxy) -> AsyncIterator[None]:
    async def check_that_it_listens() -> None:
        try:
            with trio.fail_after(CONNECT_SECONDS):
                await (await trio.open_tcp_stream(_OWN_ADDRESS, port)).aclose()
        except (OSError, trio.TooSlowError):
            proxy.traffic.unreachable(Target(LOOPBACK[0], port), "nothing listens there")

    async with sandbox.forward(port) as inside:
        if inside != port:
            raise SandboxError(
                f"port {port} is taken in the sandbox, so it cannot lead to this machine's\n"
                "  fix: move either server to another port"
            )
        # These connections pass the proxy by, so it would not see them fail.
        await check_that_it_listens()
        yield
        await check_that_it_listens()


async def _own_names(sandbox: ne.Sandbox) -> list[str]:
    """What leads to the sandbox itself just now, such as a site that was added to /etc/hosts."""
    read = await sandbox.observed_by(None).run("sh", "-c", _READ_NAMES)
    host_name, _, table = read.stdout.partition("\n")
    rows = (line.partition("#")[0].split() for line in table.splitlines())
    found = [name for row in rows if row and row[0].startswith("127.") for name in row[1:]]
    names = filter(_PLAIN_NAME.fullmatch, [host_name, *found])
    return [*dict.fromkeys([*_OWN_NAMES, *names])]


@contextlib.asynccontextmanager
async def _exporting(
    sandbox: ne.Sandbox, door: Door, token: str, standing: Sequence[Entry]
) -> AsyncIterator[None]:
    url = f"http://niceeval:{token}@{_OWN_ADDRESS}:{door.port}"
    # What the operator means by these names is this machine, so the proxy must be asked for them.
    ours = {str(Entry(it.hosts)) for it in standing if not _forwarded([it])}
    direct = ",".join(name for name in await _own_names(sandbox) if name not in ours)
    variables = {"http_proxy": url, "https_proxy": url, "no_proxy": direct}
    variables |= {name.upper(): value for name, value in variables.items()}
    with sandbox.exporting({**variables, "NODE_USE_ENV_PROXY": "1"}):
        yield
