"""The proxy, between real clients and servers of the test's own on loopback."""

import base64
import contextlib
import json
import os
import shutil
import socket
import struct
import sys
from urllib.parse import urlsplit

import pytest
import trio

from niceeval_gateway import Gateway, Phase, proxy
from support import needs
from support.sandboxes import open_sandbox
from support.sites import OUTSIDE, Internet, need_outside, site


class Context:
    def __init__(self):
        self.warnings, self.secrets, self.no_reuse = {}, [], []
        self.diagnostic, self.add_secret = self.warnings.__setitem__, self.secrets.append
        self.forbid_reuse = lambda reason, unless_passed: self.no_reuse.append(reason)


@pytest.fixture(autouse=True)
def internet(monkeypatch):
    need_outside()
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return Internet().install(monkeypatch.setattr)


@pytest.fixture
def ctx():
    return Context()


@pytest.fixture
def web():
    with site() as server:
        yield server


@contextlib.asynccontextmanager
async def attempt(ctx, *allow):
    async with (
        open_sandbox() as sandbox,
        Gateway(allow=allow).niceeval_wrap_attempt(sandbox, ctx),
    ):
        yield sandbox


class User:
    """A process that has read the proxy's URL from its environment."""

    @classmethod
    async def of(cls, sandbox):
        user, url = cls(), urlsplit((await sandbox.run("printenv", "HTTPS_PROXY")).stdout.strip())
        user.port, user.token = url.port, url.password
        return user

    async def send(self, line, *headers, body=b""):
        login = base64.b64encode(f"any:{self.token}".encode()).decode()
        lines = [f"{line} HTTP/1.1", "Host: other.test", f"Proxy-Authorization: Basic {login}"]
        stream = await trio.open_tcp_stream("127.0.0.1", self.port)
        await stream.send_all("\r\n".join([*lines, *headers, "", ""]).encode() + body)
        return stream

    async def connect(self, target, early=b""):
        stream, head = await self.send(f"CONNECT {target}", body=early), b""
        while not head.endswith(b"\r\n\r\n"):
            head += await stream.receive_some(1) or b"? 0 \r\n\r\n"
        return int(head.split()[1]), stream

    async def status(self, target):
        status, stream = await self.connect(target)
        await stream.aclose()
        return status

    async def ask(self, line, *headers, body=b""):
        return await read_all(await self.send(line, "Connection: close", *headers, body=body))


async def read_all(stream):
    async with stream:
        return b"".join([chunk async for chunk in stream])


@contextlib.asynccontextmanager
async def serving(handler, address=OUTSIDE):
    listeners = await trio.open_tcp_listeners(0, host=address)
    async with trio.open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, handler, listeners)
        yield listeners[0].socket.getsockname()[1]
        nursery.cancel_scope.cancel()


URLLIB = "import sys, urllib.request as r; r.urlopen(sys.argv[1])"
CLIENTS = [
    pytest.param(["curl", "-sf"], id="curl"),
    pytest.param(["curl", "-sf", "--proxytunnel"], id="curl-tunnel"),
    pytest.param([sys.executable, "-c", URLLIB], id="urllib"),
    pytest.param(["git", "ls-remote"], id="git"),
]


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_real_client_reaches_the_allowed_host_alone(client, ctx, web, internet):
    if not shutil.which(client[0]):
        needs.missing(f"{client[0]} is not installed")
    async with attempt(ctx, "docs.test") as sandbox:
        await sandbox.run(*client, f"http://DOCS.test:{web.port}/yes")
        refused = await sandbox.run(*client, f"http://other.test:{web.port}/no")

    assert {path[:4] for path, _headers in web.requests} == {"/yes"}
    assert not any(secret in str(it) for secret in ctx.secrets for _, it in web.requests)
    assert not any("proxy" in str(headers).lower() for _, headers in web.requests)
    assert (refused.exit_code != 0, set(internet.lookups)) == (True, {"docs.test"})
    said = f"the gateway refused requests for other.test:{web.port} (1)"
    assert (ctx.warnings, ctx.no_reuse) == ({"host-refused": said}, [])


async def test_plain_http_goes_with_the_host_that_was_checked_and_its_whole_body(ctx, web):
    url = f"http://ada:secret@docs.test:{web.port}?q=1"
    framing = ("Transfer-Encoding: chunked", "Content-Length: 1", "Connection: x-hop", "X-Hop: 1")
    async with attempt(ctx, "docs.test") as sandbox:
        user = await User.of(sandbox)
        answer = await user.ask(f"POST {url}", *framing, body=b"2\r\nhe\r\n1\r\ny\r\n0\r\n\r\n")

    ((_path, headers),) = web.requests
    assert json.loads(answer.partition(b"\r\n\r\n")[2]) == {"path": "/?q=1", "body": "hey"}
    assert dict(headers) == {
        "Host": f"docs.test:{web.port}",
        "Connection": "close",
        "Transfer-Encoding": "chunked",
    }


