"""A login as a gateway takes it over: one address, and one credential that is sent as it is."""

import json
import re
from collections.abc import Mapping
from typing import Any, NoReturn

import attrs

import niceeval_core as ne
from niceeval_adapter_claude_code import logins
from niceeval_adapter_claude_code.logins import BEARER, FOUNDRY, HEADERS, KEY, SUBSCRIPTION, URL
from niceeval_adapter_claude_code.parser import mapping, read_object
from niceeval_core.extend import ModelAccess, secret_values

ANTHROPIC = "https://api.anthropic.com"
_SKIP_FOUNDRY_LOGIN, *_FOUNDRY_KEYS = FOUNDRY.logins
(_RESOURCE,) = FOUNDRY.settings
_REPLACED = (KEY, BEARER, SUBSCRIPTION, URL, FOUNDRY.url, _RESOURCE, HEADERS, *FOUNDRY.logins)
# With any of these, the CLI would not call the base URL, or would need more than a header there.
_OTHER_WAYS = (
    *("CLAUDE_CODE_USE_MANTLE", "CLAUDE_CODE_USE_GATEWAY", "CLAUDE_CODE_USE_ANTHROPIC_AWS"),
    *("CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", "ANTHROPIC_UNIX_SOCKET", "CLAUDE_CODE_CLIENT_CERT"),
    "CLAUDE_CODE_OAUTH_REFRESH_TOKEN",
)
_PROXIES = ("HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
_OR_WITHOUT = "or run without the gateway"


@attrs.frozen(kw_only=True, repr=False)
class Direct:
    """How the CLI would call its model by itself.

    `carriers` are the variables that hold the key, and `variables` all that the CLI would have.
    """

    access: ModelAccess
    carriers: tuple[str, ...]
    variables: Mapping[str, str]
    is_foundry: bool

    def env_through(self, gate: ModelAccess, env: Mapping[str, str]) -> dict[str, str]:
        """`env=` for the same login at `gate`. The token goes in the variable that held the key."""
        ours = dict.fromkeys(self.carriers, gate.key)
        if headers := logins.headers_in(self.variables):
            for name in filter(lambda name: any(secret_values({name: headers[name]})), headers):
                headers[name] = headers[name].replace(self.access.key, gate.key)
            ours[HEADERS] = "\n".join(f"{name}: {value}" for name, value in headers.items())
        if self.is_foundry:
            # The CLI refuses a resource beside a URL.
            ours |= {FOUNDRY.switch: "1", _RESOURCE: ""}
        elif self.access.url.rstrip("/") == ANTHROPIC and "ENABLE_TOOL_SEARCH" not in env:
            # At any other address, an older CLI would put all its tools in every request.
            ours["ENABLE_TOOL_SEARCH"] = "true"
        return _without_login(env) | ours


def direct(offered: logins.Offered) -> Direct:
    """Raises `ConfigError` for a login that a gateway cannot take over."""
    login = logins.choose(offered)
    variables = {**login.env, **offered.env, **offered.file}
    if login.problem:
        _refuse(login.problem, "correct the login")
    if login.cloud and login.cloud is not FOUNDRY:
        _refuse(
            f"the gateway cannot count Claude Code's requests to {login.cloud.title}",
            f"use an API key, a subscription or Microsoft Foundry, {_OR_WITHOUT}",
        )
    for name in filter(lambda name: logins.is_on(offered.stated(name)), _OTHER_WAYS):
        _refuse(
            f"with {offered.place_of(name)}, Claude Code cannot go through the gateway",
            f"take it out, {_OR_WITHOUT}",
        )
    if logins.HELPER in variables:
        _refuse(
            "the settings file's apiKeyHelper would fetch the real key inside the sandbox",
            f"take it out and pass what it prints as api_key=, {_OR_WITHOUT}",
        )
    url, carriers = _foundry(variables) if login.cloud else _anthropic(variables)
    keys = {variables.get(name, "").strip() for name in carriers}
    if len(keys) > 1:
        _refuse(
            f"Claude Code would send {' and '.join(carriers)}, and the gateway holds only one key",
            f"give only one of them, {_OR_WITHOUT}",
        )
    key = keys.pop()
    for name, value in logins.headers_in(variables).items():
        if (secrets := set(secret_values({name: value}))) and key not in secrets:
            _refuse(
                f"{name} in {HEADERS} is a second credential, which the sandbox would get",
                f"take it out, {_OR_WITHOUT}",
            )
    return Direct(
        access=ModelAccess(url=url, key=key),
        carriers=carriers,
        variables=variables,
        is_foundry=login.cloud is FOUNDRY,
    )


def settings_through(text: str, env: Mapping[str, str]) -> str:
    """The settings file without its login, which the CLI would lay over the gateway's."""
    settings = read_object(text)
    if not (theirs := mapping(settings.get("env"))):
        return text
    kept = _without_login(theirs)
    if any(name.upper() in _PROXIES for name in kept):
        # A proxy cannot reach the gateway, which is on the sandbox's loopback.
        lists = ({**env, **kept}.get(name) for name in ("no_proxy", "NO_PROXY"))
        hosts = ",".join([*map(str, filter(None, lists)), "127.0.0.1"])
        kept |= dict.fromkeys(("no_proxy", "NO_PROXY"), "*" if hosts.startswith("*,") else hosts)
    return json.dumps(settings | {"env": kept})


def _anthropic(variables: Mapping[str, str]) -> tuple[str, tuple[str, ...]]:
    # A subscription's token is not sent beside another credential.
    carriers = _held(variables, KEY, BEARER) or _held(variables, SUBSCRIPTION)
    return variables.get(URL) or ANTHROPIC, carriers or (KEY,)


def _foundry(variables: Mapping[str, str]) -> tuple[str, tuple[str, ...]]:
    url, resource = variables.get(FOUNDRY.url), variables.get(_RESOURCE, "")
    if not url and not re.fullmatch(r"[A-Za-z0-9-]+", resource):
        _refuse("Microsoft Foundry has no address", f"set {_RESOURCE} to a name, or use base_url=")
    # The CLI takes the first of these that it has.
    carriers = _held(variables, *_FOUNDRY_KEYS)[:1]
    if not carriers:
        is_skipped = logins.is_on(variables.get(_SKIP_FOUNDRY_LOGIN, ""))
        _refuse(
            "Claude Code would send Microsoft Foundry no key for the gateway to hold"
            if is_skipped
            else "Claude Code would log in to Microsoft Foundry from inside the sandbox",
            f"set {' or '.join(_FOUNDRY_KEYS)}, {_OR_WITHOUT}",
        )
    return url or f"https://{resource}.services.ai.azure.com/anthropic", carriers


def _held(variables: Mapping[str, str], *names: str) -> tuple[str, ...]:
    return tuple(name for name in names if variables.get(name, "").strip())


def _without_login(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in variables.items() if name not in _REPLACED}


def _refuse(cause: str, fix: str) -> NoReturn:
    raise ne.ConfigError(where="", cause=cause, fix=fix)
