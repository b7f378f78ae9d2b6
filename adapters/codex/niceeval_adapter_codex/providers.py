"""Where Codex's requests go, and with which credential. No I/O.

The experiment's key or login goes only to the experiment's `base_url`. A settings file may choose
another provider, which then gets no more than `env=` gives it.
"""

from collections.abc import Mapping
from typing import Any

import attrs

from niceeval_adapter_codex.logins import RENEW
from niceeval_core.extend import json_fields as fields

KEY_VARIABLE = "CODEX_API_KEY"
CHATGPT = "https://chatgpt.com/backend-api/codex"
OPENAI = "https://api.openai.com/v1"
OURS = "niceeval"
BEDROCK = ("amazon-bedrock", "amazon-bedrock-runtime")
ON_THIS_MACHINE = ("ollama", "lmstudio")
# In the order in which Codex tries them.
_AWS_CREDENTIALS = (
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_ACCESS_KEY_ID",
    "AWS_PROFILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
)


@attrs.frozen(kw_only=True, repr=False)
class Access:
    """What the experiment says. A key or URL that is not `given` came from the environment."""

    api_key: str
    is_key_given: bool
    base_url: str
    is_url_given: bool
    has_login: bool
    env: Mapping[str, str]


@attrs.frozen(kw_only=True, repr=False)
class Provider:
    """`config` goes over the settings file, and `env` into Codex's environment.

    `credential` is in words, and None where it is the experiment's own key or login. `advice` is
    for when the server refuses it.
    """

    config: Mapping[str, Any]
    advice: str
    env: Mapping[str, str] = attrs.Factory(dict)
    credential: str | None = None


def choose_provider(theirs: Mapping[str, Any], access: Access) -> Provider:
    """Raises `ValueError` if the settings file would redirect a credential, or lacks one."""
    name = theirs.get("model_provider", OURS)
    if name not in (OURS, "openai"):
        return _their_provider(str(name), theirs, access)
    return _chatgpt(theirs, access) if access.has_login else _with_key(theirs, access)


def _with_key(theirs: Mapping[str, Any], access: Access) -> Provider:
    url = access.base_url or OPENAI
    table = table_of(theirs, OURS)
    _require_same("openai_base_url", theirs.get("openai_base_url"), url)
    _require_same("chatgpt_base_url", theirs.get("chatgpt_base_url"), url, _backend_of(CHATGPT))
    _require_same(f"model_providers.{OURS}.base_url", table.get("base_url"), url)
    if not fields.text(table.get("model_catalog_url", f"{url}/")).startswith(url.rstrip("/") + "/"):
        raise ValueError("its model_catalog_url would get the key, and is not under base_url=")
    # Codex keeps some abilities, such as compaction by the server, for a provider so named.
    title = table.get("name", OURS if access.base_url else "OpenAI")
    ours = {"name": title, "base_url": url, "env_key": KEY_VARIABLE, "wire_api": "responses"}
    return Provider(
        config={"model_provider": OURS, "model_providers": {OURS: ours}},
        env={KEY_VARIABLE: access.api_key},
        advice="Check OPENAI_API_KEY or api_key=",
    )


def _chatgpt(theirs: Mapping[str, Any], access: Access) -> Provider:
    url = access.base_url or CHATGPT
    _require_same("openai_base_url", theirs.get("openai_base_url"), url)
    _require_same("chatgpt_base_url", theirs.get("chatgpt_base_url"), _backend_of(url))
    if table_of(theirs, OURS):
        raise ValueError(f"model_providers.{OURS} is for an API key, and auth_file= is given")
    config = {"model_provider": "openai", "cli_auth_credentials_store": "file"}
    if access.base_url:
        config |= {"openai_base_url": url, "chatgpt_base_url": _backend_of(url)}
    return Provider(config=config, advice=f"The ChatGPT login in auth_file= was refused. {RENEW}")