async def test_each_request_of_one_connection_is_checked(ctx, web):
    urls = [f"http://{name}.test:{web.port}/{name}" for name in ("a", "b", "c")]
    async with attempt(ctx, "a.test", "b.test") as sandbox:
        written = "%{stderr}%{http_code}:%{num_connects} "
        done = await sandbox.run("curl", "-s", "-w", written, *urls)

    assert done.stderr.split() == ["200:1", "200:0", "403:0"]
    assert [path for path, _headers in web.requests] == ["/a", "/b"]


async def test_it_needs_a_token_of_its_own_attempt(ctx, web, internet):
    async with attempt(ctx, "docs.test") as sandbox, attempt(Context(), "docs.test") as other:
        user = await User.of(sandbox)
        assert any(secret in user.token for secret in ctx.secrets)
        for user.token in ("", "é", (await User.of(other)).token):
            assert await user.status(f"docs.test:{web.port}") == 407
    assert internet.lookups == []


async def test_the_secrets_to_redact_do_not_grow_with_attempts_and_phases(ctx):
    for _ in range(2):
        async with attempt(ctx, "a.test") as sandbox, Phase(allow=[]).open(sandbox, ctx):
            pass
    assert len(set(ctx.secrets)) == 1


async def test_this_machine_is_out_of_reach_unless_its_address_is_named(ctx, internet):
    with site("127.0.0.1") as own:
        spellings = ["inward.sites.test", "localhost", "127.0.0.1", "[::ffff:127.0.0.1]", "127.1"]
        async with attempt(ctx, "*", "*.sites.test", "0.0.0.0/0") as sandbox:
            user = await User.of(sandbox)
            found = [await user.status(f"{each}:{own.port}") for each in spellings]
            internet.public.add("127.0.0.1")  # as on a machine that has a public address
            found.append(await user.status(f"127.0.0.1:{own.port}"))
            internet.public.remove("127.0.0.1")
        assert (found, ctx.no_reuse) == ([403, 403, 403, 403, 400, 403], [])

        async with attempt(ctx, "inward.sites.test") as sandbox:
            assert await (await User.of(sandbox)).status(f"inward.sites.test:{own.port}") == 403
        assert "it is at 127.0.0.1, which `allow` does not name" in ctx.no_reuse[0]

        async with attempt(ctx, "inward.sites.test", "localhost") as sandbox:
            assert await (await User.of(sandbox)).status(f"inward.sites.test:{own.port}") == 200


async def test_a_name_is_looked_up_once_and_only_its_public_addresses_are_tried(ctx, internet):
    internet.hosts["docs.test"] = ["127.0.0.1", "127.0.0.3", OUTSIDE]
    internet.public.add("127.0.0.3")
    with site() as web, socket.create_server(("127.0.0.1", web.port)) as inward:
        async with attempt(ctx, "docs.test") as sandbox:
            await (await User.of(sandbox)).ask(f"GET http://docs.test:{web.port}/")
        inward.setblocking(False)
        with pytest.raises(BlockingIOError):
            inward.accept()
    assert (len(web.requests), internet.lookups, ctx.warnings) == (1, ["docs.test"], {})


@pytest.mark.parametrize("first", ["client", "host"])
async def test_either_end_of_a_tunnel_can_finish_sending_and_still_receive(first, ctx):
    heard, is_done, much = [], trio.Event(), b"x" * 3_000_000

    async def talk(stream, is_first, text):
        if not is_first:
            heard.append(b"".join([chunk async for chunk in stream]))
        await stream.send_all(text)
        await stream.send_eof()
        if is_first:
            heard.append(await read_all(stream))
            is_done.set()

    async with (
        serving(lambda stream: talk(stream, first == "host", much)) as port,
        attempt(ctx, "docs.test") as sandbox,
    ):
        _status, stream = await (await User.of(sandbox)).connect(f"docs.test:{port}", b"early ")
        async with stream:
            await talk(stream, first == "client", b"late")
            await is_done.wait()

    assert (sorted(heard), ctx.warnings) == ([b"early late", much], {})


async def reset(stream):
    await stream.receive_some()
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


async def cut_short(stream):
    await stream.receive_some()
    await stream.send_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n")


@pytest.mark.parametrize(
    ("host", "handler", "options", "why"),
    [
        ("gone.test", reset, [], "Name or service not known"),
        ("down.test", reset, [], "Connection refused"),
        ("docs.test", reset, ["--proxytunnel"], "it reset the connection"),
        ("docs.test", reset, [], "its answer was missing"),
        ("docs.test", cut_short, [], "cut short"),
    ],
)
async def test_an_allowed_host_that_fails_is_not_held_against_the_agent(
    host, handler, options, why, ctx, internet
):
    internet.hosts["down.test"] = ["127.0.0.3"]
    internet.public.add("127.0.0.3")
    async with serving(handler) as port, attempt(ctx, host) as sandbox:
        done = await sandbox.run("curl", "-sf", *options, f"http://{host}:{port}/")

    assert done.exit_code != 0
    assert why in ctx.warnings["host-unreachable"]
    assert f"{host}:{port}" in ctx.no_reuse[0]


