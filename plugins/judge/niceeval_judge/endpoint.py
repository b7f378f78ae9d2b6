"""From the judge's settings to where a request goes."""

import os
from urllib.parse import SplitResult, urlsplit

import attrs

import niceeval_core as ne
from niceeval_core.extend import translator

_ = translator(__name__).gettext
_DEFAULT_SECONDS = 180
_VENDORS = {"api.openai.com": "OPENAI", "api.anthropic.com": "ANTHROPIC"}


@attrs.frozen(kw_only=True)
class Endpoint:
    """`place` is the URL as messages show it, without credentials or a query."""

    url: str = attrs.field(repr=False)
    place: str
    is_anthropic: bool
    model: str
    key: str = attrs.field(repr=False)
    timeout_seconds: float


def read_endpoint(ctx: ne.Context) -> Endpoint:
    settings = ctx.judge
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
    # A vendor's key goes to no other server unless the settings name it.
    variable = settings.get("api_key_env") or (host in _VENDORS and f"{_VENDORS[host]}_API_KEY")
    return Endpoint(
        url=url._replace(path=path).geturl(),
        place=f"{url.scheme}://{host}{path}",
        is_anthropic=is_anthropic,
        model=model,
        key=_key(str(variable), ctx) if variable else "",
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


def _key(variable: str, ctx: ne.Context) -> str:
    key = os.environ.get(variable, "").strip()
    ctx.add_secret(key)
    if not (key and key.isascii() and key.isprintable()):
        cause = _("{variable} holds no usable key").format(variable=variable)
        raise _mistake(cause, _("set it in the environment or in .env, as one line of ASCII"))
    return key


def _mistake(cause: str, fix: str) -> ne.ConfigError:
    return ne.ConfigError(where="[judge]", cause=cause, fix=fix)
