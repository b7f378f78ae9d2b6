"""Making a URL of this machine's loopback valid in a sandbox."""

import contextlib
import socket
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import niceeval_core as ne
from niceeval_core.extend import SandboxError


@contextlib.asynccontextmanager
async def forwarded(url: str, sandbox: ne.Sandbox) -> AsyncIterator[None]:
    """Within this block the sandbox reaches `url`. One with another host is left to the network."""
    address = urlsplit(url)
    if address.hostname not in ("127.0.0.1", "localhost") or address.port is None:
        yield
        return
    async with sandbox.forward(address.port) as port:
        # A sandbox on this machine's own network gets another port, and needs none.
        if port != address.port and _is_free_here(port):
            raise SandboxError(
                f"port {address.port} is taken in the sandbox\n"
                "  fix: give the scripted model another `port`, or none"
            )
        yield


def _is_free_here(port: int) -> bool:
    with socket.socket() as probe, contextlib.suppress(OSError):
        probe.bind(("127.0.0.1", port))
        return True
    return False
