"""Proxies and certificates, for the HTTP adapter and for the judge, which shares the code."""

import datetime
import ipaddress
import os
import ssl
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import trio
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import niceeval_core as ne
from niceeval_adapter_http import HttpAgent, network
from niceeval_gateway import network as gateways_network
from niceeval_judge import closed_qa, network as judges_network
from support.http_agents import answer, serving, take_turn

YES = answer({"choices": [{"message": {"content": '{"grade": "yes"}'}}]})


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.fixture(params=["adapter", "judge"])
def failure_at(request):
    """Asks the server at a URL. Gives None, or else the error and its class."""

    async def adapter(url):
        error = (await take_turn(HttpAgent(url, protocol="openai-chat"))).error
        return error and (error, getattr(error, "meaning", None))

    async def judge(url):
        ctx = SimpleNamespace(judge={"model": "m", "base_url": url})
        try:
            await closed_qa("Kind?")("Hi", ctx)
        except Exception as error:
            return error, getattr(error, "failure_class", None)

    return adapter if request.param == "adapter" else judge


@pytest.fixture
def loopback_is_far(monkeypatch):
    """So that a proxy is used on the way to the test's own server."""
    for module in (network, judges_network):
        monkeypatch.setattr(module, "_is_loopback", lambda host: False)


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1: its `file`, and a server's `tls` with it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = unsigned.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    file = tmp_path_factory.mktemp("tls") / "server.pem"
    secret = key.private_bytes(pem, form, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + secret)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    return SimpleNamespace(file=str(file), tls=tls)


async def listening(nursery, handler):
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, handler, listeners)
    return f"127.0.0.1:{listeners[0].socket.getsockname()[1]}"


def test_the_three_packages_have_the_same_code():
    assert Path(network.__file__).read_text() == Path(judges_network.__file__).read_text()
    assert Path(network.__file__).read_text() == Path(gateways_network.__file__).read_text()


async def test_an_untrusted_certificate_halts_the_experiment_and_says_why(failure_at, private):
    with serving(YES, tls=private.tls) as server:
        error, meaning = await failure_at(server.url)

    assert meaning == ne.FailureClass(reason="tls", scope="experiment")
    assert "CERTIFICATE_VERIFY_FAILED" in str(error)
    assert "SSL_CERT_FILE" in str(error)


async def test_a_server_that_hangs_up_in_the_handshake_is_tried_again(failure_at, nursery):
    address = await listening(nursery, lambda stream: stream.receive_some())

    _error, meaning = await failure_at(f"https://{address}")

    assert meaning == ne.FailureClass(retryable=True, reason="no_connection")


async def test_ssl_cert_file_is_trusted(failure_at, private, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", private.file)
    with serving(YES, tls=private.tls) as server:
        assert await failure_at(server.url) is None

        monkeypatch.setenv("SSL_CERT_FILE", private.file + ".absent")
        error, _meaning = await failure_at(server.url)

    assert "SSL_CERT_FILE names no readable certificates" in str(error)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the store is not a file")
async def test_the_systems_store_is_trusted(failure_at, private, monkeypatch):
    paths = ssl.get_default_verify_paths()._replace(openssl_cafile=private.file)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    for module in (network, judges_network):
        monkeypatch.setattr(module, "_tls_context", module._tls_context.__wrapped__)

    with serving(YES, tls=private.tls) as server:
        assert await failure_at(server.url) is None


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("", "https://a.example", False),
        ("", "http://localhost:1", True),
        ("", "http://127.0.0.2", True),
        ("", "http://[::1]:1", True),
        ("b.example, *", "https://a.example", True),
        ("EXAMPLE", "https://a.example", True),
        (".a.example", "https://b.a.example", True),
        ("*.example", "https://a.example", True),
        ("a.example", "https://ba.example", False),
        ("a.example:443", "https://a.example", True),
        ("a.example:8443", "https://a.example", False),
        ("https://a.example", "https://a.example", True),
        ("http://a.example", "https://a.example", False),
        ("192.0.2.0/24", "http://192.0.2.7:8000", True),
        ("192.0.2.0/30", "http://192.0.2.7", False),
        ("192.0.2.7:8000", "http://192.0.2.7:8000", True),
        ("2001:db8::/32", "http://[2001:db8::7]", True),
        ("2001:db8::80", "http://[2001:db8::80]", True),
        ("[2001:db8::7]:80", "http://[2001:db8::7]", True),
        ("::1/128,[::1],<local>,:::,/", "https://a.example", False),
    ],
)
def test_no_proxy_takes_names_addresses_and_ranges(no_proxy, url, is_direct):
    found = network.proxy_for(httpx.URL(url), {"all": "proxy.example:3128", "no": no_proxy})

    assert found == (None if is_direct else "http://proxy.example:3128")


async def test_loopback_is_reached_whatever_the_proxy_settings(failure_at, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "::1/128,[::1]")
    monkeypatch.setenv("ALL_PROXY", "socks4://127.0.0.1")
    with serving(YES) as server:
        assert await failure_at(server.url) is None


async def test_an_http_proxy_gets_the_request(failure_at, monkeypatch, loopback_is_far):
    with serving(YES) as proxy, serving(YES) as server:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert await failure_at(server.url) is None

    assert (len(proxy.requests), server.requests) == (1, [])


@pytest.mark.parametrize("speaks_socks", [True, False])
async def test_a_socks_proxy_gets_the_request(
    failure_at, monkeypatch, loopback_is_far, nursery, speaks_socks
):
    async def proxy(stream):
        # It agrees to no password, says that it has connected, and then answers as the server.
        http = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s"
        replies = [b"\5\0", b"\5\0\0\1" + bytes(6), http % (len(YES.body), YES.body)]
        for reply in replies if speaks_socks else replies[-1:]:
            await stream.receive_some()
            await stream.send_all(reply)
        await trio.sleep_forever()

    monkeypatch.setenv("ALL_PROXY", f"socks5://{await listening(nursery, proxy)}")
    with serving(YES) as server:
        failure = await failure_at(server.url)

    assert server.requests == []
    assert failure is None if speaks_socks else failure[1].reason == "no_connection"


async def test_a_proxy_of_an_unknown_kind_is_named_without_its_password(
    failure_at, monkeypatch, loopback_is_far
):
    with serving(YES) as server:
        monkeypatch.setenv("ALL_PROXY", server.url.replace("http://", "socks4://me:hunter2@"))
        error, _meaning = await failure_at(server.url)

    assert isinstance(error, ne.ConfigError)
    assert "ALL_PROXY" in str(error)
    assert "hunter2" not in str(error)
