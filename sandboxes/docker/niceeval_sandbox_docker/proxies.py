"""The proxies of the `docker` command's config.json, as variables for a container's programs."""

import json
import os
from base64 import b64encode
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from niceeval_core.extend import secret_values
from niceeval_sandbox_docker.platforms import Image

_BY_KEY = {f"{kind}Proxy": f"{kind}_proxy" for kind in ("http", "https", "ftp", "all", "no")}
PROXY_VARIABLES = (*_BY_KEY.values(), *map(str.upper, _BY_KEY.values()))
_BYPASSES = ("no_proxy", "NO_PROXY")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def configured_proxies() -> dict[str, str]:
    """The variables that `docker run` would set."""
    by_engine = _read_entries()
    entry = by_engine.get(_engine_address(), by_engine.get("default", {})) if by_engine else {}
    found = {name: str(entry[key]) for key, name in _BY_KEY.items() if entry.get(key)}
    return found | {name.upper(): value for name, value in found.items()}


def proxies_beside(
    given: Mapping[str, str | None], proxies: Mapping[str, str], direct: Iterable[str] = ()
) -> dict[str, str]:
    """What to lay over a program's own variables. No proxy could reach the `direct` hosts."""
    urls = {name: url for name, url in proxies.items() if name not in _BYPASSES}
    # Programs differ in which spelling they prefer, so ours could outrank a proxy that was given.
    if not urls or any(name in given for name in PROXY_VARIABLES if name not in _BYPASSES):
        return {}
    lists = (each.get(name) or "" for each in (proxies, given) for name in _BYPASSES)
    hosts = [*" ".join(lists).replace(",", " ").split(), *_LOOPBACK, *direct]
    return urls | dict.fromkeys(_BYPASSES, "*" if "*" in hosts else ",".join(dict.fromkeys(hosts)))


def bypassing(given: Mapping[str, str], direct: Sequence[str]) -> dict[str, str]:
    """A program's own lists of the hosts that need no proxy, with the `direct` ones added."""
    lists = {name: given[name] for name in _BYPASSES if given.get(name, "*") != "*"}
    return {name: ",".join(filter(None, [own, *direct])) for name, own in lists.items()}


def without_proxies(
    names: Iterable[str], image: Image, given: Container[str]
) -> dict[str, str | None]:
    """What undoes these variables: the image's own values, or None to unset them.

    An empty value would not do, since an empty `https_proxy` hides `HTTPS_PROXY` from Python.
    """
    own = variables_of(image)
    return {name: own.get(name) for name in names if name not in given}


def variables_of(image_or_container: Mapping[str, Any]) -> dict[str, str]:
    entries = (image_or_container["Config"] or {}).get("Env") or ()
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def proxy_secrets() -> Iterator[str]:
    """Each login as it is written and sent. A short password or token is told by its context."""
    for url in (str(url) for entry in _read_entries().values() for url in entry.values()):
        login, _at, host = url.split("://")[-1].rpartition("@")
        user, _colon, password = login.partition(":")
        if secret := password or user:
            written = login if password else f"{login}@{host}"
            sent = b64encode(unquote(f"{user}:{password}").encode()).decode()
            yield from (written, unquote(written), sent)
            yield from secret_values({"password": [secret, unquote(secret)]})


def _read_entries() -> dict[str, Mapping[str, object]]:
    """By the engine's address, or "default". The `docker` command too ignores a damaged file."""
    folder = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")
    try:
        entries = json.loads(Path(folder, "config.json").read_bytes())["proxies"]
        return {address: dict(entry) for address, entry in entries.items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def _engine_address() -> str:
    from docker import ContextAPI

    return os.environ.get("DOCKER_HOST") or ContextAPI.kwargs_from_context().get("base_url", "")