async def test_so_is_one_that_is_still_waited_for_when_the_attempt_ends(ctx, monkeypatch):
    is_waiting = trio.Event()

    async def never(_name):
        is_waiting.set()
        await trio.sleep_forever()

    monkeypatch.setattr("niceeval_gateway.outbound.resolve", never)
    monkeypatch.setattr(proxy, "_PATIENCE_SECONDS", -1)
    async with attempt(ctx, "docs.test") as sandbox:
        stream = await (await User.of(sandbox)).send("CONNECT docs.test:443")
        await is_waiting.wait()
    await stream.aclose()
    assert "docs.test:443 (it did not answer)" in ctx.no_reuse[0]


async def test_so_is_a_port_of_this_machine_at_which_nothing_listens(ctx):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with attempt(ctx, f"localhost:{unused.getsockname()[1]}"):
            pass
    assert "nothing listens there" in ctx.no_reuse[0]


async def test_the_record_of_refusals_is_bounded(ctx):
    async with attempt(ctx, "docs.test") as sandbox:
        user = await User.of(sandbox)
        for number in [*range(30), 0]:
            await user.status(f"h{number}.test:443")
    said = ctx.warnings["host-refused"]
    assert "for h0.test:443 (2), " in said
    assert said.endswith("h19.test:443 (1), other hosts (10)")


async def test_the_operators_proxy_is_used_with_its_own_login(ctx, web, monkeypatch):
    heard = []

    async def upstream(stream):
        heard.append(head := (await stream.receive_some()).decode())
        status = 403 if "banned" in head else 200
        await stream.send_all(b"HTTP/1.1 %d X\r\n\r\nhello" % status)

    async with serving(upstream, "127.0.0.1") as port:
        monkeypatch.setenv("ALL_PROXY", f"http://ada:p%40ss@127.0.0.1:{port}")
        monkeypatch.setenv("NO_PROXY", "near.sites.test")
        async with attempt(ctx, "gone.test", "banned.test", "*.sites.test") as sandbox:
            user = await User.of(sandbox)
            assert await read_all((await user.connect("gone.test:443"))[1]) == b"hello"
            assert b"hello" in await user.ask("GET http://a.sites.test/x")
            assert b"/near" in await user.ask(f"GET http://near.sites.test:{web.port}/near")
            assert await user.status("inward.sites.test:443") == 403
            assert await user.status("banned.test:443") == 502

    assert [head.split(" HTTP")[0] for head in heard] == [
        "CONNECT gone.test:443",
        f"GET http://{OUTSIDE}:80/x",
        "CONNECT banned.test:443",
    ]
    assert "Host: a.sites.test\r\n" in heard[1]
    logins = {line for head in heard for line in head.splitlines() if "Basic" in line}
    assert logins == {f"proxy-authorization: Basic {base64.b64encode(b'ada:p@ss').decode()}"}
    assert "this machine's proxy answered 403" in ctx.no_reuse[0]


async def test_so_is_a_socks_proxy(ctx, monkeypatch):
    heard = []

    async def upstream(stream):
        for answer in (b"\5\2", b"\1\0", b"\5\0\0\1\0\0\0\0\0\0hello"):
            heard.append(await stream.receive_some())
            await stream.send_all(answer)

    async with serving(upstream, "127.0.0.1") as port:
        monkeypatch.setenv("HTTPS_PROXY", f"socks5://ada:pw@127.0.0.1:{port}")
        async with attempt(ctx, "docs.test") as sandbox:
            _status, stream = await (await User.of(sandbox)).connect("docs.test:443")
            assert await read_all(stream) == b"hello"
    assert heard[1:] == [b"\1\3ada\2pw", b"\5\1\0\3\x09docs.test\x01\xbb"]


async def test_a_phase_has_its_own_hosts_and_ends_the_connections_of_the_last(ctx, web):
    async def reached_by(user):
        names = ["always", "setup", "agent", "tests", "inward.sites"]
        return [it for it in names if await user.status(f"{it}.test:{web.port}") == 200]

    async with (
        attempt(ctx, "always.test") as sandbox,
        Phase(allow=["setup.test"]).open(sandbox, ctx),
    ):
        early = await User.of(sandbox)
        assert await reached_by(early) == ["always", "setup"]
        async with Phase(allow=["agent.test", "localhost"], for_agent=True).open(sandbox, ctx):
            agent = await User.of(sandbox)
            assert await reached_by(agent) == await reached_by(early) == ["always", "agent"]
            assert await agent.status(f"localhost:{web.port}") == 403
            _status, tunnel = await agent.connect(f"agent.test:{web.port}")
        with pytest.raises(trio.BrokenResourceError):
            await read_all(tunnel)
        assert await reached_by(agent) == ["always"]
        async with Phase(allow=["*"]).open(sandbox, ctx):
            tester = await User.of(sandbox)
            assert await reached_by(tester) == ["always", "setup", "agent", "tests"]
            assert await reached_by(agent) == await reached_by(early) == ["always", "agent"]
        async with Phase(allow=["*"]).open(sandbox, ctx):
            assert await reached_by(tester) == ["always", "agent"]
