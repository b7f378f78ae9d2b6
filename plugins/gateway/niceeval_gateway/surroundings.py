"""What a CLI is given beside its login: a proxy that would lead it astray, or the real key."""

import json
from collections.abc import Mapping

import attrs

import niceeval_core as ne
from niceeval_core.extend import CliAgent
from niceeval_gateway.tokens import SHORTEST_KEY

_LOOPBACK = "127.0.0.1"
_BYPASSES = ("no_proxy", "NO_PROXY")
_PROXIES = ("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY")


async def prepare(
    routed: CliAgent, sandbox: ne.Sandbox, ctx: ne.Context, *, key: str, port: int
) -> None:
    """`routed` is this attempt's own copy of the agent, which is to call `port` and lack `key`."""
    listed = (await sandbox.observed_by(None).run("env")).stdout
    theirs = dict(line.partition("=")[::2] for line in listed.split("\n"))
    env = routed.settings.env
    if bypass := _bypass({**theirs, **env}, port):
        routed.settings = attrs.evolve(routed.settings, env={**env, **bypass})
    if len(key) >= SHORTEST_KEY and (places := _places_of(key, routed, theirs)):
        # Only a warning, since the task or a server may need the same key for work of its own.
        ctx.diagnostic(
            "key-in-sandbox",
            f"the agent can read its model's real key in {', '.join(places)}, and what it spends "
            "with that is not counted. Take it out, or put another key there",
        )


def _bypass(variables: Mapping[str, str], port: int) -> dict[str, str]:
    """No proxy but the gateway's own can reach a port on the sandbox's loopback."""
    proxies = filter(None, map(variables.get, _PROXIES))
    if all(each.endswith(f"@{_LOOPBACK}:{port}") for each in proxies):
        return {}
    hosts = " ".join(variables.get(name, "") for name in _BYPASSES).replace(",", " ").split()
    value = "*" if "*" in hosts else ",".join(dict.fromkeys([*hosts, _LOOPBACK]))
    return dict.fromkeys(_BYPASSES, value)


def _places_of(key: str, routed: CliAgent, theirs: Mapping[str, str]) -> list[str]:
    settings = routed.settings
    servers = settings.filled_servers().items()
    texts = {
        **{f"the sandbox's {name}": value for name, value in theirs.items()},
        **{f"{name} of env=": value for name, value in settings.env.items()},
        **{f"the MCP server {name}": json.dumps(each.config()) for name, each in servers},
        "the settings file": routed.settings_text() or "",
        "the base URL": settings.base_url,
    }
    return [place for place, text in texts.items() if key in text]
