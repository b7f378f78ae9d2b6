"""Codex's config.toml: our defaults, then the user's file, then the experiment's settings."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl

import niceeval_core as ne
from niceeval_adapter_codex import mcp
from niceeval_adapter_codex.providers import KEY_VARIABLE, Provider
from niceeval_core.extend import CliHome, json_fields as fields, secret_values

_TABLES = ("features", "mcp_servers", "model_providers")
# Elsewhere a name such as `env_key` looks like a secret's, and its value is none.
_TABLES_OF_VALUES = ("env", "set", "headers", "http_headers", "query_params")
_TOKENS = ("experimental_bearer_token", "bearer_token", "client_secret")
_TOKEN_VARIABLES = ("env_key", "bearer_token_env_var")
_OPTION = re.compile(r"(--?[\w-]+)=(.+)")


def read_settings(text: str) -> dict[str, Any]:
    """Raises `ValueError` if Codex would refuse it, or it gives the key to an MCP server."""
    settings = tomllib.loads(text)
    if "profile" in settings:
        raise ValueError("Codex no longer takes profile; move that profile's keys to the top")
    for key in _TABLES:
        if not isinstance(settings.get(key, {}), dict):
            raise ValueError(f"{key} must be a table")
    for name, server in settings.get("mcp_servers", {}).items():
        if any(value == KEY_VARIABLE for _table, _key, value in _texts(server)):
            raise ValueError(f"it would give {KEY_VARIABLE} to the MCP server {name}")
    return settings


def secrets_in(settings: Mapping[str, Any], env: Mapping[str, str]) -> Iterator[str]:
    """Its tokens, and those of `env` that it sends as one, whatever their variables are called."""
    before = ""
    for table, key, value in _texts(settings):
        is_named = table in _TABLES_OF_VALUES or key in (*_TOKENS, "command", "args")
        yield from secret_values({key if is_named else "": value})
        if key in _TOKEN_VARIABLES or table == "env_http_headers":
            name = "token" if key in _TOKEN_VARIABLES else key
            yield from secret_values({name: env.get(value, "")})
        if "://" in value:
            yield from secret_values(dict(parse_qsl(value.partition("?")[2])))
        if key == "args" and (option := _OPTION.match(value)):
            yield from secret_values({option[1]: option[2]})
        elif key == "args" and before.startswith("-") and "=" not in before:
            yield from secret_values({before: value})
        before = value


def configuration(
    theirs: Mapping[str, Any],
    provider: Provider,
    home: CliHome,
    ctx: ne.Context,
    *,
    interactive: bool,
) -> dict[str, Any]:
    defaults: dict[str, Any] = {
        "check_for_update_on_startup": False,
        "suppress_unstable_features_warning": True,
        "analytics": {"enabled": False},
        "feedback": {"enabled": False},
        "otel": {"metrics_exporter": "none"},
        "features": {
            "apps": False,
            "remote_plugin": False,
            "plugins": bool(home.plugins),
            # Or a provider that cannot be reached would use up the agent's time.
            "unbounded_connection_retries": False,
            "default_mode_request_user_input": interactive,
        },
        # Codex carries on without a word when a server that is not required dies.
        "mcp_servers": {name: {"required": True} for name in theirs.get("mcp_servers", {})},
    }
    if not home.isolated:
        # Or it would read instructions and skills up to the root of a repository above us.
        defaults["project_root_markers"] = []
    chosen = {"model": ctx.model, "model_reasoning_effort": ctx.reasoning_effort}
    ours = {
        **{key: value for key, value in chosen.items() if value},
        **provider.config,
        "mcp_servers": {name: mcp.table_for(server) for name, server in home.mcp_servers.items()},
    }
    return dict(_merged(_merged(defaults, theirs), ours))


def without_effect(
    theirs: Mapping[str, Any], plugins: Sequence[str], *, interactive: bool
) -> Iterator[str]:
    """Says which of the user's settings can have no effect here. `plugins` are installed."""
    if theirs.get("sandbox_mode", "danger-full-access") != "danger-full-access":
        yield "sandbox_mode is ignored: the experiment's sandbox takes the place of Codex's own"
    if not interactive and theirs.get("approval_policy", "never") != "never":
        yield "approval_policy is ignored without interactive=True"
    for name, plugin in fields.mapping(theirs.get("plugins")).items():
        if name not in plugins and fields.mapping(plugin).get("enabled", True):
            yield f"the plugin {name} is not installed in a fresh home: give it in plugins="


def _texts(value: object, table: str = "", key: str = "") -> Iterator[tuple[str, str, str]]:
    """Each string at any depth, after the names of its table and its key."""
    if isinstance(value, str):
        yield table, key, value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, table, key)
    else:
        for name, item in fields.mapping(value).items():
            yield from _texts(item, key, name)


def _merged(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merged(under.get(key), value) for key, value in over.items()}
    return over
