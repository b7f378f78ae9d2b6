"""The adapter's settings: checked, and told apart into secrets and identity."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import attrs

import niceeval_core as ne
from niceeval_adapter_http.fields import Object
from niceeval_adapter_http.protocols import PROTOCOLS
from niceeval_core.extend import secret_values

Function: TypeAlias = Callable[..., Any]
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")

# These serve models, where any other server may be an agent that makes many requests of its own.
_MODEL_HOSTS = re.compile(
    r"api\.(openai\.com|anthropic\.com|deepseek\.com|mistral\.ai|x\.ai)|openrouter\.ai"
    r"|generativelanguage\.googleapis\.com|.+\.openai\.azure\.com"
)


def mistake(cause: str, fix: str) -> ne.ConfigError:
    return ne.ConfigError(where="", cause=f"http adapter: {cause}", fix=fix)


def require(holds: object, cause: str, fix: str) -> None:
    if not holds:
        raise mistake(cause, fix)


@attrs.frozen(kw_only=True, repr=False)
class Settings:
    url: str
    protocol: str | None
    headers: dict[str, str]
    body: Object
    stream: bool
    history: str
    session_header: str | None
    tools: Mapping[str, Function]
    max_turns: int
    request: Function | None
    reply: Function | None
    reports_tools: bool
    native_schema: bool

    def __attrs_post_init__(self) -> None:
        for name in ("stream", "reports_tools", "native_schema"):
            require(type(getattr(self, name)) is bool, f"{name}= is no bool", "give True or False")
        is_count = type(self.max_turns) is int and self.max_turns > 0
        require(is_count, f"max_turns= is {self.max_turns!r}", "give a whole number over 0")
        is_known = self.history in ("client", "server")
        require(is_known, f"history= is {self.history!r}", 'give "client" or "server"')
        if self.session_header is not None:
            checked_headers({self.session_header: ""}, None)
        for name, tool in self.tools.items():
            _require_function(f"tools[{name!r}]", tool, "input")
        if self.protocol is None:
            _require_function("request=", self.request, "prompt", "ctx")
            _require_function("reply=", self.reply, "response", "ctx")
            is_plain = not self.tools and self.history == "client"
            require(is_plain, "tools= and history= need a protocol=", "leave them out")
        else:
            self._check_protocol(self.protocol)

    def _check_protocol(self, protocol: str) -> None:
        kind = PROTOCOLS[protocol]
        for key in kind.own_keys:
            require(key not in self.body, f"body= sets {key!r}, as {protocol} does", "leave it out")
        is_possible = kind.has_schemas or not self.native_schema
        require(is_possible, f"{protocol} has no schemas", "leave out native_schema=")
        require(self.stream or protocol != "ai-sdk", "ai-sdk always streams", "leave out stream=")
        require(
            self.session_header or (protocol, self.history) != ("openai-chat", "server"),
            "openai-chat cannot tell the server which conversation a message belongs to",
            'give session_header=, such as "X-Session-Id"',
        )

    @property
    def hides_requests(self) -> bool:
        """Whether the server may ask its model several times and show no sign of it."""
        is_a_model = _MODEL_HOSTS.fullmatch(urlsplit(self.url).hostname or "")
        return not (self.reports_tools or is_a_model)

    def secrets(self) -> Iterator[str]:
        parts = urlsplit(self.url)
        if credential := parts.password or parts.username:
            yield from secret_values({"password": credential, "secret": unquote(credential)})
        for name, value in [*parse_qsl(parts.query), *self.headers.items(), *_leaves(self.body)]:
            yield from secret_values({name: value})

    def identity(self) -> Object:
        parts = urlsplit(self.url)
        pairs = parse_qsl(parts.query, keep_blank_values=True)
        query = urlencode([pair for pair in pairs if not _is_secret(pair[0])])
        return {
            "url": parts._replace(netloc=_host(parts.netloc), query=query, fragment="").geturl(),
            "protocol": self.protocol,
            "headers": {k: v for k, v in self.headers.items() if not _is_secret(k)},
            # As text, because an empty or null value changes a request too.
            "body": {key: json.dumps(_scrubbed(key, value)) for key, value in self.body.items()},
            "stream": self.stream,
            "history": self.history,
            "session_header": self.session_header,
            "max_turns": self.max_turns if self.tools else None,
        }


def endpoint(url: object, protocol: str | None) -> str:
    """The URL is never quoted in an error, because it may hold a key."""
    fix = 'give one such as "http://localhost:8000/v1/chat/completions"'
    require(isinstance(url, str), "url= is missing or not a string", fix)
    try:
        parts = urlsplit(str(url))
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    require(is_sound and not re.search(r"\s", str(url)), "url= is not an http(s) URL", fix)
    base = parts.path.rstrip("/")
    if protocol and PROTOCOLS[protocol].path and base.endswith("/v1"):
        return parts._replace(path=f"{base}/{PROTOCOLS[protocol].path}").geturl()
    return str(url)


def checked_headers(headers: Mapping[str, str], api_key: str | None) -> dict[str, str]:
    require(isinstance(headers, Mapping), "headers= is not a dict", "give names and values")
    checked = {}
    for name, value in headers.items():
        is_name = isinstance(name, str) and _HEADER_NAME.fullmatch(name)
        require(is_name, "a header's name is not valid", "use letters, digits and hyphens")
        checked[name.lower()] = _header_value(f"the header {name}", value)
    if api_key is not None:
        is_free = "authorization" not in checked
        require(is_free, "api_key= and an Authorization header are both given", "keep one")
        key = _header_value("api_key=", api_key)
        require(key, "api_key= is empty", "give the key, or leave it out")
        checked["authorization"] = f"Bearer {key}"
    return checked


def checked_body(body: Mapping[str, Any]) -> Object:
    try:
        return dict(json.loads(json.dumps({**body}, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise mistake(f"body= is not a JSON object: {error}", "give a dict of plain data") from None


def _header_value(what: str, value: object) -> str:
    is_valid = isinstance(value, str) and _HEADER_VALUE.fullmatch(value.strip())
    require(is_valid, f"{what} is not one line of ASCII text", "check where its value comes from")
    return str(value).strip()


def _require_function(what: str, function: Any, *parameters: str) -> None:
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        fix = f"give one that takes ({', '.join(parameters)})"
        raise mistake(f"{what} is not a function of the right arguments", fix) from None
    except ValueError:
        pass  # a built-in with no signature


def _host(netloc: str) -> str:
    return re.sub(r":\d*$", "", netloc.rpartition("@")[2])


def _is_secret(name: str) -> bool:
    return any(secret_values({name: "a-long-enough-value"}))


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else ((name, each) for each in value)
        for key, each in pairs:
            yield from _leaves(each, key)


def _scrubbed(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _scrubbed(key, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_scrubbed(name, each) for each in value]
    for secret in secret_values({name: value}) if isinstance(value, str) else ():
        value = value.replace(secret, "[redacted]")
    return value
