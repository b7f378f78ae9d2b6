"""The variables that tell a command on this machine its proxies and certificate authorities."""

import os
from base64 import b64encode
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from niceeval_core.text.redaction import secret_values

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_BYPASSES = ("no_proxy", "NO_PROXY")
_SWITCHES = ("NODE_USE_ENV_PROXY", "NODE_USE_SYSTEM_CA")
_CA_PATHS = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
)


def with_network_variables(given: Mapping[str, str]) -> dict[str, str]:
    """A command's own variables, laid over this machine's."""
    env = _of_the_machine(_SWITCHES)
    for name, paths in _of_the_machine(_CA_PATHS).items():  # the command starts in another folder
        env[name] = os.pathsep.join(map(os.path.abspath, filter(None, paths.split(os.pathsep))))
    env |= given
    # Programs differ in which spelling they prefer, so ours could outrank a proxy that was given.
    if given.keys().isdisjoint(_PROXIES) and (proxies := _of_the_machine(_PROXIES)):
        lists = [*_of_the_machine(_BYPASSES).values(), *(given.get(n, "") for n in _BYPASSES)]
        # A proxy cannot reach a server that the eval or the agent starts on loopback.
        hosts = [*" ".join(lists).replace(",", " ").split(), "localhost", "127.0.0.1", "::1"]
        bypass = "*" if "*" in hosts else ",".join(dict.fromkeys(hosts))
        env |= proxies | dict.fromkeys(_BYPASSES, bypass)
    return env


def proxy_secrets() -> Iterator[str]:
    """Each login as it is written and sent. A short password or token is told by its context."""
    for url in _of_the_machine(_PROXIES).values():
        login, _at, host = url.split("://")[-1].rpartition("@")
        user, _colon, password = login.partition(":")
        if secret := password or user:
            written = login if password else f"{login}@{host}"
            sent = b64encode(os.fsencode(unquote(f"{user}:{password}"))).decode()
            yield from (written, unquote(written), sent)
            yield from secret_values({"password": [secret, unquote(secret)]})


def _of_the_machine(names: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if os.environ.get(name)}
