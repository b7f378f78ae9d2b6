"""Asking the judge, in a form that its endpoint accepts."""

import functools
import re
from typing import Any

import httpx
import trio

import niceeval_core as ne
from niceeval_core.extend import translator
from niceeval_judge import apis
from niceeval_judge.endpoint import Endpoint
from niceeval_judge.failures import JudgeError, excerpt, meaning_of
from niceeval_judge.prompts import Prompt

_ = translator(__name__).gettext
_MOST_TOKENS = 8192  # reasoning counts against it
_CHECK_TOKENS = 16
_CONNECT_SECONDS = 10
_SCHEMA_FIELDS = ("response_format", "output_config")
# What a refusal says when it is about an optional field of the request.
_COMPLAINTS = {
    "temperature": "temperature",
    "max_completion_tokens": "max_(completion_)?tokens",
    "max_tokens": "max_tokens",
    **dict.fromkeys(_SCHEMA_FIELDS, "response_format|output_config|schema"),
}
# A reasoning model that runs out of tokens may say so with a 400. It did accept the request.
_RAN_OUT = "output limit was reached"
_refused_fields: dict[tuple[str, str], frozenset[str]] = {}
_tls = functools.cache(httpx.create_ssl_context)


async def check(endpoint: Endpoint) -> None:
    """Raise if no grade can be expected. A judge that is only busy passes."""
    for is_last in (False, True):
        try:
            await ask(endpoint, Prompt("Reply with OK.", "Are you there?"), _CHECK_TOKENS)
            return
        except JudgeError as error:
            meaning = error.failure_class
            if meaning.reason in ("rate_limit", "overloaded") or _RAN_OUT in str(error):
                return
            if is_last or not meaning.retryable:
                raise ne.ConfigError(where="[judge]", cause=str(error), fix=_fix(meaning)) from None
        await trio.sleep(0.5)


def _fix(meaning: ne.FailureClass) -> str:
    if meaning.reason in ("authentication", "permission", "quota"):
        return _("check the key and its account; api_key_env names the variable that holds it")
    return _("check model and base_url, and that the server is running")


async def ask(endpoint: Endpoint, prompt: Prompt, most_tokens: int = _MOST_TOKENS) -> apis.Reply:
    which = (endpoint.url, endpoint.model)
    left_out = _refused_fields.get(which, frozenset())
    while True:
        body = apis.request(endpoint, prompt, most_tokens)
        body = {name: value for name, value in body.items() if name not in left_out}
        if "max_completion_tokens" in left_out and "max_tokens" not in left_out:
            body["max_tokens"] = most_tokens
        response = await _post(endpoint, body)
        field = _field_to_drop(response, body)
        if field is None or (field == "max_tokens" and endpoint.is_anthropic):  # required there
            break
        left_out |= {field}
    try:
        reply = apis.read_reply(endpoint, response.json()) if response.is_success else None
    except (ValueError, RecursionError):
        reply = None
    if reply is None:
        raise _no_reply(endpoint, response)
    _refused_fields[which] = left_out
    return reply


def _field_to_drop(response: httpx.Response, body: dict[str, Any]) -> str | None:
    if response.status_code not in (400, 422, 500, 501) or _RAN_OUT in response.text:
        return None
    named = [f for f, words in _COMPLAINTS.items() if re.search(words, response.text)]
    # Servers refuse a schema in too many ways to list, and a refused request is free.
    suspects = (*named, *(_SCHEMA_FIELDS if response.is_client_error else ()))
    return next((field for field in suspects if field in body), None)


def _no_reply(endpoint: Endpoint, response: httpx.Response) -> JudgeError:
    status, said = response.status_code, response.text
    meaning = meaning_of(status, said)
    try:
        error = response.json()["error"]
        said = str(error["message"])
        # Gateways send an upstream's refusal as the body of a 200.
        if response.is_success and type(error.get("code")) is int:
            meaning = meaning_of(error["code"], said)
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    message = _("{url} answered HTTP {status} for the model {model!r}: {body}").format(
        url=endpoint.place, status=status, model=endpoint.model, body=excerpt(said)
    )
    usage = ne.Usage(model=endpoint.model) if response.is_success else None
    return JudgeError(message, meaning, usage=usage, headers=response.headers)


async def _post(endpoint: Endpoint, body: dict[str, Any]) -> httpx.Response:
    # A request that arrived may be billed, though no reply says for how much.
    unknown = ne.Usage(model=endpoint.model)
    try:
        with trio.move_on_after(endpoint.timeout_seconds):
            async with httpx.AsyncClient(
                verify=_tls(),
                timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
                # A proxy from the environment cannot reach this machine's loopback.
                mounts=dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]")),
            ) as client:
                return await client.post(endpoint.url, json=body, headers=apis.headers(endpoint))
    except httpx.RequestError as error:
        arrived = not isinstance(
            error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError
        )
        why = str(error) or type(error).__name__
        message = _("no answer from {url}: {why}").format(url=endpoint.place, why=why)
        usage = unknown if arrived else None
        meaning = ne.FailureClass(retryable=True, reason="no_connection")
        raise JudgeError(message, meaning, usage=usage) from None
    message = _("{url} did not answer within the judge's timeout of {seconds:g} s")
    raise JudgeError(
        message.format(url=endpoint.place, seconds=endpoint.timeout_seconds), usage=unknown
    )
