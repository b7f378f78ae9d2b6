"""A provider as a gateway takes it over: one address, and one credential that is sent as it is."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

import niceeval_core as ne
from niceeval_core.extend import ModelAccess, json_fields as fields, secret_values

URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
    "openrouter": "https://openrouter.ai/api/v1",
    "deepseek": "https://api.deepseek.com",
}
# These sign their requests, or speak none of the APIs that a gateway reads.
_UNCOUNTED = (
    *("bedrock", "sagemaker", "vertexai", "vertexaianthropic", "watsonx", "cohere", "xai"),
    *("ollama", "lmstudio", "liner", "typesafe", "voyage"),
)
_LOGIN = ("api_key", "api_base")
_OUTRANKED_VARIABLE = re.compile(r"BUB_.+_API_(KEY|BASE)")
_OR_WITHOUT = "or run without the gateway"


def direct(
    name: str, given: ModelAccess, settings: Mapping[str, Any], env: Mapping[str, str]
) -> ModelAccess:
    """How bub would call the provider `name`. `given` has the experiment's key and URL, if any.

    Raises `ConfigError` for one that a gateway cannot take over.
    """
    if "BUB_PROVIDERS" in env:
        _refuse("BUB_PROVIDERS would lead round the gateway", "put them in the settings file")
    providers = fields.mapping(settings.get("providers"))
    fallbacks = fields.texts(_setting("fallback_models", settings, env))
    others = {*providers, *(each.partition(":")[0] for each in fallbacks)} - {name}
    if others:
        other = min(others)
        _refuse(
            f"bub could call both {name!r} and {other!r}, and the gateway leads to one provider",
            f"take {other!r} out of its providers and fallback_models, {_OR_WITHOUT}",
        )
    for setting in ("client_args", "completion_args"):
        if any(secret_values(fields.mapping(_setting(setting, settings, env)))):
            _refuse(
                f"bub's {setting} hold a second credential, which the sandbox would get",
                f"take it out, {_OR_WITHOUT}",
            )
    own = fields.mapping(providers.get(name))
    kind = fields.text(own.get("type")) or name
    if kind in _UNCOUNTED:
        _refuse(
            f"the gateway cannot count bub's requests to the provider {kind!r}",
            f"use model='openai:MODEL' with a compatible base_url=, {_OR_WITHOUT}",
        )
    key = fields.text(own.get("api_key")) or given.key
    url = fields.text(own.get("api_base")) or given.url
    return ModelAccess(url=url or _usual_url(kind, key, env), key=key)


def without_logins(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings file, with every provider left to the variables that name the gateway."""
    kept = {key: value for key, value in settings.items() if key not in _LOGIN}
    if providers := fields.mapping(kept.get("providers")):
        kept["providers"] = {
            name: without_logins(fields.mapping(each)) for name, each in providers.items()
        }
    return kept


def env_without_logins(env: Mapping[str, str]) -> dict[str, str]:
    return {name: it for name, it in env.items() if not _OUTRANKED_VARIABLE.fullmatch(name)}


def _usual_url(kind: str, key: str, env: Mapping[str, str]) -> str:
    moves_it = re.compile(rf"(GOOGLE_)?{re.escape(kind.upper())}_(API_BASE|BASE_URL)").fullmatch
    if kind not in URLS or any(map(moves_it, env)):
        _refuse(f"it is not known where bub calls the provider {kind!r}", "use base_url=")
    if kind == "openai" and _is_chatgpts(key):
        _refuse(
            "with a ChatGPT token, bub reads the account from it, so the sandbox would need it",
            f"use an API key, {_OR_WITHOUT}",
        )
    return URLS[kind]


def _is_chatgpts(key: str) -> bool:
    with suppress(IndexError, ValueError):
        return b"chatgpt_account_id" in base64.urlsafe_b64decode(key.split(".")[1] + "==")
    return False


def _setting(name: str, settings: Mapping[str, Any], env: Mapping[str, str]) -> object:
    """bub lays a variable over the file, and merges the two if they are mappings."""
    value = settings.get(name)
    with suppress(KeyError, ValueError):
        stated = json.loads(env[f"BUB_{name.upper()}"])
        return {"file": value, "env": stated} if isinstance(stated, dict) else stated
    return value


def _refuse(cause: str, fix: str) -> NoReturn:
    raise ne.ConfigError(where="", cause=cause, fix=fix)
