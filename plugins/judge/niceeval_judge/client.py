"""Asking the judge, in a form that its endpoint accepts."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import httpx
import trio

import niceeval_core as ne
from niceeval_core.extend import translator
from niceeval_judge import apis
from niceeval_judge.endpoint import Endpoint, read_endpoint
from niceeval_judge.failures import JudgeError, excerpt, is_filtered, meaning_of
from niceeval_judge.network import Transport, explain, is_tls_failure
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
# The test kit's model sends this header: its counts of tokens say nothing of what it read.
_SCRIPTED = "niceeval-scripted"
_STATUS = re.compile(r"[45]\d\d")
_refused_fields: dict[tuple[str, str], frozenset[str]] = {}
_wants_bearer: set[str] = set()


class UnusableJudgeError(ne.ConfigError):
    """No grade can be expected. The core counts `usage`, which finding that out took."""

    usage: Sequence[ne.Usage] = ()


async def check(
    endpoint: Endpoint, warn: Callable[[str, str], None] | None = None
) -> list[ne.Usage]:
    """Try the judge, and return the usage of each request that may have been billed.

    A judge that is only busy passes, and `warn` is given a code and a message.
    """
    used: list[ne.Usage] = []
    question = Prompt("Reply with OK.", "Are you there?")
    for is_last in (False, True):
        try:
            return [*used, (await ask(endpoint, question, _CHECK_TOKENS)).usage]
        except JudgeError as error:
            meaning = error.failure_class
            if _RAN_OUT in error.server_said:
                return [*used, error.usage or ne.Usage(model=endpoint.model)]
            if error.usage:
                used.append(error.usage)
            if meaning.reason in ("rate_limit", "overloaded"):
                if warn:
                    cause = _("the judge is busy: {why}").format(why=error)
                    fix = _(
                        "  fix: if that lasts, lower max_concurrency, "
                        "or raise the account's rate limit"
                    )
                    warn("judge-busy", f"{cause}\n{fix}")
                break
            if is_last or not meaning.retryable:
                code, fix = _diagnosis(error)
                unusable = UnusableJudgeError(where="[judge]", cause=str(error), fix=fix, code=code)
                unusable.usage = used
                raise unusable from None
        await trio.sleep(0.5)
    return used


async def check_if_meant(ctx: ne.Context) -> list[ne.Usage]:
    """Try a judge that only settings name. They may be for a user's own grader, and its key."""
    settings = ctx.judge
    endpoint = read_endpoint(settings, ctx)
    vendors_key = "ANTHROPIC_API_KEY" if endpoint.is_anthropic else "OPENAI_API_KEY"
    has_own_key = endpoint.headers or (settings.get("api_key_env") or vendors_key) != vendors_key
    if has_own_key and not settings.get("base_url"):
        cause = _("not tried, as its key may not be meant for {url}").format(url=endpoint.place)
        fix = _("  fix: say where the judge is, with base_url")
        ctx.diagnostic("judge-not-tried", f"{cause}\n{fix}")
        return []
    return await check(endpoint, ctx.diagnostic)


def _diagnosis(error: JudgeError) -> tuple[str, str]:
    """The code and the fix."""
    reason = error.failure_class.reason
    # Some servers refuse a key or a model with a plain 400, and only their words tell which.
    said = error.server_said.lower() if reason == "bad_request" else ""
    if reason in ("authentication", "permission", "quota") or re.search("api.?key", said):
        fix = _("check the key and its account; api_key_env names the variable that holds it")
        return "judge-key-refused", fix
    if reason == "not_found" or "model" in said:
        fix = _("set model to a name that this server has, and check the path in base_url")
        return "judge-model-unknown", fix
    if reason == "no_connection":
        return "judge-unreachable", _("start the server, or check base_url and any proxy")
    if reason == "tls":
        fix = _("check the server's certificate, and whether base_url should begin with https")
        return "judge-failed", fix
    return "judge-failed", _("check model and base_url, and that the server is running")


async def ask(
    endpoint: Endpoint,
    prompt: Prompt,
    most_tokens: int = _MOST_TOKENS,
    *,
    earlier: Sequence[tuple[str, str]] = (),
) -> apis.Reply:
    which = (endpoint.url, endpoint.model)
    left_out = _refused_fields.get(which, frozenset())
    while True:
        body = apis.request(endpoint, prompt, most_tokens, earlier)
        body = {name: value for name, value in body.items() if name not in left_out}
        if "max_completion_tokens" in left_out and "max_tokens" not in left_out:
            body["max_tokens"] = most_tokens
        response = await _post_with_key(endpoint, body)
        field = _field_to_drop(response, body)
        if field is None or (field == "max_tokens" and endpoint.is_anthropic):  # required there
            break
        left_out |= {field}
    answer = _json(response)
    is_reply = response.is_success and not apis.read_error(answer)
    reply = apis.read_reply(endpoint, answer) if is_reply else None
    if reply is None:
        raise _no_reply(endpoint, response)
    _refused_fields[which] = left_out
    return reply._replace(tokens_read=None) if _SCRIPTED in response.headers else reply


