"""From the judge's settings to where a request goes."""

import os
import re
from collections.abc import Mapping
from typing import Any, Protocol
from urllib.parse import SplitResult, urlsplit

import attrs

import niceeval_core as ne
from niceeval_core.extend import secret_values, translator

_ = translator(__name__).gettext
_DEFAULT_SECONDS = 180
_VENDORS = {"api.openai.com": "OPENAI", "api.anthropic.com": "ANTHROPIC"}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VARIABLE = re.compile(r"\$\{(\w+)\}")


class KeepsSecrets(Protocol):
    """What keeps a value out of the output: a `ctx` in a run, and a `HeadToHead` outside one."""

    def add_secret(self, value: str) -> None: ...


@attrs.frozen(kw_only=True)
class Endpoint:
    """`place` is the URL as messages show it, without credentials or a query."""

    url: str = attrs.field(repr=False)
    place: str
    is_anthropic: bool
    model: str
    key: str = attrs.field(repr=False)
    headers: dict[str, str] = attrs.field(repr=False)
    timeout_seconds: float


def read_endpoint(settings: Mapping[str, Any], keeper: KeepsSecrets) -> Endpoint:
    """`keeper` is given the key, and each header's value that is a secret."""
    model, timeout = settings.get("model"), settings.get("timeout") or _DEFAULT_SECONDS
    if not isinstance(model, str) or not model.strip():
        raise _mistake(_("no model is set"), _('put model = "NAME" under [judge] in niceeval.toml'))
    if not isinstance(timeout, int | float) or not timeout > 0:
        cause = _("timeout cannot be {value!r}").format(value=timeout)
        raise _mistake(cause, _("give it a number of seconds above 0"))
    url = _split(str(settings.get("base_url") or _vendors_url(model)))
    host, path = url.netloc.rpartition("@")[2], url.path.rstrip("/")
    is_anthropic = path.endswith("/messages")
    if not path.endswith(("/messages", "/chat/completions")):
        is_anthropic = host == "api.anthropic.com" or "anthropic" in path.split("/")
        if is_anthropic:
            path = path.removesuffix("/v1") + "/v1/messages"
        else:
            path = (path or "/v1") + "/chat/completions"
    headers = _headers(settings.get("headers") or {}, keeper)
    variable = settings.get("api_key_env")
    if variable and (name := "x-api-key" if is_anthropic else "authorization") in headers:
        cause = _("api_key_env and the header {name} are both given").format(name=name)
        raise _mistake(cause, _("keep one"))
    # A vendor's key goes to no other server unless the settings name it.
    if not variable and host in _VENDORS and not headers.keys() & {"authorization", "x-api-key"}:
        variable = f"{_VENDORS[host]}_API_KEY"
    return Endpoint(
        url=url._replace(path=path).geturl(),
        place=f"{url.scheme}://{host}{path}",
        is_anthropic=is_anthropic,
        model=model,
        key=_key(str(variable), keeper) if variable else "",
        headers=headers,
        timeout_seconds=timeout,
    )


def _vendors_url(model: str) -> str:
    host = "api.anthropic.com" if model.startswith("claude") else "api.openai.com"
    # The key beside it is probably a gateway's, and no identity would hold that address.
    if os.environ.get(variable := f"{_VENDORS[host]}_BASE_URL"):
        cause = _("{variable} is set, and the judge does not read it").format(variable=variable)
        raise _mistake(cause, _("say where the judge is, with base_url and api_key_env"))
    return f"https://{host}"


def _split(base_url: str) -> SplitResult:
    try:
        url = urlsplit(base_url.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    except ValueError:
        pass
    raise _mistake(_("base_url is not a URL"), _('write it like "https://HOST/v1"'))


def _key(variable: str, keeper: KeepsSecrets) -> str:
    key = os.environ.get(variable, "").strip()
    keeper.add_secret(key)
    if not (key and key.isascii() and key.isprintable()):
        cause = _("{variable} holds no usable key").format(variable=variable)
        raise _mistake(cause, _("set it in the environment or in .env, as one line of ASCII"))
    return key


def _headers(given: object, keeper: KeepsSecrets) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise _mistake(_("headers is not a table"), _("give it names and values"))
    headers = {}
    for name, written in given.items():
        if not _HEADER_NAME.fullmatch(name):
            raise _mistake(_("a header's name is not valid"), _("use letters, digits and hyphens"))
        value = _filled_in(name, written, keeper).strip() if isinstance(written, str) else None
        if value is None or not (value.isascii() and value.isprintable()):
            cause = _("the header {name} is not one line of ASCII text").format(name=name)
            raise _mistake(cause, _("check where its value comes from"))
        for secret in secret_values({name: value}):
            keeper.add_secret(secret)
        headers[name.lower()] = value
    return headers


def _filled_in(header: str, text: str, keeper: KeepsSecrets) -> str:
    # A result's identity holds only the text, so another value would be served the old results.
    if _VARIABLE.search(text) and not names_a_secret(header):
        cause = _("the header {name} is no secret, so it takes no variable").format(name=header)
        raise _mistake(cause, _("write its value out, or read it with os.environ in `judge=`"))
    return _VARIABLE.sub(lambda found: _key(found[1], keeper), text)


def names_a_secret(name: str) -> bool:
    """By the name alone, since its value may only name the variable that holds the secret."""
    return any(secret_values({name: "a-long-enough-value"}))


def _mistake(cause: str, fix: str) -> ne.ConfigError:
    return ne.ConfigError(where="[judge]", cause=cause, fix=fix)