def _their_provider(name: str, theirs: Mapping[str, Any], access: Access) -> Provider:
    table = table_of(theirs, name)
    if not table and name not in (*BEDROCK, *ON_THIS_MACHINE):
        raise ValueError(f"it sets model_provider, and has no [model_providers.{name}]")
    if access.has_login:
        raise ValueError(f"its model_provider is {name}, where auth_file= is of no use")
    is_confirmed = bool(access.base_url) and _is_same(table.get("base_url"), access.base_url)
    if (access.is_key_given or access.is_url_given) and not is_confirmed:
        raise ValueError(
            f"its model_provider is {name}, which is not at the experiment's base_url. Leave out "
            "api_key= and base_url=, or set base_url= to that provider's"
        )
    variable = fields.text(table.get("env_key"))
    wants_key = bool(variable or table.get("requires_openai_auth"))
    if wants_key and is_confirmed and access.api_key and not access.env.get(variable):
        variable = variable or KEY_VARIABLE
        return Provider(
            config={"model_providers": {name: {"env_key": variable}}},
            env={variable: access.api_key},
            advice="Check OPENAI_API_KEY or api_key=",
        )
    credential = _aws_credential(table, access) if name in BEDROCK else _credential(table, access)
    if credential is None:
        raise ValueError(
            f"its model_provider {name} has no credential. {_how_to_give(name, table)}"
        )
    if access.is_key_given:
        raise ValueError(f"its model_provider {name} would use {credential}, and not api_key=")
    return Provider(
        config={},
        # Or an agent could act as the cloud machine that it runs on, which nobody asked for.
        env={"AWS_EC2_METADATA_DISABLED": "true"} if name in BEDROCK else {},
        credential=f"the provider {name}, with {credential}",
        advice=f"The provider {name} was given {credential}",
    )


def _credential(table: Mapping[str, Any], access: Access) -> str | None:
    if variable := fields.text(table.get("env_key")):
        return f"{variable} from env=" if access.env.get(variable) else None
    if table.get("experimental_bearer_token"):
        return "the settings file's token"
    if table.get("auth"):
        return "the token from the settings file's command"
    if table.get("requires_openai_auth"):
        return None
    has_headers = table.get("http_headers") or table.get("env_http_headers")
    return "the settings file's headers" if has_headers else "no credential"


def _aws_credential(table: Mapping[str, Any], access: Access) -> str | None:
    if table.get("auth") or names_aws_credentials(table):
        return "the AWS credentials that the settings file names"
    for variable in _AWS_CREDENTIALS:
        if access.env.get(variable):
            return f"{variable} from env="
    has_role = access.env.get("AWS_EC2_METADATA_DISABLED") == "false"
    return "the role of the sandbox's machine" if has_role else None


def names_aws_credentials(table: Mapping[str, Any]) -> bool:
    aws = fields.mapping(table.get("aws"))
    return "profile" in aws or "credential_export" in aws


def _how_to_give(name: str, table: Mapping[str, Any]) -> str:
    if name in BEDROCK:
        return "Pass AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and its secret, in env="
    confirm = "api_key= together with that provider's URL as base_url="
    variable = table.get("env_key", KEY_VARIABLE)
    if variable in (KEY_VARIABLE, "OPENAI_API_KEY"):
        return f"Pass {confirm}"
    return f"Pass {variable} in env=, or {confirm}"


def table_of(theirs: Mapping[str, Any], name: str) -> dict[str, Any]:
    return fields.mapping(fields.mapping(theirs.get("model_providers")).get(name))


def _backend_of(url: str) -> str:
    """Where Codex asks about the account, if it asks `url` for the model."""
    return url.rstrip("/").removesuffix("/codex")


def _is_same(url: object, other: str) -> bool:
    return fields.text(url).rstrip("/") == other.rstrip("/")


def _require_same(setting: str, url: object, *allowed: str) -> None:
    if url is not None and not any(_is_same(url, each) for each in allowed):
        raise ValueError(
            f"its {setting} would send the experiment's credential elsewhere. Remove it, and say "
            "where requests go with base_url="
        )