def _field_to_drop(response: httpx.Response, body: dict[str, Any]) -> str | None:
    if response.status_code not in (400, 422, 500, 501) or _RAN_OUT in response.text:
        return None
    if is_filtered(response.status_code, response.text):
        return None
    named = [f for f, words in _COMPLAINTS.items() if re.search(words, response.text)]
    # Servers refuse a schema in too many ways to list, and a refused request is free.
    suspects = (*named, *(_SCHEMA_FIELDS if response.is_client_error else ()))
    return next((field for field in suspects if field in body), None)


def _json(response: httpx.Response) -> Any:
    try:
        return response.json()
    except (ValueError, RecursionError):
        return None


def _no_reply(endpoint: Endpoint, response: httpx.Response) -> JudgeError:
    status, answer = response.status_code, _json(response)
    error = apis.read_error(answer)
    details = error if isinstance(error, dict) else {}
    if response.is_success and error:
        # Gateways send an upstream's failure as the body of a 200, with its status or without.
        code, text = str(details.get("code")), json.dumps(error)
        implied = 400 if is_filtered(400, text) else 502
        meaning = meaning_of(int(code) if _STATUS.fullmatch(code) else implied, text)
    else:
        meaning = meaning_of(status, response.text)
    said = excerpt(str(details.get("message") or response.text))
    message = _("{url} answered HTTP {status} for the model {model!r}: {body}").format(
        url=endpoint.place, status=status, model=endpoint.model, body=said
    )
    usage = apis.read_usage(endpoint, answer) if response.is_success else None
    return JudgeError(message, meaning, usage=usage, headers=response.headers, server_said=said)


async def _post_with_key(endpoint: Endpoint, body: dict[str, Any]) -> httpx.Response:
    """Servers of the Messages API take the key in x-api-key, or as a bearer token, or either."""
    as_bearer = not endpoint.is_anthropic or endpoint.url in _wants_bearer
    first = await _post(endpoint, body, as_bearer=as_bearer)
    has_other_way = endpoint.key and not as_bearer and "authorization" not in endpoint.headers
    if not (has_other_way and _refuses_key(first)):
        return first
    second = await _post(endpoint, body, as_bearer=True)
    if _refuses_key(second):
        # Only one of the two says what is wrong with the key, and it may be either.
        refusal = _no_reply(endpoint, first)
        message = _("{first}; with the key as a bearer token: {second}")
        message = message.format(first=refusal, second=excerpt(second.text))
        raise JudgeError(message, refusal.failure_class)
    if second.is_success:
        _wants_bearer.add(endpoint.url)
    return second


def _refuses_key(response: httpx.Response) -> bool:
    status = response.status_code
    return status in (401, 403) and not is_filtered(status, response.text)


async def _post(endpoint: Endpoint, body: dict[str, Any], *, as_bearer: bool) -> httpx.Response:
    headers = apis.headers(endpoint, as_bearer=as_bearer)
    timeout = httpx.Timeout(None, connect=_CONNECT_SECONDS)
    # A request that arrived may be billed, though no reply says for how much.
    unknown = ne.Usage(model=endpoint.model)
    try:
        with trio.move_on_after(endpoint.timeout_seconds):
            async with httpx.AsyncClient(transport=Transport(), timeout=timeout) as client:
                return await client.post(endpoint.url, json=body, headers=headers)
    except httpx.RequestError as error:
        arrived = not isinstance(
            error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError
        )
        message = _("no answer from {url}: {why}").format(url=endpoint.place, why=explain(error))
        usage = unknown if arrived else None
        meaning = ne.FailureClass(retryable=True, reason="no_connection")
        if not arrived and is_tls_failure(error):
            meaning = ne.FailureClass(reason="tls", scope="experiment")
        raise JudgeError(message, meaning, usage=usage) from None
    message = _("{url} did not answer within the judge's timeout of {seconds:g} s")
    raise JudgeError(
        message.format(url=endpoint.place, seconds=endpoint.timeout_seconds), usage=unknown
    )
